"""Supervising the app's worker process."""

import logging
import subprocess
import sys
from pathlib import Path

import psutil

import teaapp
from teaapp.i18n.errors import explain_error
from teaapp.periodic import start_periodic
from teaapp.storage.repositories import runs
from teaapp.storage.workspace import Workspace

RESTART_DELAY_SECONDS = 1
logger = logging.getLogger(__name__)


def start_worker_supervisor(workspace: Workspace) -> None:
    """Start a worker and restart it if it exits. It exits with this process: see `__main__`."""
    command = [sys.executable, "-m", "teaapp.jobs", str(workspace.directory)]
    # In this directory the worker imports the same teaapp, installed or not.
    package_parent = Path(teaapp.__file__).parent.parent

    def run_worker() -> None:
        try:
            with workspace.begin_write() as connection:
                runs.requeue_orphaned_runs(connection, psutil.pid_exists)
        except Exception as error:  # the worker takes those runs once their heartbeats expire
            logger.warning("Runs were not requeued: %s", error, exc_info=not explain_error(error))
        with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=package_parent) as worker:
            worker.wait()

    start_periodic(run_worker, RESTART_DELAY_SECONDS)
