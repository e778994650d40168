"""Moving a task's photos to the trash, which the page calls the bin, and emptying it."""

from collections.abc import Sequence

from teaapp.storage.repositories import trash
from teaapp.storage.repositories.examples import update_examples
from teaapp.storage.repositories.runs import enqueue_run
from teaapp.storage.workspace import Workspace
from teaapp.tasks.classes import begin_task_change
from teaapp.tasks.service import load_task


def set_photos_trashed(
    workspace: Workspace, task_name: str, photo_ids: Sequence[int], *, trashed: bool
) -> None:
    """Move photos to the trash, or restore them from it."""
    with begin_task_change(workspace, task_name) as (connection, task):
        update_examples(connection, task, photo_ids, binned=trashed)
        enqueue_run(connection, task, "review")


def empty_task_trash(workspace: Workspace, task_name: str) -> tuple[int, set[str]]:
    """Permanently delete the task's trashed photos. See `purge_trashed_photos` for the result."""
    return trash.purge_trashed_photos(workspace, load_task(workspace, task_name))
