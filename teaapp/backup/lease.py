"""Which instance owns a running backup.

A bucket has no locks, so each instance writes a claim under a unique name, and the highest claim
owns the backup. An owner that finds a higher claim saves its data and releases its own.
"""

import logging
import re
import secrets
import time

from teaapp.backup.backends import BackupBackend
from teaapp.backup.layout import (
    OWNER_PATTERN,
    OWNERS_DIRECTORY,
    SNAPSHOTS_DIRECTORY,
    parse_snapshots,
)
from teaapp.i18n.messages import UserError

POLL_SECONDS: float = 10
HANDOVER_TIMEOUT_SECONDS: float = 120  # an owner that has crashed never releases its claim
_RECORD_PATTERN = re.compile(rf"{OWNERS_DIRECTORY}/({OWNER_PATTERN})\.(claimed|released)")
logger = logging.getLogger(__name__)


class Lease:
    """One instance's claim to a running backup."""

    def __init__(self, backend: BackupBackend) -> None:
        self._backend = backend
        self.owner = ""  # this instance's id: a generation number, and a random tie-breaker

    def claim(self) -> None:
        """Write a claim that is higher than every existing one."""
        snapshots = parse_snapshots(self._backend.list_names(SNAPSHOTS_DIRECTORY))
        owners = [*self._list_owners("claimed"), *(snapshot.owner for snapshot in snapshots)]
        generation = int(max(owners, default="")[:8] or 0) + 1
        self.owner = f"{generation:08}-{secrets.token_hex(4)}"
        self._write_record("claimed")

    def wait_for_handover(self, stopped_owner: str) -> None:
        """Wait until every earlier owner but `stopped_owner` has released, or until the timeout."""
        deadline = time.monotonic() + HANDOVER_TIMEOUT_SECONDS
        while self.is_held():
            active = self._list_owners("claimed") - self._list_owners("released")
            if not active - {self.owner, stopped_owner} or time.monotonic() >= deadline:
                return
            logger.warning("Waiting for the previous instance to release TEAAPP_BACKUP.")
            time.sleep(POLL_SECONDS / 2)
        raise UserError("Another instance is starting with the same TEAAPP_BACKUP. Use that one.")

    def is_held(self) -> bool:
        """Return whether this instance's claim is the highest."""
        return all(owner <= self.owner for owner in self._list_owners("claimed"))

    def release(self) -> None:
        """Record that this instance has saved all its data."""
        self._write_record("released")

    def resume(self) -> None:
        """Undo `release`."""
        self._delete_record("released")

    def withdraw(self) -> None:
        """Undo `claim`, so that the previous owner resumes."""
        self._delete_record("claimed")

    def delete_earlier_records(self) -> None:
        """Delete the claims and releases of all earlier owners."""
        self._backend.delete([match[0] for match in self._list_records() if match[1] < self.owner])

    def _list_records(self) -> list[re.Match[str]]:
        return list(
            filter(None, map(_RECORD_PATTERN.fullmatch, self._backend.list_names(OWNERS_DIRECTORY)))
        )

    def _list_owners(self, state: str) -> set[str]:
        return {match[1] for match in self._list_records() if match[2] == state}

    def _write_record(self, state: str) -> None:
        self._backend.upload({f"{OWNERS_DIRECTORY}/{self.owner}.{state}": self.owner.encode()})

    def _delete_record(self, state: str) -> None:
        self._backend.delete(
            {f"{OWNERS_DIRECTORY}/{self.owner}.{state}"}
            & self._backend.list_names(OWNERS_DIRECTORY)
        )
