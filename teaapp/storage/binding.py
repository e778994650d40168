"""Pairing a PostgreSQL database with the one data directory that holds its photos and models.

They are paired only once the database holds user data, so a mistyped TEAAPP_HOME claims nothing.
"""

import secrets
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, Engine, func, select

from teaapp.files.atomic import write_atomic
from teaapp.i18n.messages import UserError
from teaapp.storage import schema
from teaapp.storage.database import (
    begin_write_transaction,
    copy_rows,
    disable_wal,
    migrate_schema,
    open_sqlite_engine,
)
from teaapp.storage.repositories.users import INITIAL_ADMIN_NAME
from teaapp.task_spec import BUILT_IN_TASK_NAMES

PAIRING_MARKER_NAME = "postgresql.mark"
PENDING_MARKER_NAME = "postgresql.mark.pending"  # written before the commit that stores it


def pair_database(server_engine: Engine, sqlite_path: Path) -> bool:
    """Move any data in `sqlite_path` to an unpaired database. Return whether it is now paired."""
    directory = sqlite_path.parent
    with begin_write_transaction(server_engine, exclusive=True, preemptible=False) as connection:
        if sqlite_path.exists() and connection.scalar(select(schema.folder.c.mark)) is None:
            with open_sqlite_engine(sqlite_path) as sqlite_engine:
                disable_wal(sqlite_engine)
                migrate_schema(sqlite_engine)
                with sqlite_engine.connect() as source:
                    copy_rows(source, connection)
            _store_marker(connection, directory)
    with server_engine.connect() as connection:
        is_paired = check_pairing(connection, directory)
    if sqlite_path.exists():
        sqlite_path.replace(sqlite_path.with_suffix(".before-postgresql.db"))
    return is_paired


def check_pairing(connection: Connection, directory: Path) -> bool:
    """Return whether the database is paired with `directory`; refuse if either has another."""
    database_marker = connection.scalar(select(schema.folder.c.mark))
    with suppress(FileNotFoundError):
        if (directory / PENDING_MARKER_NAME).read_text("ascii") == database_marker:
            (directory / PENDING_MARKER_NAME).replace(directory / PAIRING_MARKER_NAME)
    path = directory / PAIRING_MARKER_NAME
    if database_marker != (path.read_text("ascii") if path.exists() else None):
        raise UserError(
            "The PostgreSQL database does not belong to the data folder %(path)s. Give every "
            "machine the same TEAAPP_DATABASE_URL, and the same shared folder as TEAAPP_HOME.",
            path=str(directory),
        )
    return database_marker is not None


def pair_if_in_use(connection: Connection, directory: Path) -> None:
    """Pair an unpaired database that has got its first user data, in an exclusive transaction."""
    if has_user_data(connection) and not check_pairing(connection, directory):
        _store_marker(connection, directory)


def has_user_data(connection: Connection) -> bool:
    """Return whether the database holds more than starting the app creates."""
    tables = (schema.photos, schema.batches, schema.visits, schema.models, schema.tasks)
    row_counts = [
        connection.scalar(select(func.count()).select_from(table)) or 0 for table in tables
    ]
    user_count_query = select(func.count()).where(schema.people.c.name != INITIAL_ADMIN_NAME)
    return sum(row_counts) > len(BUILT_IN_TASK_NAMES) or bool(connection.scalar(user_count_query))


def _store_marker(connection: Connection, directory: Path) -> None:
    marker = secrets.token_hex(16)
    write_atomic(directory / PENDING_MARKER_NAME, marker.encode())
    connection.execute(schema.folder.insert().values(mark=marker))
