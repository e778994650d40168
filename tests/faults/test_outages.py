"""Each outage gives a clear message, and everything works again once it ends."""

import errno
import shutil
import subprocess

import httpx
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError

from teaapp.jobs.submission import request_training, wait_for_run
from teaapp.models.versions import list_model_versions
from teaapp.storage import schema
from teaapp.storage.repositories import runs
from teaapp.storage.repositories.photos import compute_sha256, get_photo_path
from teaapp.tasks.service import find_active_model, load_task_overview
from tests.faults.workload import RequestFailedError, Workload, create_labelled_task
from tests.photos import make_tinted_photo, write_file, write_tinted_dataset
from tests.processes import find_free_port, start_process, start_server, wait_until
from tests.web.client import ApiClient


def mount(*arguments):
    return shutil.which("mount") and not subprocess.run(["mount", *map(str, arguments)]).returncode


@pytest.fixture
def disk(workspace):
    """The data directory on a small file system of its own."""
    workspace.directory.mkdir()
    if not mount("-t", "tmpfs", "-o", "size=40m", "tmpfs", workspace.directory):
        pytest.skip("this user cannot mount a file system")
    yield workspace.directory
    workspace.close()
    subprocess.run(["umount", "--lazy", workspace.directory], check=True)


def fill_disk(directory):
    with pytest.raises(OSError) as raised, (directory / "filler").open("wb", buffering=0) as file:
        while file.write(bytes(4096)):
            pass
    assert raised.value.errno == errno.ENOSPC
    return directory / "filler"


def assert_label_trains_a_model(workspace, workload, client):
    before = len(list_model_versions(workspace, "edge"))
    workload.submit_label(client)
    wait_until(lambda: len(list_model_versions(workspace, "edge")) > before)
    assert workload.find_lost_labels(workspace) == set()


def test_a_full_disk(teaapp, workspace, disk, tmp_path):
    create_labelled_task(workspace, "edge", tmp_path / "in")
    workload, more_photos = Workload(), write_tinted_dataset(tmp_path / "more", range(50, 60))
    with start_server(workspace.directory) as (_, address), ApiClient(address) as client:
        assert_label_trains_a_model(workspace, workload, client)
        wait_until(
            lambda: not any(run.is_active for run in load_task_overview(workspace, "edge").runs)
        )
        filler = fill_disk(disk)
        with pytest.raises(RequestFailedError, match="No space left"):
            workload.submit_label(client)
        assert "No space left" in teaapp("import", "--task", "edge", more_photos, status=1).stderr
        assert "No space left" in teaapp("backup", disk / "b.zip", status=1).stderr
        assert "tiles" in client.call("GET", "photos", "edge").json()["html"]
        assert not (disk / "b.zip").exists() and not list(disk.rglob("*.partial"))
        filler.unlink()
        assert_label_trains_a_model(workspace, workload, client)
    assert "Imported 10" in teaapp("import", "--task", "edge", more_photos).stdout
    teaapp("doctor")


def test_a_disk_that_fills_under_a_fit(teaapp, workspace, disk, tmp_path):
    create_labelled_task(workspace, "edge", tmp_path / "in")
    with fill_disk(disk).open("r+b") as filler:
        filler.truncate(filler.seek(0, 2) - 3_000_000)  # room for rows, but not for a network
    assert "No space left" in teaapp("train", "--task", "edge", "--wait", status=1).stderr
    (disk / "filler").unlink()
    assert "Promoted" in teaapp("train", "--task", "edge", "--wait").stdout
    teaapp("doctor")


def test_a_read_only_directory(teaapp, workspace, disk, tmp_path):
    with start_process(workspace.directory, "-m", "teaapp", "task", "list") as process:
        assert process.wait() == 0
    assert mount("-o", "remount,ro", disk)
    photos = write_tinted_dataset(tmp_path / "in", range(4))
    for command in (["import", "--task", "disease", photos], ["serve"], ["task", "list"]):
        assert "Read-only" in teaapp(*command, status=1).stderr
    assert mount("-o", "remount,rw", disk)
    assert "Imported 4" in teaapp("import", "--task", "disease", "--unlabelled", photos).stdout


def test_lost_and_damaged_photos_are_left_out_named_and_repaired(teaapp, workspace, tmp_path):
    create_labelled_task(workspace, "edge", tmp_path / "in")
    teaapp("backup", tmp_path / "b.zip")
    missing_path, truncated_path = (
        get_photo_path(workspace, compute_sha256(make_tinted_photo(n, "green"))) for n in (0, 2)
    )
    missing_path.unlink(), truncated_path.write_bytes(truncated_path.read_bytes()[:-9])
    stdout = teaapp("train", "--task", "edge", "--wait").stdout
    assert "Promoted" in stdout and "missing or damaged: 2" in stdout
    for command in (["doctor"], ["export", "--task", "edge", tmp_path / "out"]):
        stderr = teaapp(*command, status=1).stderr
        assert "green/0.jpg" in stderr and "green/2.jpg" in stderr
    assert missing_path.name in teaapp("backup", tmp_path / "c.zip", status=1).stderr
    teaapp("import", "--task", "edge", write_tinted_dataset(tmp_path / "again", [0]))
    assert "Mended: 1" in teaapp("doctor", "--mend-from", tmp_path / "b.zip").stdout
    assert "damaged" not in teaapp("train", "--task", "edge", "--wait").stdout


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[-20] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("part", "suffix", "damage"),
    [
        ("head", ".safetensors", flip_bit),
        ("head", ".safetensors", lambda path: path.unlink()),
        ("network", ".json", lambda path: path.write_bytes(b"")),
        ("head", ".json", lambda path: path.write_bytes(b"")),
    ],
)
def test_a_damaged_model_gives_no_answer_and_is_replaced(
    teaapp, workspace, tmp_path, part, suffix, damage
):
    create_labelled_task(workspace, "edge", tmp_path / "in")
    photo = write_file(tmp_path / "a.jpg", make_tinted_photo(1, "red"))

    def run_in_new_process(*command):  # this process would have the model in memory
        with start_process(workspace.directory, "-m", "teaapp", *command) as process:
            return process.stdout.read() if process.wait() == 0 else None

    assert "Promoted" in run_in_new_process("train", "--task", "edge", "--wait")
    files = list_model_versions(workspace, "edge")[0].files
    damage(path := (files if part == "head" else files.get_network_files()).get_path(suffix))
    assert path.name in teaapp("predict", "--task", "edge", photo, status=1).stderr
    assert path.name in teaapp("doctor", status=1).stderr
    teaapp("model", "list", "--task", "edge"), teaapp("task", "list")
    assert "Promoted" in run_in_new_process("train", "--task", "edge", "--wait")
    assert (
        teaapp("predict", "--task", "edge", photo, "--json").json_lines[0]["probabilities"]["red"]
        > 0.5
    )
    teaapp("doctor")


def test_the_app_starts_with_the_last_valid_model(workspace, tmp_path):
    create_labelled_task(workspace, "edge", tmp_path / "in")
    first, second = (
        wait_for_run(workspace, request_training(workspace, "edge")).model_version for _ in range(2)
    )
    flip_bit(workspace.model_directory / f"{second}.safetensors")
    with start_server(workspace.directory) as (app, address):
        assert "was damaged" in app.stdout.readline()
        gradio_client, photo = (
            Client(address, verbose=False),
            write_file(tmp_path / "a.jpg", make_tinted_photo(1, "red")),
        )
        assert (
            gradio_client.predict(handle_file(photo), "edge", api_name="/predict")[0]["model"]
            != second
        )
        with pytest.raises(AppError, match="no task"):
            gradio_client.predict(handle_file(photo), "absent", api_name="/predict")
    assert first in [version.card.version for version in list_model_versions(workspace, "edge")]


def test_a_second_app_and_a_busy_port(teaapp, workspace, tmp_path, monkeypatch):
    with start_server(workspace.directory) as (app, address):
        assert "already running" in teaapp("serve", "--port", find_free_port(), status=1).stderr
        monkeypatch.setenv("GRADIO_TEMP_DIR", "")  # so that it is put back
        monkeypatch.setenv("TEAAPP_HOME", str(tmp_path / "other"))
        assert (
            "port is in use" in teaapp("serve", "--port", httpx.URL(address).port, status=1).stderr
        )
        app.kill()
    with start_server(workspace.directory) as (_, address), ApiClient(address) as client:
        assert client.get("/").is_success


def test_an_unreachable_hub(teaapp, workspace, monkeypatch):
    monkeypatch.setattr(
        "huggingface_hub.constants.ENDPOINT", f"http://127.0.0.1:{find_free_port()}"
    )
    monkeypatch.setenv("HF_TOKEN", "stand-in")
    for command in (
        ["model", "pull", "--task", "stage"],
        ["model", "push", "--task", "stage"],
        ["deploy"],
    ):
        assert "cannot be reached" in teaapp(*command, "coop/tea", status=1).stderr
    assert find_active_model(workspace, "stage").card.synthetic_only


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_restart_of_postgresql(teaapp, workspace, postgres, tmp_path):
    create_labelled_task(workspace, "edge", tmp_path / "in", 200)
    workload = Workload()
    with start_server(workspace.directory) as (_, address), ApiClient(address) as client:
        wait_until(lambda: any(run.progress for run in load_task_overview(workspace, "edge").runs))
        postgres.stop()
        try:
            with pytest.raises(RequestFailedError, match="PostgreSQL cannot be used"):
                workload.submit_label(client)
            assert "PostgreSQL cannot be used" in teaapp("doctor", status=1).stderr
        finally:
            postgres.start()
        wait_until(lambda: find_active_model(workspace, "edge"))  # the fit that was cut off
        assert_label_trains_a_model(workspace, workload, client)
    with workspace.begin_read() as connection:
        assert "failed" not in {row.status for row in connection.execute(schema.runs.select())}


def test_a_run_that_kills_each_worker_is_given_up_and_the_next_is_served(workspace, tmp_path):
    create_labelled_task(workspace, "edge", tmp_path / "in")
    run = request_training(workspace, "edge", full=True)
    crashing_torch_directory = write_file(
        tmp_path / "site" / "torch.py", b"import os; os._exit(9)"
    ).parent
    with (
        start_server(workspace.directory, PYTHONPATH=str(crashing_torch_directory)) as (_, address),
        ApiClient(address) as client,
    ):

        def get_finished_run():
            with workspace.begin_read() as connection:
                return not (current := runs.get_run(connection, run.id)).is_active and current

        finished_run = wait_until(get_finished_run)
        assert finished_run.status == "failed" and "given up" in str(finished_run.message)
        assert finished_run.attempt_count == runs.MAX_ATTEMPTS
        assert_label_trains_a_model(workspace, Workload(), client)
