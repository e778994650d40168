"""The review job's output: suggested classes, label error scores, ranks and duplicate groups."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

from sqlalchemy import Connection, bindparam, select

from teaapp.storage.repositories.examples import lock_examples
from teaapp.storage.repositories.tasks import Task
from teaapp.storage.schema import examples
from teaapp.storage.workspace import Workspace

MAX_ROWS_PER_TRANSACTION = 500  # few enough that a labeller never waits long


def get_suggestion_column(connection: Connection, task: Task, column_name: str) -> dict[int, Any]:
    """Return the non-null values of a column of `examples`, by photo id."""
    statement = select(examples.c.photo_id, examples.c[column_name]).filter_by(task_id=task.id)
    return dict(connection.execute(statement.where(examples.c[column_name].is_not(None))).all())


def replace_suggestion_column(
    workspace: Workspace, task: Task, column_name: str, values: dict[int, Any]
) -> None:
    """Set a column of `examples` to `values` by photo id, and to null for all other photos."""
    with workspace.begin_read() as connection:
        old_values = get_suggestion_column(connection, task, column_name)
    photo_ids = [*values, *old_values.keys() - values]
    changed_ids = [
        photo_id for photo_id in photo_ids if old_values.get(photo_id) != values.get(photo_id)
    ]
    update_suggestions(
        workspace,
        task,
        [{"photo": photo_id, column_name: values.get(photo_id)} for photo_id in changed_ids],
    )


def update_suggestions(workspace: Workspace, task: Task, rows: Sequence[dict[str, Any]]) -> None:
    """Update examples in short transactions.

    Args:
        rows: Each has a photo id under "photo", and the column values to set. If the rows have a
            class id under "given", each applies only while that is the photo's class.
    """
    statement = examples.update().filter_by(task_id=task.id, photo_id=bindparam("photo"))
    if rows and "given" in rows[0]:
        statement = statement.filter_by(class_id=bindparam("given"))
    for chunk in batched(rows, MAX_ROWS_PER_TRANSACTION):
        with workspace.begin_write() as connection:
            lock_examples(connection, task, [row["photo"] for row in chunk])
            connection.execute(statement, chunk)
