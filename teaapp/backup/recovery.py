"""Restoring a data directory, and an empty PostgreSQL database, from a running backup."""

import secrets
from collections.abc import Iterable
from pathlib import Path

from teaapp.backup.backends import BackupBackend
from teaapp.backup.layout import LOCAL_MARKER_FILENAME, Snapshot, parse_snapshots
from teaapp.concurrency import parallel_map
from teaapp.files.atomic import write_atomic
from teaapp.i18n.messages import UserError
from teaapp.settings import Settings
from teaapp.storage import schema
from teaapp.storage.archive import ARCHIVE_MEMBER_PATTERN
from teaapp.storage.binding import PAIRING_MARKER_NAME, PENDING_MARKER_NAME, check_pairing
from teaapp.storage.database import (
    begin_write_transaction,
    migrate_schema,
    open_sqlite_engine,
)
from teaapp.storage.snapshot import (
    MODEL_DIRECTORY_NAME,
    list_photo_relative_paths,
    read_photo_ids,
    restore_snapshot_rows,
)
from teaapp.storage.workspace import Workspace


def read_backup_file(workspace: Workspace, backend: BackupBackend, name: str) -> bytes:
    """Return the contents of the file `name` in `backend`."""
    with workspace.open_scratch_directory() as scratch:
        backend.download(name, scratch)
        return (scratch / name).read_bytes()


def check_compatible(workspace: Workspace, backend: BackupBackend, names: set[str]) -> None:
    """Refuse a data directory whose snapshots would replace newer or unrelated ones."""
    if not workspace.has_local_data():
        if PAIRING_MARKER_NAME in names and not Settings().database_url:
            raise UserError(
                "TEAAPP_BACKUP belongs to a PostgreSQL database. Set TEAAPP_DATABASE_URL. To "
                "restore it into SQLite, delete %(file)s from the backup.",
                file=PAIRING_MARKER_NAME,
            )
        return
    if (workspace.directory / PAIRING_MARKER_NAME).exists() and PAIRING_MARKER_NAME in names:
        saved_marker = read_backup_file(workspace, backend, PAIRING_MARKER_NAME)
        if saved_marker == _read_local_file(workspace, PAIRING_MARKER_NAME):
            return  # the rows are in the shared database, so this directory cannot be behind
    newest = max(parse_snapshots(names), default=None)
    if (
        newest
        and newest.name not in _read_local_file(workspace, LOCAL_MARKER_FILENAME).decode().split()
    ):
        raise UserError(
            "TEAAPP_BACKUP has data that this data folder lacks. Start with one of them empty."
        )


def restore_data(workspace: Workspace, backend: BackupBackend, names: set[str]) -> dict[str, int]:
    """Restore what `workspace` lacks. Return the newest snapshot's photo ids, by file name."""
    newest = max(parse_snapshots(names), default=None)
    with workspace.open_scratch_directory() as scratch:
        photo_ids = {}
        if newest:
            backend.download(newest.name, scratch)
            photo_ids = read_photo_ids(scratch / newest.name)
        if not workspace.has_local_data():
            _download_missing(
                workspace,
                backend,
                (name for name in names if name.startswith(MODEL_DIRECTORY_NAME)),
            )
        if Settings().database_url:
            _pair_postgresql(workspace, backend, names, scratch / newest.name if newest else None)
        elif newest and not workspace.exists():
            _write_local_marker(workspace, newest)
            (scratch / newest.name).replace(workspace.database_path)
    with workspace.begin_read() as connection:
        photo_names = set(list_photo_relative_paths(connection))
    _download_missing(workspace, backend, photo_names & names)
    return photo_ids


def download_file(workspace: Workspace, backend: BackupBackend, name: str) -> None:
    """Copy the file `name` from `backend` into the data directory, atomically."""
    write_atomic(
        workspace.directory / name,
        read_backup_file(workspace, backend, name),
        root=workspace.directory,
    )


def _download_missing(workspace: Workspace, backend: BackupBackend, names: Iterable[str]) -> None:
    missing = [
        name
        for name in names
        if ARCHIVE_MEMBER_PATTERN.fullmatch(name) and not (workspace.directory / name).exists()
    ]
    with workspace.open_scratch_directory() as scratch:
        list(parallel_map(lambda name: backend.download(name, scratch), missing))
        for name in missing:
            (workspace.directory / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).replace(workspace.directory / name)


def _pair_postgresql(
    workspace: Workspace, backend: BackupBackend, names: set[str], snapshot: Path | None
) -> None:
    """Pair the database, uploading the marker first so that a lost disk is not its only copy."""
    saved_marker = (
        read_backup_file(workspace, backend, PAIRING_MARKER_NAME)
        if PAIRING_MARKER_NAME in names
        else None
    )
    marker = saved_marker or secrets.token_hex(16).encode()
    if saved_marker:
        # `check_pairing` adopts the pending marker only if the database has it too.
        write_atomic(workspace.directory / PENDING_MARKER_NAME, marker)
    with workspace.begin_read() as connection:
        is_paired = check_pairing(connection, workspace.directory)
    if is_paired:
        marker = _read_local_file(workspace, PAIRING_MARKER_NAME)
    if marker != saved_marker:
        backend.upload({PAIRING_MARKER_NAME: marker})
    if is_paired:
        return
    write_atomic(workspace.directory / PENDING_MARKER_NAME, marker)
    with (
        workspace.begin_read(),
        begin_write_transaction(workspace.engine, exclusive=True, preemptible=False) as connection,
    ):
        if check_pairing(connection, workspace.directory):
            return
        if snapshot:
            with open_sqlite_engine(snapshot) as engine:
                migrate_schema(engine)
                with engine.connect() as source:
                    restore_snapshot_rows(source, connection)
        connection.execute(schema.folder.insert().values(mark=marker.decode()))
    workspace.close()  # reopening adopts the pending marker


def _read_local_file(workspace: Workspace, name: str) -> bytes:
    path = workspace.directory / name
    return path.read_bytes() if path.exists() else b""


def _write_local_marker(workspace: Workspace, snapshot: Snapshot) -> None:
    write_atomic(workspace.directory / LOCAL_MARKER_FILENAME, snapshot.name.encode())
