"""All that differs between SQLite and PostgreSQL: connecting, locking and the clock."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import (
    JSON,
    URL,
    Connection,
    Engine,
    Insert,
    MetaData,
    NullPool,
    Table,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
    sql,
    text,
)
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import ArgumentError, OperationalError

from teaapp.i18n.messages import UserError
from teaapp.storage import schema
from teaapp.storage.locks import lock_structure

BUSY_TIMEOUT_SECONDS = 60
MAX_VALUES_PER_QUERY = 900  # values in one IN list
COPY_CHUNK_ROW_COUNT = 1000
_SQLITE_SEQUENCE = sql.table("sqlite_sequence", sql.column("name"), sql.column("seq"))
_SCHEMA_VERSION_QUERY = text("SELECT version_num FROM alembic_version")
_REFLECTED_TABLES: dict[tuple[str, str], list[Table]] = {}  # by dialect and schema version
_MIGRATION_LOCK = threading.Lock()  # Alembic keeps its state in module globals


def create_sqlite_engine(path: Path) -> Engine:
    """Return an engine with durable commits, foreign keys and secure deletion."""
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"timeout": BUSY_TIMEOUT_SECONDS},
        max_overflow=-1,
    )
    event.listen(engine, "connect", _set_sqlite_pragmas)
    return engine


def _set_sqlite_pragmas(connection: Any, _record: Any) -> None:
    # On macOS only `fullfsync` reaches the disk itself.
    for pragma in ("synchronous=FULL", "fullfsync=ON", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")


@contextmanager
def open_sqlite_engine(path: Path) -> Iterator[Engine]:
    """Yield an engine for `path`, and dispose of it on exit."""
    engine = create_sqlite_engine(path)
    try:
        yield engine
    finally:
        engine.dispose()


def enable_wal(engine: Engine) -> None:
    """Enable write-ahead logging, so that readers and a writer run concurrently. It persists."""
    with engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")


def disable_wal(engine: Engine) -> None:
    """Merge the write-ahead log into the file. It fails while another process has the file open."""
    try:
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=DELETE")
    except OperationalError as error:
        if "locked" not in str(error.orig):
            raise
        raise UserError("Stop the app and its workers before moving to PostgreSQL.") from error


def create_postgres_engine(address: str) -> Engine:
    """Return an engine for the URL `address`. No error message quotes its password."""
    invalid_url_error = UserError(
        "TEAAPP_DATABASE_URL must look like postgresql://user:password@host/name."
    )
    try:
        url = make_url(address)
    except (ArgumentError, ValueError):
        raise invalid_url_error from None  # the cause would quote the password
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise invalid_url_error
    return create_engine(
        url.set(drivername="postgresql+psycopg"),
        # Without the last two, a call to a server that has vanished would wait for many minutes.
        connect_args={"connect_timeout": 10, "tcp_user_timeout": 30_000, "keepalives_idle": 10},
        pool_pre_ping=True,
        max_overflow=-1,  # a blocked transaction needs a second connection: see `locks`
    )


@contextmanager
def begin_write_transaction(
    engine: Engine, *, exclusive: bool = False, preemptible: bool = True
) -> Iterator[Connection]:
    """Open a write transaction. `lock_structure` explains the options."""
    with (
        engine.connect() as connection,
        _begin_write(connection, exclusive=exclusive, preemptible=preemptible),
    ):
        yield connection


@contextmanager
def _begin_write(connection: Connection, *, exclusive: bool, preemptible: bool) -> Iterator[None]:
    with connection.begin():
        if connection.engine.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield
        else:
            with lock_structure(connection, exclusive=exclusive, preemptible=preemptible):
                yield


def build_insert_or_ignore(connection: Connection, table: Table) -> Insert:
    """Return an INSERT that skips rows whose unique key exists, also from a concurrent writer."""
    if connection.engine.name == "sqlite":
        return sqlite.insert(table).on_conflict_do_nothing()
    from sqlalchemy.dialects import postgresql  # slow to import

    return postgresql.insert(table).on_conflict_do_nothing()


@contextmanager
def begin_snapshot_transaction(engine: Engine) -> Iterator[Connection]:
    """Open a read transaction with snapshot isolation. It does not block writers."""
    with engine.connect() as connection:
        connection.exec_driver_sql(
            "BEGIN"
            if engine.name == "sqlite"
            else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        )
        yield connection


def get_database_time(connection: Connection) -> datetime:
    """Return the UTC time by the database's clock, which all its clients share."""
    if connection.engine.name == "sqlite":
        return schema.get_utc_now()
    return connection.execute(text("SELECT timezone('UTC', clock_timestamp())")).scalar_one()


def sanitize_text(text: str) -> str:
    """Replace NUL and lone surrogates, as in a file name that is not UTF-8, with "?"."""
    return text.encode(errors="replace").decode().replace("\0", "?")


def copy_rows(
    source: Connection, target: Connection, excluded_tables: Collection[str] = ()
) -> None:
    """Replace `target`'s rows with `source`'s. Both must have the same schema version."""
    table_names = schema.metadata.tables.keys() - set(excluded_tables)
    tables = [table for table in _reflect_tables(target) if table.name in table_names]
    for table in reversed(tables):
        target.execute(table.delete())
    for table in tables:
        result = source.execute(
            select(table), execution_options={"yield_per": COPY_CHUNK_ROW_COUNT}
        )
        for rows in result.mappings().partitions():
            target.execute(table.insert(), list(map(dict, rows)))
        if "id" in table.c:
            last_id = max(_get_last_id(source, table), _get_last_id(target, table))
            _set_last_id(target, table, last_id)


def _reflect_tables(connection: Connection) -> list[Table]:
    """Return the tables in dependency order. Reflecting them takes longer than a small copy."""
    key = connection.engine.name, connection.scalar(_SCHEMA_VERSION_QUERY)
    if key not in _REFLECTED_TABLES:
        metadata = MetaData()
        event.listen(metadata, "column_reflect", _make_column_generic)
        metadata.reflect(connection)
        _REFLECTED_TABLES[key] = metadata.sorted_tables
    return _REFLECTED_TABLES[key]


def _get_last_id(connection: Connection, table: Table) -> int:
    """Return the highest id that `table` has ever given out, deleted rows included."""
    last_id = None
    if connection.engine.name != "sqlite":
        sequence = func.pg_get_serial_sequence(table.name, "id")
        last_id = connection.scalar(select(func.pg_sequence_last_value(sequence)))
    elif _has_sqlite_sequence(connection):
        last_id = connection.scalar(select(_SQLITE_SEQUENCE.c.seq).filter_by(name=table.name))
    return max(last_id or 0, connection.scalar(select(func.max(table.c.id))) or 0)


def _set_last_id(connection: Connection, table: Table, last_id: int) -> None:
    if connection.engine.name != "sqlite":
        sequence = func.pg_get_serial_sequence(table.name, "id")
        connection.execute(select(func.setval(sequence, max(1, last_id), last_id > 0)))
    elif _has_sqlite_sequence(connection):
        connection.execute(_SQLITE_SEQUENCE.delete().filter_by(name=table.name))
        connection.execute(_SQLITE_SEQUENCE.insert().values(name=table.name, seq=last_id))


def _has_sqlite_sequence(connection: Connection) -> bool:
    """Return whether the table exists. A pre-migration backup of a format before 5 lacks it."""
    return inspect(connection).has_table(_SQLITE_SEQUENCE.name)


def _make_column_generic(_inspector: object, _table: object, column: dict[str, Any]) -> None:
    """Reflect `column` as a type that both databases have, and keep SQL NULL in JSON columns."""
    generic_type = column["type"].as_generic()
    column["type"] = JSON(none_as_null=True) if isinstance(generic_type, JSON) else generic_type


def find_integrity_errors(connection: Connection) -> list[str]:
    """Return SQLite's integrity and foreign key errors. PostgreSQL is not checked."""
    if connection.engine.name != "sqlite":
        return []
    page_errors = [
        line for (line,) in connection.exec_driver_sql("PRAGMA integrity_check") if line != "ok"
    ]
    violations = connection.exec_driver_sql("PRAGMA foreign_key_check")
    return page_errors + sorted({f"{table} → {parent}" for table, _, parent, _ in violations})


def get_schema_version(engine: Engine) -> int:
    """Return the schema version, or 0 for an empty database. Raise `UserError` for a newer one."""
    with engine.connect() as connection:
        has_version_table = inspect(connection).has_table("alembic_version")
        version = has_version_table and connection.scalar(_SCHEMA_VERSION_QUERY)
    if version and version not in map(str, range(schema.SCHEMA_VERSION + 1)):
        raise UserError("A newer teaapp wrote this data. Upgrade teaapp to open it.")
    return int(version or 0)


def migrate_schema(engine: Engine, target_version: int = schema.SCHEMA_VERSION) -> None:
    """Upgrade the database to `target_version`, in one exclusive transaction."""
    if get_schema_version(engine) == target_version:
        return
    with engine.connect() as connection:
        if engine.name == "sqlite":
            # SQLite alters a table by dropping and recreating it. The connection is not reused.
            connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
            connection.commit()
            connection.detach()
        with _begin_write(connection, exclusive=True, preemptible=False):
            if engine.name == "sqlite" and not inspect(connection).get_table_names():
                for statement in _dump_new_database(target_version):
                    connection.exec_driver_sql(statement)
            else:
                _run_migrations(connection, target_version)


@cache
def _dump_new_database(version: int) -> list[str]:
    """Return the SQL that creates an SQLite database at `version`, faster than its migrations do.

    Every snapshot and every demo visitor starts with a new database.
    """
    with create_engine("sqlite://", poolclass=NullPool).begin() as connection:
        _run_migrations(connection, version)
        _begin, *statements, _commit = connection.connection.iterdump()
    return statements


def _run_migrations(connection: Connection, target_version: int) -> None:
    from alembic import command, config  # slow to import, and seldom needed

    alembic_config = config.Config(attributes={"connection": connection})
    alembic_config.set_main_option("script_location", "teaapp.storage:migrations")
    with _MIGRATION_LOCK:
        command.upgrade(alembic_config, str(target_version))
