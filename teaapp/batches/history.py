"""The stage durations of a task's other batches, cached in each batch's summary."""

import logging
from collections.abc import Sequence
from datetime import datetime

import numpy as np
from sqlalchemy import Connection

from teaapp.array_types import FloatArray
from teaapp.batches.estimator import StageAnnotation, infer_stage_durations
from teaapp.batches.schedule import compute_planned_durations, compute_step_start_minutes
from teaapp.batches.service import has_schedule, load_event_log
from teaapp.batches.timestamps import MAX_CLOCK_SKEW
from teaapp.i18n.messages import UserError
from teaapp.storage import schema
from teaapp.storage.cache_writes import try_save_summaries
from teaapp.storage.repositories import batches
from teaapp.storage.repositories.batches import Batch, BatchEvent, BatchPhoto
from teaapp.storage.repositories.tasks import Task, get_task
from teaapp.storage.schema import get_utc_now
from teaapp.storage.workspace import Workspace

MAX_HISTORY_BATCHES = 200  # the newest batches inform the prior on stage durations
SUMMARY_KEY = "lengths_v1"  # change it whenever the results of `_compute_durations` change
logger = logging.getLogger(__name__)


def build_stage_annotations(
    batch: Batch,
    stages: Sequence[str],
    events: Sequence[BatchEvent],
    photos: Sequence[BatchPhoto],
    at: datetime,
) -> list[StageAnnotation]:
    """Convert photo labels and stage marks to the estimator's annotations.

    A mark after `at`, written before the clock was set back, is clamped to `at`.
    """
    latest = min(at, batch.ended_at or at)
    entries = [
        (photo.taken_at, photo.label, False)
        for photo in photos
        if photo.taken_at <= latest + MAX_CLOCK_SKEW
    ]
    entries += [(event.occurred_at, event.stage, True) for event in events]
    return [
        StageAnnotation(
            max(0, batch.to_elapsed_minutes(min(time, latest))), stages.index(stage), is_onset
        )
        for time, stage, is_onset in entries
        if stage in stages
    ]


def compute_batch_planned_durations(
    batch: Batch, events: Sequence[BatchEvent], at: datetime
) -> FloatArray:
    """Return the scheduled minutes of stages 1 to 5, given the steps logged by `at`."""
    return compute_planned_durations(
        batch.schedule, compute_step_start_minutes(batch, events), batch.to_elapsed_minutes(at)
    )


def load_historical_durations(workspace: Workspace, task: Task, batch_id: int) -> FloatArray:
    """Return `sample_stage_durations`' history, from all batches of `task` except `batch_id`."""
    duration_count = len(task.classes) - 1
    rows = []
    new_summaries: list[tuple[int, int, object]] = []
    with workspace.begin_read() as connection:
        summaries = batches.list_batch_summaries(
            connection, task, excluded_id=batch_id, limit=MAX_HISTORY_BATCHES
        )
        for other_id, revision, summary in summaries:
            durations = summary.get(SUMMARY_KEY) if isinstance(summary, dict) else None
            if durations is None:
                try:
                    durations = _compute_durations(connection, other_id)
                except (ArithmeticError, LookupError, TypeError, ValueError, UserError):
                    logger.exception("Batch %s is left out of the usual stage lengths", other_id)
                    durations = []
                new_summaries.append((other_id, revision, {SUMMARY_KEY: durations}))
            if len(durations) == duration_count:  # else the classes changed after `task` was read
                rows.append(durations)
    if new_summaries:
        try_save_summaries(workspace, schema.batches, new_summaries)
    return np.array(rows, float).reshape(-1, duration_count)


def _compute_durations(connection: Connection, batch_id: int) -> list[float | None]:
    """Reread the task too, because every input must be read after the batch's revision."""
    batch = batches.get_batch(connection, batch_id)
    task = get_task(connection, batch.task_name)
    events = load_event_log(connection, task, batch)
    photos = batches.list_photos_by_batch(connection, task, [batch], labelled_only=True)[batch_id]
    annotations = build_stage_annotations(
        batch, task.classes, events, photos, batch.ended_at or get_utc_now()
    )
    durations = infer_stage_durations(annotations, len(task.classes))
    if has_schedule(task):
        durations /= compute_batch_planned_durations(batch, events, batch.started_at)
    return [duration if np.isfinite(duration) else None for duration in durations.tolist()]
