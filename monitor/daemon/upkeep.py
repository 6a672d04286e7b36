"""The evaluator's housework in the store: folding the journal, packing past days, and pruning."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

from monitor.config import Config
from monitor.daemon.health import Health
from monitor.daemon.tasks import until_one_ends
from monitor.store import days
from monitor.store.connections import DATABASE_ERRORS, describe
from monitor.store.database import Store
from monitor.store.pruning import prune
from monitor.store.records import CHUNK
from monitor.store.ticks import Tick
from rules.calendar import day_of, span_of
from rules.model import HOUR, MINUTE

log = logging.getLogger(__name__)

LONGEST_FOLD_WAIT = 10  # seconds
LARGE_BACKLOG = 20_000
MOST_DAYS_PACKED = 35


class Upkeep:
    def __init__(self, store: Store, health: Health, clock: Callable[[], float], config: Callable[[], Config]) -> None:
        self._store, self._health, self._clock, self._config = store, health, clock, config
        self._has_entries = asyncio.Event()

    def note(self, tick: Tick) -> None:
        """It has been committed."""
        if tick.entries:
            self._store.backlog += sum(entry.size for entry in tick.entries)
            self._has_entries.set()

    async def caught_up(self) -> None:
        """Bulk work calls this between batches, so that the journal that a restart must fold stays short."""
        if self._store.backlog > LARGE_BACKLOG:
            await self._fold()

    async def run(self, has_ticked: asyncio.Event) -> None:
        await until_one_ends(
            fold=self._fold_forever(), pack=self._pack_forever(has_ticked), prune=self._prune_forever()
        )

    async def _fold_forever(self) -> None:
        while True:
            await self._has_entries.wait()
            await self._let_pages_go_first()
            self._has_entries.clear()
            await self._fold()

    async def _let_pages_go_first(self) -> None:
        """Those of the last tick, and of a flood that is still coming in."""
        for _ in range(LONGEST_FOLD_WAIT):
            backlog = self._store.backlog
            await asyncio.sleep(1)
            if self._store.backlog - backlog < CHUNK:
                return

    async def _fold(self) -> None:
        await self._health.persist("fold", self._store.settle)

    async def _pack_forever(self, has_ticked: asyncio.Event) -> None:
        await has_ticked.wait()  # the first pages go first
        while True:
            config, now = self._config(), self._clock()
            # The engine holds yesterday, and pruning is at work on the oldest day.
            past = range(day_of(now, config.timezone) - 2, day_of(now - config.retention, config.timezone), -1)
            spans = [span_of(day, config.timezone) for day in past]
            with suppress(*DATABASE_ERRORS):  # a day that is not packed is only slower to read
                await days.pack(self._store, spans[:MOST_DAYS_PACKED])
            await asyncio.sleep(5 * MINUTE)

    async def _prune_forever(self) -> None:
        await asyncio.sleep(MINUTE)
        while True:
            try:
                if count := await prune(self._store, self._clock(), self._config().retention):
                    log.info("pruned %d rows older than `retention`", count)
            except DATABASE_ERRORS as error:
                log.warning("pruning failed, and will be retried in an hour: %s", describe(error))
            await asyncio.sleep(HOUR)
