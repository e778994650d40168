"""The running backup's status, for the page and `doctor`.

It is a file in the data directory: a row would itself be a change that needs a backup.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from teaapp.backup.layout import DATASET_URL_PREFIX, VOLUME_MARKER_FILENAME
from teaapp.files.atomic import write_atomic
from teaapp.i18n.messages import Message
from teaapp.settings import Settings
from teaapp.storage.schema import get_utc_now
from teaapp.storage.snapshot import compute_database_digest
from teaapp.storage.workspace import Workspace

STATUS_FILENAME = "backup-status.json"
LATE_AFTER_INTERVALS = 4
NOT_MOUNTED_MESSAGE = Message("The backup's disk is not mounted at %(path)s. Mount it again.")
BACKUP_LATE_MESSAGE = Message(
    "The running backup is late, and may lack recent changes. It needs `teaapp serve` to be "
    "running, and TEAAPP_BACKUP to be reachable."
)


class BackupStatus(BaseModel, frozen=True):
    """The contents of the status file."""

    address: str
    interval_seconds: float
    owner: str = ""
    saved_at: datetime | None = None  # of the last snapshot
    digest: str | None = None  # of the last snapshot
    verified_at: datetime | None = None  # when the backup was last found to be current
    error: Message | None = None
    conflicts: list[str] = []

    def is_stale(self) -> bool:
        """Return whether the backup was not verified in the last `LATE_AFTER_INTERVALS`."""
        max_age_seconds = LATE_AFTER_INTERVALS * self.interval_seconds
        if not self.verified_at:
            return True
        return abs((get_utc_now() - self.verified_at).total_seconds()) > max_age_seconds


@dataclass(frozen=True)
class BackupReport:
    """The messages that describe a running backup to the user."""

    summary: Message | None = None
    warnings: list[Message] = field(default_factory=list)


def read_status(workspace: Workspace) -> BackupStatus | None:
    """Return the stored status, or None if its file is missing or invalid."""
    try:
        return BackupStatus.model_validate_json(
            (workspace.directory / STATUS_FILENAME).read_bytes()
        )
    except (FileNotFoundError, ValidationError):
        return None


def write_status(workspace: Workspace, status: BackupStatus) -> None:
    """Replace the status file atomically."""
    write_atomic(
        workspace.directory / STATUS_FILENAME,
        status.model_dump_json().encode(),
        root=workspace.directory,
    )


def get_backup_report(workspace: Workspace) -> BackupReport:
    """Report from inside the running app. It reads only the status file, so it can be polled."""
    status = read_status(workspace)
    if not status:
        return BackupReport()
    return _build_report(status, status.error, is_late=status.is_stale())


def inspect_backup(workspace: Workspace) -> BackupReport:
    """Report from any process. A stopped app's backup is late only if the data has changed."""
    if not (status := read_status(workspace)):
        return BackupReport(warnings=[BACKUP_LATE_MESSAGE] if Settings().backup else [])
    error = status.error
    if (
        not status.address.startswith(DATASET_URL_PREFIX)
        and not Path(status.address, VOLUME_MARKER_FILENAME).exists()
    ):
        error = error or NOT_MOUNTED_MESSAGE.with_values(path=status.address)
    with workspace.begin_read():
        is_late = status.is_stale() and compute_database_digest(workspace.engine) != status.digest
    return _build_report(status, error, is_late=is_late)


def _build_report(status: BackupStatus, error: Message | None, *, is_late: bool) -> BackupReport:
    warnings = []
    if error:
        warnings.append(Message("The running backup is failing. %(cause)s", {"cause": error}))
    elif is_late:
        warnings.append(BACKUP_LATE_MESSAGE)
    if status.conflicts:
        warnings.append(
            Message(
                "Two instances overlapped. The older one's last changes were not merged, and are "
                "kept in %(files)s in %(path)s. Recover them as docs/spaces.md describes.",
                {"files": ", ".join(status.conflicts), "path": status.address},
            )
        )
    if not status.saved_at:
        return BackupReport(None, warnings)
    time = f"{status.saved_at.replace(tzinfo=UTC).astimezone():%Y-%m-%d %H:%M %Z}"
    values = {"time": time, "path": status.address}
    return BackupReport(
        Message("Last good running backup: %(time)s, in %(path)s.", values), warnings
    )
