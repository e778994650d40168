"""Renaming and deleting a task's rows. Each write needs an exclusive transaction."""

from dataclasses import dataclass

from sqlalchemy import Connection, Table, func, select

from teaapp.storage import schema
from teaapp.storage.repositories.tasks import Task
from teaapp.storage.repositories.versions import set_active_model


@dataclass(frozen=True)
class TaskContents:
    """What deleting a task removes from it. `photo_count` includes the photos in the bin."""

    photo_count: int
    label_count: int
    batch_count: int
    model_count: int


def count_task_contents(connection: Connection, task: Task) -> TaskContents:
    """Count the task's photos, label events, batches and model versions."""

    def count_rows(table: Table) -> int:
        query = select(func.count()).select_from(table).where(table.c.task_id == task.id)
        return connection.execute(query).scalar_one()

    return TaskContents(
        photo_count=count_rows(schema.examples),
        label_count=count_rows(schema.labels),
        batch_count=count_rows(schema.batches),
        model_count=count_rows(schema.models),
    )


def update_task_name(connection: Connection, task: Task, new_name: str) -> None:
    """Rename the task, and requeue its running runs, whose workers hold the old name."""
    connection.execute(schema.tasks.update().filter_by(id=task.id).values(name=new_name))
    runs = schema.runs
    # A higher `attempts` revokes the worker's claim, and `forgiven` discounts that attempt.
    connection.execute(
        runs.update()
        .filter_by(task_id=task.id, status="running")
        .values(status="queued", attempts=runs.c.attempts + 1, forgiven=runs.c.attempts + 1)
    )


def clear_task(connection: Connection, task: Task) -> int:
    """Delete the task's runs, batches and models, and trash its photos. Return the photo count.

    A worker abandons a run whose row is gone at its next heartbeat.
    """
    batch_ids = select(schema.batches.c.id).filter_by(task_id=task.id)
    for table in (schema.events, schema.shots):
        connection.execute(table.delete().where(table.c.batch_id.in_(batch_ids)))
    for table in (schema.batches, schema.runs, schema.models, schema.progress):
        connection.execute(table.delete().filter_by(task_id=task.id))
    set_active_model(connection, task, None)
    update = schema.examples.update().filter_by(task_id=task.id).values(binned=True)
    return connection.execute(update).rowcount


def delete_empty_task(connection: Connection, task: Task) -> None:
    """Delete a task, and its classes, after `clear_task` has returned 0."""
    class_ids = select(schema.classes.c.id).filter_by(task_id=task.id)
    former_names = schema.former_names
    connection.execute(former_names.delete().where(former_names.c.class_id.in_(class_ids)))
    for table in (schema.labels, schema.notes, schema.classes):
        connection.execute(table.delete().filter_by(task_id=task.id))
    connection.execute(schema.tasks.delete().filter_by(id=task.id))
