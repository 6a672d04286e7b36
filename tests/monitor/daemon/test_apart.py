import asyncio
import os
from functools import partial

import pytest

from monitor.daemon.apart import Apart


async def test_a_job_runs_in_another_process():
    assert await asyncio.wrap_future(Apart().submit(os.getppid)) == os.getpid()


async def test_a_job_that_fails_gives_its_error():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        await asyncio.wrap_future(Apart().submit(partial(divmod, 1, 0)))


async def test_a_tick_that_outlives_the_daemon_starts_no_job():
    apart = Apart()
    apart.cancel()
    apart.submit(os.getppid)
    await asyncio.sleep(0)
    assert asyncio.all_tasks() == {asyncio.current_task()}
