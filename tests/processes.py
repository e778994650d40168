"""Running the product as its users do."""

import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

REPOSITORY_ROOT = Path(__file__).parent.parent
STARTUP_LINKS = {}  # by address, for each running app that printed one
_OWNER_COOKIES = {}  # likewise


def get_owner_cookies(url):
    """Return the owner's cookies for the app at `url`: none if everyone must sign in."""
    return next((value for address, value in _OWNER_COOKIES.items() if url.startswith(address)), {})


def wait_until(predicate, timeout_seconds=90, poll_seconds=0.05):
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{predicate!r} is still false after {timeout_seconds} s")
        time.sleep(poll_seconds)
    return result


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_for_worker(app):
    def list_children():
        return [child for child in psutil.Process(app.pid).children() if not has_exited(child)]

    return wait_until(list_children)[0]


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def start_process(
    data_directory, *arguments, cwd=REPOSITORY_ROOT, python=sys.executable, **variables
):
    environment = os.environ | {"TEAAPP_HOME": str(data_directory)} | variables
    command = [python, *map(str, arguments)]
    options = {"cwd": cwd, "env": environment, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def start_server(data_directory, arguments=("app.py",), **options):
    """Start the app, and yield its process and its address."""
    port = find_free_port()
    with start_process(
        data_directory, *arguments, GRADIO_SERVER_PORT=str(port), **options
    ) as process:
        link, address = re.search(
            rf"((https?://\S+:{port}/)\S*)", process.stdout.readline()
        ).groups()
        if link != address:
            STARTUP_LINKS[address] = link
            _OWNER_COOKIES[address] = dict(httpx.get(link, timeout=60, trust_env=False).cookies)
        try:
            yield process, address
        finally:
            STARTUP_LINKS.pop(address, None)
            _OWNER_COOKIES.pop(address, None)
