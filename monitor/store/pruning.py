"""Deleting what is older than `retention`, in short statements that block nobody."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from monitor.store import outbox, queries
from monitor.store.database import Store
from rules.model import WATCH_WINDOW, Status

BATCH = 2000


def _delete(table: str, condition: str) -> str:
    rows = f"SELECT ctid FROM {table} old WHERE config = $1 AND {condition} LIMIT {BATCH} FOR UPDATE SKIP LOCKED"
    return f"DELETE FROM {table} WHERE ctid = ANY (ARRAY({rows}))"


def _counted(deletion: str) -> str:
    return f"WITH gone AS ({deletion} RETURNING true) SELECT count(*) FROM gone"


_IS_LIVE = "EXISTS (SELECT FROM nodes WHERE (config, name) = ($1, old.node) AND NOT removed)"
_INSTANCES = _counted(
    _delete("instances", f"watched_until < $2 AND NOT (status = {Status.RUNNING.value} AND {_IS_LIVE})")
)
_ALERTS = f"""
WITH gone AS ({_delete("alerts", "closed AND ended_at < $2")} RETURNING id),
    events AS (DELETE FROM alert_events WHERE config = $1 AND alert_id = ANY (ARRAY(SELECT id FROM gone)))
SELECT count(*) FROM gone
"""
# A sample holds until the next, so the last one before the limit stays.
_SAMPLES = _counted(
    _delete(
        "samples",
        "at < $2 AND (SELECT min(at) FROM samples"
        " WHERE (config, resource_group) = ($1, old.resource_group) AND at > old.at) <= $2",
    )
)
_RUNS = _counted(_delete("automation_runs", "told AND at < $2"))
_UNUSED_NODES = """
DELETE FROM nodes WHERE config = $1 AND removed
    AND NOT EXISTS (SELECT FROM instances WHERE (config, node) = ($1, nodes.name))
"""


async def prune(store: Store, now: float, retention: float) -> int:
    """Returns how many rows went."""
    name, before, total = store.name, now - retention, 0
    async with store.pool.acquire(timeout=10) as connection:
        batches: list[Callable[[], Awaitable[int]]] = [
            partial(connection.fetchval, _INSTANCES, name, before + WATCH_WINDOW),
            *(partial(connection.fetchval, query, name, before) for query in (_ALERTS, _SAMPLES, _RUNS)),
            partial(outbox.prune, connection, name, before),
            partial(queries.prune, connection, name, before),
        ]
        for batch in batches:
            while count := await batch():
                total += count
                await asyncio.sleep(0.02)
        await connection.execute(_UNUSED_NODES, name)
        await connection.execute("DELETE FROM days WHERE config = $1 AND since < $2", name, before)
    return total
