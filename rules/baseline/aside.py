"""Work that would hold up a daemon's ticks."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import Any

Background = Callable[[Callable[[], Any]], Future[Any]]
"""Runs a job in another process. Only a daemon has one; a replay does everything at once."""


def at_once[T](job: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    _settle(future, job)
    return future


def in_thread[T](job: Callable[[], T]) -> Future[T]:
    """For jobs that spend their time outside Python. Unlike an executor's, the thread does not delay an exit."""
    future: Future[T] = Future()
    Thread(target=_settle, args=(future, job), name="forecast", daemon=True).start()
    return future


def _settle[T](future: Future[T], job: Callable[[], T]) -> None:
    try:
        future.set_result(job())
    except Exception as error:
        future.set_exception(error)
