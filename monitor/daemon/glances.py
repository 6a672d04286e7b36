"""Quick looks at the engine. They wait for no other work, and are taken during the long parts of a tick too."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any


class Glances:
    """Only `ask` may be called outside the engine's thread."""

    def __init__(self) -> None:
        self._waiting: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._is_looking = False

    def ask[T](self, look: Callable[[], T]) -> Future[T]:
        self._waiting.put((look, answer := Future[T]()))
        return answer

    def take_waiting(self) -> None:
        for _ in range(self._waiting.qsize()):
            self._take_next()

    def aside[T](self, job: Callable[[], T]) -> T:
        """Runs `job` in another thread, and takes looks in this one until it ends."""
        if self._is_looking:
            return job()
        with ThreadPoolExecutor(1, thread_name_prefix="aside") as helper:
            running = helper.submit(job)
            running.add_done_callback(lambda _: self._waiting.put(None))
            while not running.done():
                self._take_next()
        return running.result()

    def _take_next(self) -> None:
        if (asked := self._waiting.get()) is None:
            return
        look, answer = asked
        if answer.set_running_or_notify_cancel():
            self._is_looking = True
            try:
                answer.set_result(look())
            except Exception as error:
                answer.set_exception(error)
            finally:
                self._is_looking = False
