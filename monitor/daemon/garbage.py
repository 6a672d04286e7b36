"""Python's cycle collector stops every thread while it walks what it is shown, so it is shown little at a time."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """By default glibc gives each thread its own, so what one has freed another must ask the kernel for anew."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_M_ARENA_MAX, 1)


def collect_in_small_steps() -> None:
    """Few of our objects form cycles, so a full collection can be rare."""
    gc.set_threshold(10_000, 3, 1000)


@contextmanager
def paused() -> Iterator[None]:
    """Around short work that makes many objects and drops them again."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def overlook_what_exists() -> None:
    """Once the engine is restored: most of it lives as long as the term does."""
    gc.freeze()


def give_back() -> None:
    """glibc holds on to what has been freed: hundreds of megabytes after a large restore."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def collect_everything() -> None:
    """Between two terms, so that the last engine goes before the next is restored."""
    gc.unfreeze()
    gc.collect()
