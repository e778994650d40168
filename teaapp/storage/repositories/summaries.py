"""The cached summary of each batch and visit, so that later ones need not reread its rows.

Every change to a batch or a visit, to one of its photos or to the classes clears the summary and
increments the row's `revision`. That update also locks the row until the commit.
"""

from collections.abc import Sequence
from itertools import batched

from sqlalchemy import ColumnElement, Connection, Table, select

from teaapp.storage.database import MAX_VALUES_PER_QUERY
from teaapp.storage.locks import lock_rows
from teaapp.storage.schema import batches, findings, shots, visits


def invalidate_summaries(
    connection: Connection, table: Table, *conditions: ColumnElement[bool]
) -> None:
    """Clear the summaries of the matching rows of `table`, which is `batches` or `visits`."""
    lock_rows(connection, table, *conditions)
    update = table.update().where(*conditions)
    connection.execute(update.values(revision=table.c.revision + 1, summary=None))


def invalidate_photo_summaries(connection: Connection, photo_ids: Sequence[int]) -> None:
    """Clear the summaries of the batches and visits that hold any of `photo_ids`."""
    for table, parent_id in ((batches, shots.c.batch_id), (visits, findings.c.visit_id)):
        row_ids: set[int] = set()
        for chunk in batched(photo_ids, MAX_VALUES_PER_QUERY):
            query = select(parent_id).where(parent_id.table.c.photo_id.in_(chunk)).distinct()
            row_ids.update(connection.scalars(query))
        for chunk in batched(sorted(row_ids), MAX_VALUES_PER_QUERY):
            invalidate_summaries(connection, table, table.c.id.in_(chunk))


def save_summary(
    connection: Connection, table: Table, row_id: int, revision: int, summary: object
) -> None:
    """Store `summary` unless the row has changed since `revision`, read before its inputs."""
    unchanged = select(table.c.id).filter_by(id=row_id, revision=revision)
    unlocked = unchanged.with_for_update(key_share=True, skip_locked=True)
    connection.execute(table.update().where(table.c.id.in_(unlocked)).values(summary=summary))
