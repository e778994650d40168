import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from PIL import Image

from tests.photos import make_jpeg, make_scene, write_file
from tests.processes import get_owner_cookies, start_server
from tests.vision.file_variants import ENCODERS_BY_FILENAME
from tests.web.client import ApiClient


@pytest.fixture
def predict(address, tmp_path):
    client = Client(
        address, verbose=False, download_files=tmp_path / "got", analytics_enabled=False
    )
    yield lambda path, task: client.predict(handle_file(path), task, api_name="/predict")
    client.close()


@pytest.mark.parametrize("task", ["stage", "disease"])
def test_predict_gives_the_clis_fields_then_seven_images(predict, teaapp, tmp_path, task):
    name = "叶 (1) & 2.heic"
    path = write_file(
        tmp_path / name, ENCODERS_BY_FILENAME["turned.heic"](make_scene(size=(1200, 900)).photo)
    )
    fields, *images = predict(path, task)
    assert fields == teaapp("predict", "--task", task, path, "--json").json_lines[0] | {
        "file": name
    }
    steps = ["leaf", "lab", "hsv", "fused", "cleaned", "highlighted", "heat"]
    assert [Path(image).stem for image in images] == steps
    assert {Image.open(image).size for image in images} == {(768, 576)}


@pytest.mark.parametrize(
    ("size", "cause"), [(0, "empty"), (3000, "truncated"), (60_000_001, "60 MB")]
)
def test_an_unreadable_file_is_an_answer_too(predict, tmp_path, size, cause):
    fields, *images = predict(
        write_file(tmp_path / "a.jpg", make_jpeg().ljust(size)[:size]), "disease"
    )
    assert fields["status"] == "error" and images == [None] * 7
    assert fields["message"].startswith("a.jpg: ") and cause in fields["message"]


def test_an_unknown_task_is_an_error_that_lists_the_known_to_the_owner(address, tmp_path):
    client = Client(address, verbose=False, httpx_kwargs={"cookies": get_owner_cookies(address)})
    with pytest.raises(AppError, match="stage, disease"):
        client.predict(
            handle_file(write_file(tmp_path / "a.jpg", make_jpeg())), "roast", api_name="/predict"
        )


def test_a_call_that_joins_while_the_stream_closes_gets_its_result(predict, tmp_path, monkeypatch):
    """Pauses the client's reader before `close_stream`, until the next call has registered."""
    is_closing, has_registered = threading.Event(), threading.Event()
    iter_bytes, send_data = httpx.Response.iter_bytes, Client.send_data

    def pause_before_close(response, **options):
        for chunk in iter_bytes(response, **options):
            before, marker, after = chunk.partition(b"close_stream")
            yield before
            if marker and not is_closing.is_set():
                has_registered.clear()
                is_closing.set()
                has_registered.wait(3)  # expires if the server delays the join's reply
            yield marker + after

    def record_registration(*arguments):
        event_id = send_data(*arguments)
        has_registered.set()
        return event_id

    monkeypatch.setattr(httpx.Response, "iter_bytes", pause_before_close)
    monkeypatch.setattr(Client, "send_data", record_registration)
    path = write_file(tmp_path / "a.jpg", make_jpeg())
    expected = predict(path, "stage")[0]
    assert is_closing.wait(60) and predict(path, "stage")[0] == expected


def test_callers_at_once_get_their_own_maps(predict, tmp_path):
    paths = [write_file(tmp_path / str(seed) / "a.jpg", make_jpeg(seed)) for seed in range(4)]

    def get_heat_map(path):
        return Path(predict(path, "disease")[-1]).read_bytes()

    expected = list(map(get_heat_map, paths))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(get_heat_map, paths * 2)) == expected * 2
    assert len(set(expected)) == 4


def test_neither_the_data_directory_nor_any_other_file_is_served(address, app_workspace, tmp_path):
    owner = ApiClient(address)
    assert owner.get(f"gradio_api/file={app_workspace.database_path}").status_code == 403
    body = {"name": "a.jpg", "path": str(write_file(tmp_path / "a.jpg", make_jpeg()))}
    assert owner.call("POST", "read/tile", json=body).status_code == 410


def test_uploads_and_results_go_when_the_app_stops_and_a_killed_apps_at_the_next_start(
    workspace, tmp_path
):
    uploads = workspace.cache_directory / "uploads"
    stale_path = write_file(uploads / "killed" / "recent" / "a.jpg", make_jpeg())
    with start_server(workspace.directory) as (_, address):
        assert not stale_path.exists()
        client = Client(address, verbose=False, download_files=False, analytics_enabled=False)
        client.predict(
            handle_file(write_file(tmp_path / "b.jpg", make_jpeg())), "stage", api_name="/predict"
        )
        client.close()
        assert len(list(uploads.rglob("*.png"))) == 5
    assert [path for path in uploads.rglob("*") if path.is_file()] == []
