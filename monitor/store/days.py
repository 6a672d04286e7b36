"""A past day's instances, for the console. Each day is packed ahead into one row, which any change to it deletes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.store import journal
from monitor.store.database import Store
from rules.columns import Keys, objects

Span = tuple[float, float]

# A day comes as a few strings of bytes, since 100,000 rows would take longer to decode than all the rest of a page.
# Each string is work for PostgreSQL, so the numbers go in pairs, as points, and the whole ones share a float's 53 bits.
_OF_DAY = r"""
SELECT ARRAY[
    string_agg(textsend(node), '\x00'), string_agg(textsend(run), '\x00'),
    string_agg(point_send(point(coalesce(started_at, 'NaN'), coalesce(ended_at, 'NaN'))), ''),
    string_agg(point_send(point(scheduled_at,
        (part::int8 << 22) | (least(tries, 16383) << 8) | (type << 5) | status)), '')
]
FROM instances WHERE config = $1 AND scheduled_at >= $2 AND scheduled_at < $3
"""
_PACKED = "(config, since, until) = ($1, $2, $3)"


class StoredDay(NamedTuple):
    keys: Keys
    columns: dict[str, NDArray[Any]]


async def read(store: Store, span: Span) -> StoredDay:
    query = f"SELECT coalesce((SELECT packed FROM days WHERE {_PACKED}), ({_OF_DAY}))"
    *names, attempts, rest = await store.pool.fetchval(query, store.name, *span)
    node, run = (objects([] if sent is None else sent.decode().split("\0")) for sent in names)
    started, ended = np.frombuffer(attempts or b"", ">f8").reshape(-1, 2).T.astype(float, "C")
    scheduled, whole_numbers = np.frombuffer(rest or b"", ">f8").reshape(-1, 2).T.astype(float, "C")
    bits = whole_numbers.astype(np.int64)
    keys = Keys(node, scheduled, run, (bits >> 5 & 7).astype("i1"), (bits >> 22).astype("i4"))
    whole = {"type": keys.type, "status": (bits & 31).astype("i1"), "tries": bits >> 8 & 16383}
    return StoredDay(keys, whole | {"scheduled": scheduled, "started": started, "ended": ended})


async def pack(store: Store, spans: Iterable[Span]) -> None:
    """Those that are not packed yet."""
    async with store.pool.acquire(timeout=10) as connection:
        query = "SELECT since, until FROM days WHERE config = $1 AND packed IS NOT NULL"
        packed = set(map(tuple, await connection.fetch(query, store.name)))
        for span in (span for span in spans if span not in packed):
            # An empty row first, between two folds: one that then changes the day deletes it, and nothing is kept.
            async with connection.transaction():
                await connection.execute(f"SELECT {journal.FOLD_LOCK}", store.name)
                await connection.execute(
                    "INSERT INTO days VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", store.name, *span
                )
            await connection.execute(f"UPDATE days SET packed = ({_OF_DAY}) WHERE {_PACKED}", store.name, *span)
