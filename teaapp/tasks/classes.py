"""Editing a task's classes."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from teaapp.i18n.messages import ConflictError, NotFoundError, UserError
from teaapp.storage.repositories import tasks
from teaapp.storage.repositories.examples import has_training_examples
from teaapp.storage.repositories.labels import update_class_consensus
from teaapp.storage.repositories.runs import enqueue_run
from teaapp.storage.repositories.tasks import Task
from teaapp.storage.workspace import Workspace
from teaapp.tasks.names import normalize_spelling, validate_name
from teaapp.tasks.service import check_classes
from teaapp.tasks.spellings import build_task_spellings


@contextmanager
def begin_task_change(
    workspace: Workspace, task_name: str, *, refit: bool = True
) -> Iterator[tuple[Connection, Task]]:
    """Yield an exclusive transaction and the task. With `refit`, then queue a head fit."""
    with workspace.begin_write(exclusive=True) as connection:
        old_task = tasks.get_task(connection, task_name)
        had_examples = has_training_examples(connection, old_task)
        yield connection, old_task
        new_task = tasks.get_task(connection, task_name)
        if len(new_task.classes) < 2:
            raise UserError("A task needs at least two classes.")
        if (
            refit
            and not new_task.is_model_pinned
            and (had_examples or has_training_examples(connection, new_task))
        ):
            enqueue_run(connection, new_task, "quick")


def _resolve_class(task: Task, class_name: str) -> str:
    if (name := build_task_spellings(task).get(normalize_spelling(class_name))) is None:
        raise NotFoundError("%(name)s is not a class of this task.", name=class_name)
    return name


def _validate_unused_name(task: Task, class_name: str, renamed_class: str | None = None) -> str:
    """Return the cleaned `class_name`. Former names stay reserved: older models predict them."""
    name = validate_name(class_name)
    existing_class = build_task_spellings(task).get(normalize_spelling(name), renamed_class)
    if existing_class != renamed_class or normalize_spelling(name) in map(
        normalize_spelling, task.merged_classes
    ):
        raise ConflictError(
            "%(name)s is, or once was, a name of %(other)s.", name=name, other=existing_class
        )
    return name


def add_class(workspace: Workspace, task_name: str, class_name: str) -> None:
    """Append a class to the task."""
    with begin_task_change(workspace, task_name, refit=False) as (connection, task):
        name = _validate_unused_name(task, class_name)
        check_classes([*task.classes, name])
        tasks.insert_classes(connection, task, [name])


def rename_class(workspace: Workspace, task_name: str, class_name: str, new_name: str) -> None:
    """Rename a class. Its former name remains as an alias."""
    with begin_task_change(workspace, task_name, refit=False) as (connection, task):
        name = _resolve_class(task, class_name)
        if (new_name := _validate_unused_name(task, new_name, name)) != name:
            tasks.update_class_name(connection, task, name, new_name)


def move_class(workspace: Workspace, task_name: str, class_name: str, position: int) -> None:
    """Move a class to the 1-based `position`."""
    with begin_task_change(workspace, task_name) as (connection, task):
        name = _resolve_class(task, class_name)
        order = [other_class for other_class in task.classes if other_class != name]
        order.insert(max(0, position - 1), name)
        for new_position, other_class in enumerate(order):
            tasks.update_class(connection, task, other_class, position=new_position)


def merge_class(workspace: Workspace, task_name: str, class_name: str, target_name: str) -> None:
    """Count a class as `target_name`. Labels keep their class id, so `restore_class` undoes it."""
    with begin_task_change(workspace, task_name) as (connection, task):
        name = _resolve_class(task, class_name)
        target = _resolve_class(task, target_name)
        if target == name or target not in task.classes:
            raise UserError("Choose another class, which is in use, to merge it into.")
        tasks.update_class(connection, task, name, merged_into=task.class_ids[target])
        _recompute_consensus(connection, task, name)


def retire_class(workspace: Workspace, task_name: str, class_name: str) -> None:
    """Exclude a class from labelling, training and prediction. Its labels are kept."""
    with begin_task_change(workspace, task_name) as (connection, task):
        tasks.update_class(connection, task, _resolve_class(task, class_name), retired=True)


def restore_class(workspace: Workspace, task_name: str, class_name: str) -> None:
    """Undo a merge or a retirement."""
    with begin_task_change(workspace, task_name) as (connection, task):
        merged_by_spelling = {normalize_spelling(name): name for name in task.merged_classes}
        name = merged_by_spelling.get(normalize_spelling(class_name)) or _resolve_class(
            task, class_name
        )
        tasks.update_class(connection, task, name, retired=False, merged_into=None)
        _recompute_consensus(connection, task, name)


def _recompute_consensus(connection: Connection, old_task: Task, changed_class: str) -> None:
    new_task = tasks.get_task(connection, old_task.name)
    remapped_classes = [
        name
        for name in new_task.class_ids
        if new_task.resolve_class_name(name) != old_task.resolve_class_name(name)
    ]
    update_class_consensus(connection, new_task, [changed_class, *remapped_classes])
