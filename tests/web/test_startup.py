"""From `teaapp serve` to a working page."""

import os
import select
import socket
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from teaapp import accounts
from teaapp.web.credentials import SECRET_BYTES, SECRET_FILE, load_secret
from tests.photos import write_file
from tests.processes import (
    REPOSITORY_ROOT,
    STARTUP_LINKS,
    find_free_port,
    get_owner_cookies,
    start_server,
    wait_until,
)
from tests.web.browser import fits_viewport, wait_until_rendered
from tests.web.client import ApiClient


@pytest.fixture
def opened_url_path(tmp_path, monkeypatch):
    """The file to which a stub browser writes its URL."""
    path = tmp_path / "url"
    script = f'#!/bin/sh\nprintf %s "$1" > "{path}.new" && mv "{path}.new" "{path}"\n'
    write_file(tmp_path / "stub-browser", script.encode()).chmod(0o700)
    monkeypatch.setenv("BROWSER", str(tmp_path / "stub-browser"))
    return path


@pytest.mark.parametrize(("locale", "expected"), [("en-GB", "Open the link"), ("zh-CN", "链接")])
def test_the_bare_address_explains_the_link_and_offers_sign_in(open_at, address, locale, expected):
    page = open_at(address, as_owner=False, locale=locale, viewport={"width": 390, "height": 800})
    expect(page.locator("#startup-link")).to_contain_text(expected)
    assert page.is_visible("[name=password]") and fits_viewport(page)


def test_the_printed_link_opens_the_page_and_leaves_no_token(open_at, address):
    page = open_at(address, as_owner=False)
    page.goto(STARTUP_LINKS[address])
    wait_until_rendered(page)
    (cookie,) = page.context.cookies()
    assert "token" not in page.url and cookie["httpOnly"] and cookie["expires"] > 0


def test_cookies_survive_a_restart_and_a_second_app(
    address, app_workspace, workspace, opened_url_path
):
    browser, labeller = ApiClient(address, cookies={}), ApiClient(address, cookies={})
    browser.get(STARTUP_LINKS[address])
    with start_server(workspace.directory) as (_, other_address):
        assert browser.get(f"{other_address}gradio_api/app_id").status_code == 401
        browser.get(expired_link := STARTUP_LINKS[other_address])
        for directory, app_address in ((app_workspace, address), (workspace, other_address)):
            accounts.save_user(directory, "Lin", "labeller", "three shakes")
            labeller.post(
                f"{app_address}login", data={"username": "Lin", "password": "three shakes"}
            )
    with start_server(workspace.directory) as (_, restarted_address):
        for caller in (browser, labeller):
            for app_address in (address, restarted_address):
                assert caller.get(f"{app_address}gradio_api/app_id").status_code == 200
        response = ApiClient(restarted_address, cookies={}).get(
            expired_link.removeprefix(other_address)
        )
        assert response.status_code == 303 and not response.cookies
    assert not opened_url_path.exists()  # stdout is a pipe


def test_an_admins_password_disables_the_owners_cookie(workspace):
    with start_server(workspace.directory) as (_, address):
        cookies = get_owner_cookies(address)
        assert ApiClient(address, cookies=cookies).call("GET", "shell").status_code == 200
    with start_server(workspace.directory, TEAAPP_ADMIN_PASSWORD="three shakes") as (_, address):
        assert address not in STARTUP_LINKS
        assert ApiClient(address, cookies=cookies).call("GET", "shell").status_code == 401
        assert ApiClient(address).get("config").status_code == 401


def test_a_terminal_opens_the_browser_with_a_single_use_link(opened_url_path):
    controller, terminal = os.openpty()
    command = [sys.executable, "-m", "teaapp", "serve", "--port", str(port := find_free_port())]
    with subprocess.Popen(command, cwd=REPOSITORY_ROOT, stdout=terminal) as process:
        try:
            wait_until(opened_url_path.exists)
            for expected_status in (200, 401):
                caller = ApiClient(f"http://127.0.0.1:{port}/")
                caller.get(opened_url_path.read_text())
                assert caller.call("GET", "shell").status_code == expected_status
        finally:
            process.terminate()
    os.close(controller)
    os.close(terminal)


def test_the_secret_is_private_and_a_truncated_one_is_replaced(tmp_path):
    path = write_file(tmp_path / SECRET_FILE, b"")
    secret = load_secret(tmp_path)
    assert len(secret) == SECRET_BYTES and load_secret(tmp_path) == secret
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_the_app_starts_without_contacting_the_configured_proxy(workspace, scheme):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        host = f"127.0.0.1:{proxy.getsockname()[1]}"
        variables = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), f"{scheme}://{host}")
        variables |= {"no_proxy": "", "NO_PROXY": ""}
        with start_server(workspace.directory, **variables) as (_, address):
            assert "html" in ApiClient(address).call("GET", "shell").json()
        assert select.select([proxy], [], [], 0)[0] == []
