"""Backing up a workspace to one archive, and restoring it."""

from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.exc import DatabaseError

from teaapp.files.atomic import write_atomic
from teaapp.files.output import check_path_unused
from teaapp.i18n.messages import ConflictError, Message, UserError
from teaapp.progress import ProgressCallback, ignore_progress
from teaapp.storage import archive
from teaapp.storage.archive import (
    ARCHIVE_MEMBER_PATTERN,
    BACKUP_DIRECTORY_NAME,
    ArchiveSummary,
    extract_members,
    open_archive,
)
from teaapp.storage.binding import has_user_data
from teaapp.storage.database import (
    find_integrity_errors,
    get_schema_version,
    migrate_schema,
    open_sqlite_engine,
)
from teaapp.storage.snapshot import (
    DATABASE_FILE_NAME,
    list_model_relative_paths,
    list_photo_relative_paths,
    list_referenced_paths,
    restore_snapshot_rows,
)
from teaapp.storage.workspace import Workspace


def create_backup(
    workspace: Workspace, path: Path, progress: ProgressCallback = ignore_progress
) -> ArchiveSummary:
    """Write the database, photos and models to a new archive at `path`."""
    check_workspace_exists(workspace)
    check_path_unused(path)
    if not path.parent.is_dir():  # it may be on a disk that is not mounted
        raise UserError("There is no folder %(path)s.", path=str(path.parent))
    with workspace.begin_read(), workspace.open_scratch_directory() as scratch:
        return archive.write_archive(workspace.engine, workspace.directory, scratch, path, progress)


def restore_backup(workspace: Workspace, path: Path) -> ArchiveSummary:
    """Restore the archive at `path` into a workspace without user data.

    The rows are written last, in one transaction, so an interrupted restore can be repeated.
    """
    with open_archive(path) as zip_file, workspace.hold_app_lock():
        with workspace.begin_read() as connection:
            _check_no_user_data(connection, workspace)
        if zip_file.testzip():
            raise archive.build_invalid_backup_error(path)
        with workspace.open_scratch_directory() as scratch:
            extract_members(zip_file, [DATABASE_FILE_NAME], scratch)
            referenced_names = _migrate_extracted_database(scratch, path)
            extract_members(
                zip_file,
                list(filter(ARCHIVE_MEMBER_PATTERN.fullmatch, set(zip_file.namelist()))),
                workspace.directory,
            )
            if zip_file.comment == archive.NO_PHOTOS_COMMENT:
                _copy_photos_from_origin(referenced_names, path, workspace.directory)
            with (
                open_sqlite_engine(scratch / DATABASE_FILE_NAME) as source_engine,
                source_engine.connect() as source,
                workspace.begin_write(exclusive=True) as connection,
            ):
                _check_no_user_data(connection, workspace)
                restore_snapshot_rows(source, connection)
                photo_names = list_photo_relative_paths(connection)
                model_names = list_model_relative_paths(connection, workspace.directory)
    invalid_names = archive.find_invalid_files(workspace.directory, photo_names + model_names)
    return ArchiveSummary(len(set(photo_names) - set(invalid_names)), invalid_names)


def check_workspace_exists(workspace: Workspace) -> None:
    """Raise `UserError` if `workspace` has no database."""
    if not workspace.exists():
        raise UserError(
            "There is no data in %(path)s. Check TEAAPP_HOME.", path=str(workspace.directory)
        )


def describe_invalid_file(name: str) -> Message:
    """Return the message for the missing or corrupt file `name`."""
    return Message("It is missing or damaged.").with_file_name(name)


def _check_no_user_data(connection: Connection, workspace: Workspace) -> None:
    """Raise `ConflictError` if the database holds more than starting the app creates."""
    if has_user_data(connection):
        raise ConflictError(
            "%(path)s holds data already. Set TEAAPP_HOME to an empty folder.",
            path=str(workspace.directory),
        )


def _migrate_extracted_database(scratch: Path, path: Path) -> list[str]:
    """Migrate and validate the database in `scratch`. Return the files that it references."""
    try:
        with open_sqlite_engine(scratch / DATABASE_FILE_NAME) as engine:
            schema_version = get_schema_version(engine)
            migrate_schema(engine)
            with engine.connect() as connection:
                referenced_names = list_referenced_paths(connection, scratch)
                if (
                    not schema_version
                    or find_integrity_errors(connection)
                    or not all(map(ARCHIVE_MEMBER_PATTERN.fullmatch, referenced_names))
                ):
                    raise archive.build_invalid_backup_error(path)
    except DatabaseError as error:
        raise archive.build_invalid_backup_error(path) from error
    return referenced_names


def _copy_photos_from_origin(names: list[str], path: Path, target: Path) -> None:
    """Copy the photos that a pre-migration backup omits from the data directory that holds it."""
    source = path.resolve().parent.parent
    if path.resolve().parent.name != BACKUP_DIRECTORY_NAME:
        raise UserError(
            "%(file)s has no photos. Put it back in its data folder's backups, and restore it "
            "from there.",
            file=path.name,
        )
    for name in names:
        if (source / name).exists() and not (target / name).exists():
            write_atomic(target / name, (source / name).read_bytes(), root=target)
