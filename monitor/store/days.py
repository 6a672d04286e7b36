"""A past day's instances, for the console. Each day is packed ahead into one row, which any change to it deletes."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from monitor.store import bulk, journal
from monitor.store.database import Store
from rules.columns import Keys

Span = tuple[float, float]

_OF_DAY = f"SELECT ARRAY[{bulk.BASICS}] FROM instances WHERE config = $1 AND scheduled_at >= $2 AND scheduled_at < $3"
_PACKED = "(config, since, until) = ($1, $2, $3)"


class StoredDay(NamedTuple):
    keys: Keys
    columns: dict[str, NDArray[Any]]


async def read(store: Store, span: Span) -> StoredDay:
    query = f"SELECT coalesce((SELECT packed FROM days WHERE {_PACKED}), ({_OF_DAY}))"
    return StoredDay(*bulk.basics(await store.pool.fetchval(query, store.name, *span)))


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
