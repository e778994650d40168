"""Submitting, awaiting and cancelling runs."""

import threading
import time
from collections.abc import Callable

from teaapp.i18n.messages import check_choice
from teaapp.networks.registry import ARCHITECTURES
from teaapp.storage.repositories import runs
from teaapp.storage.repositories.runs import Run
from teaapp.storage.repositories.tasks import get_task, lock_task
from teaapp.storage.workspace import Workspace

RUN_POLL_SECONDS = 0.05


def request_training(
    workspace: Workspace,
    task_name: str,
    *,
    full: bool = False,
    arch: str | None = None,
    epochs: int | None = None,
) -> Run:
    """Enqueue head training, or fine-tuning if `full`, `arch` or `epochs` is given."""
    if arch is not None:
        check_choice([arch], ARCHITECTURES)  # fail here, not in the worker
    with workspace.begin_write() as connection:
        kind: runs.RunKind = "full" if full or arch or epochs else "quick"
        return runs.enqueue_run(connection, lock_task(connection, task_name), kind, arch, epochs)


def request_review(workspace: Workspace, task_name: str) -> Run:
    """Enqueue a run that updates the task's suggestions."""
    with workspace.begin_write() as connection:
        return runs.enqueue_run(connection, get_task(connection, task_name), "review")


def wait_for_run(
    workspace: Workspace, run: Run, on_poll: Callable[[Run], None] = lambda _: None
) -> Run:
    """Return the finished run, executing it in this process unless a worker claims it first.

    `on_poll` receives the run's state after each poll. KeyboardInterrupt cancels the run.
    """
    # Imported lazily: scipy would add 40 MB and start-up time to the app.
    from teaapp.jobs.runner import execute_run
    from teaapp.jobs.worker import claim_next_run

    thread: threading.Thread | None = None
    try:
        while run.is_active:
            if not (thread and thread.is_alive()) and (
                claimed_run := claim_next_run(workspace, run.kind, run.task_name)
            ):
                thread = threading.Thread(target=execute_run, args=(workspace, claimed_run))
                thread.start()
            time.sleep(RUN_POLL_SECONDS)
            with workspace.begin_read() as connection:
                run = runs.get_run(connection, run.id)
            on_poll(run)
    except KeyboardInterrupt:
        cancel_training(workspace, run.task_name, run.kind)
        raise
    finally:
        if thread:
            thread.join()
    return run


def cancel_training(workspace: Workspace, task_name: str, kind: runs.RunKind = "full") -> None:
    """Cancel the task's queued and running runs of `kind`."""
    with workspace.begin_write() as connection:
        runs.cancel_runs(connection, get_task(connection, task_name), kind)
