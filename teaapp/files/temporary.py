"""Temporary directories that are cleaned up even if their process is killed."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock


@contextmanager
def open_temporary_directory(root: Path) -> Iterator[Path]:
    """Yield a new directory in `root`, after deleting the abandoned ones there.

    Each directory's owner holds a lock file beside it, so one whose lock is free was abandoned.
    """
    root.mkdir(parents=True, exist_ok=True)
    for sibling in filter(Path.is_dir, root.iterdir()):
        with suppress(OSError), _lock_then_delete(sibling):  # a held lock raises `TimeoutError`
            pass
    with _lock_then_delete(directory := root / secrets.token_hex(8)):
        directory.mkdir(mode=0o700)
        yield directory


@contextmanager
def _lock_then_delete(directory: Path) -> Iterator[None]:
    lock = FileLock(directory.with_suffix(".lock"))
    lock.acquire(blocking=False)
    try:
        yield
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        lock.release()
        with suppress(OSError):  # on Windows, another process's cleanup may have it open
            Path(lock.lock_file).unlink()
