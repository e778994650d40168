"""Ids that are never reused, message codes, explicit ordering, and cached summaries."""

import sqlalchemy as sa
from alembic import op

from teaapp.storage.migrations.columns import (
    build_flag_column,
    build_nullable_columns,
    build_required_column,
)
from teaapp.storage.migrations.import_consensus import recompute_import_consensus
from teaapp.storage.migrations.message_codes import convert_stored_messages

revision = "5"
down_revision = "4"

TABLES_WITH_IDS = (
    *("tasks", "classes", "photos", "labels", "notes"),
    *("runs", "batches", "events", "visits", "people"),
)


def upgrade() -> None:
    """Migrate from format 4."""
    new_columns = {
        "tasks": [build_flag_column("pinned")],
        "models": [build_required_column("position", sa.Integer, "0")],
        "batches": [
            build_required_column("revision", sa.Integer, "0"),
            *build_nullable_columns(summary=sa.JSON),
        ],
        "visits": [
            build_required_column("revision", sa.Integer, "0"),
            *build_nullable_columns(summary=sa.JSON),
        ],
        "events": [*build_nullable_columns(step_index=sa.Integer), build_flag_column("deleted")],
        "shots": build_nullable_columns(confirmed_label_id=sa.Integer),
    }
    for table_name, columns in new_columns.items():
        for column in columns:
            op.add_column(table_name, column)
    op.execute(
        "UPDATE models SET position = "
        "(SELECT count(*) FROM models AS older WHERE older.created_at <= models.created_at)"
    )
    _assign_step_indices()
    convert_stored_messages()
    recompute_import_consensus()
    if op.get_bind().engine.name == "sqlite":
        for table_name in TABLES_WITH_IDS:
            options = {"sqlite_autoincrement": True}
            with op.batch_alter_table(table_name, recreate="always", table_kwargs=options):
                pass


def _assign_step_indices() -> None:
    """Give each shake and rest the index that format 4 derived from the order of their times."""
    connection = op.get_bind()
    query = "SELECT id, batch_id, kind FROM events WHERE kind != 'stage' ORDER BY at, id"
    last_indices: dict[int, int] = {}
    for event_id, batch_id, kind in connection.execute(sa.text(query)).all():
        index = last_indices.get(batch_id, -1) + 1
        index += index % 2 != (kind == "rest")  # the step before it was not logged
        last_indices[batch_id] = index
        update = sa.text("UPDATE events SET step_index = :index WHERE id = :id")
        connection.execute(update, {"index": index, "id": event_id})
