"""The names of a running backup's files, apart from `photos/` and `models/`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from teaapp.storage.schema import get_utc_now

DATASET_URL_PREFIX = "hf://datasets/"
SNAPSHOTS_DIRECTORY = "databases"
CONFLICTS_DIRECTORY = "conflicts"  # snapshots with changes that the owner's database lacks
OWNERS_DIRECTORY = "owners"  # see `lease`
PURGES_DIRECTORY = "purges"  # lists of erased photos, kept until the backup's history is purged
VOLUME_MARKER_FILENAME = "teaapp-backup.mark"
LOCAL_MARKER_FILENAME = "backup.mark"  # in the data directory: the snapshots that it includes
OWNER_PATTERN = r"\d{8}-[0-9a-f]{8}"
_SNAPSHOT_PATTERN = re.compile(
    rf"{SNAPSHOTS_DIRECTORY}/(\d{{8}})-[\dT]+(?:-({OWNER_PATTERN}))?\.db"
)


@dataclass(frozen=True, order=True)
class Snapshot:
    """A database snapshot. Owners sort first, so a former owner's late upload is never newest."""

    owner: str  # empty for version 0.4.0
    sequence_number: int  # since a clock can be set back
    name: str


def parse_snapshots(names: Iterable[str]) -> list[Snapshot]:
    """Return the snapshots among `names`, oldest first."""
    matches = filter(None, map(_SNAPSHOT_PATTERN.fullmatch, names))
    return sorted(Snapshot(match[2] or "", int(match[1]), match[0]) for match in matches)


def build_snapshot_name(directory: str, ancestors: Sequence[Snapshot], owner: str) -> str:
    """Return the name of the snapshot that follows `ancestors`, which are sorted oldest first."""
    sequence_number = ancestors[-1].sequence_number + 1 if ancestors else 1
    return f"{directory}/{sequence_number:08}-{get_utc_now():%Y%m%dT%H%M%S}-{owner}.db"


def select_ancestors(snapshots: Sequence[Snapshot]) -> list[Snapshot]:
    """Omit each snapshot that was uploaded after a later owner had restored an earlier one."""
    return [
        snapshot
        for snapshot in snapshots
        if not any(
            other.owner > snapshot.owner and other.sequence_number <= snapshot.sequence_number
            for other in snapshots
        )
    ]
