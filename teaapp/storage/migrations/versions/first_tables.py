"""Format 1: the initial tables and the built-in tasks."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _create_table(
    name: str,
    primary_key: list[str],
    *columns: sa.Column[object] | sa.UniqueConstraint,
    **foreign_keys: str,
) -> None:
    op.create_table(
        name,
        *(sa.Column(column, sa.Integer, nullable=False) for column in foreign_keys),
        *columns,
        sa.PrimaryKeyConstraint(*primary_key, name=f"pk_{name}"),
        *(
            sa.ForeignKeyConstraint([column], [f"{table}.id"], name=f"fk_{name}_{column}")
            for column, table in foreign_keys.items()
        ),
    )


def _build_required_column(name: str, column_type: type) -> sa.Column[object]:
    return sa.Column(name, column_type, nullable=False)


def _build_nullable_column(name: str, column_type: type) -> sa.Column[object]:
    return sa.Column(name, column_type)


def upgrade() -> None:
    """Create format 1 in an empty database."""
    _create_table(
        "tasks",
        ["id"],
        _build_required_column("id", sa.Integer),
        _build_required_column("name", sa.String),
        _build_required_column("ordered", sa.Boolean),
        _build_nullable_column("profile", sa.JSON),
        _build_nullable_column("live_model", sa.String),
        sa.UniqueConstraint("name", name="uq_tasks_name"),
    )
    _create_table(
        "classes",
        ["id"],
        _build_required_column("id", sa.Integer),
        _build_required_column("name", sa.String),
        _build_required_column("position", sa.Integer),
        sa.UniqueConstraint("task_id", "name", name="uq_classes_task_id_name"),
        task_id="tasks",
    )
    _create_table(
        "photos",
        ["id"],
        _build_required_column("id", sa.Integer),
        _build_required_column("sha256", sa.String),
        _build_nullable_column("taken_at", sa.DateTime),
        _build_required_column("fingerprint", sa.LargeBinary),
        _build_required_column("added_at", sa.DateTime),
        sa.UniqueConstraint("sha256", name="uq_photos_sha256"),
    )
    _create_table(
        "photo_names",
        ["photo_id", "name"],
        _build_required_column("name", sa.String),
        photo_id="photos",
    )
    _create_table(
        "examples",
        ["task_id", "photo_id"],
        _build_nullable_column("group_name", sa.String),
        _build_nullable_column("split", sa.String),
        task_id="tasks",
        photo_id="photos",
    )
    _create_table(
        "labels",
        ["id"],
        _build_required_column("id", sa.Integer),
        sa.Column("class_id", sa.Integer, sa.ForeignKey("classes.id", name="fk_labels_class_id")),
        _build_required_column("labeller", sa.String),
        _build_required_column("source", sa.String),
        _build_nullable_column("model", sa.String),
        _build_required_column("created_at", sa.DateTime),
        task_id="tasks",
        photo_id="photos",
    )
    _create_table(
        "runs",
        ["id"],
        _build_required_column("id", sa.Integer),
        _build_required_column("kind", sa.String),
        _build_nullable_column("arch", sa.String),
        _build_nullable_column("epochs", sa.Integer),
        _build_required_column("status", sa.String),
        _build_required_column("attempts", sa.Integer),
        _build_nullable_column("heartbeat", sa.DateTime),
        _build_required_column("progress", sa.Float),
        _build_nullable_column("message", sa.JSON),
        _build_nullable_column("model", sa.String),
        _build_required_column("created_at", sa.DateTime),
        task_id="tasks",
    )
    _create_table(
        "models",
        ["version"],
        _build_required_column("version", sa.String),
        _build_required_column("verdict", sa.String),
        _build_required_column("answers", sa.JSON),
        sa.Column("network", sa.String),
        _build_required_column("network_photos", sa.JSON),
        _build_required_column("created_at", sa.DateTime),
        task_id="tasks",
    )
    _create_table(
        "features",
        ["key", "photo_id"],
        _build_required_column("key", sa.String),
        _build_required_column("vector", sa.LargeBinary),
        photo_id="photos",
    )
    op.create_index("ix_labels_task_photo", "labels", ["task_id", "photo_id", "id"])
    op.create_index("ix_runs_status", "runs", ["status"])
    op.create_index("ix_runs_task", "runs", ["task_id", "kind", "id"])
    _add_built_in_task("stage", True, "1 2 3 4 5 6")
    _add_built_in_task(
        "disease",
        False,
        "algal_spot anthracnose birds_eye_spot brown_blight gray_blight healthy helopeltis "
        "red_leaf_spot white_spot",
    )


def _add_built_in_task(name: str, ordered: bool, classes: str) -> None:
    connection = op.get_bind()
    insert_task = sa.text("INSERT INTO tasks (name, ordered) VALUES (:name, :ordered) RETURNING id")
    task_id = connection.scalar(insert_task, {"name": name, "ordered": ordered})
    connection.execute(
        sa.text("INSERT INTO classes (task_id, name, position) VALUES (:task, :name, :position)"),
        [
            {"task": task_id, "name": class_name, "position": position}
            for position, class_name in enumerate(classes.split())
        ],
    )
