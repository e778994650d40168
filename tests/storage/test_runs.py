from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from teaapp.i18n import codes
from teaapp.i18n.messages import Message
from teaapp.jobs.submission import cancel_training, request_training
from teaapp.jobs.worker import claim_next_run
from teaapp.storage import schema
from teaapp.storage.repositories import runs

pytestmark = pytest.mark.all_databases


def expire_heartbeats(workspace):
    with workspace.begin_write() as connection:
        connection.execute(
            schema.runs.update().values(heartbeat=schema.get_utc_now() - 2 * runs.HEARTBEAT_TIMEOUT)
        )


def test_request_joins_a_queued_run_but_not_a_started_one(workspace):
    first = request_training(workspace, "disease")
    assert request_training(workspace, "disease").id == first.id
    claim_next_run(workspace, "quick")
    assert request_training(workspace, "disease").id != first.id
    assert claim_next_run(workspace, "quick") is None  # one at a time for a task


def test_exactly_one_concurrent_worker_claims_a_run(workspace):
    request_training(workspace, "disease")
    with ThreadPoolExecutor(8) as pool:
        claims = pool.map(claim_next_run, [workspace] * 8, ["quick"] * 8)
        assert sum(run is not None for run in claims) == 1


def test_expired_run_is_reclaimed_and_its_first_worker_cannot_finish_it(workspace):
    request_training(workspace, "disease")
    first = claim_next_run(workspace, "quick")
    expire_heartbeats(workspace)
    assert claim_next_run(workspace, "quick").id == first.id
    with workspace.begin_write() as connection:
        assert not runs.finish_run(connection, first, "promoted", Message("late"))


def test_run_fails_after_max_attempts_without_progress(workspace):
    run = request_training(workspace, "disease")
    for _ in range(runs.MAX_ATTEMPTS):
        assert claim_next_run(workspace, "quick")
        expire_heartbeats(workspace)
    assert claim_next_run(workspace, "quick") is None
    with workspace.begin_read() as connection:
        assert runs.get_run(connection, run.id).status == "failed"


def test_heartbeat_of_a_cancelled_run_is_rejected(workspace):
    request_training(workspace, "disease", full=True)
    run = claim_next_run(workspace, "full")
    cancel_training(workspace, "disease")
    with workspace.begin_write() as connection:
        assert not runs.update_heartbeat(connection, run, 0.5, None)


def test_nested_result_message_round_trips(workspace):
    scores = codes.ACCURACY_MEASURED.with_values(new=80, count=10)
    message = codes.GAP_WITHIN_CHANCE.with_values(scores=scores).with_file_name("a.jpg")
    request_training(workspace, "disease")
    run = claim_next_run(workspace, "quick")
    with workspace.begin_write() as connection:
        runs.finish_run(connection, run, "promoted", message)
        assert runs.get_run(connection, run.id).message == message


def test_run_that_progresses_in_each_attempt_is_retried(workspace):
    request_training(workspace, "disease", full=True)
    for attempt in range(1, 3 * runs.MAX_ATTEMPTS):
        run = claim_next_run(workspace, "full")
        with workspace.begin_write() as connection:
            assert runs.update_heartbeat(connection, run, attempt / 10, None)
        expire_heartbeats(workspace)


def test_run_with_a_future_heartbeat_is_reclaimed(workspace):
    run = request_training(workspace, "disease")
    claim_next_run(workspace, "quick")
    with workspace.begin_write() as connection:
        connection.execute(
            schema.runs.update().values(heartbeat=schema.get_utc_now() + timedelta(hours=3))
        )
    assert claim_next_run(workspace, "quick").id == run.id
