"""Editing a batch's event log, under clock changes and concurrent requests."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from teaapp.batches import events
from teaapp.batches import service as batch_service
from teaapp.batches.mark_labels import confirm_label_proposals
from teaapp.batches.observations import AFTER_END_MESSAGE, load_observations
from teaapp.batches.photos import add_batch_photo
from teaapp.batches.schedule import compute_step_start_minutes
from teaapp.batches.status import BatchStatus, load_batch_status
from teaapp.i18n.messages import ConflictError, NotFoundError, UserError
from teaapp.labelling.service import LabelSubmission, annotate_stored_photos
from teaapp.storage import schema
from teaapp.storage.repositories import labels
from teaapp.storage.repositories.batches import insert_batch_photo
from teaapp.tasks import classes, trash
from teaapp.tasks.service import load_task
from tests.photos import make_jpeg, write_file

pytestmark = pytest.mark.all_databases

START = datetime(2026, 5, 3, 18, tzinfo=UTC)


def get_time(minutes):
    return START + timedelta(minutes=minutes)


@pytest.fixture
def set_clock(monkeypatch):
    """Set the product's clock to some minutes after `START`."""

    def set_minutes(minutes):
        class FrozenDatetime(datetime):
            @classmethod
            def now(cls, tz=None):
                return get_time(minutes)

        monkeypatch.setattr(schema, "datetime", FrozenDatetime)

    return set_minutes


@pytest.fixture
def batch(workspace):
    return batch_service.start_batch(
        workspace, "stage", batch_service.BatchDetails("night", started_at=START)
    )


@pytest.fixture
def photographed_batch(workspace, stored_photos, batch):
    """With the photos 1 to 6, at 300, 400, 430, 500, 650 and 690 minutes."""
    with workspace.begin_write() as connection:
        for photo_id, minutes in enumerate([300, 400, 430, 500, 650, 690], 1):
            insert_batch_photo(connection, batch, photo_id, batch.to_timestamp(minutes))
    return batch


def load_status(workspace, batch):
    return BatchStatus.from_observations(load_observations(workspace, batch.id, use_model=False))


def load_step_starts(workspace, batch):
    return compute_step_start_minutes(batch, load_status(workspace, batch).observations.events)


def load_labels(workspace, batch):
    return [
        observation.photo.label
        for observation in load_status(workspace, batch).observations.photo_observations
    ]


def log_steps(workspace, batch, *entries):
    for kind, minutes in entries:
        events.log_step(workspace, batch.id, kind, at=get_time(minutes))


def find_event_id(workspace, batch, minutes):
    entries = events.load_log_entries(workspace, batch.id)
    return next(entry.id for entry in entries if entry.occurred_at == batch.to_timestamp(minutes))


def group_proposals(workspace, batch):
    proposals = {}
    for photo, stage in load_status(workspace, batch).list_label_proposals():
        proposals.setdefault(stage, []).append(photo.photo_id)
    return proposals


def run_concurrently(function, thread_count=4):
    barrier = threading.Barrier(thread_count)

    def run(index):
        barrier.wait()
        return function(index)

    with ThreadPoolExecutor(thread_count) as pool:
        return list(pool.map(run, range(thread_count)))


def test_restoring_deleted_steps_restores_their_indices(workspace, batch):
    log_steps(
        workspace, batch, ("shake", 0), ("rest", 3), ("shake", 53), ("rest", 60), ("shake", 240)
    )
    expected = load_step_starts(workspace, batch)
    event_ids = [find_event_id(workspace, batch, minutes) for minutes in (53, 60)]
    for event_id in event_ids:
        events.delete_event(workspace, batch.id, event_id)
    assert load_step_starts(workspace, batch) == {0: 0, 1: 3, 2: 240}
    for event_id in reversed(event_ids):
        events.restore_event(workspace, batch.id, event_id)
    assert load_step_starts(workspace, batch) == expected


def test_replaced_or_out_of_order_step_cannot_be_restored(workspace, batch):
    log_steps(workspace, batch, ("shake", 0), ("rest", 3))
    shake_id, rest_id = (find_event_id(workspace, batch, minutes) for minutes in (0, 3))
    for event_id in (shake_id, rest_id):
        events.delete_event(workspace, batch.id, event_id)
    log_steps(workspace, batch, ("shake", 20))
    for event_id, reason in {shake_id: "replaced", rest_id: "out of order"}.items():
        with pytest.raises(UserError, match=reason):
            events.restore_event(workspace, batch.id, event_id)
    assert load_step_starts(workspace, batch) == {0: 20}


@pytest.mark.parametrize("seed", range(3))
def test_steps_can_be_inserted_in_any_order(workspace, batch, seed):
    entries = list(zip(["shake", "rest"] * 3, [0, 3, 53, 60, 240, 255], strict=True))
    log_steps(
        workspace, batch, *(entries[index] for index in np.random.default_rng(seed).permutation(6))
    )
    assert load_step_starts(workspace, batch) == dict(enumerate(minutes for _, minutes in entries))


def test_rest_in_the_same_minute_is_ordered_after_its_shake(workspace, batch):
    log_steps(workspace, batch, ("shake", 5.5), ("rest", 5))
    assert load_step_starts(workspace, batch) == {0: 5.5, 1: 5.5}


def test_events_keep_their_order_when_the_clock_is_set_back(workspace, batch, set_clock):
    set_clock(10)
    events.log_step(workspace, batch.id, "shake", expected_step_index=0)
    events.mark_stage(workspace, batch.id, "2")
    set_clock(8)
    events.log_step(workspace, batch.id, "rest", expected_step_index=1)
    events.mark_stage(workspace, batch.id, "3")
    status = load_status(workspace, batch)
    step = status.current_step
    assert (step.kind, step.round_number, status.stage) == ("rest", 1, "3")
    assert status.list_alarms()[0].due_at - status.as_of == timedelta(minutes=50)


def test_future_event_blocks_neither_the_end_nor_the_silence_alarm(workspace, batch, set_clock):
    set_clock(3000)
    events.log_step(workspace, batch.id, "shake")
    batch_service.configure_batch_watch(workspace, batch.id, 10)
    set_clock(100)
    status = load_status(workspace, batch)
    assert status.as_of == batch.to_timestamp(100) and "clock" in str(status.uncertainty_reason)
    assert [alarm.kind for alarm in status.list_due_alarms()] == ["silence"]
    batch_service.end_batch(workspace, batch.id)
    batch_service.end_batch(workspace, batch.id, get_time(80))
    assert load_status(workspace, batch).as_of == batch.to_timestamp(80)


def test_batch_with_a_future_start_can_be_logged_and_ended(workspace, batch, set_clock):
    set_clock(-600)
    events.log_step(workspace, batch.id, "shake")
    assert load_status(workspace, batch).stage == "1"
    set_clock(-500)
    batch_service.end_batch(workspace, batch.id)
    ended = batch_service.load_batch(workspace, batch.id)
    assert ended.started_at == batch.to_timestamp(-600)
    assert ended.ended_at == batch.to_timestamp(-500)


def test_correcting_the_end_excludes_later_photos(workspace, photographed_batch):
    batch = photographed_batch
    events.mark_stage(workspace, batch.id, "4", at=get_time(420))
    annotate_stored_photos(workspace, "stage", [6], LabelSubmission("6"))
    batch_service.end_batch(workspace, batch.id)
    with pytest.raises(UserError, match="after that end"):
        batch_service.end_batch(workspace, batch.id, get_time(300))
    batch_service.edit_batch(
        workspace, batch.id, batch_service.BatchDetails("night", ended_at=get_time(520))
    )
    status = load_status(workspace, batch)
    assert (status.as_of, status.stage) == (batch.to_timestamp(520), "4")
    problems = [observation.problem for observation in status.observations.photo_observations]
    assert problems == [None] * 4 + [AFTER_END_MESSAGE] * 2


def test_changing_a_mark_undoes_only_the_labels_it_supported(workspace, photographed_batch):
    batch = photographed_batch
    for stage, minutes in {"3": 240, "4": 420, "5": 640}.items():
        events.mark_stage(workspace, batch.id, stage, at=get_time(minutes))
    confirm_label_proposals(workspace, batch.id, group_proposals(workspace, batch), {}, "Lin")
    annotate_stored_photos(workspace, "stage", [6], LabelSubmission("5", "Lin"))
    assert load_labels(workspace, batch) == list("334455")

    mark_id = find_event_id(workspace, batch, 640)
    events.delete_event(workspace, batch.id, mark_id)
    assert load_labels(workspace, batch) == [*"3344", None, "5"]
    events.restore_event(workspace, batch.id, mark_id)
    assert load_labels(workspace, batch) == list("334455")

    events.move_event(workspace, batch.id, find_event_id(workspace, batch, 420), get_time(390))
    assert load_labels(workspace, batch) == ["3", None, *"4455"]
    assert group_proposals(workspace, batch) == {"4": [2]}


def test_restoring_a_mark_does_not_override_a_newer_label(workspace, photographed_batch):
    batch = photographed_batch
    events.mark_stage(workspace, batch.id, "5", at=get_time(640))
    confirm_label_proposals(workspace, batch.id, {"5": [5, 6]}, {}, "Lin")
    events.delete_event(workspace, batch.id, mark_id := find_event_id(workspace, batch, 640))
    # A stale page still shows the mark.
    confirm_label_proposals(workspace, batch.id, {"4": [4]}, {}, "Lin")
    annotate_stored_photos(workspace, "stage", [6], LabelSubmission("6", "Lin"))
    events.restore_event(workspace, batch.id, mark_id)
    assert load_labels(workspace, batch) == [None] * 4 + ["5", "6"]


def test_concurrent_duplicate_requests_take_effect_once(workspace, photographed_batch, set_clock):
    batch = photographed_batch
    set_clock(640)
    run_concurrently(lambda _: events.log_step(workspace, batch.id, "shake", expected_step_index=0))
    run_concurrently(lambda _: events.mark_stage(workspace, batch.id, "5", move_existing=False))
    set_clock(700)
    run_concurrently(lambda _: confirm_label_proposals(workspace, batch.id, {"5": [5]}, {}))
    _, mark = events.load_log_entries(workspace, batch.id)
    for change in (events.delete_event, events.restore_event):
        run_concurrently(lambda _, change=change: change(workspace, batch.id, mark.id))
    with workspace.begin_read() as connection:
        histories = labels.get_label_histories(connection, load_task(workspace, "stage"), [5])
    assert len(histories[5]) == 1
    assert len(load_status(workspace, batch).observations.events) == 2


def test_photo_added_to_two_batches_concurrently_joins_one(workspace, batch, tmp_path):
    other = batch_service.start_batch(
        workspace, "stage", batch_service.BatchDetails("other", started_at=START)
    )
    path = write_file(tmp_path / "a.jpg", make_jpeg(size=(320, 240)))
    targets = [batch, other] * 2
    results = run_concurrently(
        lambda index: add_batch_photo(
            workspace, "stage", targets[index], path, "a.jpg", taken_at=batch.to_timestamp(5)
        )
    )
    assert sum(result.is_new for result in results) == 1
    assert len({result.batch.id for result in results}) == 1


def test_readding_a_trashed_photo_does_not_restore_it(workspace, stored_photos, batch):
    trash.set_photos_trashed(workspace, "stage", [1], trashed=True)
    with pytest.raises(UserError, match="in the bin"):
        add_batch_photo(
            workspace,
            "stage",
            batch,
            stored_photos / "1.jpg",
            "1.jpg",
            taken_at=batch.to_timestamp(5),
        )
    trash.set_photos_trashed(workspace, "stage", [1], trashed=False)
    assert load_labels(workspace, batch) == []


def test_missing_rows_and_state_conflicts_raise_specific_errors(workspace, batch):
    with pytest.raises(NotFoundError):
        batch_service.find_batch(workspace, "stage", "other")
    with pytest.raises(NotFoundError):
        events.delete_event(workspace, batch.id, 1)
    with pytest.raises(ConflictError):
        batch_service.start_batch(workspace, "stage", batch_service.BatchDetails("Night"))
    log_steps(workspace, batch, ("shake", 0))
    with pytest.raises(ConflictError):
        log_steps(workspace, batch, ("shake", 0))


def test_ready_stage_and_schedule_survive_a_class_rename(workspace, batch):
    expected = load_status(workspace, batch).scheduled_ready_at
    classes.rename_class(workspace, "stage", "5", "ready")
    status = load_status(workspace, batch)
    assert (status.target_stage, status.scheduled_ready_at) == ("ready", expected)
    classes.retire_class(workspace, "stage", "ready")
    classes.add_class(workspace, "stage", "burnt")
    status = load_status(workspace, batch)
    assert (status.target_stage, status.scheduled_ready_at) == (None, None)
    assert status.observations.has_schedule is False


def load_validated_status(workspace, batch, stage_index):
    """Return the status as if a validated model predicted `stage_index` for every photo."""
    observations = load_batch_status(workspace, batch.id).observations
    probabilities = 0.94 * np.eye(6)[stage_index] + 0.01
    photo_observations = [
        replace(observation, probabilities=probabilities)
        for observation in observations.photo_observations
    ]
    card = observations.model_card.replace_fields(synthetic_only=False, cross_batch_validated=True)
    return BatchStatus.from_observations(
        replace(observations, model_card=card, photo_observations=photo_observations)
    )


def test_overdone_alarm_stops_once_stage_6_is_marked(workspace, photographed_batch, set_clock):
    batch = photographed_batch
    events.mark_stage(workspace, batch.id, "5", at=get_time(600))
    set_clock(700)
    alarms = load_validated_status(workspace, batch, 5).list_alarms()
    assert [alarm.kind for alarm in alarms] == ["overdone"]
    events.mark_stage(workspace, batch.id, "6")
    assert load_validated_status(workspace, batch, 5).list_alarms() == []

    set_clock(3000)
    assert "Take one" in str(load_validated_status(workspace, batch, 5).uncertainty_reason)
    batch_service.end_batch(workspace, batch.id)
    assert "near the batch's end" in str(
        load_validated_status(workspace, batch, 5).uncertainty_reason
    )
