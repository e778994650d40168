"""Tasks: their classes, their thresholds and their active model version."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection, func, select

from teaapp.i18n.messages import NotFoundError, UserError
from teaapp.storage.locks import lock_rows
from teaapp.storage.repositories.summaries import invalidate_summaries
from teaapp.storage.schema import batches, classes, former_names, tasks, visits
from teaapp.task_spec import ClassFamilies, TaskSpec, get_task_spec, resolve_class_families
from teaapp.vision.config import MaskConfig


@dataclass(frozen=True)
class Task:
    """A classification task and its classes."""

    id: int
    name: str
    classes: tuple[str, ...]  # in order, without retired and merged ones
    ordered: bool
    mask_config: MaskConfig | None  # None until someone saves thresholds
    active_version: str | None
    retired_classes: tuple[str, ...]
    class_aliases: dict[str, str]  # from a former name or a merged class to the current class
    class_ids: dict[str, int]  # of every class, merged ones too
    is_model_pinned: bool = False  # set by a rollback, until the next label or training request

    @property
    def spec(self) -> TaskSpec:
        """The task's capabilities."""
        return get_task_spec(self.name)

    def resolve_class_name(self, name: str) -> str:
        """Return the class that `name` counts as, after renames and merges."""
        return self.class_aliases.get(name, name)

    @cached_property
    def families(self) -> ClassFamilies:
        """The family of each class, after renames and merges."""
        return resolve_class_families(self.name, self.resolve_class_name)

    @cached_property
    def class_names_by_id(self) -> dict[int | None, str]:
        """The class that each id now counts as."""
        return {
            class_id: self.resolve_class_name(name) for name, class_id in self.class_ids.items()
        }

    @property
    def merged_classes(self) -> list[str]:
        """The classes that are merged into another."""
        return [name for name in self.class_ids if name in self.class_aliases]


def list_task_names(connection: Connection) -> list[str]:
    """Return the names of all tasks, oldest first."""
    return list(connection.scalars(select(tasks.c.name).order_by(tasks.c.id)))


def build_unknown_task_error(name: str, task_names: Sequence[str]) -> UserError:
    """Return the `NotFoundError` for a `name` that is not among `task_names`."""
    return NotFoundError(
        "There is no task called %(name)s. The tasks are: %(known)s.",
        name=name,
        known=", ".join(task_names),
    )


def get_task(connection: Connection, name: str) -> Task:
    """Return the task called `name`, or raise `NotFoundError`."""
    row = connection.execute(select(tasks).where(tasks.c.name == name)).first()
    if row is None:
        raise build_unknown_task_error(name, list_task_names(connection))
    in_task = classes.c.task_id == row.id
    class_rows = connection.execute(
        select(classes).where(in_task).order_by(classes.c.position)
    ).all()
    rows_by_id = {entry.id: entry for entry in class_rows}

    def resolve_merges(class_id: int) -> str:
        entry = rows_by_id[class_id]
        return resolve_merges(entry.merged_into) if entry.merged_into else entry.name

    alias_rows = connection.execute(select(former_names).join(classes).where(in_task))
    aliases = {alias.name: resolve_merges(alias.class_id) for alias in alias_rows}
    aliases |= {entry.name: resolve_merges(entry.id) for entry in class_rows if entry.merged_into}
    unmerged_rows = [entry for entry in class_rows if not entry.merged_into]
    return Task(
        id=row.id,
        name=row.name,
        classes=tuple(entry.name for entry in unmerged_rows if not entry.retired),
        ordered=row.ordered,
        mask_config=MaskConfig.model_validate(row.profile) if row.profile else None,
        active_version=row.live_model,
        retired_classes=tuple(entry.name for entry in unmerged_rows if entry.retired),
        class_aliases=aliases,
        class_ids={entry.name: entry.id for entry in class_rows},
        is_model_pinned=row.pinned,
    )


def lock_task(connection: Connection, name: str) -> Task:
    """Return the task, locked against changes of its model and thresholds. Labels do not wait."""
    lock_rows(connection, tasks, tasks.c.name == name)
    return get_task(connection, name)


def insert_task(
    connection: Connection, name: str, class_names: Sequence[str], ordered: bool
) -> Task:
    """Insert and return a task with its classes."""
    connection.execute(tasks.insert().values(name=name, ordered=ordered))
    return insert_classes(connection, get_task(connection, name), class_names)


def insert_classes(connection: Connection, task: Task, names: Sequence[str]) -> Task:
    """Append the classes `names`, and return the updated task."""
    _invalidate_task_summaries(connection, task)
    last_position = select(func.max(classes.c.position)).where(classes.c.task_id == task.id)
    for position, name in enumerate(names, start=(connection.scalar(last_position) or 0) + 1):
        connection.execute(classes.insert().values(task_id=task.id, name=name, position=position))
    return get_task(connection, task.name)


def update_class(connection: Connection, task: Task, name: str, /, **values: object) -> None:
    """Set the column `values` of the class `name`, and invalidate the cached summaries."""
    _invalidate_task_summaries(connection, task)
    connection.execute(classes.update().filter_by(id=task.class_ids[name]).values(values))


def _invalidate_task_summaries(connection: Connection, task: Task) -> None:
    invalidate_summaries(connection, batches, batches.c.task_id == task.id)
    invalidate_summaries(connection, visits)


def update_class_name(connection: Connection, task: Task, name: str, new_name: str) -> None:
    """Rename a class, and keep `name` as its alias."""
    connection.execute(
        former_names.delete().filter_by(class_id=task.class_ids[name], name=new_name)
    )
    connection.execute(former_names.insert().values(class_id=task.class_ids[name], name=name))
    update_class(connection, task, name, name=new_name)


def update_mask_config(connection: Connection, task: Task, mask_config: MaskConfig) -> None:
    """Store the thresholds for `task`'s next model."""
    connection.execute(
        tasks.update().where(tasks.c.id == task.id).values(profile=mask_config.model_dump())
    )
