"""Labels confirmed from a batch's stage marks. They are undone when no mark supports them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import pairwise

import numpy as np
from sqlalchemy import Connection

from teaapp.batches.estimator import assign_stages
from teaapp.batches.history import build_stage_annotations
from teaapp.batches.observations import load_observations
from teaapp.batches.service import begin_batch_change, load_event_log
from teaapp.batches.status import BatchStatus
from teaapp.storage.consensus import LabelEvent
from teaapp.storage.repositories import batches, labels
from teaapp.storage.repositories.batches import Batch, BatchEvent
from teaapp.storage.repositories.examples import begin_example_change
from teaapp.storage.repositories.runs import enqueue_run
from teaapp.storage.repositories.tasks import Task
from teaapp.storage.schema import get_utc_now
from teaapp.storage.workspace import Workspace
from teaapp.tasks.names import validate_labeller

PhotosByLabel = Mapping[str, Sequence[int]]


def confirm_label_proposals(
    workspace: Workspace,
    batch_id: int,
    confirmed: PhotosByLabel,
    declined: PhotosByLabel,
    labeller: str = "",
) -> None:
    """Store the `confirmed` proposals as labels, and stop proposing the `declined` ones.

    A photo is skipped if it was labelled, or its mark changed, after it was proposed.
    """
    typical_durations = _estimate_durations(workspace, batch_id)
    labeller = validate_labeller(labeller)
    proposed_labels = {
        photo_id: label for label, photo_ids in confirmed.items() for photo_id in photo_ids
    }
    with begin_batch_change(workspace, batch_id) as (connection, task, batch):
        photos = batches.list_photos_by_batch(connection, task, [batch])[batch_id]
        photos = [
            photo for photo in photos if photo.is_unlabelled and photo.photo_id in proposed_labels
        ]
        events = load_event_log(connection, task, batch)
        times = [photo.taken_at for photo in photos]
        stages = _infer_stages(task, batch, events, typical_durations, times)
        labeller = labels.resolve_labeller_name(labeller, labels.list_labellers(connection, task))
        new_labels = [
            (photo.photo_id, stage, labeller)
            for photo, stage in zip(photos, stages, strict=True)
            if stage and stage == task.resolve_class_name(proposed_labels[photo.photo_id])
        ]
        if new_labels:
            _append_labels(connection, task, batch, new_labels)
            enqueue_run(connection, task, "quick")
        for label, photo_ids in declined.items():
            batches.set_declined_class(
                connection, batch, photo_ids, task.class_ids.get(task.resolve_class_name(label))
            )


@contextmanager
def begin_mark_change(
    workspace: Workspace, batch_id: int, *, restore_labels: bool = False
) -> Iterator[tuple[Connection, Task, Batch]]:
    """Wrap `begin_batch_change`, and undo the confirmed labels that the new marks contradict.

    With `restore_labels`, labels that were undone in this way and are supported again come back.
    """
    typical_durations = _estimate_durations(workspace, batch_id)
    with begin_batch_change(workspace, batch_id) as (connection, task, batch):
        old_log = load_event_log(connection, task, batch)
        yield connection, task, batch
        new_log = load_event_log(connection, task, batch)
        changed = {event.stage for event in set(old_log) ^ set(new_log)}
        # A mark supports labels of its own stage and of the one before. Other labels are left alone
        # unless the change reaches them, since `typical_durations` drifts with every new batch.
        dependent = changed | {
            stage for stage, next_stage in pairwise(task.classes) if next_stage in changed
        }
        confirmed = batches.list_confirmed_labels(connection, task, batch)
        times = [label.taken_at for label in confirmed]
        old_stages, new_stages = (
            _infer_stages(task, batch, log, typical_durations, times) for log in (old_log, new_log)
        )
        unsupported = []
        supported = []
        for label, old_stage, new_stage in zip(confirmed, old_stages, new_stages, strict=True):
            if old_stage == new_stage and label.stage not in dependent:
                continue
            if new_stage != label.stage and not label.is_undone:
                unsupported.append(label)
            elif new_stage == label.stage and label.is_undone and restore_labels:
                supported.append(label)
        photo_ids = [label.photo_id for label in unsupported + supported]
        begin_example_change(connection, task, photo_ids)
        labels.mark_labels_undone(connection, task, [label.id for label in unsupported])
        histories = labels.get_label_histories(connection, task, photo_ids)
        new_labels = [
            (label.photo_id, label.stage, label.labeller)
            for label in supported
            if all(event.id < label.id for event in histories[label.photo_id])
        ]
        _append_labels(connection, task, batch, new_labels)
        if unsupported or new_labels:
            enqueue_run(connection, task, "quick")


def _estimate_durations(workspace: Workspace, batch_id: int) -> dict[str, float]:
    status = BatchStatus.from_observations(load_observations(workspace, batch_id, use_model=False))
    return dict(
        zip(status.observations.stages[:-1], status.median_stage_minutes.tolist(), strict=True)
    )


def _infer_stages(
    task: Task,
    batch: Batch,
    events: Sequence[BatchEvent],
    typical_durations: Mapping[str, float],
    times: Sequence[datetime],
) -> list[str | None]:
    marks = build_stage_annotations(
        batch, task.classes, events, [], batch.ended_at or get_utc_now()
    )
    durations = np.array([typical_durations.get(stage, np.inf) for stage in task.classes[:-1]])
    indices = assign_stages(marks, durations, [batch.to_elapsed_minutes(time) for time in times])
    return [None if index is None else task.classes[index] for index in indices]


def _append_labels(
    connection: Connection, task: Task, batch: Batch, new_labels: Sequence[tuple[int, str, str]]
) -> None:
    """Insert `new_labels`, each a (photo id, stage, labeller), and link them to the batch."""
    entries = [
        (photo_id, LabelEvent(0, stage, False, labeller, "page", False, get_utc_now()))
        for photo_id, stage, labeller in new_labels
    ]
    label_ids = labels.insert_label_events(connection, task, entries)
    for (photo_id, _), label_id in zip(entries, label_ids, strict=True):
        batches.set_confirmed_label(connection, batch, photo_id, label_id)
