"""The running backup in a real app, started as a team's Space with a fake Hub."""

import pytest
from playwright.sync_api import expect

from tests.hub import run_fake_hub
from tests.photos import make_jpeg
from tests.processes import start_server
from tests.web.browser import PHONE, fits_viewport, open_tab
from tests.web.client import ApiClient

PASSWORD = "seven infusions"


@pytest.fixture
def space_variables(tmp_path, monkeypatch):
    (bucket := tmp_path / "bucket").mkdir()
    with run_fake_hub(monkeypatch) as hub:
        volume = {"type": "bucket", "source": "team/data", "mountPath": str(bucket)}
        hub["team/tea"] = {"private": False, "files": {}, "volumes": [volume]}
        hub.buckets["team/data"] = True
        yield {
            "HF_ENDPOINT": hub.address,
            "SPACE_ID": "team/tea",
            "TEAAPP_ADMIN_PASSWORD": PASSWORD,
            "TEAAPP_BACKUP": str(bucket),
        }


def create_signed_in_client(address, name="admin"):
    cookie = ApiClient(address).sign_in(name, PASSWORD).headers["set-cookie"]
    return ApiClient(address, headers={"cookie": cookie.partition(";")[0]})


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_redeploy_on_postgresql_keeps_the_photos(teaapp, space_variables, tmp_path, monkeypatch):
    with start_server(tmp_path / "old", **space_variables) as (_, old_address):
        old_client = create_signed_in_client(old_address)
        old_client.label_photo(make_jpeg(), "5", name="restored.jpg").raise_for_status()
        with start_server(tmp_path / "new", **space_variables) as (_, new_address):
            new_client = create_signed_in_client(new_address)
            assert "restored.jpg" in new_client.call("GET", "photos").json()["html"]
            new_task = {"name": "a", "classes": "a,b", "ordered": False}
            assert "read-only" in old_client.call("POST", "tasks", json=new_task).text
            monkeypatch.setenv("TEAAPP_HOME", str(tmp_path / "new"))
            assert "Photos: 1." in teaapp("doctor").stdout


def test_only_an_admin_sees_the_last_backup_and_its_failure(open_at, space_variables, tmp_path):
    with start_server(tmp_path / "disk", **space_variables) as (_, address):
        user = {"name": "Lin", "role": "labeller", "password": PASSWORD}
        create_signed_in_client(address).call("PUT", "users", json=user).raise_for_status()
        page = open_at(address, **PHONE)
        page.fill("[name=username]", "admin")
        page.fill("[name=password]", PASSWORD)
        page.press("[name=password]", "Enter")
        open_tab(page, "data")
        expect(page.locator("#backup-summary")).to_contain_text("Last good running backup: 20")
        expect(page.locator("#backup-warning")).to_be_hidden()
        open_tab(page, "read")
        (tmp_path / "bucket").rename(tmp_path / "unmounted")
        expect(page.locator("#backup-warning")).to_contain_text("not mounted")
        expect(page.locator("#backup-warning")).to_contain_text("Last good running backup")
        assert fits_viewport(page)
        status = create_signed_in_client(address, "Lin").call("GET", "status").json()
        assert not {"backup-warning", "backup-summary"} & status["fragments"].keys()
