from datetime import date, datetime, timedelta, timezone

import pytest

from teaapp import accounts
from teaapp.batches import events
from teaapp.batches import service as batch_service
from teaapp.batches.mark_labels import confirm_label_proposals
from teaapp.batches.photos import add_batch_photo
from teaapp.batches.status import load_batch_status
from teaapp.i18n.messages import UserError
from teaapp.labelling.service import LabelSubmission, annotate_stored_photos
from teaapp.prediction.cropping import CropSelection
from teaapp.surveys import service as survey_service
from teaapp.tasks import trash
from tests.photos import (
    encode_test_image,
    encode_with_capture_time,
    make_multi_leaf_image,
    make_scene,
    write_file,
)

pytestmark = pytest.mark.all_databases

CHINA_TIMEZONE = timezone(timedelta(hours=8))
START = datetime(2026, 5, 3, 18, tzinfo=CHINA_TIMEZONE)


def get_time(minutes):
    return START + timedelta(minutes=minutes)


def start_batch(workspace, name="night", minutes=0):
    return batch_service.start_batch(
        workspace, "stage", batch_service.BatchDetails(name, started_at=get_time(minutes))
    )


def add_photo(workspace, batch, seed, time, utc_offset=None):
    path = write_file(
        workspace.directory.parent / "shot.jpg",
        encode_with_capture_time(make_scene(seed).photo, time, utc_offset),
    )
    return add_batch_photo(workspace, "stage", batch, path, "shot.jpg")


def test_photo_joins_the_batch_running_at_its_capture_time(workspace):
    first = start_batch(workspace)
    second = start_batch(workspace, "next", 1440)
    batch_service.end_batch(workspace, first.id, get_time(700))
    assert first.to_elapsed_minutes(add_photo(workspace, first, 1, get_time(90)).taken_at) == 90
    kenya_result = add_photo(workspace, second, 2, get_time(120 - 5 * 60), "+03:00")
    assert (kenya_result.batch.name, first.to_elapsed_minutes(kenya_result.taken_at)) == (
        "night",
        120,
    )
    assert not add_photo(workspace, first, 1, get_time(90)).is_new
    with pytest.raises(UserError, match="2026-05-04 10:40, when no batch"):
        add_photo(workspace, second, 3, get_time(1000))
    assert len(load_batch_status(workspace, first.id).observations.photo_observations) == 2
    assert len(list(workspace.photo_directory.glob("*/*"))) == 2


def test_marks_propose_labels_for_the_photos_they_cover(workspace):
    batch = start_batch(workspace)
    for seed, minutes in enumerate([100, 300, 419, 500, 900]):
        add_photo(workspace, batch, seed, get_time(minutes))
    events.mark_stage(workspace, batch.id, "4", at=get_time(420))
    photo_ids = {}  # by elapsed minutes

    def list_proposals():
        proposals = []
        for photo, stage in load_batch_status(workspace, batch.id).list_label_proposals():
            minutes = batch.to_elapsed_minutes(photo.taken_at)
            photo_ids[minutes] = photo.photo_id
            proposals.append((minutes, stage))
        return proposals

    assert list_proposals() == [(300, "3"), (419, "4"), (500, "4")]
    annotate_stored_photos(workspace, "stage", [photo_ids[300]], LabelSubmission("3"))
    assert list_proposals() == [(419, "4"), (500, "4")]
    confirm_label_proposals(workspace, batch.id, {}, {"4": [photo_ids[500]]})
    assert list_proposals() == [(419, "4")]
    events.mark_stage(workspace, batch.id, "5", at=get_time(421))
    assert list_proposals()[0] == (419, "4")  # a mark does not extend before the previous one


def test_repeated_step_index_is_logged_once(workspace):
    batch = start_batch(workspace)
    for _ in range(2):
        events.log_step(workspace, batch.id, "shake", at=get_time(1), expected_step_index=0)
    (timer,) = load_batch_status(workspace, batch.id).list_alarms()
    assert (timer.kind, batch.to_elapsed_minutes(timer.due_at)) == ("timer", 4)


def test_moving_an_event_cannot_reorder_the_log(workspace):
    batch = start_batch(workspace)
    for kind, minutes in {"shake": 5.2, "rest": 7.5}.items():
        events.log_step(workspace, batch.id, kind, at=get_time(minutes))
    rest_id = load_batch_status(workspace, batch.id).observations.events[1].id
    with pytest.raises(UserError, match="out of order"):
        events.move_event(workspace, batch.id, rest_id, get_time(3))
    events.move_event(workspace, batch.id, rest_id, get_time(5))
    step = load_batch_status(workspace, batch.id).current_step
    assert (step.kind, step.round_number, step.start_minutes) == ("rest", 1, 5.2)


def test_marks_must_be_in_stage_order(workspace):
    batch = start_batch(workspace)
    events.mark_stage(workspace, batch.id, "5", at=get_time(600))
    with pytest.raises(UserError, match="only advance"):
        events.mark_stage(workspace, batch.id, "2", at=get_time(610))
    events.mark_stage(workspace, batch.id, "4", at=get_time(400))
    log = load_batch_status(workspace, batch.id).observations.events
    assert [event.stage for event in log] == ["4", "5"]


def test_future_capture_time_does_not_advance_the_status_time(workspace):
    batch = batch_service.start_batch(workspace, "stage", batch_service.BatchDetails("now"))
    add_photo(workspace, batch, 1, datetime.now() + timedelta(minutes=9))
    assert batch.to_elapsed_minutes(load_batch_status(workspace, batch.id).as_of) < 1


def test_emptying_the_trash_purges_batch_and_visit_photos_but_keeps_a_crop(workspace, tmp_path):
    batch = start_batch(workspace)
    add_photo(workspace, batch, 1, get_time(5))
    visit = survey_service.save_visit(
        workspace, survey_service.VisitDetails("plot", date(2026, 5, 4), "picked")
    )
    survey_service.add_survey_photo(
        workspace,
        visit.id,
        write_file(tmp_path / "a", encode_test_image(make_multi_leaf_image(1, 2))),
        "a.jpg",
    )
    source_id = (
        survey_service.load_survey_summary(workspace, visit.id).leaves[0].photos[0].source_id
    )
    survey_service.crop_survey_photo(
        workspace, visit.id, source_id, CropSelection(corner=(0.75, 0.5))
    )
    (observation,) = load_batch_status(workspace, batch.id).observations.photo_observations
    for task, photo_id in {"stage": observation.photo.photo_id, "disease": source_id}.items():
        trash.set_photos_trashed(workspace, task, [photo_id], trashed=True)
        assert trash.empty_task_trash(workspace, task)[0] == 1
    assert load_batch_status(workspace, batch.id).observations.photo_observations == []
    assert survey_service.load_survey_summary(workspace, visit.id).leaves[0].affected_fraction > 0.2
    assert len(list(workspace.photo_directory.glob("*/*"))) == 1


def test_password_is_hashed_and_changing_it_revokes_sessions(workspace):
    accounts.save_user(workspace, "Lin", "admin", "oolong-1725")
    assert accounts.load_users(workspace)[0].password_hash.startswith("$argon2id$")
    assert accounts.sign_in(workspace, "Lin", "oolong-1726") is None
    token = accounts.sign_in(workspace, " lin ", "oolong-1725")
    assert accounts.authenticate_session(workspace, token).name == "Lin"
    accounts.save_user(workspace, "lin", None, "another one")
    assert accounts.authenticate_session(workspace, token) is None
    with pytest.raises(UserError, match="only admin"):
        accounts.remove_user(workspace, "Lin")
    assert accounts.load_users(workspace)[0].role == "admin"
