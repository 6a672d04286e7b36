"""Keeps the history of how many instances wait for each resource group, which no source reports."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from monitor.errors import UnavailableError
from monitor.store import queries
from monitor.store.connections import DATABASE_ERRORS
from monitor.views.automations import waiting_counts
from monitor.views.context import Shared

if TYPE_CHECKING:
    from monitor.daemon import Daemon

EVERY = 10


async def sample(daemon: Daemon, shared: Shared, stored: dict[str, int]) -> dict[str, int]:
    """Stores the counts that differ from `stored`, and returns them all."""
    counts = dict.fromkeys(stored, 0) | await daemon.read(lambda engine: waiting_counts(engine, shared))
    if changed := {group: count for group, count in counts.items() if stored.get(group) != count}:
        await queries.add_waiting_counts(daemon.store, daemon.clock(), changed)
    return counts


async def sample_forever(daemon: Daemon, shared: Shared) -> None:
    stored: dict[str, int] = {}
    while True:
        await asyncio.sleep(EVERY)
        known, stored = stored, {}
        # A standby has no engine, and a database that is away is reported elsewhere.
        with suppress(UnavailableError, *DATABASE_ERRORS):
            stored = await sample(daemon, shared, known)
