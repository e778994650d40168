"""Format 2: multiple labellers, the trash, class editing, and each version's evaluation."""

import sqlalchemy as sa
from alembic import op

from teaapp.storage.migrations.columns import (
    build_flag_column,
    build_nullable_columns,
    build_required_column,
    create_table,
)

revision = "2"
down_revision = "1"


def upgrade() -> None:
    """Migrate from format 1."""
    new_columns = {
        "classes": [build_flag_column("retired"), *build_nullable_columns(merged_into=sa.Integer)],
        "examples": [
            build_flag_column("binned"),
            build_required_column("state", sa.String, "unlabelled"),
            build_flag_column("checked"),
            *build_nullable_columns(
                class_id=sa.Integer, correction=sa.Integer, guess_id=sa.Integer, chance=sa.Float
            ),
            *build_nullable_columns(
                guessed_by=sa.String, suspicion=sa.Float, priority=sa.Integer, twin=sa.Integer
            ),
        ],
        "labels": [
            build_flag_column("unusable"),
            build_flag_column("settles"),
            build_flag_column("undone"),
        ],
        "runs": build_nullable_columns(worker=sa.String, curve=sa.JSON, seconds_left=sa.Float),
        "models": [
            build_required_column("labelled", sa.Integer, "0"),
            build_flag_column("leaky"),
            build_required_column("debt", sa.Integer, "0"),
            *build_nullable_columns(reason=sa.JSON, held_out=sa.LargeBinary),
        ],
    }
    for table, columns in new_columns.items():
        for column in columns:
            op.add_column(table, column)
    create_table("folder", ["mark"], build_required_column("mark", sa.String))
    create_table(
        "former_names",
        ["class_id", "name"],
        build_required_column("name", sa.String),
        class_id="classes",
    )
    create_table(
        "photo_copies", ["sha256"], build_required_column("sha256", sa.String), photo_id="photos"
    )
    note_columns = [build_required_column(name, sa.String) for name in ("labeller", "text")]
    created_at = build_required_column("created_at", sa.DateTime)
    create_table(
        "notes",
        ["id"],
        build_required_column("id", sa.Integer),
        *note_columns,
        created_at,
        task_id="tasks",
        photo_id="photos",
    )
    count_columns = [
        build_required_column(name, sa.Integer) for name in ("labelled", "tested", "correct")
    ]
    create_table("progress", ["task_id", "labelled"], *count_columns, task_id="tasks")
    op.create_index("ix_examples_state", "examples", ["task_id", "state", "class_id", "suspicion"])
    op.create_index("ix_labels_labeller", "labels", ["task_id", "labeller"])
    for table in ("examples", "labels", "features"):
        op.create_index(f"ix_{table}_photo", table, ["photo_id"])
    for table in ("photo_copies", "notes"):
        op.create_index(f"ix_{table}_photo_id", table, ["photo_id"])

    # In format 1 each label replaces all before it, whoever gave them.
    op.execute("UPDATE labels SET settles = TRUE")
    op.execute(
        "UPDATE examples SET class_id = (SELECT class_id FROM labels "
        "WHERE labels.task_id = examples.task_id AND labels.photo_id = examples.photo_id "
        "ORDER BY labels.id DESC LIMIT 1)"
    )
    op.execute("UPDATE examples SET state = 'labelled' WHERE class_id IS NOT NULL")
    op.execute("UPDATE models SET labelled = (SELECT count(*) FROM json_each(models.answers))")
    op.execute("DELETE FROM features")  # a cache, in another layout
