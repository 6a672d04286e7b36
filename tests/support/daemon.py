"""Running the daemon, in this process or as `dawnwatch run`, with a webhook that records what it is sent.

async def test_a_failure_is_told(site, receiver):
    site.write('[[sources]]\\n…')  # the database, a free port and a channel `ops` are added
    async with site.daemon() as daemon:  # or site.process()
        (message,) = await receiver.wait_for(1)
"""

import asyncio
import inspect
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


async def until(condition, seconds=60, explain=str):
    """The first true value of a plain or async function."""
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"it did not come about in {seconds} s. {explain()}"
        await asyncio.sleep(0.02)


class Clock:
    """The real time, plus whatever it has been stepped by."""

    def __init__(self, start=None):
        self.offset = 0 if start is None else start - time.time()

    def __call__(self):
        return time.time() + self.offset

    def step(self, seconds):
        self.offset += seconds


class Receiver:
    """A webhook. `misbehave`, an async function of the request, may answer in its place by returning a response."""

    def __init__(self):
        self.posts = []  # every message that it took, repeats included
        self.seen = []  # those, and the ones that it read but did not take
        self.pings = 0  # GETs, as of a heartbeat
        self.misbehave = None

    async def __aenter__(self):
        app = web.Application(client_max_size=2**30)
        app.router.add_post("/{path:.*}", self._take)
        app.router.add_get("/{path:.*}", self._ping)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/hook"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    @property
    def messages(self):
        """Each once, as a receiver that honours the id would have them."""
        return list({message["id"]: message for message in self.posts}.values())

    def alerts(self, state=None):
        """Sorted (kind, subject) pairs, one for each time that an alert was in a message."""
        wanted = (message for message in self.messages if state in (None, message["state"]))
        return sorted((alert["kind"], alert["subject"]) for message in wanted for alert in message["alerts"])

    async def wait_for(self, count, seconds=60):
        await until(lambda: len(self.messages) >= count, seconds, lambda: f"It has {self.alerts()}")
        return self.messages

    async def _take(self, request):
        try:
            message = json.loads(await request.read())
        except ConnectionError:  # the sender was killed
            return web.Response(status=400)
        self.seen.append(message)
        if self.misbehave and (response := await self.misbehave(request)) is not None:
            return response
        self.posts.append(message)
        return web.Response(text="ok")

    async def _ping(self, request):
        self.pings += 1
        return web.Response(text="ok")


class Process:
    """`dawnwatch run`. Its log is in a file beside the config."""

    def __init__(self, site, command=(sys.executable, "-m", "monitor"), env=None):
        self.url, self._log = site.url, site.path.with_suffix(".log")
        with self._log.open("ab") as output:
            self.popen = subprocess.Popen(
                [*command, "run", "--config", site.path],
                stdout=output,
                stderr=output,
                env={**os.environ, "OMP_NUM_THREADS": "1", **(env or {})},
            )

    @property
    def log(self):
        return self._log.read_text()

    async def is_ready(self):
        assert self.popen.poll() is None, f"it ended with status {self.popen.returncode}:\n{self.log}"
        try:
            async with aiohttp.request("GET", f"{self.url}/healthz", timeout=aiohttp.ClientTimeout(5)) as response:
                return response.status == 200
        except aiohttp.ClientError, TimeoutError:
            return False

    async def ready(self):
        await until(self.is_ready, 120, lambda: self.log)
        return self

    async def ended(self):
        """Its exit status."""
        await until(lambda: self.popen.poll() is not None, 120, lambda: self.log)
        return self.popen.returncode

    async def stop(self, how=signal.SIGTERM):
        self.popen.send_signal(how)
        return await self.ended()

    async def kill(self):
        await self.stop(signal.SIGKILL)


class Site:
    """A config file, and the means to run it. With `database=None` the daemon runs its own PostgreSQL."""

    def __init__(self, folder, database, hook_url, name="dawnwatch"):
        self.folder, self.database, self.hook_url = folder, database, hook_url
        self.path = folder / f"{name}.toml"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def write(self, text, poll_interval="0.1s"):
        """`text` may begin with top-level keys, and may have its own `[channels.ops]`."""
        head = f'poll_interval = "{poll_interval}"\ndata_dir = "data"\n'
        if self.database:
            head += f'database = "{self.database}"\n'
        if "[channels.ops]" not in text:
            text += f'\n[channels.ops]\nkind = "webhook"\nurl = "{self.hook_url}"\n'
        if "[web]" not in text:
            text += "\n[web]\n"
        text = text.replace("[web]", f'[web]\nlisten = "127.0.0.1:{self.port}"')
        draft = self.path.with_suffix(".new")
        draft.write_text(head + text)
        draft.replace(self.path)
        return self

    def twin(self, name="twin"):
        """Another daemon on the same database, with a port and a file of its own, which is yet to be written."""
        return Site(self.folder, self.database, self.hook_url, name)

    @asynccontextmanager
    async def daemon(self, clock=time.time, *, wait=True, **options):
        """A Daemon in this event loop, once it is ready."""
        from monitor.config import load_config
        from monitor.daemon import Daemon

        daemon = Daemon(load_config(self.path), clock, **options)
        running = asyncio.create_task(daemon.run())
        try:
            await until(lambda: not wait or daemon.health.ready or running.done(), 120)
            if not running.done():
                yield daemon
        finally:
            daemon.stop()
            await running

    @asynccontextmanager
    async def process(self, *, wait=True, **options):
        process = Process(self, **options)
        try:
            yield await process.ready() if wait else process
        finally:
            await process.kill()


async def ticks(daemon, count=3):
    """Wait until the daemon has polled, ticked and delivered, so that a message that has not come is not coming."""
    goal = daemon.health.ticks + count
    await until(lambda: daemon.health.ticks >= goal)

    async def is_delivered():
        return not any(channel.queued for channel in await daemon.dispatcher.health())

    await until(is_delivered)


@pytest.fixture
async def receiver():
    async with Receiver() as hook:
        yield hook


@pytest.fixture
def site(tmp_path, database_url, receiver):
    return Site(tmp_path, database_url, receiver.url)
