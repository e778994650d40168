"""The directory that uploads are saved in, and that Gradio serves results from.

Gradio's `delete_cache` knows only the files of the running process, and leaves their directories.
"""

import os
import secrets
import shutil
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from teaapp.files.temporary import open_temporary_directory
from teaapp.i18n import codes
from teaapp.i18n.messages import UserError
from teaapp.periodic import start_periodic
from teaapp.storage.database import sanitize_text
from teaapp.storage.repositories.photos import compute_sha256
from teaapp.storage.workspace import Workspace
from teaapp.tasks.names import sanitize_filename
from teaapp.vision.decoding import MAX_PHOTO_BYTES, read_photo_file

SECONDS_PER_HOUR = 3600
# Above the decoder's limit, so that a file a little too large gets the decoder's message.
MAX_UPLOAD_BYTES = 4 * MAX_PHOTO_BYTES
UPLOAD_RETENTION_SECONDS = 24 * SECONDS_PER_HOUR
MAX_TRANSIENT_DIRECTORIES = 200  # for each user, and for all anonymous callers together
ANONYMOUS_PREFIX = "anonymous-"  # of such a caller's `UploadStore.owner`
DOWNLOAD_PREFIX = "download-"
MAX_KEPT_DOWNLOADS = 4
MAX_FILENAME_LENGTH = 60


class UploadNotFoundError(UserError):
    """The app was restarted, or the upload has expired. The page then sends the file again."""


class QuotaExceededError(UserError):
    """A demo visitor has sent all that they may."""


def build_file_url(path: Path) -> str:
    """Return the URL, relative to the page, at which Gradio serves `path`."""
    return f"gradio_api/file={quote(path.as_posix())}"


class Quota:
    """A demo visitor's allowance. Using any of it calls `reserve_slot` first."""

    def __init__(
        self, max_files: int, max_megabytes: int, reserve_slot: Callable[[], None]
    ) -> None:
        self.reserve_slot = reserve_slot
        self._max_files = max_files
        self._max_megabytes = max_megabytes
        self._file_count = 0
        self._byte_count = 0

    def charge(self, byte_count: int) -> None:
        """Count one file of `byte_count` bytes, or raise `QuotaExceededError`."""
        self.reserve_slot()
        total_bytes = self._byte_count + byte_count
        if self._file_count >= self._max_files or total_bytes > self._max_megabytes * 10**6:
            raise QuotaExceededError(
                "The demo takes %(files)s files and %(size)s MB from each visitor. "
                "Run teaapp on your own machine for more.",
                files=self._max_files,
                size=self._max_megabytes,
            )
        self._file_count += 1
        self._byte_count = total_bytes


@dataclass(frozen=True)
class UploadStore:
    """One caller's files. Each has a directory of its own, whose name starts with `owner`."""

    directory: Path
    owner: str = ""  # empty for the machine's owner, who may reach every file
    quota: Quota | None = None  # a visitor's
    _transient_directories: dict[str, OrderedDict[Path, None]] = field(
        default_factory=lambda: defaultdict(OrderedDict)
    )
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def resolve_path(self, client_path: str) -> Path:
        """Return `client_path` if it is one of the caller's files; any other path is refused."""
        with suppress(OSError, ValueError):
            path = Path(client_path).resolve()
            is_owned = path.parent.name.startswith(self.owner)
            if is_owned and path.is_relative_to(self.directory.resolve()) and path.is_file():
                return path
        raise UploadNotFoundError(codes.UPLOAD_MISSING)

    def charge_quota(self, size: int) -> None:
        if self.quota:
            self.quota.charge(size)

    def save_upload(self, source: BinaryIO, name: str | None) -> Path:
        """Copy `source` into a new directory, under a sanitized `name`, and return its path."""
        path = self.generate_directory_path() / sanitize_filename(
            sanitize_text(name or "")[-MAX_FILENAME_LENGTH:]
        )
        path.parent.mkdir()
        with path.open("wb") as file:
            shutil.copyfileobj(source, file)
        return path

    @contextmanager
    def consume_upload(self, client_path: str) -> Iterator[Path]:
        """Yield the upload's path, and delete the file afterwards."""
        path = self.resolve_path(client_path)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def mark_transient(self, directory: Path) -> Path:
        """Mark `directory` as recently used, and delete the least recently used over the limit."""
        if not self.quota and directory.parent == self.directory:
            with self._lock:
                is_anonymous = self.owner.startswith(ANONYMOUS_PREFIX)
                directories = self._transient_directories[
                    ANONYMOUS_PREFIX if is_anonymous else self.owner
                ]
                directories[directory] = directories.pop(directory, None)
                while len(directories) > MAX_TRANSIENT_DIRECTORIES:
                    shutil.rmtree(directories.popitem(last=False)[0], ignore_errors=True)
        return directory

    def generate_directory_path(self) -> Path:
        return self.directory / f"{self.owner}{secrets.token_hex(16)}"

    def create_download_path(self, name: str) -> Path:
        """Return the path for a new download, and delete the owner's older ones over the limit."""
        if self.quota:
            self.quota.reserve_slot()
        stale_directories = sorted(self.directory.glob(f"{self.owner}{DOWNLOAD_PREFIX}*"))[
            :-MAX_KEPT_DOWNLOADS
        ]
        for directory in stale_directories:
            shutil.rmtree(directory, ignore_errors=True)
        directory = (
            self.directory
            / f"{self.owner}{DOWNLOAD_PREFIX}{time.time_ns()}-{secrets.token_hex(16)}"
        )
        directory.mkdir()
        return directory / sanitize_filename(name)

    def purge_photos(self, hashes: set[str]) -> None:
        """Delete the uploads with these `hashes`, and every export that waits to be downloaded.

        This covers all of a team's files, or those of one demo visitor.
        """
        prefix = self.owner if self.quota else ""
        for path in self.directory.glob(f"{prefix}*/*") if hashes else ():
            with suppress(OSError, UserError):
                if (
                    DOWNLOAD_PREFIX in path.parent.name
                    or compute_sha256(read_photo_file(path)) in hashes
                ):
                    path.unlink()

    def clear(self) -> None:
        for directory in self.directory.glob(f"{self.owner}*"):
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def open_uploads(workspace: Workspace) -> Iterator[UploadStore]:
    """Yield the owner's store, in a directory that is deleted when this process ends."""
    with open_temporary_directory(workspace.cache_directory / "uploads") as directory:
        start_periodic(partial(_delete_expired_uploads, directory), SECONDS_PER_HOUR)
        # Gradio's default is a directory that every user of the machine can read.
        os.environ["GRADIO_TEMP_DIR"] = str(directory)
        yield UploadStore(directory)


def _delete_expired_uploads(directory: Path) -> None:
    for upload in directory.glob("*"):
        with suppress(OSError):
            if time.time() - upload.stat().st_mtime > UPLOAD_RETENTION_SECONDS:
                shutil.rmtree(upload)
