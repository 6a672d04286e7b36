"""One term as the evaluator: restore, then decide, commit and act, until the lease is lost or the daemon stops."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial
from math import inf

from prometheus_client import Histogram

from monitor.config import Config
from monitor.daemon import garbage, heap
from monitor.daemon.automations import Enforcer
from monitor.daemon.feed import Feed
from monitor.daemon.health import Health
from monitor.daemon.inbox import Inbox
from monitor.daemon.tasks import until_one_ends, wait_for
from monitor.daemon.upkeep import Upkeep
from monitor.daemon.worker import Worker
from monitor.errors import UserError
from monitor.sources.base import Context, Source
from monitor.store import saved, ticks
from monitor.store.connections import Link
from monitor.store.database import Store
from monitor.store.lease import Lease
from notifiers.message import Message
from rules.model import DAY, MINUTE, Changes

log = logging.getLogger(__name__)

HISTORY_DAYS = 30
FRESH_POLL_WAIT = 3
FIRST_POLL_WAIT = 20
COMMIT_SECONDS = 15
SLOWEST_RECORDS_A_SECOND = 2000
PROBLEMS_AFTER_CHANGE = 10
PROBLEMS_EVERY = 5 * MINUTE
TICK_SECONDS = Histogram("dawnwatch_tick_seconds", "The time that a tick takes, with its commit.")


class Evaluator:
    def __init__(
        self,
        config: Config,
        store: Store,
        lease: Lease,
        health: Health,
        clock: Callable[[], float],
        wake_delivery: Callable[[Sequence[Message]], None],
    ) -> None:
        self.config = config
        self.inbox = Inbox()
        self.worker = Worker()
        self._store, self._epoch, self._health, self._clock = store, lease.epoch, health, clock
        self._wake_delivery = wake_delivery
        self._link = Link(store.connect)
        self._upkeep = Upkeep(store, health, clock, lambda: self.config)
        self._enforcer = Enforcer(store, lease, health, self.inbox, clock, lambda: self.sources, self._is_enforced)
        self._feeds: dict[str, Feed] = {}
        self._bookmarks: dict[str, ticks.Bookmark] = {}  # of the sources that are not open
        self._fed_by: Config | None = None
        self._committed = 0
        self._has_ticked = asyncio.Event()
        self._problems_due = -inf

    @property
    def sources(self) -> dict[str, Source]:
        return {name: feed.source for name, feed in self._feeds.items() if feed.source}

    def reconfigure(self, config: Config) -> None:
        self.config = config
        self.inbox.put(None)

    async def run(self) -> None:
        """Raises FencedError once another daemon evaluates."""
        try:
            await self._health.persist("restore", self._restore)
            # Once any source has been read, a wrong password for one must not stop the watch on the others.
            is_first_start = not self._bookmarks and not self._health.ticks
            await self._open_feeds(self.config)
            for feed in self._feeds.values():
                feed.on_trial = is_first_start
            await until_one_ends(
                ticks=self._tick_forever(),
                automations=self._enforcer.run(),
                upkeep=self._upkeep.run(self._has_ticked),
                history=self._load_history(),
            )
        finally:
            self.inbox.close()
            self.worker.close()
            self._link.close()
            await asyncio.gather(*(feed.close() for feed in self._feeds.values()))

    async def drain(self, seconds: float) -> None:
        """Before a clean stop: record the terminations in flight, and commit what has been handed in."""
        if self._health.role == "evaluator":
            await self._enforcer.drain(seconds)
            await asyncio.wait([self.inbox.put(None)], timeout=seconds)

    async def _restore(self) -> None:
        handover = await saved.handover(self._store)
        await self.worker.load(self.config, self._store, handover.ticked_at)
        self._committed, self._bookmarks = handover.tick, handover.bookmarks
        for run, results in handover.untold_runs:
            self._enforcer.add(run, results)

    async def _load_history(self) -> None:
        await self._has_ticked.wait()  # the first pages go first
        garbage.overlook_what_exists()
        await asyncio.to_thread(heap.give_back)
        await self._health.persist("history", partial(self.worker.load_history, self._store))
        await asyncio.Future()  # to return would end the term

    async def _tick_forever(self) -> None:
        loop = asyncio.get_running_loop()
        started, last_tick = loop.time(), -inf
        while True:
            config = self.config
            await self._open_feeds(config)
            # After a start, an outage or a step of the clock, what is known is old. Judged as it stands, it would
            # show sources as down and work as late.
            if abs(self._clock() - last_tick) > config.poll_interval + MINUTE:
                await self._poll_afresh(since=0 if last_tick == -inf else loop.time())
            self._refuse_hopeless_start()
            polled = [feed.polled_from > -inf for feed in self._feeds.values()]
            last_tick = await self._tick(config)
            if not self._health.polled and (all(polled) or (any(polled) and loop.time() - started > FIRST_POLL_WAIT)):
                self._health.polled, self._health.evaluation_error = True, ""
                self._problems_due = -inf
            await self._note_problems()
            # A little longer than the sources' interval, so that their polls set the pace.
            await wait_for(self.inbox.has_mail, config.poll_interval * 1.1)

    async def _tick(self, config: Config) -> float:
        loop, health = asyncio.get_running_loop(), self._health
        began, letters = loop.time(), self.inbox.take()
        contents = [letter.content for letter in letters if letter.content is not None]
        changes = [content for content in contents if isinstance(content, Changes)]
        commands = [content for content in contents if not isinstance(content, Changes)]
        tick = await self.worker.tick(config, self._clock, changes, commands)
        tick.bookmarks = {name: mark for letter in letters for name, mark in letter.bookmarks.items()}
        # The engine is now ahead of the store, so it gets no other tick until this one is in.
        await health.persist("commit", partial(self._commit, tick))
        self._committed += 1

        if tick.messages or tick.silenced:
            self._wake_delivery(tick.messages)
        for run in tick.runs:
            self._enforcer.add(run)
        self._upkeep.note(tick)
        if any(entry.kind.endswith("nodes") for entry in tick.entries):
            self._problems_due = min(self._problems_due, loop.time() + PROBLEMS_AFTER_CHANGE)
        health.become("evaluator")
        health.ticks, health.ticked_at = health.ticks + 1, tick.at
        health.tick_seconds = loop.time() - began
        TICK_SECONDS.observe(health.tick_seconds)
        log.debug(
            "tick: %d inputs, %d messages, %.0f ms", len(contents), len(tick.messages), 1000 * health.tick_seconds
        )
        self.inbox.answer()
        self._has_ticked.set()
        return tick.at

    async def _commit(self, tick: ticks.Tick) -> None:
        # A connection that has gone silent is given up soon, but a large commit gets the time that it needs.
        async with self._link.transaction(within=COMMIT_SECONDS + tick.size / SLOWEST_RECORDS_A_SECOND) as connection:
            await ticks.write(connection, self._store.name, self._epoch, self._committed + 1, tick)

    async def _poll_afresh(self, since: float) -> None:
        feeds, loop = self._feeds.values(), asyncio.get_running_loop()
        if since:
            for feed in feeds:
                feed.hurry()
        deadline = loop.time() + FRESH_POLL_WAIT
        while any(feed.polled_from < since for feed in feeds) and loop.time() < deadline:
            self.inbox.has_mail.clear()
            await wait_for(self.inbox.has_mail, deadline - loop.time())

    def _refuse_hopeless_start(self) -> None:
        for name, feed in self._feeds.items():
            if feed.rejection:
                raise UserError(f'source "{name}": {feed.rejection}')

    async def _open_feeds(self, config: Config) -> None:
        """A source whose settings are unchanged is left running."""
        if config is self._fed_by:
            return
        wanted = {settings.name: settings for settings in config.sources}
        for name, feed in list(self._feeds.items()):
            feed.interval = config.poll_interval
            if feed.settings != wanted.get(name) or (self._fed_by and self._fed_by.timezone != config.timezone):
                await self._feeds.pop(name).close()
                if feed.bookmark:
                    self._bookmarks[name] = feed.bookmark
        if gone := self._bookmarks.keys() - wanted.keys():
            self.inbox.put(None, dict.fromkeys(gone))
        for name in wanted.keys() - self._feeds.keys():
            context = Context(
                config.timezone,
                self._clock,
                unfinished=partial(self.worker.unfinished, name),
                graph=partial(self.worker.graph, name),
            )
            feed = Feed(wanted[name], context, self.inbox, self._bookmarks.get(name), config.poll_interval)
            feed.start(min(HISTORY_DAYS, config.retention / DAY), self._upkeep.caught_up)
            self._feeds[name] = feed
        self._health.sources = {name: self._feeds[name].health for name in wanted}
        self._bookmarks, self._fed_by, self._problems_due = {}, config, -inf

    def _is_enforced(self, name: str) -> bool:
        return any(item.name == name and item.mode == "enforce" for item in self.config.automations)

    async def _note_problems(self) -> None:
        now, health = asyncio.get_running_loop().time(), self._health
        if not health.polled or now < self._problems_due:
            return
        self._problems_due = now + min(PROBLEMS_EVERY, 60 * self.config.poll_interval)
        try:
            problems = await self.worker.read(lambda engine: engine.problems())
        except Exception:
            log.exception("the config could not be checked against the sources")
            return
        for problem in problems:
            if problem not in health.problems:
                log.warning("%s", problem)
        for problem in health.problems:
            if problem not in problems:
                log.info("no longer so: %s", problem)
        health.problems = problems
