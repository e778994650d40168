"""Checking the data directory's files against its database."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection

from teaapp.backup.service import check_workspace_exists, describe_invalid_file
from teaapp.i18n.messages import Message
from teaapp.progress import ProgressCallback, ignore_progress
from teaapp.storage.archive import extract_members, find_invalid_files, open_archive
from teaapp.storage.database import find_integrity_errors
from teaapp.storage.repositories.photos import find_photo_id, get_photo_names
from teaapp.storage.snapshot import (
    list_model_relative_paths,
    list_photo_relative_paths,
    list_referenced_paths,
)
from teaapp.storage.workspace import Workspace


@dataclass(frozen=True)
class IntegrityReport:
    """The result of `check_integrity`."""

    photo_count: int
    model_file_count: int
    repaired_count: int
    orphan_paths: list[Path]  # photo files without a row, as after a crash during an import
    problems: list[Message]


def check_integrity(
    workspace: Workspace, backup: Path | None = None, progress: ProgressCallback = ignore_progress
) -> IntegrityReport:
    """Verify the database and its files. Repair files only if given a `backup` archive."""
    check_workspace_exists(workspace)
    # List the files before reading the rows, because a new photo's file is written first.
    stored_paths = set(workspace.photo_directory.glob("*/[!.]*"))
    with workspace.begin_read() as connection:
        database_errors = find_integrity_errors(connection)
        photo_names = list_photo_relative_paths(connection)
        model_names = list_model_relative_paths(connection, workspace.directory)
    invalid_names = find_invalid_files(workspace.directory, photo_names + model_names, progress)
    initial_invalid_count = len(invalid_names)
    if backup:
        with open_archive(backup) as archive:
            repairable_names = set(invalid_names).intersection(archive.namelist())
            extract_members(archive, repairable_names, workspace.directory)
        invalid_names = find_invalid_files(workspace.directory, invalid_names)
    with workspace.begin_read() as connection:  # the app may have deleted files meanwhile
        referenced = set(list_referenced_paths(connection, workspace.directory))
        titles = _format_titles(connection, [name for name in invalid_names if name in referenced])
    database_problems = [
        Message("The database is damaged: %(cause)s.", {"cause": error})
        for error in database_errors
    ]
    return IntegrityReport(
        photo_count=len(photo_names),
        model_file_count=len(model_names),
        repaired_count=initial_invalid_count - len(invalid_names),
        orphan_paths=sorted(stored_paths - {workspace.directory / name for name in referenced}),
        problems=database_problems + list(map(describe_invalid_file, titles)),
    )


def _format_titles(connection: Connection, names: list[str]) -> list[str]:
    """Return `names`, with the original file name appended to each photo's."""
    photo_ids = {name: find_photo_id(connection, Path(name).name) or 0 for name in names}
    original_names = get_photo_names(connection, list(photo_ids.values()))
    return [
        f"{name} ({original_names[photo_id]})" if photo_id in original_names else name
        for name, photo_id in photo_ids.items()
    ]
