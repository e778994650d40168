"""The database tables. A change here needs a migration in `migrations/versions`.

Table and column names are a released format. Comments give the terms that the code uses for them.
"""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Date,
    DateTime,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    UniqueConstraint,
    false,
)

SCHEMA_VERSION = 6

# Named constraints can be altered later, on SQLite too.
metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_name)s",
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    }
)


def get_utc_now() -> datetime:
    """Return the current time as it is stored: in UTC, without a time zone."""
    return datetime.now(UTC).replace(tzinfo=None)


def _build_flag_column(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, server_default=false())


def _build_summary_columns() -> tuple[Column[int], Column[Any]]:
    """Return the columns of a cached summary: see `repositories.summaries`."""
    return (
        Column("revision", Integer, nullable=False, server_default="0"),
        Column("summary", JSON(none_as_null=True)),
    )


# The pairing marker of the data directory: one row on PostgreSQL, none on SQLite. See `binding`.
folder = Table("folder", metadata, Column("mark", String, primary_key=True))

# Classification tasks, built-in and user-defined.
tasks = Table(
    "tasks",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", String, nullable=False, unique=True),
    Column("ordered", Boolean, nullable=False),  # whether the classes are ordinal
    Column("profile", JSON(none_as_null=True)),  # the `MaskConfig` for the next model
    Column("live_model", String),  # the active version; null for the shipped model, or none
    _build_flag_column("pinned"),  # set by a rollback, until the next label or training request
)

# The classes of each task.
classes = Table(
    "classes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("task_id", ForeignKey("tasks.id"), nullable=False),
    Column("name", String, nullable=False),
    Column("position", Integer, nullable=False),
    _build_flag_column("retired"),
    Column("merged_into", Integer),  # the id of the class that its labels count as
    UniqueConstraint("task_id", "name"),
)

# Class aliases: older models and imported tables still use a renamed class's former names.
former_names = Table(
    "former_names",
    metadata,
    Column("class_id", ForeignKey("classes.id"), primary_key=True),
    Column("name", String, primary_key=True),
)

# One row for each photo file, shared by all tasks.
photos = Table(
    "photos",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("sha256", String, nullable=False, unique=True),
    Column("taken_at", DateTime),  # by the camera's clock
    Column("fingerprint", LargeBinary, nullable=False),  # the perceptual hash
    Column("added_at", DateTime, nullable=False, default=get_utc_now),
)

# Every file name that a photo was added under.
photo_names = Table(
    "photo_names",
    metadata,
    Column("photo_id", ForeignKey("photos.id"), primary_key=True),
    Column("name", String, primary_key=True),
)

# The hashes of exported copies without their location, so that importing one adds nothing.
photo_copies = Table(
    "photo_copies",
    metadata,
    Column("sha256", String, primary_key=True),
    Column("photo_id", ForeignKey("photos.id"), nullable=False, index=True),
)

# A photo's membership in a task.
examples = Table(
    "examples",
    metadata,
    Column("task_id", ForeignKey("tasks.id"), primary_key=True),
    Column("photo_id", ForeignKey("photos.id"), primary_key=True),
    Column("group_name", String),  # photos of one group stay in the same fold
    Column("split", String),  # of an imported dataset; only null and "train" are trained on
    _build_flag_column("binned"),  # in the trash
    # The consensus of its labels: see `consensus`.
    Column("state", String, nullable=False, server_default="unlabelled"),
    Column("class_id", Integer),
    _build_flag_column("checked"),  # reviewed, so no longer listed as a suspected label error
    Column("correction", Integer),  # the id of its label, if that was given in the page
    # The review job's output: see `repositories.suggestions`.
    Column("guess_id", Integer),  # the suggested class
    Column("chance", Float),  # the suggestion's probability
    Column("guessed_by", String),  # the model version that made the suggestion
    Column("suspicion", Float),  # the label error score
    Column("priority", Integer),  # the active learning rank; the lowest is labelled first
    Column("twin", Integer),  # the duplicate group: the id of its first near-duplicate, if any
    Index("ix_examples_state", "task_id", "state", "class_id", "suspicion"),
    Index("ix_examples_photo", "photo_id"),
)

# The label history. It is append-only, except that `undone` may be set.
labels = Table(
    "labels",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("task_id", ForeignKey("tasks.id"), nullable=False),
    Column("photo_id", ForeignKey("photos.id"), nullable=False),
    Column("class_id", ForeignKey("classes.id")),  # null withdraws the labeller's label
    Column("labeller", String, nullable=False),
    Column("source", String, nullable=False),  # see `consensus.LabelSource`
    Column("model", String),  # the version whose prediction was displayed
    Column("created_at", DateTime, nullable=False, default=get_utc_now),
    _build_flag_column("unusable"),  # marks the photo as unfit for any class
    _build_flag_column("settles"),  # overrides every earlier label of the photo
    _build_flag_column("undone"),
    Index("ix_labels_task_photo", "task_id", "photo_id", "id"),
    Index("ix_labels_labeller", "task_id", "labeller"),
    Index("ix_labels_photo", "photo_id"),
)

# Labellers' comments on photos.
notes = Table(
    "notes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("task_id", ForeignKey("tasks.id"), nullable=False),
    Column("photo_id", ForeignKey("photos.id"), nullable=False, index=True),
    Column("labeller", String, nullable=False),
    Column("text", String, nullable=False),
    Column("created_at", DateTime, nullable=False, default=get_utc_now),
)

# The job queue: see `repositories.runs`.
runs = Table(
    "runs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("task_id", ForeignKey("tasks.id"), nullable=False),
    Column("kind", String, nullable=False),  # quick (head fit), full (fine-tune) or review
    Column("arch", String),
    Column("epochs", Integer),
    Column("status", String, nullable=False, default="queued"),
    Column("attempts", Integer, nullable=False, default=0),
    Column("heartbeat", DateTime),
    Column("progress", Float, nullable=False, default=0),
    Column("message", JSON(none_as_null=True)),
    Column("model", String),  # the version that it produced
    Column("created_at", DateTime, nullable=False, default=get_utc_now),
    Column("worker", String),  # host name and process id
    Column("curve", JSON(none_as_null=True)),  # of a fine-tune: see `loss_curve.CurvePoint`
    Column("seconds_left", Float),
    # The maximum progress of any attempt, and the attempt count when it was reached. Only later
    # attempts count towards `runs.MAX_ATTEMPTS`.
    Column("furthest", Float, nullable=False, server_default="0"),
    Column("forgiven", Integer, nullable=False, server_default="0"),
    Index("ix_runs_status", "status"),
    Index("ix_runs_task", "task_id", "kind", "id"),
)

# Trained model versions. Their files are in the data directory's `models/`.
models = Table(
    "models",
    metadata,
    Column("version", String, primary_key=True),
    Column("task_id", ForeignKey("tasks.id"), nullable=False),
    Column("verdict", String, nullable=False),  # the promotion status
    # From the id of each training photo to its out-of-fold predicted class, or to null.
    Column("answers", JSON, nullable=False),
    Column("network", String),  # the version of its network, if that was fine-tuned
    Column("network_photos", JSON, nullable=False),  # ids of its network's training photos
    Column("created_at", DateTime, nullable=False, default=get_utc_now),
    Column("reason", JSON(none_as_null=True)),  # the message that explains `verdict`
    Column("labelled", Integer, nullable=False, server_default="0"),  # training photo count
    Column("held_out", LargeBinary),  # serialized `OutOfFoldPredictions`
    _build_flag_column("leaky"),  # group leakage: its folds had to split groups
    # Cumulative regression: its excess held-out errors over its best predecessor.
    Column("debt", Integer, nullable=False, server_default="0"),
    Column("position", Integer, nullable=False, server_default="0"),  # order of creation
)

# The learning curve: held-out accuracy by label count. It is kept when versions are pruned.
progress = Table(
    "progress",
    metadata,
    Column("task_id", ForeignKey("tasks.id"), primary_key=True),
    Column("labelled", Integer, primary_key=True),
    Column("tested", Integer, nullable=False),  # held-out photo count
    Column("correct", Integer, nullable=False),
)

# Green-making batches.
batches = Table(
    "batches",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("task_id", ForeignKey("tasks.id"), nullable=False),
    Column("name", String, nullable=False),  # also its photos' group
    Column("cultivar", String, nullable=False),
    Column("notes", String, nullable=False),
    Column("schedule", JSON, nullable=False),  # see `repositories.batches.ShakeRound`
    Column("utc_offset", Integer, nullable=False),  # of the workshop's clocks, in minutes
    Column("started_at", DateTime, nullable=False),
    Column("ended_at", DateTime),
    Column("watch_minutes", Float),  # the interval between photos, while it is watched
    Column("watch_folder", String),  # the directory that is polled for photos
    Column("watched_since", DateTime),
    Column("watch_problem", JSON(none_as_null=True)),  # the error of the last rejected file
    *_build_summary_columns(),
    UniqueConstraint("task_id", "name"),
)

# Each batch's process log: shakes, rests and stage marks.
events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("batch_id", ForeignKey("batches.id"), nullable=False, index=True),
    Column("kind", String, nullable=False),
    Column("class_id", ForeignKey("classes.id")),  # the stage that began
    Column("at", DateTime, nullable=False),
    Column("labeller", String, nullable=False),
    Column("step_index", Integer),  # 0 is the first shake, 1 the rest after it; null for a stage
    _build_flag_column("deleted"),
)

# Batch photos.
shots = Table(
    "shots",
    metadata,
    Column("batch_id", ForeignKey("batches.id"), primary_key=True),
    Column("photo_id", ForeignKey("photos.id"), primary_key=True, index=True),
    Column("at", DateTime, nullable=False),  # when it was taken
    Column("flaw", JSON(none_as_null=True)),  # the quality issue that makes it unusable
    _build_flag_column("carded"),  # whether it shows a white card
    Column("declined", Integer),  # the id of the class that was offered for it, and declined
    Column("confirmed_label_id", Integer),  # the label that was confirmed from a stage mark
)

# Disease survey visits to a plot.
visits = Table(
    "visits",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("plot", String, nullable=False),
    Column("day", Date, nullable=False),
    Column("sampling", String, nullable=False),  # see `repositories.surveys.SamplingMethod`
    Column("scale", JSON, nullable=False),  # each grade's upper bound, in % of the leaf
    Column("notes", String, nullable=False),
    *_build_summary_columns(),
)

# Survey photos with their predictions. `source_id` is the photo as uploaded, and `photo_id` is the
# one that was classified: the same photo, or a crop of it.
findings = Table(
    "findings",
    metadata,
    Column("visit_id", ForeignKey("visits.id"), primary_key=True),
    Column("source_id", ForeignKey("photos.id"), primary_key=True, index=True),
    Column("photo_id", ForeignKey("photos.id"), nullable=False, index=True),
    Column("name", String, nullable=False),
    Column("leaf", String, nullable=False),  # the leaf id, shared by photos of one leaf
    Column("grade", Integer),  # the severity grade that the surveyor entered
    Column("model", String, nullable=False),
    Column("status", String, nullable=False),
    Column("chances", JSON(none_as_null=True)),  # probabilities by class name
    Column("affected", Float),  # the affected fraction of the leaf's area
    Column("message", JSON(none_as_null=True)),
    Column("family", String),  # the predicted family, if it was safe; null before format 6
)

# User accounts.
people = Table(
    "people",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", String, nullable=False, unique=True),
    Column("role", String, nullable=False),
    Column("password_hash", String, nullable=False),
)

# Sessions.
sign_ins = Table(
    "sign_ins",
    metadata,
    Column("token_hash", String, primary_key=True),
    Column("person_id", ForeignKey("people.id"), nullable=False),
    Column("expires_at", DateTime, nullable=False),
)

# Cached feature vectors. Any row can be deleted.
features = Table(
    "features",
    metadata,
    Column("key", String, primary_key=True),  # identifies the network and the preprocessing
    Column("photo_id", ForeignKey("photos.id"), primary_key=True),
    Column("vector", LargeBinary, nullable=False),
    Index("ix_features_photo", "photo_id"),
)

# A client may hold the id of a deleted row, so SQLite must never give that id to another.
TABLES_WITH_IDS = [table for table in metadata.sorted_tables if "id" in table.c]
for _table in TABLES_WITH_IDS:
    _table.dialect_options["sqlite"]["autoincrement"] = True
