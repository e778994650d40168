"""User accounts and sessions. Passwords and tokens are stored only as hashes."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from sqlalchemy import Connection, select

from teaapp.storage.schema import get_utc_now, people, sign_ins

INITIAL_ADMIN_NAME = "admin"
Role = Literal["labeller", "admin"]


@dataclass(frozen=True)
class User:
    """A user account."""

    id: int
    name: str
    role: Role
    password_hash: str


def list_users(connection: Connection) -> list[User]:
    """Return all users, oldest first."""
    return [
        User(**row) for row in connection.execute(select(people).order_by(people.c.id)).mappings()
    ]


def upsert_user(connection: Connection, user: User | None, **values: str) -> None:
    """Set the column `values` of `user`, or of a new user if it is None."""
    connection.execute(
        (people.update().filter_by(id=user.id) if user else people.insert()).values(values)
    )


def delete_user(connection: Connection, user: User) -> None:
    """Delete `user` and their sessions."""
    delete_user_sessions(connection, user)
    connection.execute(people.delete().filter_by(id=user.id))


def insert_session(
    connection: Connection, user: User, token_hash: str, expires_at: datetime
) -> None:
    """Store a session for `user`, and delete all expired sessions."""
    connection.execute(sign_ins.delete().where(sign_ins.c.expires_at < get_utc_now()))
    row = {"token_hash": token_hash, "person_id": user.id, "expires_at": expires_at}
    connection.execute(sign_ins.insert().values(row))


def get_user_by_token_hash(connection: Connection, token_hash: str) -> User | None:
    """Return the user of an unexpired session, if there is one."""
    conditions = sign_ins.c.token_hash == token_hash, sign_ins.c.expires_at > get_utc_now()
    row = connection.execute(select(people).join(sign_ins).where(*conditions)).mappings().first()
    return User(**row) if row else None


def delete_session(connection: Connection, token_hash: str) -> None:
    """Delete one session, if it exists."""
    connection.execute(sign_ins.delete().filter_by(token_hash=token_hash))


def delete_user_sessions(connection: Connection, user: User) -> None:
    """Delete all of `user`'s sessions."""
    connection.execute(sign_ins.delete().filter_by(person_id=user.id))
