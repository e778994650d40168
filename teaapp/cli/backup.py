"""`teaapp backup`, `teaapp restore` and `teaapp doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from teaapp.backup.integrity import check_integrity
from teaapp.backup.service import create_backup, describe_invalid_file, restore_backup
from teaapp.backup.status import inspect_backup
from teaapp.cli.console import exit_on_errors, print_line, show_progress_bar
from teaapp.storage.workspace import Workspace

BackupFileArgument = Annotated[Path, typer.Argument(dir_okay=False, show_default=False)]


def backup_workspace(file: BackupFileArgument) -> None:
    """Write the workspace to the new archive `file`."""
    with show_progress_bar("Backing up") as progress:
        contents = create_backup(Workspace(), file, progress)
    print_line(f"Wrote {file}. Photos: {contents.photo_count}.")
    exit_on_errors(list(map(describe_invalid_file, contents.invalid_files)))


def restore_workspace(file: BackupFileArgument) -> None:
    """Restore the archive `file` into an empty workspace."""
    workspace = Workspace()
    contents = restore_backup(workspace, file)
    print_line(f"Restored into {workspace.directory}. Photos: {contents.photo_count}.")
    print_line("People sign in with the passwords that they had when the backup was made.")
    print_line(
        "Backups hold no private key. If you use --lan, install its new certificate on each phone."
    )
    exit_on_errors(list(map(describe_invalid_file, contents.invalid_files)))


def check_workspace(
    repair_from: Annotated[
        Path | None,
        typer.Option(
            "--mend-from", metavar="BACKUP", dir_okay=False, help="Replace bad files from a backup."
        ),
    ] = None,
) -> None:
    """Report the workspace's integrity and backup status, after repairs from `repair_from`."""
    workspace = Workspace()
    with show_progress_bar("Checking") as progress:
        integrity = check_integrity(workspace, repair_from, progress)
    print_line(
        f"Checked {workspace.directory}. Photos: {integrity.photo_count}. "
        f"Model files: {integrity.model_file_count}."
    )
    if repair_from:
        print_line(f"Mended: {integrity.repaired_count}.")
    if integrity.orphan_paths:
        print_line(
            f"Photo files that the database does not name: {len(integrity.orphan_paths)}, "
            f"such as {integrity.orphan_paths[0]}. "
            "An import that was cut short leaves these; run it again."
        )
    backup_status = inspect_backup(workspace)
    if backup_status.summary:
        print_line(backup_status.summary)
    advice = (
        "To mend files, add the same photos again, train again, or give --mend-from BACKUP. "
        "If the database is damaged, restore a backup into a new folder."
    )
    problems = [*integrity.problems, advice] if integrity.problems else []
    exit_on_errors([*backup_status.warnings, *problems])
    print_line("All is sound.")
