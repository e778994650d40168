"""The worker, which polls the queue and executes runs."""

import logging
import os
import threading
import time
from typing import NoReturn

from teaapp.i18n.messages import UserError
from teaapp.jobs.runner import execute_run
from teaapp.storage.repositories import runs
from teaapp.storage.repositories.runs import Run, RunKind
from teaapp.storage.workspace import Workspace

POLL_INTERVAL_SECONDS = 0.2
RETRY_DELAY_SECONDS = 5
WORKER_NICENESS = 10
logger = logging.getLogger(__name__)


def claim_next_run(workspace: Workspace, kind: RunKind, task_name: str | None = None) -> Run | None:
    """Claim the next run of `kind`, optionally of one task, or return None if there is none."""
    with workspace.begin_read() as connection:  # an idle worker takes no write lock
        if not runs.list_claimable_runs(connection, kind, task_name):
            return None
    with workspace.begin_write() as connection:
        return runs.claim_run(connection, kind, task_name)


class Worker:
    """Runs one thread per kind of run, so that head training never waits for fine-tuning."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._claimed_runs: dict[RunKind, Run] = {}

    def start(self) -> None:
        """Lower the process's priority and start the polling threads."""
        if hasattr(os, "nice"):
            os.nice(WORKER_NICENESS)  # the web app has priority; threads inherit this
        for kind in runs.RUN_KINDS:
            threading.Thread(target=self._poll_queue, args=(kind,), daemon=True).start()

    def exit(self) -> NoReturn:
        """Requeue unfinished runs, and exit the process without waiting for them."""
        try:
            with self._workspace.begin_write() as connection:
                for run in list(self._claimed_runs.values()):
                    runs.release_run(connection, run)
        finally:
            os._exit(0)

    def _poll_queue(self, kind: RunKind) -> None:
        while True:
            try:
                while run := claim_next_run(self._workspace, kind):
                    self._claimed_runs[kind] = run
                    execute_run(self._workspace, run)
            except Exception as error:
                is_expected = isinstance(error, UserError | OSError)
                logger.warning("The worker will try again. %s", error, exc_info=not is_expected)
                time.sleep(RETRY_DELAY_SECONDS)
            time.sleep(POLL_INTERVAL_SECONDS)
