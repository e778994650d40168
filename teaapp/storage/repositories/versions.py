"""Trained model versions, and each task's active version."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
from sqlalchemy import Connection, func, select

from teaapp import paths
from teaapp.i18n import codes
from teaapp.i18n.messages import Message
from teaapp.inference.artifacts import IMAGENET_FILES, ModelFiles
from teaapp.storage.database import get_database_time
from teaapp.storage.repositories import runs
from teaapp.storage.repositories.features import delete_cached_features
from teaapp.storage.repositories.tasks import Task, lock_task
from teaapp.storage.schema import models, progress, tasks
from teaapp.storage.workspace import Workspace
from teaapp.task_spec import get_task_spec
from teaapp.training.out_of_fold import OutOfFoldPredictions

MAX_KEPT_VERSIONS = 20  # of a task's newest versions; every label creates one
MAX_KEPT_NETWORKS = 3
MAX_KEPT_DAYS = 7


@dataclass(frozen=True)
class TrainingRecord:
    """A model's training set and evaluation, for a fair comparison with its successors."""

    # By training photo id: its out-of-fold predicted class, or None if it was never held out.
    predicted_labels: dict[int, str | None] = field(default_factory=dict)
    network_photo_ids: frozenset[int] = frozenset()
    network_version: str | None = None  # its network's version, if that is not a shipped one
    out_of_fold: OutOfFoldPredictions | None = None
    has_group_leakage: bool = False  # whether its folds had to split groups
    cumulative_regression: int = 0  # excess held-out errors over its best predecessor


@dataclass(frozen=True)
class VersionRow:
    """The stored metadata of a model version."""

    version: str
    promotion_status: str  # promoted, provisional, declined or pulled
    reason: Message | None
    labelled_count: int
    network_version: str | None
    has_group_leakage: bool
    created_at: datetime


def generate_version_name(task_name: str) -> str:
    """Return a random name. It is also a file name, so it uses only `task_name`'s a-z and 0-9."""
    stem = "".join(re.findall("[a-z0-9]", task_name.lower()))[:20] or "task"
    return f"{stem}-{secrets.token_hex(4)}"


def get_shipped_files(task_name: str) -> ModelFiles | None:
    """Return the task's shipped model, or None if it has none."""
    return (
        ModelFiles(paths.SHIPPED_MODEL_DIRECTORY, task_name)
        if get_task_spec(task_name).has_shipped_model
        else None
    )


def get_pretrained_files(task_name: str) -> ModelFiles:
    """Return the model that the task's training starts from."""
    return get_shipped_files(task_name) or IMAGENET_FILES


def get_default_arch(task_name: str) -> str:
    """Return the architecture that a fine-tune trains by default."""
    files = get_shipped_files(task_name)
    return files.load_card().arch if files else "tgsr"


def get_active_model_files(workspace: Workspace, task: Task) -> ModelFiles | None:
    """Return `task`'s active version, or else its shipped model, or else None."""
    return (
        ModelFiles(workspace.model_directory, task.active_version)
        if task.active_version
        else get_shipped_files(task.name)
    )


def get_training_record(connection: Connection, task: Task, version: str | None) -> TrainingRecord:
    """Return `version`'s record under the current class names; an empty one if it is unknown."""
    row = connection.execute(select(models).filter_by(task_id=task.id, version=version)).first()
    if row is None:
        return TrainingRecord()
    predicted_labels = {
        int(photo_id): label and task.resolve_class_name(label)
        for photo_id, label in row.answers.items()
    }
    out_of_fold = (
        OutOfFoldPredictions.from_bytes(row.held_out).remap_classes(task.resolve_class_name)
        if row.held_out
        else None
    )
    return TrainingRecord(
        predicted_labels,
        frozenset(row.network_photos),
        row.network,
        out_of_fold,
        row.leaky,
        row.debt,
    )


def get_active_promotion_status(connection: Connection, task: Task) -> str | None:
    """Return the promotion status of `task`'s active version, or None if it has none."""
    return connection.scalar(
        select(models.c.verdict).where(models.c.version == task.active_version)
    )


def list_versions(connection: Connection, task: Task) -> list[VersionRow]:
    """Return `task`'s versions, newest first."""
    query = select(
        models.c.version,
        models.c.verdict,
        models.c.reason,
        models.c.labelled,
        models.c.network,
        models.c.leaky,
        models.c.created_at,
    )
    return [
        VersionRow(
            version=row.version,
            promotion_status=row.verdict,
            labelled_count=row.labelled,
            network_version=row.network,
            has_group_leakage=row.leaky,
            created_at=row.created_at,
            reason=row.reason and codes.deserialize_message(row.reason),
        )
        for row in connection.execute(
            query.filter_by(task_id=task.id).order_by(models.c.position.desc())
        )
    ]


def insert_version(
    connection: Connection,
    task: Task,
    version: str,
    promotion_status: str,
    reason: Message,
    record: TrainingRecord,
) -> None:
    """Store a version. Unless it was declined, activate it and extend the learning curve."""
    out_of_fold = record.out_of_fold
    labelled_count = len(record.predicted_labels)
    connection.execute(
        models.insert().values(
            version=version,
            task_id=task.id,
            verdict=promotion_status,
            reason=codes.serialize_message(reason),
            labelled=labelled_count,
            answers=record.predicted_labels,
            network=record.network_version,
            network_photos=sorted(record.network_photo_ids),
            held_out=out_of_fold and out_of_fold.to_bytes(),
            leaky=record.has_group_leakage,
            debt=record.cumulative_regression,
            created_at=get_database_time(connection),
            position=1 + (connection.scalar(select(func.max(models.c.position))) or 0),
        )
    )
    if promotion_status == "declined":
        return
    set_active_model(connection, task, version)
    if out_of_fold and not record.has_group_leakage:
        point = {"task_id": task.id, "labelled": labelled_count}
        is_correct = out_of_fold.predicted_indices == out_of_fold.true_indices
        connection.execute(progress.delete().filter_by(**point))
        connection.execute(
            progress.insert().values(**point, tested=len(is_correct), correct=int(is_correct.sum()))
        )


def list_learning_curve_points(
    connection: Connection, task: Task
) -> Sequence[tuple[int, int, int]]:
    """Return (labelled count, held-out count, correct count) by ascending labelled count."""
    query = select(progress.c.labelled, progress.c.tested, progress.c.correct)
    return connection.execute(query.filter_by(task_id=task.id).order_by(progress.c.labelled)).all()


def set_active_model(
    connection: Connection, task: Task, version: str | None, *, pinned: bool = False
) -> None:
    """Activate `version`. None activates the shipped model, if the task has one."""
    connection.execute(
        tasks.update().filter_by(id=task.id).values(live_model=version, pinned=pinned)
    )


def set_cumulative_regression(connection: Connection, version: str, error_count: int) -> None:
    """Store `version`'s excess held-out errors over its best predecessor."""
    connection.execute(models.update().filter_by(version=version).values(debt=error_count))


def purge_photos_from_versions(connection: Connection, task: Task, photo_ids: set[int]) -> None:
    """Remove `photo_ids` from the training record of each of `task`'s versions."""
    for row in connection.execute(select(models).filter_by(task_id=task.id)).all():
        out_of_fold = OutOfFoldPredictions.from_bytes(row.held_out) if row.held_out else None
        out_of_fold = out_of_fold and out_of_fold.select_rows(
            ~np.isin(out_of_fold.photo_ids, list(photo_ids))
        )
        changes = {
            "answers": {
                photo_id: label
                for photo_id, label in row.answers.items()
                if int(photo_id) not in photo_ids
            },
            "network_photos": [
                photo_id for photo_id in row.network_photos if photo_id not in photo_ids
            ],
            "held_out": out_of_fold.to_bytes()
            if out_of_fold and out_of_fold.photo_ids.size
            else None,
        }
        connection.execute(models.update().filter_by(version=row.version).values(changes))


def prune_versions(workspace: Workspace, task_name: str) -> None:
    """Delete a task's old versions, and the networks that only they used."""
    with workspace.begin_write() as connection:
        task = lock_task(connection, task_name)
        versions = list_versions(connection, task)
        retained = {task.active_version, *_select_retained_versions(versions)}
        obsolete_rows = [row for row in versions if row.version not in retained]
        used_networks = {row.network_version for row in versions if row.version in retained}
        unused_networks = {
            row.network_version for row in obsolete_rows if row.network_version
        } - used_networks
        connection.execute(
            models.delete().where(models.c.version.in_([row.version for row in obsolete_rows]))
        )
        for network in unused_networks:
            delete_cached_features(connection, network)
        runs.delete_old_runs(connection, task)
    for model_name in {row.version for row in obsolete_rows} | unused_networks:
        ModelFiles(workspace.model_directory, model_name).delete_files()


def _select_retained_versions(versions: list[VersionRow]) -> set[str]:
    """Apply the retention policy to `versions`, which are sorted newest first.

    It keeps the newest `MAX_KEPT_VERSIONS`. Of those that were ever active, it also keeps the first
    and last between doublings of the label count, and the last of each recent day and network.
    """
    retained = {row.version for row in versions[:MAX_KEPT_VERSIONS]}
    newest_first = [row for row in versions if row.promotion_status != "declined"]
    oldest_first = newest_first[::-1]
    for rows in (newest_first, oldest_first):
        by_magnitude = {
            row.labelled_count.bit_length(): row.version for row in rows if row.labelled_count
        }
        retained.update(by_magnitude.values())
    last_by_day = {row.created_at.date(): row.version for row in oldest_first}
    retained.update(list(last_by_day.values())[-MAX_KEPT_DAYS:])
    networks = dict.fromkeys(row.network_version for row in newest_first if row.network_version)
    recent_networks = [None, *list(networks)[:MAX_KEPT_NETWORKS]]  # None is the shipped network
    last_by_network = {row.network_version: row.version for row in oldest_first}
    retained.update(
        version for network, version in last_by_network.items() if network in recent_networks
    )
    return retained
