"""Atomic file writes: after a crash or a power failure, a file is complete or absent."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"


@contextmanager
def open_atomic(path: Path, mode: int = 0o666, *, root: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block succeeds.

    Args:
        mode: Permission bits, before the umask.
        root: If given, create missing parents only below it, since it may be an unmounted disk.
    """
    _create_directory(path.parent, root)
    partial_path = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        with open(
            partial_path, "wb", opener=lambda name, flags: os.open(name, flags, mode)
        ) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial_path.replace(path)
    except BaseException:
        with suppress(OSError):
            partial_path.unlink()
        raise
    _fsync_directory(path.parent)


def write_atomic(path: Path, data: bytes, mode: int = 0o666, *, root: Path | None = None) -> None:
    """Write `data` to `path`. See `open_atomic` for the options."""
    try:
        with open_atomic(path, mode, root=root) as file:
            file.write(data)
    except (
        PermissionError
    ):  # Windows cannot replace an open file, as when two threads store a photo
        if not (path.is_file() and path.read_bytes() == data):
            raise


def _create_directory(directory: Path, root: Path | None) -> None:
    if directory not in (root, directory.parent) and not directory.is_dir():
        _create_directory(directory.parent, root)
        directory.mkdir(exist_ok=True)
        _fsync_directory(directory.parent)


def _fsync_directory(directory: Path) -> None:
    """Make new entries of `directory` durable. Windows and some mounts do not support this."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
