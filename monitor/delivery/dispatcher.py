"""Watches the outbox, and keeps a lane at work on each channel that has messages."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from tenacity import AsyncRetrying, retry_if_exception, stop_after_attempt, wait_exponential

from monitor.ack_links import AckLinks
from monitor.delivery.fallback import fall_back, own_message
from monitor.delivery.lane import Lane, Shared
from monitor.delivery.outlets import Outlets
from monitor.delivery.pacing import CLOCK_SKEW
from monitor.store import outbox_queue
from monitor.store.connections import DATABASE_ERRORS, Pool, describe
from monitor.store.outbox_queue import Backlog
from monitor.store.outbox_reports import ChannelHealth, channel_health
from notifiers.channels.base import DeliveryError, RefusedError
from notifiers.message import Message, State
from rules.model import MINUTE
from rules.words import format_duration

if TYPE_CHECKING:
    from monitor.config import Config

log = logging.getLogger(__name__)

FALLBACK_AFTER = 2 * MINUTE
# What channels get to catch up in after a start or a database outage, and other daemons to read a new config in.
GRACE = 15
_IDLE_LOOK = 3  # seconds between looks for what a daemon that died has left behind
_BUSY_LOOK = 1
_LAST_SENDS = 3  # seconds that sends in flight get at a stop
_REFUSAL_COUNTS_FOR = 10 * MINUTE


class Dispatcher:
    def __init__(self, pool: Pool, config: Config, clock: Callable[[], float], lease: float = 6) -> None:
        self.links = AckLinks(pool, config.name, clock)
        self._woken = asyncio.Event()
        self._shared = Shared(pool, config, clock, Outlets(config), self.links, lease, self.wake)
        self._lanes: dict[str, Lane] = {}
        self._sending: dict[str, asyncio.Task[None]] = {}
        self._falling_back: dict[str, asyncio.Task[None]] = {}
        self._asked_again: set[str] = set()  # channels that had messages while their lane was at work
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._keeps_time = False  # under `flush` the clock may stand still, and a timer would wake it for ever
        self._able_since: float | None = None  # None while the database is away

    def wake(self, committed: Sequence[Message] = ()) -> None:
        """After a commit. Given its messages, a large one is spared the way back from the database."""
        if committed:
            self._shared.fresh = {message.id: message for message in committed}
        self._woken.set()

    def reconfigure(self, config: Config) -> None:
        self._shared.outlets.reconfigure(config)
        self._shared.config = config
        self.wake()

    async def run(self) -> None:
        """Until `stop`."""
        self._keeps_time = True
        while not self._shared.stopping:
            self._woken.clear()
            try:
                queued = await self._look()
            except DATABASE_ERRORS as error:
                if self._able_since is not None:
                    log.warning("delivery waits for the database: %s", describe(error))
                self._able_since, queued = None, True
            with suppress(TimeoutError):
                async with asyncio.timeout(_BUSY_LOOK if queued else _IDLE_LOOK):
                    await self._woken.wait()

    async def flush(self) -> None:
        """Deliver all that is due, in place of `run`."""
        self.wake()
        while self._woken.is_set():
            self._woken.clear()
            await self._look()
            await asyncio.gather(*self._tasks())

    async def stop(self) -> None:
        """A send that is cut short is made again, under its id, by the next daemon."""
        self._shared.stopping, self._keeps_time = True, False
        self.wake()
        for timer in self._timers.values():
            timer.cancel()
        if tasks := self._tasks():
            _, unfinished = await asyncio.wait(tasks, timeout=_LAST_SENDS)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
        await self._shared.outlets.close()

    async def health(self) -> list[ChannelHealth]:
        shared = self._shared
        kinds = {name: settings.kind for name, settings in shared.config.channels.items()}
        return await channel_health(shared.pool, shared.config.name, kinds, shared.clock())

    async def problems(self) -> list[str]:
        """Why delivering is not healthy, if it is not."""
        problems = []
        for channel in await self.health():
            if channel.oldest_age >= FALLBACK_AFTER:
                waited = format_duration(channel.oldest_age)
                problems.append(f"channel {channel.name}: a message has waited {waited}: {channel.error}".strip(": "))
            elif not channel.healthy and 0 <= self._shared.clock() - (channel.refused_at or 0) < _REFUSAL_COUNTS_FOR:
                problems.append(f"channel {channel.name} refuses messages: {channel.error}")
        return problems

    async def announce(
        self,
        people_by_channel: Mapping[str, tuple[str, ...]],
        kind: str,
        subject: str,
        text: str,
        state: State = "firing",
    ) -> bool:
        """Say something of Dawnwatch itself, with no database. True if any channel took it."""

        async def tell(channel: str, people: tuple[str, ...]) -> bool:
            message = own_message(channel, people, state, kind, subject, text, self._shared.clock())
            thrice = AsyncRetrying(
                retry=retry_if_exception(_may_pass),
                stop=stop_after_attempt(3),
                wait=wait_exponential(),
                reraise=True,
            )
            try:
                await thrice(self._shared.outlets.by_name[channel].send, message)
            except DeliveryError as error:
                log.error("channel %s did not take the message about %s: %s", channel, kind, error)
                return False
            return True

        channels = self._shared.config.channels
        wanted = [
            tell(name, people)
            for name, people in people_by_channel.items()
            if name in channels and (state == "firing" or channels[name].method != "phone")
        ]
        return any(await asyncio.gather(*wanted))

    async def _look(self) -> bool:
        """Start whatever work the outbox has. True if anything is queued."""
        shared = self._shared
        now = shared.clock()
        backlogs = await outbox_queue.survey(shared.pool, shared.config.name, now)
        if shared.stopping:
            return False
        self._able_since = now if self._able_since is None else min(self._able_since, now)
        for backlog in backlogs:
            channel = backlog.channel
            if backlog.ready and channel in shared.outlets.by_name:
                self._asked_again.add(channel)
                _start(self._sending, channel, partial(self._send, channel))
            if backlog.newest > now + CLOCK_SKEW or (
                now - self._able_since >= GRACE and self._is_overdue(backlog, now)
            ):
                _start(self._falling_back, channel, partial(self._fall_back, channel))
        if not backlogs and not self._woken.is_set():
            shared.fresh.clear()
        await shared.outlets.close_replaced()
        return any(backlog.ready for backlog in backlogs)

    async def _send(self, channel: str) -> None:
        if channel not in self._lanes:
            self._lanes[channel] = Lane(channel, self._shared)
        wait = None
        while channel in self._asked_again:
            self._asked_again.remove(channel)
            wait = await self._lanes[channel].drain()
        if timer := self._timers.pop(channel, None):
            timer.cancel()
        if wait is not None and self._keeps_time:
            self._timers[channel] = asyncio.get_running_loop().call_later(wait, self.wake)

    def _patience(self, channel: str) -> float:
        """A channel that was removed before this daemon started cannot be tried at all."""
        return FALLBACK_AFTER if channel in self._shared.outlets.by_name else GRACE

    def _is_overdue(self, backlog: Backlog, now: float) -> bool:
        oldest = backlog.oldest_alone if backlog.channel in self._shared.config.channels else backlog.oldest
        return oldest is not None and now - oldest >= self._patience(backlog.channel)

    async def _fall_back(self, channel: str) -> None:
        """Beside the lane, which may be waiting on a service that hangs."""
        now, channels = self._shared.clock(), self._shared.config.channels
        removed = channel not in channels
        async with self._shared.transaction(channel) as queue:
            await queue.redate_rows(now)
            overdue = await queue.overdue(now - self._patience(channel), again=removed)
            for row in overdue:
                await fall_back(queue, row, channels, now)
                if removed:
                    await queue.finish(row, "rerouted", now, "the channel is no longer in the config")
        if overdue:
            self.wake()

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [task for task in (*self._sending.values(), *self._falling_back.values()) if not task.done()]


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, DeliveryError) and not isinstance(error, RefusedError) and not error.retry_after


def _start(tasks: dict[str, asyncio.Task[None]], channel: str, work: Callable[[], Awaitable[None]]) -> None:
    """Unless it is running. If it fails, the next look starts it again."""

    async def guarded() -> None:
        try:
            await work()
        except DATABASE_ERRORS as error:
            log.warning("channel %s waits for the database: %s", channel, describe(error))
        except Exception:
            log.exception("channel %s: delivery failed, and will be tried again", channel)

    if channel not in tasks or tasks[channel].done():
        tasks[channel] = asyncio.create_task(guarded(), name=f"deliver to {channel}")
