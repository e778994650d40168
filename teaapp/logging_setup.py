"""Logging, as the commands and the worker process set it up."""

import logging
import sys

LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"


class _StderrHandler(logging.Handler):
    """Looks `sys.stderr` up for each record, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)


def configure_logging() -> None:
    """Send teaapp's warnings and errors to stderr. Libraries keep their default handlers."""
    logger = logging.getLogger("teaapp")
    if not logger.handlers:
        handler = _StderrHandler(logging.WARNING)
        handler.setFormatter(logging.Formatter(LOG_FORMAT))
        logger.addHandler(handler)
