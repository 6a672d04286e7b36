"""What a new evaluator reads back."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import inf, nan

import asyncpg
import msgspec
import numpy as np

from monitor.outcome import AutomationRun, Saved
from monitor.store import bulk, history, records, runs
from monitor.store.database import Store
from monitor.store.ticks import Bookmark
from rules.columns import Attempts, Records, blanks
from rules.model import DAY, DONE, HOUR, WATCH_WINDOW, Instance, Sample, Status

type Batches[T] = AsyncGenerator[Callable[[], T]]
"""Each is decoded by calling it, which is work for a thread."""

CLOSED_ALERTS_KEPT = 5 * DAY
WATCH_GRACE = DAY
UNFINISHED_KEPT = 30 * DAY
_SPAN = 12 * HOUR  # of plain rows that are read at once
_BETWEEN_TICKS = 1000  # instances that the engine takes in one go, once it is paging

_ALERTS = """
SELECT record FROM alerts WHERE config = $1 AND NOT closed
UNION ALL SELECT record FROM alerts WHERE config = $1 AND closed AND ended_at > $2
"""
# Hops from one group to the next in the index, so it reads one row for each.
_LATEST_SAMPLES = """
WITH RECURSIVE latest AS (
    (SELECT * FROM samples WHERE config = $1 ORDER BY resource_group DESC, at DESC LIMIT 1)
    UNION ALL
    SELECT next.* FROM latest, LATERAL (
        SELECT * FROM samples WHERE config = $1 AND resource_group < latest.resource_group
        ORDER BY resource_group DESC, at DESC LIMIT 1
    ) next
)
SELECT at, resource_group, used, capacity FROM latest
"""
_PLAIN = f"""
SELECT {bulk.texts_sql("attempt_id")}, string_agg(float8send(coalesce(queued_at, 'NaN')), ''),
    {bulk.pairs_sql("changed_at", "watched_until")}, {bulk.BASICS}
FROM instances WHERE config = $1 AND watched_until > $2 AND watched_until <= $3 AND attempt_id IS NOT NULL
HAVING count(*) > 0
"""
_THE_REST = f"""
SELECT record FROM instances WHERE config = $1 AND watched_until > $2 AND attempt_id IS NULL
UNION ALL
SELECT record FROM instances WHERE config = $1 AND status < {DONE} AND watched_until <= $2
    AND (scheduled_at > $3 OR status = {Status.RUNNING.value})
"""
# A range of one name, in the primary key's order, so that the planner cannot walk the index on time for each node.
_LATEST_OF_NODES = """
SELECT record FROM unnest($2::text[]) AS n (name), LATERAL (
    SELECT record FROM instances WHERE config = $1 AND node BETWEEN n.name AND n.name AND tries > 0
    ORDER BY node DESC, scheduled_at DESC LIMIT $3
) latest
"""


@dataclass(slots=True)
class Handover:
    """Where the last evaluator left off."""

    tick: int
    ticked_at: float | None
    bookmarks: dict[str, Bookmark]
    untold_runs: list[tuple[AutomationRun, runs.Results]]


async def handover(store: Store) -> Handover:
    """Call it first, with the lease: it folds the journal, so that the tables hold everything."""
    await store.settle()
    async with store.pool.acquire(timeout=10) as connection:
        (last,) = await connection.fetch("SELECT tick, ticked_at FROM configs WHERE name = $1", store.name)
        rows = await connection.fetch("SELECT name, record FROM sources WHERE config = $1", store.name)
        bookmarks = {name: msgspec.msgpack.decode(blob, type=Bookmark) for name, blob in rows}
        return Handover(last["tick"], last["ticked_at"], bookmarks, await runs.untold(connection, store.name))


async def state(store: Store, ticked_at: float) -> Saved:
    memory: dict[str, object] = {}
    alerts = []
    async for rows in store.batches("SELECT record FROM memory WHERE config = $1", store.name):
        memory.update(records.MEMORY.many(row[0] for row in rows))
    async for rows in store.batches(_ALERTS, store.name, ticked_at - CLOSED_ALERTS_KEPT):
        alerts += records.ALERTS.many(row[0] for row in rows)
    alerts.sort(key=lambda alert: alert.opened_at)
    return Saved(memory, await history.graphs(store), alerts, await latest_samples(store))


async def latest_samples(store: Store) -> list[Sample]:
    async with store.pool.acquire(timeout=10) as connection:
        return [Sample(*row) for row in await connection.fetch(_LATEST_SAMPLES, store.name)]


@asynccontextmanager
async def watched_instances(store: Store, ticked_at: float) -> AsyncIterator[Batches[Records]]:
    """The instances that the engine holds in memory. The database starts on them at once, and does not wait for
    the reader. Most are plain, and come as columns, which is quicker."""
    since, turn = ticked_at - WATCH_GRACE, asyncio.Lock()

    async def read(span: tuple[float, float]) -> list[asyncpg.Record]:
        async with turn:
            found = store.batches(_PLAIN, store.name, *span, in_disk_order=True)
            return [columns async for (columns,) in found]

    async def batches() -> Batches[Records]:
        while reads:
            for columns in await reads.pop(0):
                yield partial(_of_columns, *columns)
        async for rows in store.batches(_THE_REST, store.name, since, ticked_at - UNFINISHED_KEPT, in_disk_order=True):
            yield partial(_of_records, rows)

    spans = pairwise([*(since + step for step in range(0, WATCH_GRACE + WATCH_WINDOW, _SPAN)), inf])
    reads = [asyncio.create_task(read(span)) for span in spans]
    try:
        yield batches()
    finally:
        for each in reads:
            each.cancel()
        await asyncio.gather(*reads, return_exceptions=True)


async def latest_instances(store: Store, nodes: Sequence[str], depth: int) -> Batches[list[Instance]]:
    """Each node's latest instances that were tried. The forecast learns from them."""
    names = list(map(records.key_text, nodes))
    async for rows in store.batches(_LATEST_OF_NODES, store.name, names, depth, size=_BETWEEN_TICKS):
        yield partial(records.INSTANCES.many, [row[0] for row in rows])


def _of_records(rows: list[asyncpg.Record]) -> Records:
    return Records.of(records.INSTANCES.many(row[0] for row in rows))


def _of_columns(ids: bytes, queued: bytes, watch: bytes, *basics: bytes) -> Records:
    (keys, columns), (changed, watched_until) = bulk.basics(basics), bulk.pairs(watch)
    status, empty, absent = columns["status"], blanks(len(keys)), blanks(len(keys), None)
    moments = np.frombuffer(queued, ">f8").astype(float), columns["started"], columns["ended"]
    latest, never = Attempts(bulk.texts(ids), *moments, status, empty), np.full(len(keys), nan)
    return Records(keys, status, columns["tries"], latest, absent, changed, watched_until, never, empty, absent)
