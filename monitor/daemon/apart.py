"""Training runs in a process of its own, which takes its memory and its share of the GIL away with it."""

import pickle
import sys
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from subprocess import PIPE, Popen

from rules.baseline.aside import in_thread

_PROGRAM = """
import os, pickle, sys
os.nice(10)
results, sys.stdout = sys.stdout.buffer, sys.stderr
pickle.dump(pickle.load(sys.stdin.buffer)(), results)
"""


class Apart:
    def __init__(self) -> None:
        self._running: set[Popen[bytes]] = set()
        self._is_cancelled = False

    def submit[T](self, job: Callable[[], T]) -> Future[T]:
        """From any thread. The job and its result must pickle."""
        if self._is_cancelled:  # a tick may outlive the term
            return Future()
        command = sys.executable, "-P", "-c", _PROGRAM
        # A group of its own keeps Ctrl-C from it. In a session of its own, Linux would disregard that it is nice.
        process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, process_group=0)
        self._running.add(process)
        return in_thread(partial(self._run, job, process))

    def cancel(self) -> None:
        self._is_cancelled = True
        for process in list(self._running):
            process.kill()

    def _run[T](self, job: Callable[[], T], process: Popen[bytes]) -> T:
        assert process.stdin
        try:
            with suppress(BrokenPipeError):  # its last words say why
                # Straight into the pipe: copying a long history first would hold the GIL, and so the event loop.
                pickle.dump(job, process.stdin, protocol=5)
        finally:
            answer, errors = process.communicate()
            self._running.discard(process)
        if process.returncode:
            last_words = errors.decode(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(last_words or f"its process ended with status {process.returncode}")
        result: T = pickle.loads(answer)
        return result
