"""The callback through which long operations report progress."""

from collections.abc import Callable

ProgressCallback = Callable[[float], None]  # takes a fraction from 0 to 1; may raise to cancel


def ignore_progress(_fraction: float) -> None:
    """Do nothing. This is the default `ProgressCallback`."""
