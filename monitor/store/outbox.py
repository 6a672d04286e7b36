"""The outbox: messages are committed with the tick that made them, and sent afterwards."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from monitor.store import bodies
from monitor.store.connections import Connection, Pool
from notifiers.channels.work import LARGE, off_loop
from notifiers.message import Message

type Database = Connection | Pool
Holds = Mapping[str, float]  # until when a silence holds each alert

_LARGE_BODY = 10 * LARGE  # bytes, compressed
_PRUNED_AT_ONCE = 200

# Every statement that writes a Content takes it as its first nine arguments.
CONTENT_COLUMNS = "at, size, people, rules, alert_ids, sends, body, holds, held_until"
CONTENT_VALUES = "$1, $2, $3, $4, $5, $6, $7, $8, $9"
_INSERT = f"""
INSERT INTO outbox ({CONTENT_COLUMNS}, config, id, channel, state, undelivered_to, first_at, waiting_since)
VALUES ({CONTENT_VALUES}, $10, $11, $12, $13, $14, coalesce($15::float8, $1), $1)
ON CONFLICT (config, id) DO NOTHING
"""
_QUEUED_FIRING = """
SELECT seq, alert_ids, holds FROM outbox WHERE config = $1 AND result IS NULL AND state = 'firing'
ORDER BY place, seq FOR UPDATE
"""
_PRUNE = """
DELETE FROM outbox WHERE seq = ANY (ARRAY(
    SELECT seq FROM outbox WHERE config = $1 AND at < $2 AND result IS NOT NULL LIMIT $3 FOR UPDATE SKIP LOCKED
))
RETURNING seq
"""


class Content(NamedTuple):
    """The columns that follow from a message's alerts and holds."""

    at: float
    size: int
    people: Sequence[str]
    rules: list[str]
    alert_ids: str  # with spaces between, like the next
    sends: str
    body: bytes
    holds: bytes | None
    held_until: float | None


async def enqueue(connection: Connection, config_name: str, messages: Sequence[Message], silenced: Holds) -> None:
    """Call it inside the tick's transaction. A message whose id is already there is left as it is."""
    if silenced:
        await _hold(connection, config_name, silenced)
    await insert(connection, config_name, messages, {})


async def insert(
    connection: Connection, config_name: str, messages: Sequence[Message], holds: Holds, first_at: float | None = None
) -> None:
    rows = [
        (*await content_of(each, holds), config_name, each.id, each.channel, each.state, each.undelivered_to, first_at)
        for each in messages
    ]
    if rows:
        await connection.executemany(_INSERT, rows)


async def _hold(connection: Connection, config_name: str, silenced: Holds) -> None:
    changes = [
        (row["seq"], *_hold_columns(ids, {**unpack_holds(row["holds"]), **silenced_here}))
        for row in await connection.fetch(_QUEUED_FIRING, config_name)
        if (ids := row["alert_ids"].split())
        if (silenced_here := {each: silenced[each] for each in ids if each in silenced})
    ]
    await connection.executemany("UPDATE outbox SET holds = $2, held_until = $3 WHERE seq = $1", changes)


def _hold_columns(alert_ids: Sequence[str], holds: Holds) -> tuple[bytes | None, float | None]:
    own = {each: holds[each] for each in alert_ids if each in holds} if holds else {}
    if not own:
        return None, None
    return msgspec.msgpack.encode(own), min(own.values()) if len(own) == len(set(alert_ids)) else None


def unpack_holds(packed: bytes | None) -> dict[str, float]:
    return msgspec.msgpack.decode(packed, type=dict[str, float]) if packed else {}


async def content_of(message: Message, holds: Holds) -> Content:
    def work() -> Content:
        of = message.alerts.columns
        ids, rules, digits = of["id"], list(dict.fromkeys(of["rule"])), {send: str(send) for send in set(of["send"])}
        joined = " ".join(ids), " ".join(map(digits.__getitem__, of["send"]))
        body = bodies.pack(message)
        return Content(message.at, len(ids), message.people, rules, *joined, body, *_hold_columns(ids, holds))

    return await off_loop(message, work)


async def unpack(body: bytes) -> Message:
    return await asyncio.to_thread(bodies.unpack, body) if len(body) > _LARGE_BODY else bodies.unpack(body)


async def read(db: Database, config_name: str, seq: int) -> Message | None:
    """None once it has been pruned."""
    body = await db.fetchval("SELECT body FROM outbox WHERE config = $1 AND seq = $2", config_name, seq)
    return await unpack(body) if body else None


async def prune(db: Database, config_name: str, before: float) -> int:
    """Forget finished messages, a few at a time. Returns how many."""
    total = 0
    while gone := len(await db.fetch(_PRUNE, config_name, before, _PRUNED_AT_ONCE)):
        total += gone
    return total
