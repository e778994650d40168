"""A dataset's entries, and the accepted names of its splits."""

from dataclasses import dataclass
from pathlib import Path

SPLIT_ALIASES = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True)
class DatasetEntry:
    """A photo as a directory layout or a table describes it."""

    path: Path
    name: str  # the path relative to the dataset's directory
    label: str  # empty if it has none
    group: str | None = None
    split: str | None = None
    labeller: str = ""
    resolves_dispute: bool = False  # whether the label overrides other labellers'
    note: str = ""
    original_name: str = ""

    @property
    def source_directory(self) -> str:
        """The top-level directory, which separates the photos of countries or gardens."""
        return self.name.partition("/")[0] if "/" in self.name else ""
