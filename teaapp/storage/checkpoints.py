"""The directories that hold fine-tuning checkpoints, one for each run."""

import shutil
from pathlib import Path

from teaapp.storage.repositories import runs
from teaapp.storage.workspace import Workspace


def get_checkpoint_directory(workspace: Workspace, run_id: int) -> Path:
    """Return the directory of a fine-tuning run's checkpoints."""
    return workspace.cache_directory / "runs" / str(run_id)


def delete_stale_checkpoints(workspace: Workspace) -> None:
    """Delete the checkpoints of every run that has ended."""
    # List before querying, so that the directory of a run that starts meanwhile is not included.
    directories = set((workspace.cache_directory / "runs").glob("*"))
    with workspace.begin_read() as connection:
        directories -= {
            get_checkpoint_directory(workspace, run_id)
            for run_id in runs.list_active_run_ids(connection)
        }
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)
