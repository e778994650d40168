"""`kill -9` at random moments. TEAAPP_TEST_KILLS says how many."""

import itertools
import os
import random
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial

import httpx
import psutil

from teaapp.backup.integrity import check_integrity
from teaapp.datasets.importer import ImportOptions, import_photos
from teaapp.inference.pipeline import run_inference
from teaapp.jobs.submission import cancel_training, request_training, wait_for_run
from teaapp.models.repair import is_model_valid
from teaapp.models.versions import find_last_fine_tune_run, list_model_versions
from teaapp.storage.checkpoints import get_checkpoint_directory
from teaapp.storage.repositories import runs
from teaapp.tasks.service import find_active_model
from tests.faults.workload import Workload, create_labelled_task
from tests.photos import make_tinted_photo, write_tinted_dataset
from tests.processes import has_exited, start_server, wait_for_worker, wait_until
from tests.web.client import ApiClient

KILL_COUNT = int(os.environ.get("TEAAPP_TEST_KILLS", 4))
PHASES = ("labelling", "import", "promotion", "training")
KILL_TARGETS = ("worker", "app", "worker", "both", "worker")


class BackgroundUsers:
    """A labeller and an importer, which run until the app exits."""

    def __init__(self, workload, address):
        self.importing = threading.Event()
        self.stopping = threading.Event()
        self.unpaused = threading.Event()
        self.unpaused.set()
        self.errors = []
        jobs = {
            lambda client: workload.submit_label(
                client, random.choice([None, *range(100, 140)])
            ): 0.1,
            lambda client: workload.submit_import(client, 4, self.importing.set): 2,
        }
        self.threads = [
            threading.Thread(target=self._repeat_job, args=(address, *job)) for job in jobs.items()
        ]
        for thread in self.threads:
            thread.start()

    def _repeat_job(self, address, job, interval_seconds):
        with suppress(httpx.TransportError), ApiClient(address) as client:
            while self.unpaused.wait() and not self.stopping.is_set():
                try:
                    job(client)
                except httpx.TransportError:
                    raise
                except Exception as error:
                    self.errors.append(error)
                self.stopping.wait(interval_seconds)

    @contextmanager
    def pause(self):
        self.unpaused.clear()
        try:
            yield
        finally:
            self.unpaused.set()

    def stop(self):
        self.stopping.set()
        for thread in self.threads:
            thread.join()
        assert self.errors == []


def wait_for_training_step(workspace):
    """Wait until the fine-tune's loss curve changes, or the run ends."""
    curve = find_last_fine_tune_run(workspace, "tune").training_curve

    def has_progressed():
        run = find_last_fine_tune_run(workspace, "tune")
        return run.training_curve != curve or not run.is_active

    wait_until(has_progressed, 300)


def wait_for_phase(workspace, phase, users, rng):
    if phase == "labelling":
        time.sleep(rng.uniform(0.2, 1.5))
    elif phase == "import":
        users.importing.clear()
        assert users.importing.wait(60)
        time.sleep(rng.uniform(0, 0.08))
    elif phase == "promotion":  # from a new model's first byte until just after its row
        before = set(workspace.model_directory.iterdir())
        wait_until(lambda: set(workspace.model_directory.iterdir()) - before, poll_seconds=0.001)
        time.sleep(rng.uniform(0, 0.02))
    else:
        if not ((run := find_last_fine_tune_run(workspace, "tune")) and run.is_active):
            request_training(workspace, "tune", epochs=40)
        with users.pause():  # a fine-tune has the lowest priority, so they would delay its start
            wait_for_training_step(workspace)
        wait_for_training_step(workspace)
        time.sleep(rng.uniform(0, 1))


def assert_consistent(workspace, workload):
    assert workload.find_lost_labels(workspace) == set()
    assert check_integrity(workspace).problems == []
    for task in ("edge", "tune"):
        model = find_active_model(workspace, task)
        assert (
            is_model_valid(model.files)
            and run_inference(model, make_tinted_photo(1, "red")).top_class == "red"
        )


def test_nothing_that_was_acknowledged_is_lost(workspace, tmp_path):
    for task in ("edge", "tune"):
        create_labelled_task(workspace, task, tmp_path / task, 60)
        wait_for_run(workspace, request_training(workspace, task))
    workload, rng, kill_counts = Workload(), random.Random(0), Counter()
    plan = itertools.islice(zip(itertools.cycle(PHASES), itertools.cycle(KILL_TARGETS)), KILL_COUNT)
    while sum(kill_counts.values()) < KILL_COUNT:
        with start_server(workspace.directory) as (app, address):
            users = BackgroundUsers(workload, address)
            for phase, target in plan:
                worker = wait_for_worker(app)
                wait_for_phase(workspace, phase, users, rng)
                processes = [worker, *psutil.Process(app.pid).children(recursive=True)]
                for process in {"worker": [worker], "app": [app], "both": [app, worker]}[target]:
                    process.kill()
                kill_counts[phase, target] += 1
                wait_until(lambda processes=processes: all(map(has_exited, processes)), 30)
                assert_consistent(workspace, workload)
                if target != "worker":
                    break
            users.stop()
    assert_consistent(workspace, workload)
    cancel_training(workspace, "tune")
    with start_server(workspace.directory):
        wait_until(lambda: len(list((workspace.cache_directory / "uploads").glob("*/"))) == 1)
        wait_until(lambda: not list((workspace.cache_directory / "runs").glob("*")))
    assert len(list_model_versions(workspace, "edge")) < 50
    label_count = len(workload.acknowledged_labels)
    print(f"{KILL_COUNT} kills {dict(kill_counts)}: none of {label_count} labels was lost")


def test_a_killed_fine_tune_resumes_from_its_checkpoint_despite_new_labels(workspace, tmp_path):
    create_labelled_task(workspace, "tune", tmp_path / "in")
    run = request_training(workspace, "tune", epochs=1000)
    with start_server(workspace.directory) as (app, _):
        wait_until(lambda: find_last_fine_tune_run(workspace, "tune").training_curve, 300)
        curve_saved_at, list_checkpoint_files = (
            time.time(),
            partial(get_checkpoint_directory(workspace, run.id).glob, "[!.]*"),
        )
        wait_until(
            lambda: [
                p
                for p in list_checkpoint_files()
                if not p.suffix and p.stat().st_mtime > curve_saved_at
            ],
            300,
        )
        worker, before = (
            wait_for_worker(app),
            find_last_fine_tune_run(workspace, "tune").training_curve,
        )
        app.kill(), worker.kill()
    import_photos(
        workspace, "tune", write_tinted_dataset(tmp_path / "more", range(50, 70)), ImportOptions()
    )
    curve_at_kill = find_last_fine_tune_run(workspace, "tune").training_curve
    with start_server(workspace.directory):
        wait_until(
            lambda: find_last_fine_tune_run(workspace, "tune").training_curve != curve_at_kill, 300
        )
        after = find_last_fine_tune_run(workspace, "tune")
    assert before and after.training_curve[: len(before) - 1] == before[:-1]
    assert after.training_curve[-1].step >= before[-1].step and after.id == run.id
    assert after.status in runs.ACTIVE_RUN_STATUSES
