import os

import pytest

from teaapp.jobs.submission import request_training, wait_for_run
from teaapp.models import repair
from teaapp.storage import schema
from teaapp.storage.repositories import runs
from teaapp.storage.repositories.tasks import get_task
from tests.faults.workload import create_labelled_task
from tests.photos import write_file

pytestmark = pytest.mark.all_databases


def test_only_old_orphaned_files_are_deleted(workspace, tmp_path):
    create_labelled_task(workspace, "edge", tmp_path / "in", 6)
    wait_for_run(workspace, request_training(workspace, "edge"))
    active_run = request_training(workspace, "edge", full=True)
    orphans = ["models/edge-0.json", "photos/00/.1.partial", f"cache/runs/{active_run.id + 1}/a"]
    for name in [*orphans, "photos/00/unnamed", f"cache/runs/{active_run.id}/a"]:
        write_file(workspace.directory / name, b"x")
    for path in workspace.directory.rglob("*"):
        os.utime(path, (0, 0))
    write_file(workspace.model_directory / "edge-1.json", b"being written")
    paths_before = set(filter(os.path.isfile, workspace.directory.rglob("*")))
    repair.delete_orphaned_files(workspace)
    assert paths_before - set(workspace.directory.rglob("*")) == {
        workspace.directory / name for name in orphans
    }


def test_abandoned_scratch_directory_is_deleted_and_an_open_one_is_kept(workspace):
    with workspace.open_scratch_directory() as open_directory:
        abandoned = write_file(open_directory.parent / "abandoned" / "a", b"x")
        with workspace.open_scratch_directory():
            assert open_directory.exists()
            assert not abandoned.parent.exists()
    assert not list(open_directory.parent.iterdir())


def test_run_history_is_bounded(workspace):
    with workspace.begin_write() as connection:
        task = get_task(connection, "stage")
        finished_run = {"task_id": task.id, "kind": "quick", "status": "promoted"}
        connection.execute(
            schema.runs.insert(),
            [finished_run | {"status": "queued"}, *[finished_run] * (runs.MAX_KEPT_RUNS + 9)],
        )
        runs.delete_old_runs(connection, task)
        assert len(connection.execute(schema.runs.select()).all()) == runs.MAX_KEPT_RUNS + 1
