"""Tuning glibc's allocator and the garbage collector, and recognising a failed allocation."""

import ctypes
import errno
import gc
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -2, -3, -8  # see mallopt(3)
# Native libraries report it only in the text of their own exception types.
_ALLOCATION_FAILURE = re.compile(
    "bad_alloc|(failed to|can't|cannot) allocate|insufficient memory|out of memory"
    "|can't start new thread|pthread_create failed|failed to map segment",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether `error`, or one that caused it, is a failed allocation."""
    return error is not None and (
        isinstance(error, MemoryError)
        or getattr(error, "errno", None) == errno.ENOMEM
        or bool(_ALLOCATION_FAILURE.search(str(error)))
        or is_out_of_memory(error.__cause__ or error.__context__)
    )


def limit_malloc_arenas() -> None:
    """Use one arena. By default each server thread retains megabytes in an arena of its own."""
    _set_malloc_option(_ARENA_MAX, 1)


@contextmanager
def exclude_imports_from_collection() -> Iterator[None]:
    """Pause the garbage collector while the block imports modules, then freeze their objects.

    Imports allocate many objects and little garbage, and scanning them takes a fifth of a short
    command. Raising the thresholds instead would make the server grow: a rendered template is a
    reference cycle, and its values can hold a photo's arrays.
    """
    module_count = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > module_count:
            gc.freeze()
        gc.enable()


def trim_heap() -> None:
    """Return free heap memory to the kernel."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Retain freed memory for reuse. Mapping it again takes a third of a training step's time."""
    _set_malloc_option(_MMAP_THRESHOLD, 32 << 20)  # the maximum
    _set_malloc_option(_TOP_PAD, 256 << 20)
    try:
        yield
    finally:
        _set_malloc_option(_TOP_PAD, 128 << 10)  # the default
        trim_heap()


def _set_malloc_option(option: int, value: int) -> None:
    if _GLIBC:
        _GLIBC.mallopt(option, value)
