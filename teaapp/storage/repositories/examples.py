"""Examples: the photos of a task, with their groups, splits and consensus labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import batched
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, bindparam, func, or_, select

from teaapp.i18n import codes
from teaapp.i18n.messages import ConflictError
from teaapp.storage.database import MAX_VALUES_PER_QUERY, build_insert_or_ignore
from teaapp.storage.locks import lock_rows
from teaapp.storage.repositories.summaries import invalidate_photo_summaries
from teaapp.storage.repositories.tasks import Task
from teaapp.storage.schema import examples, photos

IN_TRAINING_SPLIT = or_(examples.c.split.is_(None), examples.c.split == "train")


@dataclass(frozen=True)
class Example:
    """A photo in a task."""

    photo_id: int
    sha256: str
    label: str  # empty unless it may be trained on
    group: str | None
    taken_at: datetime | None
    phash: bytes
    correction_id: int | None = None  # if its label was given in the page: higher for a later one
    is_unlabelled: bool = False  # false also if its labels are disputed


class ExampleAssignment(NamedTuple):
    """A photo's group and split in a task. None keeps the stored value."""

    photo_id: int
    group: str | None = None
    split: str | None = None


def upsert_example(
    connection: Connection, task: Task, photo_id: int, group: str | None = None
) -> bool:
    """Add a photo to `task`, or update its `group`. Return whether it was added."""
    return photo_id in upsert_examples(connection, task, [ExampleAssignment(photo_id, group)])


def upsert_examples(
    connection: Connection, task: Task, assignments: Sequence[ExampleAssignment]
) -> set[int]:
    """Add or update up to `MAX_VALUES_PER_QUERY` examples. Return the ids of the added photos."""
    photo_ids = sorted({assignment.photo_id for assignment in assignments})
    if not photo_ids:
        return set()
    invalidate_photo_summaries(connection, photo_ids)
    rows = [{"task_id": task.id, "photo_id": photo_id} for photo_id in photo_ids]
    insert = build_insert_or_ignore(connection, examples).returning(examples.c.photo_id)
    added_ids = set(connection.scalars(insert, rows))
    lock_examples(connection, task, photo_ids)
    groups = [(assignment.photo_id, assignment.group) for assignment in assignments]
    splits = [(assignment.photo_id, assignment.split) for assignment in assignments]
    update = examples.update().filter_by(task_id=task.id, photo_id=bindparam("photo"))
    for column_name, values in (("group_name", groups), ("split", splits)):
        changes = [{"photo": photo_id, column_name: value} for photo_id, value in values if value]
        if changes:
            connection.execute(update, changes)
    return added_ids


def check_not_trashed(connection: Connection, task: Task, photo_id: int) -> None:
    """Raise `ConflictError` for a trashed photo, which only an admin may restore."""
    if connection.scalar(select(examples.c.binned).filter_by(task_id=task.id, photo_id=photo_id)):
        raise ConflictError(codes.PHOTO_IN_BIN)


def lock_examples(connection: Connection, task: Task, photo_ids: Sequence[int]) -> None:
    """Lock the rows of `photo_ids` in `task`, before reading what a change to them depends on."""
    for chunk in batched(sorted(photo_ids), MAX_VALUES_PER_QUERY):
        lock_rows(
            connection, examples, examples.c.task_id == task.id, examples.c.photo_id.in_(chunk)
        )


def begin_example_change(connection: Connection, task: Task, photo_ids: Sequence[int]) -> None:
    """Lock `photo_ids` for a change of label or state, which outdates their batches and visits."""
    invalidate_photo_summaries(connection, photo_ids)
    lock_examples(connection, task, photo_ids)


def update_examples(
    connection: Connection, task: Task, photo_ids: Sequence[int], **values: object
) -> None:
    """Set the column `values` of `photo_ids` in `task`."""
    begin_example_change(connection, task, photo_ids)
    update = examples.update().filter_by(task_id=task.id).values(values)
    for chunk in batched(photo_ids, MAX_VALUES_PER_QUERY):
        connection.execute(update.where(examples.c.photo_id.in_(chunk)))


def list_examples(
    connection: Connection, task: Task, photo_id_query: Select[Any] | None = None
) -> list[Example]:
    """Return the examples that are not trashed, oldest first, optionally of selected photos."""
    query = select(
        photos.c.id,
        photos.c.sha256,
        examples.c.class_id,
        IN_TRAINING_SPLIT,
        examples.c.group_name,
        photos.c.taken_at,
        photos.c.fingerprint,
        examples.c.correction,
        examples.c.state == "unlabelled",
    ).select_from(examples.join(photos))
    if photo_id_query is not None:
        query = query.where(examples.c.photo_id.in_(photo_id_query))
    query = query.where(examples.c.task_id == task.id, ~examples.c.binned)
    class_names = {task.class_ids[name]: name for name in task.classes}
    rows = connection.execute(query.order_by(examples.c.photo_id))
    return [
        Example(
            photo_id,
            sha256,
            class_names.get(class_id, "") if is_training else "",
            group,
            taken_at,
            phash,
            correction_id,
            is_unlabelled,
        )
        for (
            photo_id,
            sha256,
            class_id,
            is_training,
            group,
            taken_at,
            phash,
            correction_id,
            is_unlabelled,
        ) in rows
    ]


def count_examples_by_class(connection: Connection, task: Task) -> dict[str, int]:
    """Count the training photos of each class."""
    query = select(examples.c.class_id, func.count()).filter_by(task_id=task.id, binned=False)
    counts = dict(
        connection.execute(query.where(IN_TRAINING_SPLIT).group_by(examples.c.class_id)).all()
    )
    return {name: counts.get(task.class_ids[name], 0) for name in task.classes}


def has_training_examples(connection: Connection, task: Task) -> bool:
    """Return whether any class of `task` has a photo to train on."""
    return any(count_examples_by_class(connection, task).values())
