"""A corrupt photo, model or batch does not affect the others."""

import os
import time

import pytest
from sqlalchemy import event

from benchmarks.batch_history import create_page_context
from teaapp.batches import events, observations
from teaapp.batches import service as batch_service
from teaapp.batches import watcher as batches_watcher
from teaapp.batches.photos import add_batch_photo
from teaapp.batches.status import load_batch_status
from teaapp.inference.session import OnnxSession
from teaapp.storage import schema
from teaapp.storage.repositories.photos import get_photo_path
from teaapp.web.routers.batch import get_alarms
from tests.photos import make_jpeg, write_file


def start_batch(workspace, name):
    batch = batch_service.start_batch(workspace, "stage", batch_service.BatchDetails(name))
    events.log_step(workspace, batch.id, "shake")
    return batch


def write_photo(path, seed):
    write_file(path, make_jpeg(seed, size=(320, 240)))
    os.utime(path, (time.time() - 5,) * 2)
    return path


def execute_statement(workspace, statement):
    with workspace.begin_write() as connection:
        connection.execute(statement)


def poll_alarm_kinds(workspace, *batch_ids):
    batches = get_alarms(create_page_context(workspace), list(batch_ids)).batches
    return [[alarm.kind for alarm in batches[batch_id].alarms] for batch_id in batch_ids]


def load_photo_observations(workspace, batch):
    return load_batch_status(workspace, batch.id).observations.photo_observations


def test_damaged_photo_without_cached_features_is_only_flagged(workspace, tmp_path):
    batch = start_batch(workspace, "night")
    for seed in (1, 2):
        add_batch_photo(workspace, "stage", batch, write_photo(tmp_path / "a.jpg", seed), "a.jpg")
    sha256 = load_photo_observations(workspace, batch)[0].photo.sha256
    get_photo_path(workspace, sha256).write_bytes(b"x")
    execute_statement(workspace, schema.features.delete())
    damaged, intact = load_photo_observations(workspace, batch)
    assert damaged.problem.code == "stored_photo_damaged" and intact.probabilities is not None
    assert poll_alarm_kinds(workspace, batch.id) == [["timer"]]


def test_corrupt_batch_raises_error_alarm_and_other_batches_keep_alarms(workspace):
    corrupt, intact = start_batch(workspace, "a"), start_batch(workspace, "b")
    execute_statement(
        workspace, schema.batches.update().filter_by(id=corrupt.id).values(schedule=[[1]])
    )
    assert poll_alarm_kinds(workspace, corrupt.id, intact.id) == [["error"], ["timer"]]


def test_timer_alarm_survives_damaged_model_and_inference_exception(workspace, monkeypatch):
    batch = start_batch(workspace, "night")
    with monkeypatch.context() as patch:
        patch.setattr(observations, "find_active_model", lambda *_: 1 / 0)
        assert poll_alarm_kinds(workspace, batch.id) == [["timer", "error"]]
    execute_statement(workspace, schema.tasks.update().values(live_model="missing"))
    assert poll_alarm_kinds(workspace, batch.id) == [["timer", "error"]]
    assert load_batch_status(workspace, batch.id).uncertainty_reason.code == "model_file_damaged"


@pytest.mark.parametrize(
    "error, is_retried", [(KeyError("bug"), False), (OSError(28, "Full"), True)]
)
def test_watcher_continues_after_exception(workspace, tmp_path, monkeypatch, error, is_retried):
    corrupt, batch = start_batch(workspace, "a"), start_batch(workspace, "b")
    for seed in (1, 2):
        write_photo(tmp_path / "camera" / f"{seed}.jpg", seed)
    for watched in (corrupt, batch):
        batch_service.configure_batch_watch(workspace, watched.id, 5, tmp_path / "camera")
    execute_statement(
        workspace, schema.batches.update().filter_by(id=corrupt.id).values(schedule=[[1]])
    )
    errors = [error]
    watcher = batches_watcher.DirectoryWatcher(workspace)

    def fail_once(*arguments):
        if errors:
            raise errors.pop()
        return add_batch_photo(*arguments)

    monkeypatch.setattr(batches_watcher, "add_batch_photo", fail_once)
    watcher.poll()
    assert len(load_photo_observations(workspace, batch)) == 1
    assert str(batch_service.load_batch(workspace, batch.id).watch_error).startswith("1.jpg: ")
    watcher.poll()
    assert len(load_photo_observations(workspace, batch)) == (2 if is_retried else 1)


def test_inference_runs_outside_write_transactions(workspace, tmp_path, monkeypatch):
    batch = start_batch(workspace, "night")
    trace = []
    run_session = OnnxSession.__call__

    def record_inference(*arguments):
        trace.append("network")
        return run_session(*arguments)

    monkeypatch.setattr(OnnxSession, "__call__", record_inference)

    @event.listens_for(workspace.engine, "before_cursor_execute")
    def record_begin(_connection, _cursor, statement, *_):
        if statement == "BEGIN IMMEDIATE":
            trace.append("begin")

    add_batch_photo(workspace, "stage", batch, write_photo(tmp_path / "a.jpg", 1), "a.jpg")
    load_batch_status(workspace, batch.id)  # which finds the features cached
    assert trace[0] == "network" and trace[trace.index("begin") :] == ["begin"]
