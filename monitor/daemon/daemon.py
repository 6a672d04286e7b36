"""The daemon as a whole: every one serves and delivers, and the one with the lease also evaluates."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress

from aiohttp import web

from monitor.config import Config
from monitor.daemon import garbage, watchdog
from monitor.daemon.evaluator import Evaluator
from monitor.daemon.forwarding import forward_from_standby
from monitor.daemon.health import Health
from monitor.daemon.reloading import ConfigFile
from monitor.daemon.tasks import cancel, until_one_ends, wait_for
from monitor.delivery import Dispatcher
from monitor.engine import Engine
from monitor.errors import UnavailableError, UserError
from monitor.outcome import Announce, Command
from monitor.sources.base import Source
from monitor.store.connections import DATABASE_ERRORS
from monitor.store.database import Store, open_store
from monitor.store.lease import LEASE_SECONDS, FencedError, Lease
from monitor.web.app import make_app

log = logging.getLogger(__name__)

DRAIN_SECONDS = 3
START_WAIT = 5
SETTLE_WAIT = 0.1


class Daemon:
    store: Store
    dispatcher: Dispatcher
    _lease: Lease

    def __init__(
        self, config: Config, clock: Callable[[], float] = time.time, *, lease_seconds: float = LEASE_SECONDS
    ) -> None:
        self.config = config
        self.clock = clock
        self.health = Health()
        self.address = ""  # where other daemons reach this one
        self._lease_seconds = lease_seconds
        self._file = ConfigFile(config.path)
        self._evaluator: Evaluator | None = None
        self._stopping = asyncio.Event()
        self._settling: set[asyncio.Task[None]] = set()

    @property
    def sources(self) -> Mapping[str, Source]:
        return self._evaluator.sources if self._evaluator else {}

    async def read[T](self, look: Callable[[Engine], T]) -> T:
        """Call a quick `look` in the engine's thread: between ticks, or while one waits for its forecast."""
        return await (await self._evaluating()).worker.glance(look)

    async def work_out[T](self, look: Callable[[Engine], T]) -> T:
        """For a `look` that forecasts, and so takes its turn between ticks."""
        return await (await self._evaluating()).worker.read(look)

    async def command(self, command: Command) -> None:
        """Returns once a tick has taken it and is committed."""
        await (await self._evaluating()).inbox.commit(command)

    async def settle(self) -> None:
        """Bring the store's tables up to the last tick, unless a flood of changes would make that a long wait."""

        async def settle() -> None:
            with suppress(*DATABASE_ERRORS):  # the caller's own query will say
                await self.store.settle()

        task = asyncio.create_task(settle(), name="settle")
        self._settling.add(task)
        task.add_done_callback(self._settling.discard)
        await asyncio.wait([task], timeout=SETTLE_WAIT if self.store.backlog > 1000 else 5)

    async def started(self) -> None:
        """Wait a little for a daemon that is starting to become the evaluator or a standby."""
        await wait_for(self.health.has_role, START_WAIT)

    def reload(self) -> None:
        self._file.asked.set()

    def stop(self) -> None:
        self._stopping.set()

    async def run(self) -> None:
        """Until `stop`. Raises UserError if it cannot start."""
        for warning in self.config.warnings(self.clock()):
            log.warning("%s", warning)
        async with open_store(self.config, as_daemon=True) as self.store, AsyncExitStack() as stack:
            # A pool of its own, so that no page waits behind the console's queries.
            delivery_pool = await self.store.new_pool(3)
            stack.callback(delivery_pool.terminate)
            self.dispatcher = Dispatcher(delivery_pool, self.config, self.clock)
            self._lease = Lease(self.store, self._lease_seconds)
            stack.push_async_callback(cancel, self._settling)
            stack.push_async_callback(self._resign)
            await self._serve(stack)
            await until_one_ends(
                stop=self._drain_when_asked(),
                evaluate=self._evaluate_when_elected(),
                deliver=self._deliver(),
                reload=self._reload_forever(),
                heartbeat=watchdog.beat_forever(self),
                database=watchdog.tell_of_outages(self, "database", lambda: self.health.database_error),
                evaluation=watchdog.tell_of_outages(self, "evaluation", lambda: self.health.evaluation_error),
                **({"postgres": self.store.embedded.keep_running()} if self.store.embedded else {}),
            )
        log.info("stopped")

    async def _serve(self, stack: AsyncExitStack) -> None:
        settings, app = self.config.web, make_app(self)
        forward_from_standby(app, self)
        # No access log: an acknowledgement link is a secret.
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, settings.host, settings.port).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise UnavailableError(f"cannot listen on {settings.listen} (`web.listen`): {cause}") from None
        host, port = runner.addresses[0][:2]
        host = "{self}" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        self.address = f"http://{host}:{port}"
        log.info("the console is at %s", settings.base_url)

    async def _deliver(self) -> None:
        delivering = asyncio.create_task(self.dispatcher.run(), name="dispatcher")
        try:
            await asyncio.shield(delivering)
        finally:
            await self.dispatcher.stop()
            await cancel([delivering])

    async def _drain_when_asked(self) -> None:
        await self._stopping.wait()
        log.info("stopping")
        if self._evaluator:
            await self._evaluator.drain(DRAIN_SECONDS)

    async def _resign(self) -> None:
        with suppress(*DATABASE_ERRORS):
            await self._lease.release()

    async def _evaluate_when_elected(self) -> None:
        pause = 0.0
        while True:
            await self._stand_by()
            ticks_before = self.health.ticks
            try:
                await self._serve_a_term()
            except FencedError as error:
                log.warning("no longer the evaluator: %s", error)
            except UserError:
                raise
            except Exception as error:
                self.health.evaluation_error = f"unexpected {type(error).__name__}: see the daemon's log"
                # Whatever state the engine is in, the store holds a sound one.
                pause = 0.1 if self.health.ticks > ticks_before + 10 else min(2 * pause + 0.1, 30)
                log.exception("evaluation failed, and starts again from the store")
            await self._resign()
            await asyncio.sleep(pause)
            garbage.collect_everything()

    async def _serve_a_term(self) -> None:
        self._evaluator = Evaluator(self.config, self.store, self._lease, self.health, self.clock, self.dispatcher.wake)
        try:
            await until_one_ends(term=self._evaluator.run(), lease=self._renew_forever())
        finally:
            self._evaluator = None
            self.health.become("starting")

    async def _stand_by(self) -> None:
        lease, health = self._lease, self.health
        while not await health.persist("lease", lambda: lease.try_to_take(self.address)):
            if health.role != "standby" or health.evaluator != lease.address:
                log.info("standing by: the evaluator is at %s", lease.address)
            health.become("standby", lease.address)
            health.evaluation_error = ""
            await asyncio.sleep(lease.seconds / 16)
        if health.role == "standby":
            log.info("taking over as the evaluator")
        health.become("starting")

    async def _renew_forever(self) -> None:
        while True:
            await asyncio.sleep(self._lease.seconds / 4)
            await self.health.persist("lease", self._lease.renew)

    async def _evaluating(self) -> Evaluator:
        if self.health.role == "starting":
            await self.started()
        if self._evaluator is None or self.health.role != "evaluator":
            state = "still starting" if self.health.role == "starting" else "a standby"
            raise UnavailableError(f"this daemon is {state}: try again")
        return self._evaluator

    async def _reload_forever(self) -> None:
        while True:
            await self._file.changed()
            try:
                config = await self._file.load(self.config)
                warnings, known = config.warnings(self.clock()), self.config.warnings(self.clock())
            except Exception as error:
                self._reject(str(error) if isinstance(error, UserError) else f"unexpected {type(error).__name__}")
                continue
            log.info("reloaded %s", config.path)
            for warning in warnings:
                if warning not in known:
                    log.warning("%s", warning)
            self.config, self.health.config_error = config, ""
            self.dispatcher.reconfigure(config)
            if self._evaluator:
                self._evaluator.reconfigure(config)

    def _reject(self, cause: str) -> None:
        log.error("the new config is refused, and the last good one stays in force: %s", cause)
        if self._evaluator and cause != self.health.config_error:
            self._evaluator.inbox.put(Announce("config_rejected", self.config.path.name, cause))
        self.health.config_error = cause
