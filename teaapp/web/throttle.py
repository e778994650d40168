"""Exponential back-off for sign-in attempts."""

import math
import time
from collections import OrderedDict

MAX_DELAY_SECONDS = 300
RESET_SECONDS = 3600  # without an attempt, after which a key's count starts again
MAX_TRACKED_KEYS = 10_000


class Throttle:
    """After `free_attempt_count` attempts with a key, each must wait twice as long as the last."""

    def __init__(self, free_attempt_count: int) -> None:
        self._free_attempt_count = free_attempt_count
        self._attempts: OrderedDict[str, tuple[int, float]] = OrderedDict()  # count, last time

    def get_wait_seconds(self, key: str) -> int:
        attempt_count, last_time = self._attempts.get(key, (0, 0))
        if attempt_count < self._free_attempt_count:
            return 0
        exponent = min(attempt_count - self._free_attempt_count + 1, 20)
        return max(0, math.ceil(last_time + min(2**exponent, MAX_DELAY_SECONDS) - time.monotonic()))

    def record_attempt(self, key: str) -> None:
        attempt_count, last_time = self._attempts.pop(key, (0, 0))
        if time.monotonic() - last_time >= RESET_SECONDS:
            attempt_count = 0
        self._attempts[key] = attempt_count + 1, time.monotonic()
        if len(self._attempts) > MAX_TRACKED_KEYS:
            self._attempts.popitem(last=False)

    def reset(self, key: str) -> None:
        self._attempts.pop(key, None)
