"""Replicating the data directory to a backend, for a machine that loses its disk at each restart.

Photo and model files are immutable, so each is uploaded once. The database is uploaded as a
snapshot under a new name, after the files that it references, so the newest one is always complete.
"""

import json
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from teaapp.backup import lease
from teaapp.backup.backends import BackupBackend, find_volume, open_backend
from teaapp.backup.layout import (
    CONFLICTS_DIRECTORY,
    LOCAL_MARKER_FILENAME,
    PURGES_DIRECTORY,
    SNAPSHOTS_DIRECTORY,
    Snapshot,
    build_snapshot_name,
    parse_snapshots,
    select_ancestors,
)
from teaapp.backup.recovery import check_compatible, download_file, read_backup_file, restore_data
from teaapp.backup.status import STATUS_FILENAME, BackupStatus, read_status, write_status
from teaapp.files.atomic import write_atomic
from teaapp.i18n.errors import explain_error
from teaapp.i18n.messages import Message, UserError
from teaapp.settings import Settings
from teaapp.storage.archive import ARCHIVE_MEMBER_PATTERN
from teaapp.storage.database import begin_write_transaction, open_sqlite_engine
from teaapp.storage.schema import get_utc_now
from teaapp.storage.snapshot import (
    DATABASE_FILE_NAME,
    MODEL_DIRECTORY_NAME,
    PHOTO_DIRECTORY_NAME,
    compute_database_digest,
    get_change_token,
    read_last_photo_id,
    write_snapshot,
)
from teaapp.storage.workspace import READ_ONLY_MESSAGE, Workspace

MAX_KEPT_SNAPSHOTS = 5
MAX_RETRY_SECONDS = 60  # the longest delay after a failure
SHUTDOWN_TIMEOUT_SECONDS: float = 60
logger = logging.getLogger(__name__)


class BackupReplicator:
    """Replicates one workspace to one backend while it holds the backend's lease."""

    def __init__(self, workspace: Workspace, backend: BackupBackend) -> None:
        self._workspace = workspace
        self._backend = backend
        self._lease = lease.Lease(backend)
        self._status = BackupStatus(
            address=backend.address, interval_seconds=backend.interval_seconds
        )
        self._marker_path = workspace.directory / LOCAL_MARKER_FILENAME
        self._ancestors: set[Snapshot] = set()  # earlier owners' snapshots that this data includes
        self._inherited_photo_ids: dict[str, int] = {}  # from the newest ancestor
        # Files that have been present locally, so that losing the reference to one is a deletion.
        self._tracked_names: set[str] = set()
        self._referenced_names: set[str] = set()  # files that the last snapshot references
        self._saved_token: object = None
        self._has_saved = False
        self._is_released = False

    def restore(self) -> None:
        """Take the backup over, restore what the data directory lacks, and save a snapshot."""
        workspace = self._workspace
        backend = self._backend
        previous = read_status(workspace)
        is_same_address = not previous or previous.address == backend.address
        if previous and is_same_address:
            self._status = previous.model_copy(
                update={"interval_seconds": backend.interval_seconds}
            )
        backend.initialize(
            self._marker_path if is_same_address and self._marker_path.exists() else None
        )
        # Check before claiming too, because a claim interrupts the current owner.
        check_compatible(workspace, backend, backend.list_names())
        workspace.create_directory()
        try:
            self._lease.claim()
            self._lease.wait_for_handover(stopped_owner=self._status.owner)
            self._update_status(owner=self._lease.owner)
            names = backend.list_names()
            check_compatible(workspace, backend, names)
            self._ancestors = set(select_ancestors(parse_snapshots(names)))
            self._inherited_photo_ids = restore_data(workspace, backend, names)
            self._tracked_names = {
                name
                for name in names
                if name.startswith(MODEL_DIRECTORY_NAME) and (workspace.directory / name).exists()
            }
            self.save()
        except BaseException:
            if not self._has_saved:
                with suppress(UserError, OSError):
                    self._lease.withdraw()
            raise
        with suppress(UserError, OSError):  # the next start tries again
            self._lease.delete_earlier_records()

    def has_ownership_changed(self) -> bool:
        """Return whether a newer instance has claimed the backup, or has withdrawn its claim."""
        return self._lease.is_held() == self._is_released

    def save(self) -> None:
        """Check the destination and upload any changes, or hand over to a newer instance."""
        started_at = get_utc_now()
        if not self._lease.is_held():
            self._hand_over()
            return
        if self._is_released:  # the newer instance failed to start
            self._lease.resume()
            self._is_released = False
        self._workspace.read_only_marker_path.unlink(missing_ok=True)
        self._backend.check_access()
        self._move_conflicts()
        self._upload_changes(SNAPSHOTS_DIRECTORY)
        self._download_late_files()
        if self._lease.is_held():
            self._purge_erased_photos()
            self._delete_obsolete_files()
        self._update_status(verified_at=started_at, error=None, conflicts=self._list_conflicts())

    def close(self) -> None:
        """Save for the last time, and release the lease."""
        self._saved_token = None  # a timestamp can miss a write that came just after it
        self.save()
        if not self._is_released:
            self._lease.release()

    def record_error(self, error: Message) -> None:
        """Log `error`, and store it in the status file."""
        logger.error("The backup failed: %s", error)
        values = {name: str(value) for name, value in error.values.items()}
        with suppress(OSError):  # the status then goes stale, which is reported as late
            self._update_status(error=error.with_values(**values))

    def _hand_over(self) -> None:
        """Refuse further writes, then save the acknowledged ones."""
        workspace = self._workspace
        if not self._is_released:
            workspace.read_only_marker_path.touch()
            with workspace.begin_read(), begin_write_transaction(workspace.engine, exclusive=True):
                self._saved_token = None  # the lock has waited for the writes in progress
            snapshots = parse_snapshots(self._backend.list_names(SNAPSHOTS_DIRECTORY))
            if not any(snapshot.owner > self._lease.owner for snapshot in snapshots):
                self._upload_changes(SNAPSHOTS_DIRECTORY)
            else:  # the successor has already restored; it has the rows only on PostgreSQL
                self._upload_changes(
                    CONFLICTS_DIRECTORY if workspace.engine.name == "sqlite" else None
                )
            self._lease.release()
            self._is_released = True
            logger.warning("%s", READ_ONLY_MESSAGE)
        self._update_status(error=READ_ONLY_MESSAGE, conflicts=self._list_conflicts())

    def _upload_changes(self, snapshot_directory: str | None) -> None:
        """Upload new files, then a snapshot into `snapshot_directory` unless that is None."""
        workspace = self._workspace
        with workspace.begin_read():
            if (token := get_change_token(workspace.engine)) == self._saved_token:
                return
        started_at = get_utc_now()
        with workspace.open_scratch_directory() as scratch:
            snapshot_path = scratch / DATABASE_FILE_NAME
            with workspace.begin_read():
                referenced = set(
                    write_snapshot(workspace.engine, workspace.directory, snapshot_path)
                )
            with open_sqlite_engine(snapshot_path) as engine:
                digest = compute_database_digest(engine)
            if not self._has_saved or digest != self._status.digest:
                self._upload_files(referenced, read_last_photo_id(snapshot_path))
                if snapshot_directory:
                    self._upload_snapshot(snapshot_path, snapshot_directory)
                self._has_saved = True
                self._referenced_names = referenced
                self._update_status(saved_at=started_at, digest=digest)
        self._saved_token = token

    def _upload_files(self, referenced: set[str], last_photo_id: int) -> None:
        stored = self._backend.list_names()
        # A higher id means that the database was rolled back, not that the photo was erased.
        inherited = {
            name
            for name, photo_id in self._inherited_photo_ids.items()
            if photo_id <= last_photo_id
        }
        self._inherited_photo_ids = {}
        local = {name for name in referenced if (self._workspace.directory / name).exists()}
        self._tracked_names |= local | (inherited & stored)
        files: dict[str, Path | bytes] = {
            name: self._workspace.directory / name for name in sorted(local - stored)
        }
        if erased := sorted(
            name
            for name in self._tracked_names - referenced
            if name.startswith(PHOTO_DIRECTORY_NAME)
        ):
            files[f"{PURGES_DIRECTORY}/{self._lease.owner}.json"] = json.dumps(erased).encode()
        self._backend.upload(files)

    def _upload_snapshot(self, path: Path, directory: str) -> None:
        lineage = self._list_lineage()
        name = build_snapshot_name(directory, lineage, self._lease.owner)
        if directory == SNAPSHOTS_DIRECTORY:  # the previous name too, since the upload may fail
            names = [*(snapshot.name for snapshot in lineage[-1:]), name]
            write_atomic(self._marker_path, " ".join(names).encode())
        self._backend.upload({name: path})

    def _download_late_files(self) -> None:
        """Fetch what a former owner uploaded after it had added the rows to PostgreSQL."""
        if missing := self._referenced_names - self._tracked_names:
            for name in filter(
                ARCHIVE_MEMBER_PATTERN.fullmatch, missing & self._backend.list_names()
            ):
                download_file(self._workspace, self._backend, name)
                self._tracked_names.add(name)

    def _move_conflicts(self) -> None:
        """Keep each snapshot that a former owner uploaded too late to be restored."""
        snapshots = parse_snapshots(self._backend.list_names(SNAPSHOTS_DIRECTORY))
        for snapshot in set(snapshots) - self._ancestors:
            if snapshot.owner < self._lease.owner:
                data = read_backup_file(self._workspace, self._backend, snapshot.name)
                self._backend.upload({f"{CONFLICTS_DIRECTORY}/{Path(snapshot.name).name}": data})
                self._backend.delete([snapshot.name])

    def _purge_erased_photos(self) -> None:
        """Purge erased photos. Steps are idempotent and the lists go last, so it can resume."""
        backend = self._backend
        purge_lists = [
            name for name in backend.list_names(PURGES_DIRECTORY) if name.endswith(".json")
        ]
        if not purge_lists:
            return
        listed_names = {
            name
            for file in purge_lists
            for name in json.loads(read_backup_file(self._workspace, backend, file))
        }
        if erased := listed_names - self._referenced_names:
            old_snapshots = [snapshot.name for snapshot in self._list_lineage()[:-1]]
            backend.delete([*old_snapshots, *(erased & backend.list_names(PHOTO_DIRECTORY_NAME))])
            backend.upload(dict.fromkeys(purge_lists, b"[]"))
            self._tracked_names -= erased
        backend.purge_history()
        backend.delete(purge_lists)

    def _delete_obsolete_files(self) -> None:
        obsolete = {snapshot.name for snapshot in self._list_lineage()[:-MAX_KEPT_SNAPSHOTS]}
        models = {
            name
            for name in self._tracked_names - self._referenced_names
            if name.startswith(MODEL_DIRECTORY_NAME)
        }
        models = {name for name in models if not (self._workspace.directory / name).exists()}
        if models and not self._list_conflicts():  # a conflicting snapshot may use them
            self._backend.delete(models & self._backend.list_names(MODEL_DIRECTORY_NAME))
            self._tracked_names -= models
        self._backend.delete(obsolete)

    def _list_lineage(self) -> list[Snapshot]:
        snapshots = parse_snapshots(self._backend.list_names(SNAPSHOTS_DIRECTORY))
        return [
            snapshot
            for snapshot in snapshots
            if snapshot in self._ancestors or snapshot.owner == self._lease.owner
        ]

    def _list_conflicts(self) -> list[str]:
        return sorted(
            name for name in self._backend.list_names(CONFLICTS_DIRECTORY) if name.endswith(".db")
        )

    def _update_status(self, **changes: object) -> None:
        self._status = self._status.model_copy(update=changes)
        write_status(self._workspace, self._status)


def _run_backup_loop(
    replicator: BackupReplicator, interval_seconds: float, stop_event: threading.Event
) -> None:
    # The wall clock, unlike the monotonic one, advances while a laptop sleeps.
    due_at = time.time() + interval_seconds
    is_stopping = False
    while not is_stopping:
        is_stopping = stop_event.wait(min(interval_seconds, lease.POLL_SECONDS))
        try:
            if is_stopping:
                replicator.close()
            elif (
                not 0 < due_at - time.time() <= interval_seconds
                or replicator.has_ownership_changed()
            ):
                replicator.save()
                due_at = time.time() + interval_seconds
        except Exception as error:
            if (message := explain_error(error)) is None:
                logger.exception("Unexpected error in the backup")
                message = Message("It failed: %(cause)s", {"cause": repr(error)})
            replicator.record_error(message)
            due_at = time.time() + min(interval_seconds, MAX_RETRY_SECONDS)


@contextmanager
def run_replication(workspace: Workspace, backend: BackupBackend) -> Iterator[None]:
    """Restore on entry, or raise. Then save whenever the data changes, and on exit."""
    replicator = BackupReplicator(workspace, backend)
    stop_event = threading.Event()
    replicator.restore()
    thread = threading.Thread(
        target=_run_backup_loop,
        args=(replicator, backend.interval_seconds, stop_event),
        daemon=True,
    )
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(SHUTDOWN_TIMEOUT_SECONDS)
        if thread.is_alive():
            values = {"seconds": SHUTDOWN_TIMEOUT_SECONDS}
            replicator.record_error(
                Message("The last backup timed out after %(seconds)s s.", values)
            )
        workspace.read_only_marker_path.unlink(missing_ok=True)


def run_configured_backup(workspace: Workspace, settings: Settings) -> AbstractContextManager[None]:
    """Keep the running backup that `settings.backup` names, if any, while the context is open."""
    workspace.read_only_marker_path.unlink(missing_ok=True)  # left by an instance that was killed
    has_custom_home = "home" in settings.model_fields_set
    if settings.space and has_custom_home and find_volume(settings.space, workspace.directory):
        raise UserError(
            "TEAAPP_HOME is on a mounted volume, whose privacy is not checked. Unset it, and set "
            "TEAAPP_BACKUP to that directory."
        )
    if settings.backup:
        return run_replication(workspace, open_backend(settings.backup, settings.space))
    if settings.space:
        raise UserError(
            "A Space loses its disk at each restart. Set TEAAPP_BACKUP to a mounted bucket's "
            "folder, or to hf://datasets/OWNER/NAME."
        )
    if status := read_status(workspace):
        error = Message(
            "TEAAPP_BACKUP is no longer set. Set it again, or delete %(file)s to go without.",
            {"file": str(workspace.directory / STATUS_FILENAME)},
        )
        write_status(workspace, status.model_copy(update={"error": error}))
    return nullcontext()
