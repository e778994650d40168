import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from teaapp.batches.estimator import (
    ObservationModel,
    StageAnnotation,
    estimate_stage_posterior,
    infer_stage_durations,
    sample_stage_durations,
)
from teaapp.batches.schedule import PAPER_SCHEDULE, compute_planned_durations, get_current_step

PLANNED_DURATIONS = compute_planned_durations(PAPER_SCHEDULE, {}, 0)
EMPTY_HISTORY = np.empty((0, 5))
PRECISE_MODEL = ObservationModel.from_predictions(np.arange(120) % 6, np.eye(6)[np.arange(120) % 6])


def estimate_posterior(times=(), stages=(), annotations=(), durations=None):
    probabilities = 0.94 * np.eye(6)[np.array(stages, int)] + 0.01
    durations = (
        sample_stage_durations(PLANNED_DURATIONS, EMPTY_HISTORY) if durations is None else durations
    )
    return estimate_stage_posterior(
        durations, annotations, np.array(times, float), probabilities, PRECISE_MODEL
    )


def test_paper_schedule_gives_the_published_stage_onsets():
    assert PLANNED_DURATIONS.cumsum().tolist() == [53, 240, 435, 675, 735]


def test_late_shake_delays_later_stages_and_an_unlogged_step_times_out():
    delayed = compute_planned_durations(PAPER_SCHEDULE, {0: 0, 1: 3, 2: 83}, 84)
    assert delayed.cumsum()[:2].tolist() == [83, 270]
    assert compute_planned_durations(PAPER_SCHEDULE, {0: 0, 1: 3}, 70)[0] == 70
    assert compute_planned_durations(PAPER_SCHEDULE, {0: 0, 1: 3}, 900)[0] == 173


def test_current_step_is_the_last_logged_one():
    step = get_current_step(PAPER_SCHEDULE, {0: 0, 1: 4, 2: 60, 3: 66})
    assert (step.kind, step.round_number, step.due_minutes, step.is_last) == ("rest", 2, 246, False)
    assert get_current_step(PAPER_SCHEDULE, {6: 700}).due_minutes is None


def test_early_stages_follow_the_schedule_without_photos():
    posterior = estimate_posterior()
    stages = [posterior.compute_stage_probabilities(time).argmax() for time in (20, 150, 330, 550)]
    assert stages == [0, 1, 2, 3]


def test_one_outlier_does_not_change_the_stage():
    times = np.arange(260, 400, 10)
    posterior = estimate_posterior(times, [2] * 13 + [5])
    assert posterior.compute_stage_probabilities(times[-1]).argmax() == 2


@pytest.mark.parametrize("ready_minutes", [560, 800])
def test_photos_override_the_schedule(ready_minutes):
    times = np.arange(0, ready_minutes + 25, 10)
    posterior = estimate_posterior(
        times, np.searchsorted([53, 240, 420, ready_minutes], times, "right")
    )
    assert posterior.compute_stage_probabilities(times[-1]).argmax() == 4
    assert posterior.compute_onset_quantiles(4, [0.5])[0] == pytest.approx(ready_minutes, abs=25)


def test_historical_durations_shift_the_forecast():
    slow_durations = sample_stage_durations(PLANNED_DURATIONS, np.tile([1, 1, 1, 1.5, 1], (12, 1)))
    posterior = estimate_posterior(durations=slow_durations)
    assert posterior.compute_onset_quantiles(4, [0.5])[0] == pytest.approx(795, abs=25)


def test_duration_is_nan_without_an_observed_onset():
    annotations = [StageAnnotation(400, 3, is_onset=True), StageAnnotation(640, 4, is_onset=True)]
    assert np.array_equal(
        infer_stage_durations(annotations, 6), [np.nan] * 3 + [240, np.nan], equal_nan=True
    )


@given(
    st.lists(st.tuples(st.integers(0, 900), st.integers(0, 5)), max_size=8),
    st.lists(st.tuples(st.integers(1, 900), st.integers(0, 5), st.booleans()), max_size=5),
)
def test_onsets_are_monotonic_and_the_latest_annotation_holds(photos, annotation_fields):
    annotations = [StageAnnotation(*fields) for fields in annotation_fields]
    posterior = estimate_posterior(*zip(*sorted(photos), strict=True), annotations=annotations)
    assert (np.diff(posterior.onset_minutes) >= 0).all()
    assert posterior.weights.sum() == pytest.approx(1)
    if annotations and len({annotation.elapsed_minutes for annotation in annotations}) == len(
        annotations
    ):
        latest = max(annotations)
        probabilities = posterior.compute_stage_probabilities(latest.elapsed_minutes)
        assert probabilities[latest.stage_index] == pytest.approx(1)
