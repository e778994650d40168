"""User accounts, password hashing and sessions."""

import hashlib
import secrets
import threading
import unicodedata
from contextlib import suppress
from datetime import timedelta
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import Connection

from teaapp.i18n.messages import ConflictError, Message, NotFoundError, UserError
from teaapp.storage.database import sanitize_text
from teaapp.storage.repositories import users
from teaapp.storage.repositories.users import INITIAL_ADMIN_NAME, Role, User
from teaapp.storage.schema import get_utc_now
from teaapp.storage.workspace import Workspace
from teaapp.tasks.names import validate_name
from teaapp.text import normalize_name

PASSWORD_LENGTH_RANGE = (8, 200)  # characters
SESSION_LIFETIME = timedelta(days=30)
_PASSWORD_LENGTH_ERROR = Message("A password needs 8 to 200 characters.")
_PASSPHRASE_ALPHABET = "abcdefghjkmnpqrstuvwxyz"  # without i, l and o, which are easily misread
_HASHER = PasswordHasher()  # Argon2id, salted
_HASHER_LOCK = threading.Lock()  # each hash takes 64 MB


def load_users(workspace: Workspace) -> list[User]:
    """Return all users, oldest first."""
    with workspace.begin_read() as connection:
        return users.list_users(connection)


def _find_user(connection: Connection, name: str) -> User | None:
    key = normalize_name(name)
    matches = (user for user in users.list_users(connection) if normalize_name(user.name) == key)
    return next(matches, None)


def save_user(workspace: Workspace, name: str, role: Role | None, password: str | None) -> None:
    """Create a user, or update the fields that are not None. A new password ends all sessions."""
    name = validate_name(name)
    values: dict[str, str] = {"role": role} if role else {}
    if password is not None:
        values["password_hash"] = _hash_password(password)
    with workspace.begin_write(exclusive=True) as connection:
        if not (user := _find_user(connection, name)):
            values = {"name": name, "role": "labeller"} | values
            if password is None:
                raise UserError(_PASSWORD_LENGTH_ERROR)
        elif password is not None:
            users.delete_user_sessions(connection, user)
        if values:
            users.upsert_user(connection, user, **values)
        _check_admin_remains(connection, user)


def remove_user(workspace: Workspace, name: str) -> None:
    """Delete a user and their sessions. Their labels remain, under their name."""
    with workspace.begin_write(exclusive=True) as connection:
        if not (user := _find_user(connection, name)):
            raise NotFoundError("Nobody is called %(name)s.", name=name)
        users.delete_user(connection, user)
        _check_admin_remains(connection, user)


def _check_admin_remains(connection: Connection, previous_user: User | None) -> None:
    was_admin = previous_user is not None and previous_user.role == "admin"
    if was_admin and all(user.role != "admin" for user in users.list_users(connection)):
        raise ConflictError("That is the only admin. Make someone else one first.")


def ensure_admin(workspace: Workspace, password: str | None) -> str | None:
    """Set the initial admin's `password`.

    Returns:
        A generated password if `password` is empty and no admin exists; otherwise None.
    """
    if password:
        with workspace.begin_read() as connection:
            user = _find_user(connection, INITIAL_ADMIN_NAME)
        is_unchanged = user and _verify_password(user.password_hash, password)
        save_user(workspace, INITIAL_ADMIN_NAME, "admin", None if is_unchanged else password)
    elif all(user.role != "admin" for user in load_users(workspace)):
        generated_password = "-".join(
            "".join(secrets.choice(_PASSPHRASE_ALPHABET) for _ in range(4)) for _ in range(3)
        )
        save_user(workspace, INITIAL_ADMIN_NAME, "admin", generated_password)
        return generated_password
    return None


def sign_in(workspace: Workspace, name: str, password: str) -> str | None:
    """Return a session token, or None. An unknown `name` takes as long as a wrong `password`."""
    with workspace.begin_read() as connection:
        user = _find_user(connection, name)
    is_valid = _verify_password(user.password_hash if user else _get_dummy_hash(), password)
    if not (is_valid and user):
        return None
    with workspace.begin_write() as connection:
        token = secrets.token_urlsafe(32)
        users.insert_session(connection, user, hash_token(token), get_utc_now() + SESSION_LIFETIME)
    return token


def authenticate_session(workspace: Workspace, token: str) -> User | None:
    """Return the user of the session `token`, or None if it is unknown or has expired."""
    with workspace.begin_read() as connection:
        return users.get_user_by_token_hash(connection, hash_token(token))


def sign_out(workspace: Workspace, token: str) -> None:
    """Delete the session `token`."""
    with workspace.begin_write() as connection:
        users.delete_session(connection, hash_token(token))


def hash_token(token: str) -> str:
    """Return the SHA-256 under which the session `token` is stored."""
    return hashlib.sha256(sanitize_text(token).encode()).hexdigest()


def _normalize_password(password: str) -> str:
    """Fold the full-width letters that a Chinese keyboard may produce."""
    return unicodedata.normalize("NFKC", sanitize_text(password))


def _hash_password(password: str) -> str:
    if not PASSWORD_LENGTH_RANGE[0] <= len(password) <= PASSWORD_LENGTH_RANGE[1]:
        raise UserError(_PASSWORD_LENGTH_ERROR)
    with _HASHER_LOCK:
        return _HASHER.hash(_normalize_password(password))


def _verify_password(password_hash: str, password: str) -> bool:
    with _HASHER_LOCK, suppress(VerificationError):
        return _HASHER.verify(password_hash, _normalize_password(password))
    return False


@cache
def _get_dummy_hash() -> str:
    return _hash_password(secrets.token_hex(16))
