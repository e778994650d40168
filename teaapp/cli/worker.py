"""`teaapp worker`."""

import time

from teaapp.cli.console import print_line
from teaapp.jobs.worker import Worker
from teaapp.storage.workspace import Workspace


def run_worker() -> None:
    """Execute queued runs until the process is interrupted."""
    workspace = Workspace()
    worker = Worker(workspace)
    worker.start()
    try:
        print_line(f"Watching the queue in {workspace.directory}. Ctrl-C stops.")
        while True:
            time.sleep(60)
    finally:
        worker.exit()
