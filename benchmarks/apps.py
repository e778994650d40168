"""Starting the apps under test."""

import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx


class RunningApp(NamedTuple):
    address: str
    started_at: float  # by `time.perf_counter`
    process_id: int
    page_url: str  # with the start-up token, if the app has one


@contextmanager
def start_app(*arguments: str) -> Iterator[RunningApp]:
    """Run Python with `arguments`, and yield once its server responds."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, started_at = f"http://127.0.0.1:{port}/", time.perf_counter()
    environment = os.environ | {"GRADIO_SERVER_PORT": str(port)}
    command = [sys.executable, *arguments]
    with (
        tempfile.TemporaryDirectory() as log_directory,
        (log_path := Path(log_directory, "stdout")).open("wb") as log_file,
        subprocess.Popen(command, env=environment, stdout=log_file) as app,
        httpx.Client() as client,
    ):
        try:
            link_pattern = re.compile(
                re.escape(address) + r"start\?token=\w+" if "app.py" in arguments else ""
            )
            while not (
                _is_responding(client, address)
                and (link := link_pattern.search(log_path.read_text("utf-8")))
            ):
                if app.poll() is not None:
                    raise RuntimeError(f"{command} exited with status {app.returncode}")
                time.sleep(0.05)
            yield RunningApp(address, started_at, app.pid, link[0] or address)
        finally:
            app.terminate()


def _is_responding(client: httpx.Client, address: str) -> bool:
    with suppress(httpx.TransportError):
        return client.get(address).is_success
    return False
