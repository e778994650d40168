"""The backup archive: a ZIP file with a data directory's layout, and its database as SQLite."""

import hashlib
import math
import re
import shutil
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from sqlalchemy import Engine

from teaapp.concurrency import parallel_map
from teaapp.files.atomic import open_atomic
from teaapp.i18n.messages import UserError
from teaapp.inference.artifacts import ModelFiles
from teaapp.progress import ProgressCallback, ignore_progress
from teaapp.storage.snapshot import (
    DATABASE_FILE_NAME,
    MODEL_DIRECTORY_NAME,
    PHOTO_DIRECTORY_NAME,
    write_snapshot,
)

BACKUP_DIRECTORY_NAME = "backups"  # in the data directory, for pre-migration backups
# `certificates/` holds private keys, so it is neither backed up nor restored from an old backup.
ARCHIVE_MEMBER_PATTERN = re.compile(
    rf"{PHOTO_DIRECTORY_NAME}/[0-9a-f]{{2}}/[0-9a-f]{{64}}|{MODEL_DIRECTORY_NAME}/\w[\w-]*\.\w+",
    re.ASCII,
)
NO_PHOTOS_COMMENT = b"without photos"  # the ZIP comment of an archive that omits photos
PRIVATE_FILE_MODE = 0o600  # a backup holds password hashes and the photos' GPS locations


@dataclass(frozen=True)
class ArchiveSummary:
    """The result of writing or restoring an archive."""

    photo_count: int
    invalid_files: list[str]  # referenced by the database, but missing or corrupt


def write_archive(
    engine: Engine,
    data_directory: Path,
    scratch_directory: Path,
    output_path: Path,
    progress: ProgressCallback = ignore_progress,
    *,
    include_photos: bool = True,
) -> ArchiveSummary:
    """Write an archive to `output_path`, which is safe while the app runs.

    If a referenced file is deleted meanwhile, it takes a newer snapshot and continues.
    """
    validity_by_name: dict[str, bool] = {}  # of each file written so far
    known_missing: set[str] = set()
    with open_atomic(output_path, PRIVATE_FILE_MODE) as file, ZipFile(file, "w") as archive:
        archive.comment = b"" if include_photos else NO_PHOTOS_COMMENT
        while True:
            names = write_snapshot(engine, data_directory, scratch_directory / DATABASE_FILE_NAME)
            names = [
                name
                for name in names
                if include_photos or not name.startswith(PHOTO_DIRECTORY_NAME)
            ]
            for index, name in enumerate(names):
                progress(index / len(names))
                if (
                    name not in validity_by_name
                    and (data := _try_read_bytes(data_directory / name)) is not None
                ):
                    archive.writestr(name, data)
                    validity_by_name[name] = _has_valid_hash(name, data)
            if (missing := set(names) - validity_by_name.keys()) <= known_missing:
                break
            known_missing |= missing
        archive.write(
            scratch_directory / DATABASE_FILE_NAME,
            DATABASE_FILE_NAME,
            ZIP_DEFLATED,
            compresslevel=1,
        )
    photo_count = sum(
        name.startswith(PHOTO_DIRECTORY_NAME) and name in validity_by_name for name in names
    )
    return ArchiveSummary(photo_count, [name for name in names if not validity_by_name.get(name)])


def _try_read_bytes(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def find_invalid_files(
    data_directory: Path, names: Sequence[str], progress: ProgressCallback = ignore_progress
) -> list[str]:
    """Return the `names`, relative to `data_directory`, that are missing or corrupt."""

    def is_valid_file(name: str) -> bool:
        path = data_directory / name
        if name.startswith(MODEL_DIRECTORY_NAME):
            return ModelFiles(path.parent, path.stem).has_valid_files(path.suffix)
        return (data := _try_read_bytes(path)) is not None and _has_valid_hash(name, data)

    invalid_names = []
    for index, is_valid in enumerate(parallel_map(is_valid_file, names)):
        progress(index / len(names))
        if not is_valid:
            invalid_names.append(names[index])
    return invalid_names


def _has_valid_hash(name: str, data: bytes) -> bool:
    """Return whether a photo's `data` has the SHA-256 in its `name`. Other files always pass."""
    if not name.startswith(PHOTO_DIRECTORY_NAME):
        return True
    return name.endswith(hashlib.sha256(data).hexdigest())


@contextmanager
def open_archive(path: Path) -> Iterator[ZipFile]:
    """Open the archive at `path`. ZIP errors, also in the block, become `UserError`s."""
    try:
        with ZipFile(path) as archive:
            archive.getinfo(DATABASE_FILE_NAME)
            yield archive
    except (BadZipFile, KeyError, RuntimeError, EOFError, zlib.error) as error:
        raise build_invalid_backup_error(path) from error


def build_invalid_backup_error(path: Path) -> UserError:
    """Return the error for a `path` that is corrupt or is no backup."""
    return UserError("%(file)s is damaged, or is not a backup of teaapp's.", file=path.name)


def extract_members(archive: ZipFile, names: Collection[str], output_directory: Path) -> None:
    """Extract each of `names` atomically, after checking that the disk has room for all."""
    size_bytes = sum(archive.getinfo(name).file_size for name in names)
    if size_bytes > shutil.disk_usage(output_directory).free:
        raise UserError("The disk lacks room for %(size)s MB.", size=math.ceil(size_bytes / 10**6))

    def extract_member(name: str) -> None:
        with (
            archive.open(name) as member,
            open_atomic(output_directory / name, root=output_directory) as file,
        ):
            shutil.copyfileobj(member, file)

    for _ in parallel_map(extract_member, names):
        pass
