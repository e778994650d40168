"""Which visitors of the demo hold a workspace slot."""

import pytest
from starlette.requests import Request

from teaapp.i18n.messages import UserError
from teaapp.tasks.service import create_task_from_text, load_task_names
from teaapp.web import demo
from teaapp.web.forwarding import get_client_network
from teaapp.web.uploads import UploadStore


@pytest.fixture
def backend(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "MAX_WORKSPACES", 3)
    monkeypatch.setattr(demo, "MAX_READERS", 5)
    return demo.DemoAuthBackend(tmp_path / "workspaces", UploadStore(tmp_path / "uploads"))


def add_task(backend, token, network=""):
    create_task_from_text(
        backend.get_context(token, network).workspace, token, "a,b", ordered=False
    )


def has_task(backend, token):
    return token in load_task_names(backend.get_context(token).workspace)


def test_reading_takes_no_slot_and_no_directory(backend, tmp_path):
    add_task(backend, "writer")
    for index in range(20):
        assert load_task_names(backend.get_context(f"reader {index}").workspace) == [
            "stage",
            "disease",
        ]
    assert len(list((tmp_path / "workspaces").iterdir())) == 2  # with the shared empty one
    add_task(backend, "newcomer")
    assert has_task(backend, "writer") and has_task(backend, "newcomer")


def test_empty_workspaces_are_evicted_first(backend):
    add_task(backend, "writer")
    for index in range(20):
        backend.get_context(f"uploader {index}").uploads.charge_quota(1)
    add_task(backend, "second")
    add_task(backend, "third")
    assert all(has_task(backend, token) for token in ("writer", "second", "third"))


def test_one_network_cannot_keep_others_out(backend):
    for token in ("oldest", "middle", "newest"):
        add_task(backend, token, "192.0.2.1/32")
    add_task(backend, "visitor", "192.0.2.2/32")
    for network in ("192.0.2.1/32", "192.0.2.2/32"):
        with pytest.raises(UserError, match="full"):
            add_task(backend, "another", network)
        with pytest.raises(UserError, match="full"):
            backend.get_context("another").uploads.create_download_path("model.onnx")
    remaining = [
        token for token in ("oldest", "middle", "newest", "visitor") if has_task(backend, token)
    ]
    assert remaining == ["middle", "newest", "visitor"]


def test_a_late_write_does_not_recreate_an_expired_workspace(backend):
    add_task(backend, "writer")
    workspace = backend.get_context("writer").workspace
    backend.delete_expired_workspaces(idle_seconds=0)
    with pytest.raises(UserError):
        create_task_from_text(workspace, "late", "a,b", ordered=False)
    assert not workspace.directory.exists()


@pytest.mark.parametrize(
    ("forwarded_for", "expected"),
    [
        ("192.0.2.1", "192.0.2.1/32"),
        ("198.51.100.7, forged, 192.0.2.1, 10.0.0.3", "192.0.2.1/32"),
        ("::ffff:192.0.2.1", "192.0.2.1/32"),
        ("2001:db8::5", "2001:db8::/64"),
        ("", ""),
    ],
)
def test_the_client_network_is_the_last_public_hop(forwarded_for, expected):
    headers = [(b"x-forwarded-for", forwarded_for.encode())]
    request = Request({"type": "http", "headers": headers, "client": ("10.0.0.2", 1)})
    assert get_client_network(request) == expected
