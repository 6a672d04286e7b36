"""The journal: a tick is committed as a few large rows, which are folded into the queryable tables afterwards.

Writing 100,000 rows with their indexes takes seconds, and a page must not wait for that. Folding only moves what is
already committed, so any daemon may do it, and a restart does it before it reads.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from compression import zstd
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import asyncpg

from monitor.outcome import Outcome
from monitor.store import records, tables
from monitor.store.connections import DATABASE_ERRORS, Connection, describe

log = logging.getLogger(__name__)

Write = Callable[[Connection, str, list[Any]], Awaitable[None]]
# A removal shares its table with the writes around it, so those keep their order; different tables need none.
_KINDS: dict[str, tuple[str, Callable[[bytes], list[Any]], Write]] = {
    "memory": ("memory", records.MEMORY.what_is_readable, tables.put_memory),
    "removed_nodes": ("nodes", records.NAMES.what_is_readable, tables.remove_nodes),
    "nodes": ("nodes", records.SOURCED_NODES.what_is_readable, tables.put_nodes),
    "alerts": ("alerts", records.ALERTS.what_is_readable, tables.put_alerts),
    "events": ("alert_events", records.EVENTS.what_is_readable, tables.add_events),
    "samples": ("samples", records.SAMPLES.what_is_readable, tables.put_samples),
    "removed": ("instances", records.KEYS.what_is_readable, tables.remove_instances),
    "instances": ("instances", records.unpack_instances, tables.put_instances),
}
_REFUSALS = (
    asyncpg.DataError,
    asyncpg.CardinalityViolationError,
    asyncpg.IntegrityConstraintViolationError,
    asyncpg.ProgramLimitExceededError,
)
FOLD_LOCK = "pg_advisory_xact_lock(hashtext('dawnwatch fold'), hashtext($1))"
_BEGIN = f"""
SELECT {FOLD_LOCK},
    set_config('synchronous_commit', 'off', true),  -- losing the transaction in a crash only puts the entries back
    set_config('enable_seqscan', 'off', true)  -- a plan is kept, and the table that it was made for grows
"""
_TAKE = """
WITH oldest AS (
    SELECT id, sum(size) OVER (ORDER BY id) - size AS before FROM journal WHERE config = $1 ORDER BY id LIMIT 500
)
DELETE FROM journal WHERE config = $1 AND id = ANY (ARRAY(SELECT id FROM oldest WHERE before < $2))
RETURNING id, kind, body
"""


class Entry(NamedTuple):
    kind: str
    size: int
    body: bytes


def entries_of(outcome: Outcome) -> list[Entry]:
    entries = []
    for kind in _KINDS:
        items = list(outcome.memory.items()) if kind == "memory" else getattr(outcome, kind)
        if items:
            for chunk in records.chunks(items):
                entries.append(Entry(kind, len(chunk), records.squeeze(chunk)))
    return entries


async def append(connection: Connection, config: str, entries: Sequence[Entry]) -> None:
    await connection.executemany(
        "INSERT INTO journal (config, kind, size, body) VALUES ($1, $2, $3, $4)",
        [(config, *entry) for entry in entries],
    )


async def newest(connection: Connection, config: str) -> int:
    return int(await connection.fetchval("SELECT coalesce(max(id), 0) FROM journal WHERE config = $1", config))


async def fold_oldest(connection: Connection, config: str) -> int | None:
    """Move about one chunk of records to the tables. Returns the last entry moved, or None if there was none."""
    async with connection.transaction():
        await connection.execute(_BEGIN, config)
        rows = await connection.fetch(_TAKE, config, records.CHUNK)
        rows.sort(key=lambda row: (_KINDS[row["kind"]][0], row["id"]))
        for kind, run in groupby(rows, itemgetter("kind")):
            _, read, write = _KINDS[kind]
            items = []
            for row in run:
                items += read(zstd.decompress(row["body"]))
                await asyncio.sleep(0)
            await _write_what_fits(connection, config, write, items)
    return max((row["id"] for row in rows), default=None)


async def _write_what_fits(connection: Connection, config: str, write: Write, items: list[Any]) -> None:
    """A record that the database refuses must not hold back the rest, nor every later one."""
    if not items:
        return
    try:
        async with connection.transaction():
            await write(connection, config, items)
    except Exception as error:
        if isinstance(error, DATABASE_ERRORS) and not isinstance(error, _REFUSALS):
            raise
        if len(items) == 1:
            log.error("a record cannot be stored, and is left out of the history: %s", describe(error))
            return
        half = len(items) // 2
        await _write_what_fits(connection, config, write, items[:half])
        await _write_what_fits(connection, config, write, items[half:])
