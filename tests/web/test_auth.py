import re
import socket
import ssl
from urllib.parse import urlsplit

import pytest
from gradio_client import Client, handle_file
from playwright.sync_api import expect

from teaapp import accounts
from teaapp.labelling import queues
from teaapp.storage.repositories.photo_filters import PhotoFilter
from teaapp.web.app import ROUTERS
from teaapp.web.dependencies import RequireAccess
from tests.photos import make_jpeg, write_file
from tests.processes import start_server
from tests.web.browser import fits_viewport, get_route, wait_until_rendered
from tests.web.client import ApiClient
from tests.web.routes import MACHINE_ROUTES, WATCH_DIRECTORY_REQUEST, call_every_route

PASSWORD = "three shakes"
ADMIN_ROUTES = MACHINE_ROUTES | {
    "GET data",
    "POST exports",
    "POST tasks",
    "PATCH tasks",
    "DELETE tasks",
    "POST classes",
    "PUT classes/name",
    "PUT classes/position",
    "POST classes/merges",
    "POST classes/retirements",
    "POST classes/restorations",
    "PUT thresholds",
    "PATCH photos",
    "DELETE trash",
    "PUT models/active",
    "POST models/exports",
    "DELETE batches/{batch_id}",
    "DELETE visits/{visit_id}",
}


@pytest.fixture(scope="module")
def lan(app_workspace):
    with start_server(app_workspace.directory, ("app.py", "--lan")) as (process, address):
        password_line = next(line for line in process.stdout if "password" in line)
        for name in ("Lin", "Chen"):
            accounts.save_user(app_workspace, name, "labeller", PASSWORD)
        authority = ApiClient(address, verify=False).get("teaapp.crt").content
        ssl_context = ssl.create_default_context(cadata=authority)
        ssl_context.verify_flags |= ssl.VERIFY_X509_STRICT
        yield address, ssl_context, re.search(r"password (\S+)", password_line)[1]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """On loopback. `lan` has the module's data directory."""
    with start_server(tmp_path_factory.mktemp("loopback")) as (_, address):
        yield address


@pytest.fixture
def connect(lan):
    def create_client(name=None, password=PASSWORD):
        client = ApiClient(lan[0], verify=lan[1])
        assert not name or client.sign_in(name, password).status_code == 200
        return client

    return create_client


def test_an_anonymous_caller_gets_nothing_but_the_form(connect):
    anonymous = connect()
    (path,) = connect("Lin").upload(make_jpeg()).json()
    assert 'type="password"' in anonymous.get("").text and "iPhone" in anonymous.get("trust").text
    responses = [*call_every_route(anonymous).values(), anonymous.upload(make_jpeg())]
    responses += [anonymous.get(route) for route in ("config", f"gradio_api/file={path}")]
    responses += [anonymous.post(f"gradio_api/{route}") for route in ("queue/join", "call/predict")]
    assert {response.status_code for response in responses} == {401}


def test_every_route_checks_the_access_level():
    for route in (route for router in ROUTERS for route in router.routes):
        dependencies = route.dependant.dependencies
        assert any(isinstance(item.call, RequireAccess) for item in dependencies), route.path


def test_a_labeller_is_refused_every_admin_route_and_no_other(connect, lan):
    labeller = connect("Lin")
    responses = call_every_route(labeller)
    assert {route for route, item in responses.items() if item.status_code == 403} == ADMIN_ROUTES
    assert [route for route, item in responses.items() if item.is_server_error] == []
    assert "People who may" in connect("admin", lan[2]).call("GET", "data").json()["html"]
    (path,) = labeller.upload(make_jpeg()).json()
    for method, route, body in [
        ("POST", "labels", {"queue": "disputes", "photo_ids": [], "label": "1"}),
        WATCH_DIRECTORY_REQUEST,
        ("POST", "imports", {"files": {"1/a.jpg": path}, "options": {"labeller": "Chen"}}),
    ]:
        response = labeller.call(method, route, json=body)
        assert response.status_code == 403 and "Only an admin" in response.text


def test_a_label_bears_the_signed_in_name_and_only_they_can_undo_it(connect, app_workspace):
    def list_active_labels():
        (photo,) = queues.load_annotated_photos(app_workspace, "stage", PhotoFilter(label="2"))
        return photo.active_labels

    lin, chen = connect("Lin"), connect("Chen")
    lin.label_photo(make_jpeg(4), "2", labeller="Chen")
    (label,) = list_active_labels()
    assert chen.call("POST", "labels/undo", json={"label_ids": [label.id]}).status_code < 422
    assert list_active_labels() == [label] and label.labeller == "Lin"


def test_an_upload_is_reachable_only_by_its_owner(connect):
    lin, chen = connect("Lin"), connect("Chen")
    (path,) = lin.upload(make_jpeg(4)).json()
    assert lin.get(f"gradio_api/file={path}").status_code == 200
    assert chen.get(f"gradio_api/file={path}").status_code == 403
    assert chen.call("POST", "read/tile", json={"path": path, "name": "a.jpg"}).status_code == 410


def test_retries_are_slowed_even_with_the_right_password(connect, app_workspace):
    accounts.save_user(app_workspace, "Wu", "labeller", PASSWORD)
    statuses = [
        connect().sign_in("wu", password).status_code for password in ["guess"] * 4 + [PASSWORD]
    ]
    assert statuses == [401] * 4 + [429]


def test_a_program_signs_in_for_predict(lan, tmp_path):
    client = Client(lan[0], auth=("Lin", PASSWORD), ssl_verify=False, download_files=tmp_path)
    photo = handle_file(write_file(tmp_path / "leaf.jpg", make_jpeg()))
    fields, *images = client.predict(photo, "stage", api_name="/predict")
    assert fields["file"] == "leaf.jpg" and all(images)


def test_a_phone_signs_in_and_out(lan, open_at):
    phone = {"viewport": {"width": 390, "height": 800}, "locale": "zh-CN"}
    page = open_at(lan[0], query="task=disease&page=survey", ignore_https_errors=True, **phone)
    page.get_by_label("用户名").fill("lin")
    page.get_by_label("密码").fill(PASSWORD)
    page.keyboard.press("Enter")
    wait_until_rendered(page)
    assert get_route(page) == {"task": "disease", "page": "survey"}
    page.click("#menu-button")
    expect(page.locator(".account")).to_have_text("Lin · 退出")
    expect(page.locator('#pages [data-page="data"]')).to_have_count(0)
    assert page.evaluate("isSecureContext") and fits_viewport(page)
    page.click(".account")
    expect(page.get_by_role("button", name="登录")).to_be_visible()


def test_loopback_requires_the_owners_cookie(address):
    assert ApiClient(address).call("GET", "shell").status_code == 200
    for header in ({}, {"host": "tea.example"}, {"x-forwarded-for": "192.168.1.9"}):
        assert (
            ApiClient(address, cookies={}, headers=header).call("GET", "shell").status_code == 401
        )
    for site in ("cross-site", "same-site"):
        client = ApiClient(address, headers={"sec-fetch-site": site, "origin": "http://localhost"})
        assert {item.status_code for item in call_every_route(client).values()} == {403}
        assert 'id="teaapp"' in client.get("", headers={"sec-fetch-mode": "navigate"}).text
    with socket.create_connection(("127.0.0.1", urlsplit(address).port)) as proxy:
        proxy.sendall(b"GET /config HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")  # as older nginx does
        assert b" 401 " in proxy.recv(100)


def test_an_admins_password_makes_everyone_sign_in(workspace):
    with start_server(workspace.directory, TEAAPP_ADMIN_PASSWORD=PASSWORD) as (_, address):
        assert ApiClient(address).call("GET", "shell").status_code == 401


def test_a_body_is_bounded_with_or_without_its_length(address):
    form = {"content-type": "application/x-www-form-urlencoded"}
    assert ApiClient(address).post("login", content=b"a" * 200_000, headers=form).status_code == 413
    assert (
        ApiClient(address).post("login", content=[b"a" * 200_000], headers=form).status_code == 400
    )
