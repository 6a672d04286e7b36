"""Hints to glibc's allocator. With another C library they do nothing."""

import ctypes

_M_ARENA_MAX = -8


def share_between_threads() -> None:
    """By default each thread has its own heap, so what one has freed another must ask the kernel for anew."""
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_M_ARENA_MAX, 1)


def give_back() -> None:
    """It holds on to what has been freed: hundreds of megabytes after a large restore."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
