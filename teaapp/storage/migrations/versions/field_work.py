"""Format 3: batches, surveys and user accounts."""

import sqlalchemy as sa
from alembic import op

from teaapp.storage.migrations.columns import (
    build_flag_column,
    build_nullable_columns,
    build_required_column,
    create_table,
)

revision = "3"
down_revision = "2"


def upgrade() -> None:
    """Migrate from format 2."""
    create_table(
        "batches",
        ["id"],
        build_required_column("id", sa.Integer),
        *(build_required_column(name, sa.String) for name in ("name", "cultivar", "notes")),
        build_required_column("schedule", sa.JSON),
        build_required_column("utc_offset", sa.Integer),
        build_required_column("started_at", sa.DateTime),
        *build_nullable_columns(
            ended_at=sa.DateTime,
            watch_minutes=sa.Float,
            watch_folder=sa.String,
            watched_since=sa.DateTime,
        ),
        *build_nullable_columns(watch_problem=sa.JSON),
        sa.UniqueConstraint("task_id", "name", name="uq_batches_task_id_name"),
        task_id="tasks",
    )
    create_table(
        "events",
        ["id"],
        build_required_column("id", sa.Integer),
        *(build_required_column(name, sa.String) for name in ("kind", "labeller")),
        build_required_column("at", sa.DateTime),
        sa.Column("class_id", sa.Integer, sa.ForeignKey("classes.id", name="fk_events_class_id")),
        batch_id="batches",
    )
    shot_columns = [
        build_required_column("at", sa.DateTime),
        build_flag_column("carded"),
        *build_nullable_columns(flaw=sa.JSON),
    ]
    create_table(
        "shots", ["batch_id", "photo_id"], *shot_columns, batch_id="batches", photo_id="photos"
    )
    visit_columns = [
        build_required_column(name, sa.String) for name in ("plot", "sampling", "notes")
    ]
    visit_columns += [
        build_required_column("day", sa.Date),
        build_required_column("scale", sa.JSON),
    ]
    create_table("visits", ["id"], build_required_column("id", sa.Integer), *visit_columns)
    create_table(
        "findings",
        ["visit_id", "source_id"],
        *(build_required_column(name, sa.String) for name in ("name", "leaf", "model", "status")),
        *build_nullable_columns(
            grade=sa.Integer, chances=sa.JSON, affected=sa.Float, message=sa.JSON
        ),
        visit_id="visits",
        source_id="photos",
        photo_id="photos",
    )
    user_columns = [
        build_required_column(name, sa.String) for name in ("name", "role", "password_hash")
    ]
    unique_name = sa.UniqueConstraint("name", name="uq_people_name")
    create_table(
        "people", ["id"], build_required_column("id", sa.Integer), *user_columns, unique_name
    )
    session_columns = [
        build_required_column("token_hash", sa.String),
        build_required_column("expires_at", sa.DateTime),
    ]
    create_table("sign_ins", ["token_hash"], *session_columns, person_id="people")
    indexed_columns = {
        "events": ["batch_id"],
        "shots": ["photo_id"],
        "findings": ["source_id", "photo_id"],
    }
    for table, columns in indexed_columns.items():
        for column in columns:
            op.create_index(f"ix_{table}_{column}", table, [column])
