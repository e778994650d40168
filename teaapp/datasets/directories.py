"""Listing the photos in a directory, and checking that paths stay inside one."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PureWindowsPath

from teaapp.i18n.messages import Message, UserError
from teaapp.tasks.names import natural_sort_key
from teaapp.vision.decoding import is_photo_file

EXTERNAL_LINK_MESSAGE = Message(
    "It is a link to a file outside the table's folder. Copy the file there."
)


def list_photo_paths(directory: Path) -> list[Path]:
    """Return every photo under `directory`, sorted, without hidden and system files."""
    return sorted(_walk_photos(directory, frozenset()))


def expand_photo_paths(paths: Iterable[Path]) -> list[Path]:
    """Replace each directory in `paths` with its photos, in natural sort order."""
    photo_paths = []
    for path in paths:
        expanded = list_photo_paths(path) if path.is_dir() else [path]
        if not expanded:
            raise UserError("There are no photos in %(path)s.", path=str(path))
        photo_paths += sorted(expanded, key=lambda photo: natural_sort_key(str(photo)))
    return photo_paths


def _walk_photos(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Unlike `rglob`, follow directory symlinks, and raise on an unreadable directory."""
    if directory.resolve() in ancestors:
        return
    for path in directory.iterdir():
        if is_ignored_filename(path.name):
            continue
        if path.is_dir():
            yield from _walk_photos(path, ancestors | {directory.resolve()})
        elif is_photo_file(path):
            yield path


def is_safe_relative_path(name: str) -> bool:
    """Return whether `name` stays in its directory on every OS. On Windows `a/C:b` does not."""
    path = PureWindowsPath(name)
    parts = path.parts
    has_drive = any(PureWindowsPath(part).drive for part in parts)
    return bool(parts) and not (path.anchor or has_drive or ".." in parts or "\0" in name)


def build_containment_check(table_path: Path) -> Callable[[Path], bool]:
    """Return a predicate for whether a file, with symlinks resolved, is in the table's directory.

    In the Hub's cache, the table and its photos are all symlinks into one other directory.
    """
    directories = [
        Path(os.path.realpath(table_path.parent)),
        Path(os.path.realpath(table_path)).parent,
    ]
    return lambda path: any(map(Path(os.path.realpath(path)).is_relative_to, directories))


def is_ignored_filename(name: str) -> bool:
    """Return whether `name` is hidden, or metadata from macOS or a Synology NAS."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")
