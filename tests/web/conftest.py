import os
import shutil
from urllib.parse import urlencode

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from teaapp.storage.workspace import Workspace
from tests.photos import encode_test_image, write_file
from tests.processes import get_owner_cookies, start_server
from tests.web.browser import wait_until_rendered

TIMEOUT_MS = int(os.environ.get("TEAAPP_TEST_TIMEOUT_MS", 60_000))
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def app_workspace(tmp_path_factory):
    # Under a dotted directory, as the default is on Linux.
    return Workspace(tmp_path_factory.mktemp("app") / ".local" / "teaapp")


@pytest.fixture(scope="module")
def address(app_workspace):
    with start_server(app_workspace.directory) as (_, address):
        yield address


@pytest.fixture(scope="module")
def camera_video():
    """What the camera sees: a scene that is red on the left."""
    view = Image.new("RGB", (640, 480), "white")
    view.paste("red", (0, 0, 200, 480))
    return encode_test_image(view) * 3


@pytest.fixture(scope="module")
def browser(tmp_path_factory, camera_video):
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    path = os.environ.get("TEAAPP_TEST_BROWSER") or next(filter(None, map(shutil.which, names)), 0)
    if not path:
        pytest.skip("Chromium is not on the path, and TEAAPP_TEST_BROWSER does not name it")
    camera_video = write_file(tmp_path_factory.mktemp("camera") / "view.mjpeg", camera_video)
    camera = [
        "--use-fake-device-for-media-stream",
        "--use-fake-ui-for-media-stream",
        f"--use-file-for-fake-video-capture={camera_video}",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=camera)


@pytest.fixture
def open_at(browser):
    """Opens an address in a new browser profile, as the owner if the app has one.

    No script may fail, and no request may leave the app.
    """
    contexts, faults = [], []

    def open_page(address, *, as_owner=True, query="", **options):
        contexts.append(browser.new_context(**{"locale": "en-GB"} | options))
        for name, value in get_owner_cookies(address).items() if as_owner else ():
            contexts[-1].add_cookies([{"name": name, "value": value, "url": address}])
        page = contexts[-1].new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: faults.append(error))
        allowed_prefixes = (address, "data:", "blob:")
        page.on(
            "request",
            lambda request: request.url.startswith(allowed_prefixes) or faults.append(request.url),
        )
        page.goto(f"{address}?{query}" if query else address)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def open_app(open_at, address):
    """Opens the module's app at a task, a page and that page's `route` parameters."""

    def open_page(task="stage", page="read", route=None, **options):
        query = urlencode({"task": task, "page": page} | (route or {}))
        opened_page = open_at(address, query=query, **options)
        wait_until_rendered(opened_page)
        return opened_page

    return open_page
