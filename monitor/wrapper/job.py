"""Running a job as if nothing stood around it, while keeping the end of its output."""

import os
import select
import selectors
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, NamedTuple

TAIL_BYTES = 4000
_FORWARDED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_LINGER = 0.2  # how long output is still awaited once the job has ended
_CHUNK = 2**16


class Ending(NamedTuple):
    code: int  # as a shell gives it
    message: str  # the tail of its output, and how it ended


def run_job(command: Sequence[str]) -> Ending:
    job: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, _: object) -> None:
        if job is None:
            early.append(number)
        elif not (number in _FROM_KEYBOARD and _is_in_foreground()):  # the terminal has sent it to the job too
            job.send_signal(number)

    for number in _FORWARDED:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, which the job must inherit
            signal.signal(number, forward)
    try:
        job = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, close_fds=False)
    except OSError as error:
        message = f"{command[0]}: {error.strerror}"
        _write(2, f"dawnwatch: {message}\n".encode(errors="replace"))
        return Ending(127 if isinstance(error, FileNotFoundError) else 126, message)
    for missed in early:
        job.send_signal(missed)
    tail = _relay(job).decode(errors="replace").strip()
    code = job.wait()
    how = f"exit code {code}" if code >= 0 else f"killed by signal {-code} ({signal.strsignal(-code)})"
    # On the output's last line, which is the one that a page quotes.
    return Ending(code if code >= 0 else 128 - code, f"{tail} [{how}]".lstrip())


def _relay(job: subprocess.Popen[bytes]) -> bytes:
    assert job.stdout and job.stderr
    outlets: dict[IO[bytes], int] = {job.stdout: 1, job.stderr: 2}
    tail, ended_at = b"", None
    with selectors.DefaultSelector() as selector:
        for pipe in outlets:
            selector.register(pipe, selectors.EVENT_READ, pipe)
        while outlets:
            if ended_at is None and job.poll() is not None:
                ended_at = time.monotonic()
            is_last = ended_at is not None and time.monotonic() > ended_at + _LINGER
            for key, _ in selector.select(_LINGER / 2):
                chunk = os.read(key.fd, _CHUNK)
                tail = (tail + chunk)[-TAIL_BYTES:]
                # Closing the pipe tells the job that its reader has gone, as it would have learned unwrapped.
                if not chunk or not _write(outlets[key.data], chunk):
                    selector.unregister(key.data)
                    del outlets[key.data]
                    key.data.close()
            if is_last:
                break
    # The job has left a process behind that still writes. It must neither be waited for nor lose its output.
    for pipe, outlet in outlets.items():
        with suppress(OSError):
            subprocess.Popen(["cat"], stdin=pipe, stdout=outlet, stderr=subprocess.DEVNULL)
    return tail


def _write(outlet: int, chunk: bytes) -> bool:
    """False if nobody reads it any more."""
    while chunk:
        try:
            chunk = chunk[os.write(outlet, chunk) :]
        except BlockingIOError:
            select.select([], [outlet], [])
        except OSError:
            return False
    return True


def _is_in_foreground() -> bool:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False
