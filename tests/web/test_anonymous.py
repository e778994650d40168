"""What a caller without credentials reaches on a loopback app, directly and through nginx."""

from pathlib import Path
from urllib.parse import quote
from zipfile import ZipFile

import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError, AuthenticationError

from teaapp import accounts
from teaapp.jobs.submission import request_training, wait_for_run
from teaapp.tasks.service import create_task_from_text
from teaapp.web.credentials import SECRET_FILE
from teaapp.web.uploads import MAX_TRANSIENT_DIRECTORIES
from tests.faults.workload import create_labelled_task
from tests.nginx import run_nginx
from tests.photos import make_jpeg, make_tinted_photo, write_file
from tests.processes import STARTUP_LINKS, get_owner_cookies
from tests.web.client import ApiClient
from tests.web.routes import call_every_route

PRIVATE_TASK, PASSWORD = "confidential", "three shakes"
PAGE_ROUTES = (
    "",
    "config",
    "gradio_api/info",
    "login",
    "start",
    "start?token=",
    "theme.css",
    "openapi.json",
    "app/js/main.js",
)


@pytest.fixture(scope="module")
def proxy_address(address, tmp_path_factory):
    with run_nginx(tmp_path_factory.mktemp("nginx"), address) as proxy_address:
        yield proxy_address


@pytest.fixture(params=["address", "proxy_address"])
def entry_address(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def stored_paths(address, app_workspace):
    """The owner's upload, backup, labelled photo, database and secret."""
    create_task_from_text(app_workspace, PRIVATE_TASK, "first,second", ordered=False)
    owner = ApiClient(address)
    (upload,) = owner.upload(make_jpeg()).json()
    assert "tile" in owner.label_photo(make_jpeg(), "5", labeller="Lin").json()
    assert owner.finish_operation(owner.call("POST", "backups"))["status"] == "succeeded"
    (backup,) = app_workspace.cache_directory.glob("uploads/*/download-*/*.zip")
    assert owner.get(f"gradio_api/file={backup}").is_success
    photo = next(app_workspace.photo_directory.glob("*/*"))
    secret = app_workspace.directory / SECRET_FILE
    return {"upload": upload, "backup": backup, "photo": photo, "secret": secret} | {
        "database": app_workspace.database_path
    }


def connect_anonymously(address):
    """With the cookie that `gradio_client` would get. An HTTP/1.0 proxy gets none."""
    caller = ApiClient(address, cookies={})
    caller.get("config")
    return caller


def skip_if_proxy_is_visible(address):
    if ApiClient(address, cookies={}).get("config").status_code == 401:
        pytest.skip("this nginx uses HTTP/1.0 upstream, so the app refuses it altogether")


def join_queue(caller, photo_path):
    photo = {"path": str(photo_path), "meta": {"_type": "gradio.FileData"}}
    body = {"data": [photo, "stage"], "fn_index": 0, "session_hash": "test"}
    return caller.post("gradio_api/queue/join", json=body)


def test_no_page_call_or_stored_file_is_reachable(entry_address, stored_paths):
    for caller in (ApiClient(entry_address, cookies={}), connect_anonymously(entry_address)):
        assert {response.status_code for response in call_every_route(caller).values()} == {401}
        for path in stored_paths.values():
            for route in (f"file={path}", f"file/{path}", f"file={quote(str(path), safe='')}"):
                assert caller.get(f"gradio_api/{route}").status_code in (401, 403)
            assert join_queue(caller, path).status_code in (401, 403)


def test_no_response_holds_a_credential_or_a_task(
    entry_address, address, app_workspace, stored_paths
):
    caller, token = connect_anonymously(entry_address), STARTUP_LINKS[address].partition("=")[2]
    private_texts = (
        token,
        *get_owner_cookies(address).values(),
        PRIVATE_TASK,
        app_workspace.directory,
    )
    for route in PAGE_ROUTES:
        response = caller.get(route)
        text = f"{response.headers.raw} {response.text}"
        assert [private for private in private_texts if str(private) in text] == []
    assert caller.call("GET", "shell").status_code == 401


def test_a_backup_holds_no_secret(stored_paths):
    secret = stored_paths["secret"].read_bytes()
    with ZipFile(stored_paths["backup"]) as archive:
        assert archive.namelist() and all(secret not in archive.read(n) for n in archive.namelist())


def test_a_program_gets_its_own_results_only(entry_address, stored_paths, tmp_path):
    skip_if_proxy_is_visible(entry_address)
    client = Client(entry_address, verbose=False, download_files=False)
    photo = handle_file(write_file(tmp_path / "leaf.jpg", make_jpeg()))
    fields, *images = client.predict(photo, "disease", api_name="/predict")
    route = f"gradio_api/file={images[0]['path']}"
    assert fields["file"] == "leaf.jpg"
    assert ApiClient(entry_address, cookies=client.cookies).get(route).is_success
    assert connect_anonymously(entry_address).get(route).status_code == 403
    errors = set()
    for task in (PRIVATE_TASK, "absent"):
        with pytest.raises(AppError) as raised:
            client.predict(photo, task, api_name="/predict")
        errors.add(str(raised.value).replace(task, "", 1))
    (error,) = errors
    assert PRIVATE_TASK not in error and "stage" not in error and "/" not in error


def test_a_program_predicts_with_an_own_task(address, app_workspace, tmp_path):
    create_labelled_task(app_workspace, "edge", tmp_path / "in", 12)
    wait_for_run(app_workspace, request_training(app_workspace, "edge"))
    client = Client(address.rstrip("/"), verbose=False, download_files=tmp_path)
    photo = handle_file(write_file(tmp_path / "leaf.jpg", make_tinted_photo(1, "red")))
    fields, *images = client.predict(photo, "edge", api_name="/predict")
    assert fields["probabilities"]["red"] > 0.5 and all(Path(path).is_file() for path in images)


def test_a_url_is_refused_in_place_of_an_upload(address):
    assert join_queue(connect_anonymously(address), f"{address}favicon.ico").status_code == 403


@pytest.mark.parametrize("header", ["host", "x-forwarded-for", "x-forwarded-proto", "via"])
def test_a_visibly_proxied_program_must_sign_in(address, header):
    caller = connect_anonymously(address)
    assert caller.upload(b"x").is_success
    caller.headers[header] = "tea.example"
    assert caller.upload(b"x").status_code == 401
    with pytest.raises(AuthenticationError):
        Client(address, verbose=False, headers={header: "tea.example"})


def test_anonymous_uploads_share_one_limit(address, app_workspace):
    callers = [connect_anonymously(address) for _ in range(2)]
    for index in range(MAX_TRANSIENT_DIRECTORIES + 2):
        assert callers[index % 2].upload(b"x").is_success
    assert (
        len(list(app_workspace.cache_directory.glob("uploads/*/anonymous-*")))
        == MAX_TRANSIENT_DIRECTORIES
    )


def test_guessing_behind_the_proxy_locks_out_nobody_else(proxy_address, app_workspace):
    for name in ("Lin", "Chen"):
        accounts.save_user(app_workspace, name, "labeller", PASSWORD)
    known_device, guesser = ApiClient(proxy_address), ApiClient(proxy_address)
    assert known_device.sign_in("Lin", PASSWORD).status_code == 200
    for index in range(25):
        assert guesser.sign_in(f"guess {index}", "wrong").status_code == 401
    statuses = []
    for index in range(5):
        guesser.headers["x-forwarded-for"] = f"192.0.2.{index}"
        statuses.append(guesser.sign_in("Lin", "wrong").status_code)
    assert statuses == [401] * 4 + [429]
    assert known_device.sign_in("Lin", PASSWORD).status_code == 200
    new_device = ApiClient(proxy_address)
    assert new_device.sign_in("Chen", "a typo").status_code == 401
    assert new_device.sign_in("Chen", PASSWORD).status_code == 200
    assert "Chen" in new_device.call("GET", "shell").json()["html"]
