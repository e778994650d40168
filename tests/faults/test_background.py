"""Background loops and downloads, when what they depend on fails."""

import socket
import threading
import time
from contextlib import suppress
from unittest.mock import Mock

import pytest

from teaapp.datasets import samples
from teaapp.i18n.messages import UserError
from teaapp.jobs import supervisor
from teaapp.web import demo
from teaapp.web.uploads import UploadStore
from tests.photos import write_file
from tests.processes import wait_until


def create_failing_mock():
    """Fails twice, then blocks, so that the loop under test stays idle afterwards."""

    def fail(*_, **__):
        if mock.call_count > 2:
            threading.Event().wait()
        raise RuntimeError("injected")

    return (mock := Mock(side_effect=fail))


def test_the_supervisor_outlives_failures_to_requeue_and_to_spawn(workspace, monkeypatch):
    spawn = create_failing_mock()
    monkeypatch.setattr(supervisor, "RESTART_DELAY_SECONDS", 0)
    monkeypatch.setattr(supervisor, "subprocess", Mock(Popen=spawn))
    monkeypatch.setattr(
        supervisor.runs, "requeue_orphaned_runs", Mock(side_effect=RuntimeError("injected"))
    )
    supervisor.start_worker_supervisor(workspace)
    assert wait_until(lambda: spawn.call_count == 3)


def test_the_demos_loops_outlive_exceptions(tmp_path, monkeypatch):
    backend = demo.DemoAuthBackend(tmp_path, UploadStore(tmp_path))
    monkeypatch.setattr(demo, "ACTIVE_SECONDS", 0)
    monkeypatch.setattr(backend, "delete_expired_workspaces", sweep := create_failing_mock())
    monkeypatch.setattr(backend, "_execute_next_runs", learn := create_failing_mock())
    backend.start_background_loops()
    assert wait_until(lambda: sweep.call_count == 3 and learn.call_count == 4)


def test_a_download_that_never_ends_times_out(tmp_path, monkeypatch):
    def send_forever():
        with suppress(OSError), server.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
            while True:
                connection.sendall(b"x")
                time.sleep(0.05)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=send_forever, daemon=True).start()
        table = f"label,url,sha256\nhealthy,http://127.0.0.1:{server.getsockname()[1]}/,{'0' * 64}"
        monkeypatch.setenv(
            "TEAAPP_EXAMPLE_LINKS", str(write_file(tmp_path / "a.csv", table.encode()))
        )
        monkeypatch.setattr(samples, "TOTAL_TIMEOUT_SECONDS", 1)
        with pytest.raises(UserError, match="could not be downloaded"):
            samples.download_sample_photos(tmp_path / "leaves")
    assert list((tmp_path / "leaves").iterdir()) == []
