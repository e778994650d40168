"""Background loops that continue after any exception."""

import logging
import threading
import time
from collections.abc import Callable

logger = logging.getLogger(__name__)


def start_periodic(step: Callable[[], object], interval_seconds: float) -> None:
    """Call `step` in a daemon thread, now and `interval_seconds` after each call ends."""

    def repeat_step() -> None:
        while True:
            try:
                step()
            except Exception:
                logger.exception("%r failed, and runs again in %s s", step, interval_seconds)
            time.sleep(interval_seconds)

    threading.Thread(target=repeat_step, daemon=True).start()
