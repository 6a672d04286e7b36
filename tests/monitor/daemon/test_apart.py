import asyncio
import os
import signal
from functools import partial

import pytest

from monitor.daemon.apart import Apart


async def test_a_job_runs_in_another_process():
    assert await asyncio.wrap_future(Apart().submit(os.getppid)) == os.getpid()


async def test_a_job_that_fails_gives_its_error():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        await asyncio.wrap_future(Apart().submit(partial(divmod, 1, 0)))


def test_cancelling_ends_the_jobs_and_starts_no_more():
    apart = Apart()
    running = apart.submit(signal.pause)
    apart.cancel()
    with pytest.raises(RuntimeError, match="status -9"):
        running.result(60)
    with pytest.raises(TimeoutError):
        apart.submit(os.getppid).result(0.5)


async def test_a_job_gives_way_to_the_daemon_and_is_spared_its_ctrl_c():
    def ask(job):
        return asyncio.wrap_future(Apart().submit(partial(job, 0)))

    assert await ask(os.nice) > os.nice(0)
    assert await ask(os.getsid) == os.getsid(0)  # Linux weighs niceness only within a session
    assert await ask(os.getpgid) != os.getpgid(0)
