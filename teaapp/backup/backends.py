"""Backup destinations: a directory, such as a mounted bucket, or a private dataset on the Hub.

Each `upload` first confirms that its destination is mounted and private.
"""

import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Protocol

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, RepoFile, Volume
from huggingface_hub.errors import RemoteEntryNotFoundError

from teaapp.backup.layout import (
    CONFLICTS_DIRECTORY,
    DATASET_URL_PREFIX,
    SNAPSHOTS_DIRECTORY,
    VOLUME_MARKER_FILENAME,
)
from teaapp.backup.status import NOT_MOUNTED_MESSAGE
from teaapp.files.atomic import PARTIAL_SUFFIX, write_atomic
from teaapp.hub_client import FILES_PER_COMMIT, open_hub_client
from teaapp.i18n.messages import UserError
from teaapp.storage.archive import PRIVATE_FILE_MODE
from teaapp.storage.snapshot import PHOTO_DIRECTORY_NAME


class BackupBackend(Protocol):
    """A store of files, whose names are relative POSIX paths."""

    @property
    def address(self) -> str:
        """The destination, in the syntax of TEAAPP_BACKUP."""

    @property
    def interval_seconds(self) -> float:
        """Seconds between backups."""

    def initialize(self, local_marker: Path | None) -> None:
        """Prepare for use. `local_marker` records an earlier backup to this address, if any."""

    def check_access(self) -> None:
        """Raise unless the destination is available and confirmed to be private."""

    def list_names(self, directory: str = "") -> set[str]:
        """Return the names of all files under `directory`, recursively."""

    def download(self, name: str, output_directory: Path) -> None:
        """Copy the file `name` to `output_directory / name`."""

    def upload(self, files: Mapping[str, Path | bytes]) -> None:
        """Store `files`, which maps names to local paths or contents."""

    def delete(self, names: Collection[str]) -> None:
        """Delete the files `names`."""

    def purge_history(self) -> None:
        """Make deleted files unrecoverable."""


def open_backend(address: str, space_id: str | None = None) -> BackupBackend:
    """Return the backend for `address`. On a Space, a directory must be in a private bucket."""
    if address.startswith(DATASET_URL_PREFIX):
        name = address.removeprefix(DATASET_URL_PREFIX).strip("/")
        with open_hub_client(name) as hub:
            name = hub.create_repo(name, repo_type="dataset", private=True, exist_ok=True).repo_id
        return HubDatasetBackend(name)
    directory = Path(address)
    if not (directory.is_absolute() and directory.is_dir()):  # a mounted bucket always is both
        raise UserError(
            "TEAAPP_BACKUP must be the whole path of a folder that exists, such as a mounted "
            "bucket, or hf://datasets/OWNER/NAME."
        )
    return DirectoryBackend(directory, _find_bucket(space_id, directory) if space_id else None)


def find_volume(space_id: str, directory: Path) -> Volume | None:
    """Return the Space's mounted volume that holds `directory`. Mounts change only at a restart."""
    with open_hub_client(space_id) as hub:
        runtime = hub.space_info(space_id).runtime
    volumes = {Path(volume.mount_path): volume for volume in (runtime and runtime.volumes) or []}
    paths = (directory.resolve(), *directory.resolve().parents)
    return next((volumes[path] for path in paths if path in volumes), None)


def _find_bucket(space_id: str, directory: Path) -> str:
    volume = find_volume(space_id, directory)
    if not volume or volume.type != "bucket" or volume.read_only:
        raise UserError(
            "TEAAPP_BACKUP is %(path)s, but the Space %(name)s has no writable bucket mounted "
            "there. Mount a private bucket, or use hf://datasets/OWNER/NAME.",
            path=str(directory),
            name=space_id,
        )
    return volume.source


@dataclass
class DirectoryBackend:
    """A `BackupBackend` in a local directory, which may be on a removable disk or in a bucket."""

    path: Path
    bucket_id: str | None = None
    interval_seconds: float = 30
    volume_id: bytes | None = None  # tells this disk from an empty mount point or another disk

    @property
    def address(self) -> str:
        return str(self.path)

    def initialize(self, local_marker: Path | None) -> None:
        self._check_privacy()
        marker_path = self.path / VOLUME_MARKER_FILENAME
        if not marker_path.exists():
            if local_marker and not (self.path / SNAPSHOTS_DIRECTORY).is_dir():
                raise UserError(
                    "%(path)s no longer holds this data directory's backup. Mount its disk. To "
                    "start a new backup there, delete %(file)s.",
                    path=self.address,
                    file=str(local_marker),
                )
            write_atomic(marker_path, secrets.token_hex(16).encode(), root=self.path)
        self.volume_id = marker_path.read_bytes()

    def check_access(self) -> None:
        self._check_mounted()
        self._check_privacy()

    def _check_mounted(self) -> None:
        with suppress(FileNotFoundError):
            if (self.path / VOLUME_MARKER_FILENAME).read_bytes() == self.volume_id:
                return
        raise UserError(NOT_MOUNTED_MESSAGE, path=self.address)

    def _check_privacy(self) -> None:
        if self.bucket_id:
            with open_hub_client(self.bucket_id) as hub:
                if not hub.bucket_info(self.bucket_id).private:
                    raise UserError(
                        "The bucket %(name)s is public. Make it private: a backup holds photos "
                        "and password hashes.",
                        name=self.bucket_id,
                    )

    def list_names(self, directory: str = "") -> set[str]:
        paths = [path for path in (self.path / directory).rglob("*") if path.is_file()]
        self._check_mounted()  # afterwards, since an unmounted disk lists as empty
        return {path.relative_to(self.path).as_posix() for path in paths}

    def download(self, name: str, output_directory: Path) -> None:
        write_atomic(
            output_directory / name, (self.path / name).read_bytes(), root=output_directory
        )

    def upload(self, files: Mapping[str, Path | bytes]) -> None:
        for batch in batched(files.items(), FILES_PER_COMMIT):
            self._check_privacy()
            for name, source in batch:
                data = source if isinstance(source, bytes) else source.read_bytes()
                self._check_mounted()
                write_atomic(self.path / name, data, PRIVATE_FILE_MODE, root=self.path)

    def delete(self, names: Collection[str]) -> None:
        for name in names:
            self._check_mounted()
            (self.path / name).unlink(missing_ok=True)

    def purge_history(self) -> None:
        """Delete the partial copies that interrupted uploads left. A directory has no history."""
        names = self.list_names(PHOTO_DIRECTORY_NAME) | self.list_names(SNAPSHOTS_DIRECTORY)
        self.delete([name for name in names if name.endswith(PARTIAL_SUFFIX)])


@dataclass
class HubDatasetBackend:
    """A `BackupBackend` in a private dataset repository on the Hub."""

    repo_id: str
    interval_seconds: float = 300  # the Hub asks for no more frequent commits

    @property
    def address(self) -> str:
        return DATASET_URL_PREFIX + self.repo_id

    def initialize(self, local_marker: Path | None) -> None:
        self.check_access()

    def check_access(self) -> None:
        with open_hub_client(self.repo_id) as hub:
            if not hub.dataset_info(self.repo_id, expand=["private"]).private:
                raise UserError(
                    "The dataset %(name)s is public. Back up to a private one.", name=self.repo_id
                )

    def list_names(self, directory: str = "") -> set[str]:
        return {file.path for file in self._list_files(directory)}

    def _list_files(self, directory: str = "") -> list[RepoFile]:
        with open_hub_client(self.repo_id) as hub:
            try:
                tree = hub.list_repo_tree(
                    self.repo_id, directory, recursive=True, repo_type="dataset"
                )
                return [entry for entry in tree if isinstance(entry, RepoFile)]
            except RemoteEntryNotFoundError:  # git has no empty directories
                return []

    def download(self, name: str, output_directory: Path) -> None:
        with open_hub_client(self.repo_id) as hub:
            hub.hf_hub_download(self.repo_id, name, repo_type="dataset", local_dir=output_directory)

    def upload(self, files: Mapping[str, Path | bytes]) -> None:
        for batch in batched(files, FILES_PER_COMMIT):
            self.check_access()
            self._commit([CommitOperationAdd(name, files[name]) for name in batch])

    def delete(self, names: Collection[str]) -> None:
        for batch in batched(names, FILES_PER_COMMIT):
            self._commit([CommitOperationDelete(name) for name in batch])

    def purge_history(self) -> None:
        """Squash the commits, then delete the large files, which are stored outside git."""
        with open_hub_client(self.repo_id) as hub:
            hub.super_squash_history(self.repo_id, repo_type="dataset", commit_message="Backup")
            objects = [
                lfs_object
                for lfs_object in hub.list_lfs_files(self.repo_id, repo_type="dataset")
                if lfs_object.filename.partition("/")[0]
                in (PHOTO_DIRECTORY_NAME, SNAPSHOTS_DIRECTORY, CONFLICTS_DIRECTORY)
            ]
            files = self._list_files()
            paths = {file.path for file in files}
            hashes = {file.lfs.sha256 for file in files if file.lfs}
            unused = [
                lfs_object
                for lfs_object in objects
                if lfs_object.filename not in paths and lfs_object.file_oid not in hashes
            ]
            hub.permanently_delete_lfs_files(self.repo_id, unused, repo_type="dataset")

    def _commit(self, operations: list[CommitOperationAdd] | list[CommitOperationDelete]) -> None:
        with open_hub_client(self.repo_id) as hub:
            hub.create_commit(
                self.repo_id, operations, commit_message="Backup", repo_type="dataset"
            )
