"""The files that `teaapp deploy` uploads, run as a Space runs them."""

import hashlib
import os
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import gradio
import pytest
from gradio_client import Client, handle_file
from huggingface_hub import RepoCard
from playwright.sync_api import expect

from teaapp.deploy import deploy_space
from teaapp.i18n.messages import UserError
from teaapp.tasks.service import create_task_from_text
from teaapp.web import demo
from teaapp.web.uploads import UploadStore
from tests.hub import run_fake_hub
from tests.photos import make_jpeg, write_file
from tests.processes import start_server
from tests.web.browser import PHONE, fits_viewport, open_tab, wait_until_rendered
from tests.web.client import ApiClient
from tests.web.routes import MACHINE_ROUTES, WATCH_DIRECTORY_REQUEST, call_every_route

LEAVES = {"anthracnose": make_jpeg(1, 6, "leaf"), "healthy": make_jpeg(2, 1, "leaf")}


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    directory = tmp_path_factory.mktemp("space")
    with pytest.MonkeyPatch.context() as patch, run_fake_hub(patch) as hub:
        hub["team/tea"] = {"private": True, "files": {"teaapp/stale.py": b""}}
        assert deploy_space("team/tea", public=False).endswith("/spaces/team/tea")
    for name, data in hub["team/tea"]["files"].items():
        write_file(directory / name, data)
    python = os.environ.get("TEAAPP_TEST_SPACE_PYTHON", sys.executable)
    return {"cwd": directory, "python": python, "SPACE_ID": "team/tea", "PYTHONPATH": ""}


@pytest.fixture(scope="module")
def sample_links(tmp_path_factory):
    """A stand-in for where the real leaves are published. A test adds the photos."""
    directory = tmp_path_factory.mktemp("source")
    handler = partial(SimpleHTTPRequestHandler, directory=directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rows = [
            f"{label},http://127.0.0.1:{server.server_port}/{label},{hashlib.sha256(data).hexdigest()}"
            for label, data in LEAVES.items()
        ]
        yield write_file(directory / "links.csv", "\n".join(["label,url,sha256", *rows]).encode())
        server.shutdown()


@pytest.fixture(scope="module")
def address(app_workspace, space, sample_links):
    with start_server(app_workspace.directory, TEAAPP_EXAMPLE_LINKS=str(sample_links), **space) as (
        _,
        address,
    ):
        yield address


def test_the_upload_is_a_space_and_nothing_more(space):
    settings = RepoCard.load(space["cwd"] / "README.md").data
    assert (settings.sdk, settings.app_file) == ("gradio", "app.py")
    assert isinstance(settings.python_version, str)
    assert settings.sdk_version.split(".")[0] == gradio.__version__.split(".")[0]
    expected_names = {
        "app.py",
        "requirements.txt",
        "README.md",
        "LICENSE",
        "teaapp",
        "models",
        "assets",
    }
    assert {path.name for path in space["cwd"].iterdir()} == expected_names
    assert not (space["cwd"] / "teaapp/stale.py").exists()


def test_a_visitors_first_minute_is_theirs_alone(open_app, sample_links, app_workspace):
    page, other_visitor = open_app(**PHONE), open_app("disease", "models")
    shipped_versions = other_visitor.inner_text("#view")
    page.get_by_role("button", name="See a simulated batch").click()
    expect(page.locator("#simulated")).to_contain_text("This batch is simulated")
    expect(page.locator("#forecast")).to_contain_text("Stage 5 in about")
    expect(page.locator("#view")).to_contain_text("Earlier: red edge")
    assert fits_viewport(page)

    page.go_back()
    write_file(sample_links.parent / "healthy", b"not the photo that was listed")
    page.get_by_role("button", name="Try real diseased leaves").click()
    expect(page.locator("#outcome")).to_contain_text("offline")
    for label, data in LEAVES.items():
        write_file(sample_links.parent / label, data)
    page.get_by_role("button", name="Try real diseased leaves").click()
    expect(page.locator("#credit")).to_contain_text("Kimutai and Förster, 2022, CC BY 4.0")
    expect(page.locator("#strip img")).to_have_count(2)
    shipped_version = page.get_attribute(".answer", "data-model")
    page.click('#labels [data-label="white_spot"]')
    expect(page.locator("#answer h2")).to_have_text("White spot")
    expect(page.locator("#diagnosis")).to_contain_text("Signs to check")
    assert page.get_attribute(".answer", "data-model") != shipped_version and fits_viewport(page)

    other_visitor.reload()
    wait_until_rendered(other_visitor)
    expect(other_visitor.locator("#view")).to_have_text(shipped_versions, use_inner_text=True)
    open_tab(other_visitor, "photos")
    expect(other_visitor.locator("#view")).to_contain_text("Photos: 0")
    assert not app_workspace.exists()


def connect_visitor(address):
    """httpx keeps a Secure cookie for HTTPS only."""
    return ApiClient(
        address, headers={"cookie": ApiClient(address).get("").headers["set-cookie"][:71]}
    )


def test_a_visitor_reaches_no_other_visitors_file_and_nothing_of_the_machine(address, tmp_path):
    client, other_visitor = connect_visitor(address), connect_visitor(address)
    path = client.upload(make_jpeg()).json()[0]
    assert other_visitor.get(f"gradio_api/file={path}").status_code == 403
    body = {"path": path, "name": "a.jpg"}
    assert other_visitor.call("POST", "read/tile", json=body).status_code == 410
    responses = call_every_route(client)
    refused = {route for route, item in responses.items() if "The demo cannot" in item.text}
    assert refused == MACHINE_ROUTES
    method, route, body = WATCH_DIRECTORY_REQUEST
    assert "The demo cannot" in client.call(method, route, json=body).text
    photo = handle_file(write_file(tmp_path / "leaf.jpg", make_jpeg()))
    fields, *_ = Client(address, download_files=tmp_path).predict(
        photo, "stage", api_name="/predict"
    )
    assert fields["status"] == "unsure"


def test_cookies_alone_do_not_fill_the_demo(address, app_workspace):
    def count_databases():
        return len(list(app_workspace.cache_directory.glob("scratch/*/*/teaapp.db")))

    assert "html" in connect_visitor(address).call("GET", "shell").json()
    count_before = count_databases()
    for index in range(demo.MAX_WORKSPACES + 1):
        reader = ApiClient(address, headers={"cookie": f"teaapp={index:064x}"})
        assert reader.call("GET", "status").is_success
    for route in ("shell", "photos", "models", "data", "batches", "batches/simulated"):
        assert reader.call("GET", route).is_success
    assert count_databases() == count_before > 0
    body = {"name": "roast", "classes": "a,b", "ordered": False}
    assert connect_visitor(address).call("POST", "tasks", json=body).status_code == 201
    assert count_databases() == count_before + 1


def test_a_visitors_quota_ends(address):
    client = connect_visitor(address)
    responses = [client.upload(b"x") for _ in range(demo.MAX_VISITOR_FILES + 1)]
    assert responses[-2].is_success and "200 files" in responses[-1].json()["error"]


def test_workspaces_are_bounded_and_expire_with_their_files(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "MAX_WORKSPACES", 1)
    backend = demo.DemoAuthBackend(tmp_path / "spaces", UploadStore(tmp_path))
    context = backend.get_context("one")
    create_task_from_text(context.workspace, "roast", "light,dark", ordered=False)
    upload = write_file(context.uploads.generate_directory_path() / "leaf.jpg", b"x")
    with pytest.raises(UserError, match="full"):
        backend.get_context("two").uploads.charge_quota(1)
    backend.delete_expired_workspaces()
    assert context.workspace.exists()
    backend.delete_expired_workspaces(idle_seconds=0)
    assert not (context.workspace.directory.exists() or upload.exists())
    backend.get_context("two").uploads.charge_quota(1)


def test_a_teams_space_keeps_its_labels_through_a_restart(space, tmp_path, monkeypatch):
    (bucket := tmp_path / "bucket").mkdir()
    team = space | {"TEAAPP_ADMIN_PASSWORD": "seven infusions", "TEAAPP_BACKUP": str(bucket)}
    with run_fake_hub(monkeypatch) as hub:
        volume = {"type": "bucket", "source": "team/data", "mountPath": str(bucket)}
        hub["team/tea"] = {"private": False, "files": {}, "volumes": [volume]}
        hub.buckets["team/data"] = True
        team["HF_ENDPOINT"] = hub.address
        for disk in ("first", "second"):
            with start_server(tmp_path / disk, **team) as (_, address):
                assert ApiClient(address).call("GET", "shell").status_code == 401
                cookie = (
                    ApiClient(address).sign_in("admin", "seven infusions").headers["set-cookie"]
                )
                admin = ApiClient(address, headers={"cookie": cookie.partition(";")[0]})
                if disk == "first":
                    admin.label_photo(make_jpeg(), "5", name="kept.jpg")
                assert "kept.jpg" in admin.call("GET", "photos").json()["html"]
