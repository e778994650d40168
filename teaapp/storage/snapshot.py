"""Point-in-time copies of the database, and the files that they reference."""

import hashlib
from pathlib import Path

from sqlalchemy import Connection, Engine, select, text

from teaapp.i18n.messages import UserError
from teaapp.inference.artifacts import ModelFiles
from teaapp.storage import schema
from teaapp.storage.database import (
    begin_snapshot_transaction,
    begin_write_transaction,
    copy_rows,
    get_schema_version,
    migrate_schema,
    open_sqlite_engine,
)

DATABASE_FILE_NAME = "teaapp.db"
PHOTO_DIRECTORY_NAME = "photos"
MODEL_DIRECTORY_NAME = "models"
CERTIFICATE_DIRECTORY_NAME = "certificates"
# A cache, and two tables that are valid for one installation only.
SNAPSHOT_EXCLUDED_TABLES = ("features", "sign_ins", "folder")


def get_photo_relative_path(sha256: str) -> str:
    """Return a photo's path relative to the data directory."""
    return f"{PHOTO_DIRECTORY_NAME}/{sha256[:2]}/{sha256}"


def write_snapshot(engine: Engine, data_directory: Path, path: Path) -> list[str]:
    """Copy the database to the SQLite file `path`. Return its `list_referenced_paths`."""
    path.unlink(missing_ok=True)
    with open_sqlite_engine(path) as snapshot_engine:
        migrate_schema(snapshot_engine, target_version=get_schema_version(engine))
        with (
            begin_snapshot_transaction(engine) as source,
            begin_write_transaction(snapshot_engine) as target,
        ):
            copy_rows(source, target, excluded_tables=SNAPSHOT_EXCLUDED_TABLES)
            return list_referenced_paths(source, data_directory)


def restore_snapshot_rows(source: Connection, target: Connection) -> None:
    """Replace `target`'s rows with those of the snapshot `source`, and end its sessions."""
    target.execute(schema.sign_ins.delete())
    copy_rows(source, target, excluded_tables=SNAPSHOT_EXCLUDED_TABLES)


def compute_database_digest(engine: Engine) -> str:
    """Hash the rows that a snapshot holds. Row order and database dialect do not affect it."""
    total = 0
    with begin_snapshot_transaction(engine) as connection:
        for table in schema.metadata.sorted_tables:
            if table.name not in SNAPSHOT_EXCLUDED_TABLES:
                rows = connection.execute(select(table), execution_options={"yield_per": 1000})
                for row in rows:
                    row_hash = hashlib.sha256(f"{table.name}{tuple(row)}".encode())
                    total += int.from_bytes(row_hash.digest())
    return f"{total:x}"


def get_change_token(engine: Engine) -> object:
    """Return a cheap value that changes after every write, and sometimes without one."""
    if engine.name != "sqlite":
        with engine.connect() as connection:
            return connection.scalar(text("SELECT pg_current_snapshot()::text"))
    paths = [Path(f"{engine.url.database}{suffix}") for suffix in ("", "-wal")]
    return [path.stat().st_mtime_ns for path in paths if path.exists()]


def read_photo_ids(snapshot: Path) -> dict[str, int]:
    """Return the id of each photo in a snapshot of any format, by file name."""
    with open_sqlite_engine(snapshot) as engine, engine.connect() as connection:
        rows = connection.execute(select(schema.photos.c.sha256, schema.photos.c.id))
        return {get_photo_relative_path(sha256): photo_id for sha256, photo_id in rows}


def read_last_photo_id(snapshot: Path) -> int:
    """Return the highest photo id ever assigned in a snapshot of the current format."""
    with open_sqlite_engine(snapshot) as engine, engine.connect() as connection:
        return connection.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = 'photos'")) or 0


def list_referenced_paths(connection: Connection, data_directory: Path) -> list[str]:
    """Return the relative paths of all model files, then of all photo files."""
    return list_model_relative_paths(connection, data_directory) + list_photo_relative_paths(
        connection
    )


def list_photo_relative_paths(connection: Connection) -> list[str]:
    """Return the path of every photo, relative to the data directory."""
    return list(map(get_photo_relative_path, connection.scalars(select(schema.photos.c.sha256))))


def list_model_relative_paths(connection: Connection, data_directory: Path) -> list[str]:
    """Return the relative paths of every version's files, and of the models that it depends on."""
    pending_versions = set(connection.scalars(select(schema.models.c.version)))
    pending_versions |= set(filter(None, connection.scalars(select(schema.models.c.network))))
    suffixes_by_version: dict[str, tuple[str, ...]] = {}
    while pending_versions:
        files = ModelFiles(data_directory / MODEL_DIRECTORY_NAME, pending_versions.pop())
        try:
            card = files.load_card()
        except UserError:
            suffixes_by_version[files.name] = (".json", ".safetensors")
            continue
        suffixes_by_version[files.name] = (".json", *card.file_suffixes)
        pending_versions |= (
            set(filter(None, (card.base_version, card.fallback))) - suffixes_by_version.keys()
        )
    return [
        f"{MODEL_DIRECTORY_NAME}/{name}{suffix}"
        for name in sorted(suffixes_by_version)
        for suffix in suffixes_by_version[name]
    ]
