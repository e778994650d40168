"""Planned stage durations, from the shaking and cooling schedule and the logged steps.

Times are minutes from the batch's start. The paper's schedule and stages are in T-GSR, section 2.1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from teaapp.array_types import FloatArray
from teaapp.storage.repositories.batches import Batch, BatchEvent, ShakeRound

PAPER_SCHEDULE = (ShakeRound(3, 50), ShakeRound(7, 180), ShakeRound(15, 420))
STAGE_4_ONSET_FRACTION = 3 / 7  # of the last cooling
STAGE_5_DURATION_MINUTES = 60
STEP_TIMEOUT_MINUTES = 120  # a step overdue by more than this is assumed done but not logged


@dataclass(frozen=True)
class ScheduleStep:
    """The shake or the rest that was logged last."""

    kind: str
    round_number: int  # from 1
    start_minutes: float
    due_minutes: float | None  # when the schedule ends it; None in a round beyond the schedule
    is_last: bool  # whether no shake follows it


def order_events(events: Sequence[BatchEvent], stages: Sequence[str]) -> list[BatchEvent]:
    """Return the entries that are not deleted: steps by index, and marks by stage.

    The clock may have been set back between two entries. An entry whose time is after its
    successor's then takes the successor's time.
    """
    active = [event for event in events if not event.is_deleted]
    steps = sorted(
        (event for event in active if event.kind != "stage"),
        key=lambda event: event.step_index or 0,
    )
    marks = [event for stage in stages for event in active if event.stage == stage]
    ordered = [event for event in active if event.stage and event.stage not in stages]
    for sequence in (steps, marks):
        times = list(accumulate((event.occurred_at for event in reversed(sequence)), min))[::-1]
        ordered += [
            replace(event, occurred_at=time) for event, time in zip(sequence, times, strict=True)
        ]
    return sorted(ordered, key=lambda event: event.occurred_at)


def compute_step_start_minutes(batch: Batch, events: Sequence[BatchEvent]) -> dict[int, float]:
    """Return each logged step's start by its index: shakes are even, and rests are odd."""
    step_starts = {}
    step_index = -1
    for event in events:
        if event.kind != "stage":
            step_index += 1
            if step_index % 2 != (event.kind == "rest"):  # the preceding step was not logged
                step_index += 1
            step_starts[step_index] = batch.to_elapsed_minutes(event.occurred_at)
    return step_starts


def get_current_step(
    schedule: Sequence[ShakeRound], step_starts: dict[int, float]
) -> ScheduleStep | None:
    """Return the last step in `step_starts`, or None if none is logged."""
    if not step_starts:
        return None
    step_index = max(step_starts)
    step_durations = np.ravel(schedule)
    due_minutes = None
    if step_index < len(step_durations):
        due_minutes = step_starts[step_index] + float(step_durations[step_index])
    kind = "rest" if step_index % 2 else "shake"
    return ScheduleStep(
        kind,
        step_index // 2 + 1,
        step_starts[step_index],
        due_minutes,
        step_index >= len(step_durations) - 1,
    )


def compute_planned_durations(
    schedule: Sequence[ShakeRound], logged_starts: dict[int, float], elapsed_minutes: float
) -> FloatArray:
    """Return the minutes of stages 1 to 5. Stage 2 begins at the second shake, 3 at the last."""
    step_durations = np.ravel(schedule)
    starts = [logged_starts.get(0, 0.0)]
    for step_index in range(1, len(step_durations)):
        planned = starts[-1] + step_durations[step_index - 1]
        if logged_starts and step_index == max(logged_starts) + 1:
            planned = np.clip(elapsed_minutes, planned, planned + STEP_TIMEOUT_MINUTES)
        next_logged_start = min(
            (time for other_index, time in logged_starts.items() if other_index > step_index),
            default=np.inf,
        )
        starts.append(logged_starts.get(step_index, min(planned, next_logged_start)))
    stage_3_onset = starts[-2]
    last_cooling_minutes = step_durations[-1]
    stage_2_onset = starts[2] if len(schedule) > 2 else stage_3_onset / 2
    stage_5_onset = starts[-1] + last_cooling_minutes
    onsets = [
        0,
        stage_2_onset,
        stage_3_onset,
        starts[-1] + STAGE_4_ONSET_FRACTION * last_cooling_minutes,
        stage_5_onset,
        stage_5_onset + STAGE_5_DURATION_MINUTES,
    ]
    return np.diff(onsets).clip(0.01)
