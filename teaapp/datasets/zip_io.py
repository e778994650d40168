"""Safely extracting a ZIP file or a multi-file upload, and locating the dataset in it."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath

from teaapp.datasets.directories import is_ignored_filename, is_safe_relative_path
from teaapp.datasets.entries import SPLIT_ALIASES
from teaapp.i18n.messages import UserError
from teaapp.storage.workspace import Workspace

MAX_ZIP_ENTRIES = 200_000
MAX_COMPRESSION_RATIO = 20  # of the unpacked size to the packed; photos barely compress
RATIO_EXEMPT_BYTES = 200_000_000  # bytes that may be unpacked whatever the ratio
_UTF8_FILENAME_FLAG = 0x800


@contextmanager
def extract_if_zip(workspace: Workspace, path: Path) -> Iterator[Path]:
    """Yield a temporary directory with the contents of a ZIP file, or any other `path` as is."""
    if path.suffix.lower() != ".zip" or not path.is_file():
        yield path
        return
    with workspace.open_scratch_directory() as scratch_directory:
        try:
            _extract_archive(path, scratch_directory / path.name)
        except (zipfile.BadZipFile, RuntimeError, EOFError, zlib.error) as error:
            raise UserError(
                "%(file)s is damaged, or has a password: %(cause)s.",
                file=path.name,
                cause=str(error),
            ) from error
        yield scratch_directory / path.name


def prepare_entry_path(directory: Path, name: str) -> Path:
    """Return the unused path of entry `name` inside `directory`, and create its parents."""
    if not is_safe_relative_path(name):
        raise UserError("The path %(name)s reaches outside its folder.", name=name)
    target = directory.joinpath(*PureWindowsPath(name).parts)
    if target.exists():  # on Windows and macOS, also in another case
        raise UserError("Two files are called %(name)s. Rename one.", name=name)
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def _extract_archive(path: Path, directory: Path) -> None:
    directory.mkdir()
    with zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        max_bytes = min(
            shutil.disk_usage(directory).free // 2,
            max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size),
        )
        if len(entries) > MAX_ZIP_ENTRIES or sum(entry.file_size for entry in entries) > max_bytes:
            raise UserError(
                "%(file)s is too large to unpack. Give its folder instead.", file=path.name
            )
        for entry in entries:
            target = prepare_entry_path(directory, _decode_entry_name(entry, path))
            with archive.open(entry) as source, target.open("wb") as file:
                shutil.copyfileobj(source, file)


def _decode_entry_name(entry: zipfile.ZipInfo, path: Path) -> str:
    """Decode as UTF-8 even without the flag, which macOS does not set."""
    try:
        return (
            entry.filename
            if entry.flag_bits & _UTF8_FILENAME_FLAG
            else entry.filename.encode("cp437").decode()
        )
    except UnicodeError as error:
        raise UserError(
            "The names in %(file)s are not UTF-8. Unpack it, and give its folder.", file=path.name
        ) from error


def find_dataset_path(directory: Path) -> Path:
    """Descend through wrapper directories, and return the only table there or the directory."""
    while True:
        entries = [path for path in directory.iterdir() if not is_ignored_filename(path.name)]
        tables = [path for path in entries if _is_table(path)]
        if len(tables) == 1:
            return tables[0]
        subdirectories = [path for path in entries if path.is_dir()]
        if (
            len(entries) > 1
            or not subdirectories
            or subdirectories[0].name.lower() in SPLIT_ALIASES
        ):
            return directory
        if not any(path.is_dir() or _is_table(path) for path in subdirectories[0].iterdir()):
            return directory  # its only subdirectory is a class
        directory = subdirectories[0]


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl")
