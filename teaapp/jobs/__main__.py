"""The app's worker process. It exits when stdin closes, which happens however the app exits."""

import signal
import sys
from pathlib import Path

from teaapp.allocator import exclude_imports_from_collection
from teaapp.logging_setup import configure_logging

with exclude_imports_from_collection():
    from teaapp.jobs.worker import Worker
    from teaapp.storage.workspace import Workspace

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group
    configure_logging()
    worker = Worker(Workspace(Path(sys.argv[1])))
    worker.start()
    sys.stdin.read()
    worker.exit()
