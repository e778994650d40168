import signal

import pytest

from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.jobs.submission import cancel_training, request_training
from teaapp.storage import schema
from teaapp.storage.repositories import runs
from teaapp.tasks.service import create_task_from_text, find_active_model
from tests.photos import write_class_directories
from tests.processes import has_exited, start_process, start_server, wait_for_worker, wait_until


@pytest.fixture
def task_name(workspace, tmp_path):
    create_task_from_text(workspace, "edge", "green,red", ordered=False)
    directory = write_class_directories(tmp_path / "in", {"green": 1, "red": 6}, 12)
    import_photos(workspace, "edge", directory, ImportOptions())
    return "edge"


def reload_run(workspace, run):
    with workspace.begin_read() as connection:
        return runs.get_run(connection, run.id)


def test_worker_trains_a_head_during_fine_tuning_and_requeues_on_sigterm(workspace, task_name):
    fine_tune_run = request_training(workspace, task_name, epochs=1000)
    with start_process(workspace.directory, "-m", "teaapp", "worker") as worker:
        wait_until(lambda: reload_run(workspace, fine_tune_run).progress > 0.04)
        wait_until(lambda: find_active_model(workspace, task_name))
        assert reload_run(workspace, fine_tune_run).status == "running"
        worker.terminate()
        assert worker.wait(30) == 0
    requeued_run = reload_run(workspace, fine_tune_run)
    assert (requeued_run.status, requeued_run.attempt_count) == ("queued", 0)


def test_train_wait_exits_with_status_1_if_the_run_is_cancelled(workspace, task_name):
    fine_tune_run = request_training(workspace, task_name, epochs=1000)
    command = ("-m", "teaapp", "train", "--task", task_name, "--epochs", 1000, "--wait")
    with start_process(workspace.directory, *command) as process:
        wait_until(lambda: reload_run(workspace, fine_tune_run).progress > 0.04)
        cancel_training(workspace, task_name)
        assert process.wait(60) == 1
    assert find_active_model(workspace, task_name) is None


@pytest.mark.parametrize("stop_method", ["terminate", "kill"])
def test_worker_exits_with_the_app(workspace, task_name, stop_method):
    with start_server(workspace.directory) as (app, _):
        worker = wait_for_worker(app)
        wait_until(lambda: find_active_model(workspace, task_name))
        getattr(app, stop_method)()
        wait_until(lambda: has_exited(worker), 30)


def test_supervisor_restarts_an_exited_worker(workspace, task_name):
    with start_server(workspace.directory) as (app, _):
        first_worker = wait_for_worker(app)
        wait_until(lambda: find_active_model(workspace, task_name))
        first_worker.send_signal(signal.SIGTERM)
        wait_until(lambda: has_exited(first_worker))
        run = request_training(workspace, task_name)
        wait_until(lambda: reload_run(workspace, run).status == "promoted")


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_two_workers_on_postgresql_run_each_job_once(workspace, tmp_path):
    directory = write_class_directories(tmp_path / "in", {"green": 1, "red": 6}, 3)
    task_names = list("abcd")
    command = ("-m", "teaapp", "worker")
    with (
        start_process(workspace.directory, *command) as first_worker,
        start_process(workspace.directory, *command) as second_worker,
    ):
        assert "Watching" in first_worker.stdout.readline()
        assert "Watching" in second_worker.stdout.readline()
        for name in task_names:
            create_task_from_text(workspace, name, "green,red", ordered=False)
            import_photos(workspace, name, directory, ImportOptions())

        def list_runs_if_finished():
            with workspace.begin_read() as connection:
                rows = connection.execute(schema.runs.select()).all()
            return all(row.status not in runs.ACTIVE_RUN_STATUSES for row in rows) and rows

        for _ in range(3):
            wait_until(list_runs_if_finished)
            for name in task_names:
                request_training(workspace, name)
        rows = wait_until(list_runs_if_finished)
    head_runs = [row for row in rows if row.kind == "quick"]
    assert {row.attempts for row in rows} == {1}
    assert len({row.worker for row in rows}) == 2
    assert [row.status for row in head_runs] == ["promoted"] * 16
    stored_versions = {path.stem for path in workspace.model_directory.glob("?-*.json")}
    assert stored_versions == {row.model for row in head_runs}
