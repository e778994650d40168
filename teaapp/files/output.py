"""Writing to a path that the user gives, without overwriting existing files."""

import os
from collections.abc import Mapping
from pathlib import Path

from teaapp.files.atomic import write_atomic
from teaapp.i18n.messages import ConflictError


def check_path_unused(path: Path) -> None:
    """Refuse `path` if a file, a directory or a link, even a broken one, has that name."""
    if os.path.lexists(path):
        raise ConflictError("%(path)s is in use. Give a new name.", path=str(path))


def write_output_files(contents: Mapping[Path, bytes], *, replace: bool = False) -> None:
    """Write all of `contents`, or none if a path holds other data and `replace` is false."""
    for path, data in contents.items():
        is_identical = (
            path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data
        )
        if not (replace or is_identical):
            check_path_unused(path)
    for path, data in contents.items():
        write_atomic(path, data)
