"""Renaming and deleting a task that a user has created."""

from pathlib import Path

from sqlalchemy import Connection

from teaapp.i18n.messages import Message, UserError
from teaapp.inference.artifacts import get_shipped_models
from teaapp.storage.checkpoints import delete_stale_checkpoints
from teaapp.storage.repositories import task_admin, tasks
from teaapp.storage.repositories.features import delete_cached_features
from teaapp.storage.repositories.tasks import Task
from teaapp.storage.repositories.trash import purge_trashed_photos
from teaapp.storage.snapshot import list_model_relative_paths
from teaapp.storage.workspace import Workspace
from teaapp.task_spec import BUILT_IN_TASK_NAMES
from teaapp.tasks.names import validate_name
from teaapp.tasks.service import check_task_name_unused


def is_built_in_task(task_name: str) -> bool:
    """Return whether the task ships with teaapp, and so cannot be renamed or deleted."""
    return task_name in BUILT_IN_TASK_NAMES


def check_not_built_in(task_name: str) -> None:
    """Raise `UserError` if `task_name` names a built-in task."""
    if is_built_in_task(task_name):
        raise UserError(
            "%(name)s is a built-in task, so it cannot be renamed or deleted.", name=task_name
        )


def _get_user_task(connection: Connection, task_name: str) -> Task:
    check_not_built_in(task_name)
    return tasks.get_task(connection, task_name)


def rename_task(workspace: Workspace, task_name: str, new_name: str) -> str:
    """Rename a user's task, and return `new_name` as stored."""
    new_name = validate_name(new_name)
    with workspace.begin_write(exclusive=True) as connection:
        task = _get_user_task(connection, task_name)
        other_names = [name for name in tasks.list_task_names(connection) if name != task_name]
        check_task_name_unused(new_name, other_names)
        if new_name != task_name:
            task_admin.update_task_name(connection, task, new_name)
    return new_name


def describe_task_deletion(workspace: Workspace, task_name: str) -> Message:
    """Return the sentence that says what `delete_task` would remove."""
    with workspace.begin_read() as connection:
        contents = task_admin.count_task_contents(connection, _get_user_task(connection, task_name))
    return Message(
        "Deleting %(name)s stops its training, and removes for good its labels (%(labels)s), "
        "batches (%(batches)s), models (%(models)s) and photos (%(photos)s). "
        "A photo that another task holds stays there.",
        {
            "name": task_name,
            "labels": contents.label_count,
            "batches": contents.batch_count,
            "models": contents.model_count,
            "photos": contents.photo_count,
        },
    )


def delete_task(workspace: Workspace, task_name: str) -> tuple[int, set[str]]:
    """Delete a user's task, with its runs, labels, batches, models and unshared photos.

    The photos go through the bin in short transactions, so that other tasks' writers never wait
    long. If that is interrupted, the task remains and a second call completes the deletion.

    Returns:
        The number of photos that left the task, and the hashes of those that no other task holds.
    """
    removed_count = 0
    erased_hashes: set[str] = set()
    while task := _clear_or_delete_task(workspace, task_name):  # photos may be added meanwhile
        count, hashes = purge_trashed_photos(workspace, task)
        removed_count += count
        erased_hashes |= hashes
    delete_stale_checkpoints(workspace)
    return removed_count, erased_hashes


def _clear_or_delete_task(workspace: Workspace, task_name: str) -> Task | None:
    """Return the task if photos remain in its bin. Otherwise delete it, and return None."""
    with workspace.begin_write(exclusive=True) as connection:
        task = _get_user_task(connection, task_name)
        previous_paths = _list_trained_model_paths(connection, workspace)
        photo_count = task_admin.clear_task(connection, task)
        if not photo_count:
            task_admin.delete_empty_task(connection, task)
        unused_paths = previous_paths - _list_trained_model_paths(connection, workspace)
        for network_version in (path.stem for path in unused_paths if path.suffix == ".onnx"):
            delete_cached_features(connection, network_version)
    for path in unused_paths:
        path.unlink(missing_ok=True)
    return task if photo_count else None


def _list_trained_model_paths(connection: Connection, workspace: Workspace) -> set[Path]:
    """Return the files in use, except copies of shipped networks, which any run may be reading."""
    relative_paths = list_model_relative_paths(connection, workspace.directory)
    paths = (workspace.directory / relative_path for relative_path in relative_paths)
    return {path for path in paths if path.stem not in get_shipped_models()}
