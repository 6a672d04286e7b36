"""Training runs in a process of its own, which takes its memory and its share of the GIL away with it."""

import asyncio
import pickle
import sys
from collections.abc import Callable
from concurrent.futures import Future
from subprocess import PIPE
from typing import Any, TypeVar

T = TypeVar("T")

_PROGRAM = """
import os, pickle, sys
os.nice(10)
results, sys.stdout = sys.stdout.buffer, sys.stderr
pickle.dump(pickle.load(sys.stdin.buffer)(), results)
"""


class Apart:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._running: set[Future[Any]] = set()
        self._is_cancelled = False

    def submit(self, job: Callable[[], T]) -> Future[T]:
        """From any thread. The job and its result must pickle."""
        if self._is_cancelled:  # a tick may outlive the event loop
            return Future()
        future = asyncio.run_coroutine_threadsafe(_run(job), self._loop)
        self._running.add(future)
        future.add_done_callback(self._running.discard)
        return future

    def cancel(self) -> None:
        self._is_cancelled = True
        for future in list(self._running):
            future.cancel()


async def _run(job: Callable[[], T]) -> T:
    request = await asyncio.to_thread(pickle.dumps, job)
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-c", _PROGRAM, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
    )
    try:
        answer, errors = await process.communicate(request)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        last_words = errors.decode(errors="replace").strip().rpartition("\n")[2]
        raise RuntimeError(last_words or f"its process ended with status {process.returncode}")
    result: T = await asyncio.to_thread(pickle.loads, answer)
    return result
