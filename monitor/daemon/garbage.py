"""Python's cycle collector stops every thread while it walks what it is shown, so it is shown little at a time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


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


def collect_everything() -> None:
    """Between two terms, so that the last engine goes before the next is restored."""
    gc.unfreeze()
    gc.collect()
