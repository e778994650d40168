"""Concurrent writers, and a client that stalls inside a transaction."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from sqlalchemy import event, select

from teaapp.i18n.messages import DatabaseUnavailableError
from teaapp.jobs.submission import request_training
from teaapp.jobs.worker import claim_next_run
from teaapp.labelling.service import (
    LabelSubmission,
    annotate_stored_photos,
    label_photo_file,
    undo_labels,
)
from teaapp.storage import schema
from teaapp.storage.consensus import resolve_consensus
from teaapp.storage.repositories import labels, runs
from teaapp.storage.repositories.tasks import get_task, lock_task
from teaapp.storage.workspace import Workspace
from teaapp.tasks import classes
from teaapp.tasks.service import load_task
from tests.photos import make_noise_photo, write_file

pytestmark = pytest.mark.all_databases

postgresql_only = pytest.mark.parametrize("database", ["postgresql"], indirect=True)


def append_label(connection, photo_id):
    task = get_task(connection, "stage")
    labels.insert_labels(connection, task, [photo_id], "1", labeller="paused", source="page")
    runs.enqueue_run(connection, task, "quick")


@contextmanager
def pause_in_transaction(workspace, statement, *, exclusive=False):
    """Yield the future of a client that runs `statement`, and commits when the context ends."""
    paused = threading.Event()
    resume = threading.Event()

    def run_client():
        with Workspace(workspace.directory).begin_write(exclusive=exclusive) as connection:
            statement(connection)
            paused.set()
            resume.wait()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run_client)
        try:
            assert paused.wait(30)
            yield future
        finally:
            resume.set()


def get_labellers(workspace):
    with workspace.begin_read() as connection:
        return labels.list_labellers(connection, get_task(connection, "stage"))


@postgresql_only
@pytest.mark.parametrize(
    "statement",
    [
        lambda connection: append_label(connection, 1),
        lambda connection: lock_task(connection, "stage"),
    ],
    ids=["labeller", "promotion"],
)
def test_a_paused_client_neither_blocks_other_photos_nor_loses_its_work(
    workspace, stored_photos, statement
):
    request_training(workspace, "stage")
    with pause_in_transaction(workspace, statement) as paused_client:
        started_at = time.monotonic()
        annotate_stored_photos(workspace, "stage", [2], LabelSubmission("2", "Mei"))
        assert time.monotonic() - started_at < 2
        time.sleep(1.5)
    assert paused_client.exception() is None and "Mei" in get_labellers(workspace)


@postgresql_only
@pytest.mark.parametrize("exclusive", [False, True])
def test_a_paused_client_that_blocks_a_label_is_rolled_back(workspace, stored_photos, exclusive):
    with pause_in_transaction(
        workspace, lambda connection: append_label(connection, 1), exclusive=exclusive
    ) as client:
        started_at = time.monotonic()
        annotate_stored_photos(workspace, "stage", [1], LabelSubmission("2", "Mei"))
        assert time.monotonic() - started_at < 2
    assert isinstance(client.exception(), DatabaseUnavailableError)
    assert get_labellers(workspace) == ["Mei"]


@postgresql_only
def test_a_worker_skips_the_run_that_a_paused_worker_is_claiming(workspace, stored_photos):
    first = request_training(workspace, "stage")
    second = request_training(workspace, "disease")
    statements = []
    event.listen(
        workspace.engine, "before_cursor_execute", lambda *args: statements.append(args[2])
    )
    with pause_in_transaction(
        workspace, lambda connection: runs.claim_run(connection, "quick")
    ) as paused_worker:
        assert claim_next_run(workspace, "quick").id == second.id
        # The label queues a second run of the first task.
        annotate_stored_photos(workspace, "stage", [1], LabelSubmission("2"))
        assert claim_next_run(workspace, "quick") is None
    assert paused_worker.exception() is None
    assert any("SKIP LOCKED" in statement for statement in statements)
    with workspace.begin_read() as connection:
        assert runs.get_run(connection, first.id).attempt_count == 1


@postgresql_only
def test_a_run_does_not_start_before_the_label_that_joined_it_is_committed(
    workspace, stored_photos
):
    run = request_training(workspace, "stage")
    with pause_in_transaction(workspace, lambda connection: append_label(connection, 1)):
        assert claim_next_run(workspace, "quick") is None
    assert claim_next_run(workspace, "quick").id == run.id


def test_stored_consensus_matches_the_history_after_concurrent_changes(
    workspace, stored_photos, tmp_path
):
    new_photo = write_file(tmp_path / "new.jpg", make_noise_photo(99))

    def apply_change(index):
        submission = LabelSubmission(str(index % 3 + 1), f"labeller {index % 4}")
        if index == 29:
            classes.merge_class(workspace, "stage", "2", "1")
        elif index % 10 == 0:
            label_photo_file(workspace, "stage", new_photo, "new.jpg", submission)
        else:
            photo_ids = [1, 2, 3, 4, 5, 6][:: 1 if index % 2 else -1][: index % 6 + 1]
            label_ids = annotate_stored_photos(workspace, "stage", photo_ids, submission).label_ids
            if index % 3 == 0:
                undo_labels(workspace, "stage", label_ids)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(apply_change, range(60)))
    task = load_task(workspace, "stage")
    with workspace.begin_read() as connection:
        rows = connection.execute(select(schema.examples)).all()
        histories = labels.get_label_histories(connection, task, [row.photo_id for row in rows])
    assert len(rows) == 7
    for row in rows:
        stored_consensus = (row.state, task.class_names_by_id.get(row.class_id))
        assert stored_consensus == resolve_consensus(histories[row.photo_id])
