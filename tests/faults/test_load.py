"""Much at once, and much in a row. TEAAPP_TEST_ANALYSES says how many photos."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from gradio_client import Client, handle_file

from teaapp.jobs.submission import request_training
from teaapp.models.versions import find_last_fine_tune_run
from teaapp.web.uploads import MAX_TRANSIENT_DIRECTORIES
from tests.faults.workload import Workload, create_labelled_task, parse_response
from tests.photos import make_jpeg, write_file, write_tinted_dataset
from tests.processes import get_owner_cookies, start_process, start_server, wait_until
from tests.web.client import ApiClient

ANALYSIS_COUNT = int(os.environ.get("TEAAPP_TEST_ANALYSES", 300))


@pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)
def test_ten_labellers_an_import_a_backup_and_a_fine_tune_at_once(
    teaapp, workspace, tmp_path, monkeypatch
):
    create_labelled_task(workspace, "edge", tmp_path / "in")
    request_training(workspace, "edge", epochs=1000)
    workload, stopping = Workload(), threading.Event()
    import_arguments = (
        "import",
        "--task",
        "edge",
        write_tinted_dataset(tmp_path / "more", range(10**5, 10**5 + 500)),
    )

    def label_until_stopped(address):
        with ApiClient(address) as client:
            while not stopping.wait(0.3):
                workload.submit_label(client)

    with start_server(workspace.directory) as (_, address), ThreadPoolExecutor(10) as pool:
        wait_until(lambda: find_last_fine_tune_run(workspace, "edge").training_curve, 200)
        labellers = [pool.submit(label_until_stopped, address) for _ in range(10)]
        try:
            with start_process(workspace.directory, "-m", "teaapp", *import_arguments) as process:
                assert "Imported 500;" in process.stdout.read() and process.wait() == 0
            before = workload.acknowledged_labels.copy()
            teaapp("backup", tmp_path / "b.zip")
            wait_until(
                lambda: (
                    len(workload.acknowledged_labels) >= 100
                    or any(future.done() for future in labellers)
                )
            )
        finally:
            stopping.set()
        assert [future.exception() for future in labellers] == [None] * 10
        assert find_last_fine_tune_run(workspace, "edge").status == "running"
    assert workload.find_lost_labels(workspace) == set()
    print(f"{len(workload.acknowledged_labels)} labels at once, none refused and none lost")
    monkeypatch.delenv("TEAAPP_DATABASE_URL", raising=False)
    monkeypatch.setenv("TEAAPP_HOME", str(tmp_path / "restored"))
    teaapp("restore", tmp_path / "b.zip"), teaapp("doctor")
    workload.acknowledged_labels = before
    assert workload.find_lost_labels(type(workspace)()) == set()


def test_memory_and_temporary_files_stay_flat(workspace, tmp_path):
    with start_server(workspace.directory) as (app, address), ApiClient(address) as client:
        as_owner = {"cookies": get_owner_cookies(address)}  # shares the page's retention limit
        gradio_client = Client(address, verbose=False, download_files=False, httpx_kwargs=as_owner)

        def analyze_photo(index):
            """Alternate between the page and `/predict`, and between the tasks."""
            data, task = (
                make_jpeg(index % 7, layout="leaf") + bytes(index),
                ("stage", "disease")[index % 4 > 1],
            )
            if index % 2:
                (path,) = parse_response(client.upload(data))
                body = {"path": path, "name": "a.jpg"}
                parse_response(client.call("POST", "read/analysis", task, json=body))
            else:
                photo = write_file(tmp_path / f"{index}.jpg", data)
                assert gradio_client.predict(handle_file(photo), task, api_name="/predict")[0][
                    "leaf_share"
                ]
                photo.unlink()

        def measure_after(indices):
            with ThreadPoolExecutor(3) as pool:
                list(pool.map(analyze_photo, indices))
            files = [path for path in workspace.directory.rglob("*") if path.is_file()]
            return psutil.Process(app.pid).memory_info().rss / 1e6, len(files)

        (early_megabytes, early_file_count), (late_megabytes, late_file_count) = (
            measure_after(range(MAX_TRANSIENT_DIRECTORIES)),
            measure_after(range(MAX_TRANSIENT_DIRECTORIES, ANALYSIS_COUNT)),
        )
    print(f"After {MAX_TRANSIENT_DIRECTORIES}: {early_megabytes:.0f} MB, {early_file_count} files")
    print(f"After {ANALYSIS_COUNT}: {late_megabytes:.0f} MB, {late_file_count} files")
    assert late_megabytes < early_megabytes + 60 and late_file_count < 1.05 * early_file_count
