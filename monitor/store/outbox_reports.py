"""What the outbox can tell: who was told, and how each channel is doing."""

from typing import Literal

from msgspec import Struct

from monitor.store.outbox import Database
from notifiers.message import State
from rules.model import HOUR

Result = Literal["queued", "retrying", "held", "delivered", "refused", "withdrawn", "rerouted", "abandoned"]

_CLOCK_STEP = 2 * HOUR  # a message may be dated this long before its alert

_TOLD = """
SELECT id AS message_id, at, channel, people, state, tries, finished_at, error, undelivered_to,
    split_part(sends, ' ', array_position(string_to_array(alert_ids, ' '), $2))::int AS send,
    coalesce(result, CASE
        WHEN held_until > extract(epoch FROM now()) THEN 'held' WHEN error <> '' THEN 'retrying' ELSE 'queued'
    END) AS result
FROM outbox WHERE config = $1 AND at >= $3 AND strpos(' ' || alert_ids || ' ', ' ' || $2::text || ' ') > 0
ORDER BY place, seq
"""
_PAGE_COUNTS = """
SELECT rule, count(*) FROM outbox, unnest(rules) AS rule
WHERE config = $1 AND at >= $2 AND ($3::float8 IS NULL OR at < $3)
    AND state = 'firing' AND undelivered_to = '' AND result IS DISTINCT FROM 'withdrawn'
GROUP BY rule
"""
_HEALTH = """
SELECT name, kind, queued, coalesce(greatest($4 - oldest, 0), 0) AS oldest_age, failing_since, delivered_at, refused_at,
    coalesce(error, '') AS error,
    coalesce(delivered, 0) AS delivered, coalesce(failed, 0) AS failed, coalesce(refused, 0) AS refused
FROM unnest($2::text[], $3::text[]) WITH ORDINALITY AS wanted (name, kind, position)
LEFT JOIN outbox_channels ON config = $1 AND channel = name,
LATERAL (
    SELECT count(*) AS queued, min(greatest(waiting_since, held_until)) FILTER (WHERE NOT set_aside) AS oldest
    FROM outbox WHERE config = $1 AND channel = name AND result IS NULL
) AS queue
ORDER BY position
"""


class Told(Struct, frozen=True):
    """One message, and what became of it."""

    message_id: str
    at: float
    channel: str
    people: list[str]
    state: State
    send: int
    result: Result
    tries: int
    finished_at: float | None
    error: str  # of the last try that failed, until one succeeds
    undelivered_to: str  # in a fallback copy


class ChannelHealth(Struct, frozen=True):
    name: str
    kind: str
    queued: int
    oldest_age: float  # of the messages that it should have taken by now: not those that are held or set aside
    failing_since: float | None
    error: str
    delivered_at: float | None
    refused_at: float | None
    delivered: int  # the three counts only grow
    failed: int  # tries
    refused: int

    @property
    def healthy(self) -> bool:
        return self.failing_since is None


async def told(db: Database, config_name: str, alert_id: str, since: float = 0) -> list[Told]:
    """The messages that carry the alert, oldest first. `since`, when it opened, spares a search of older ones."""
    return [Told(**row) for row in await db.fetch(_TOLD, config_name, alert_id, since - _CLOCK_STEP)]


async def page_counts(db: Database, config_name: str, since: float, until: float | None = None) -> dict[str, int]:
    """How many firing messages each rule had a part in."""
    return {row["rule"]: row["count"] for row in await db.fetch(_PAGE_COUNTS, config_name, since, until)}


async def channel_health(db: Database, config_name: str, kinds: dict[str, str], now: float) -> list[ChannelHealth]:
    rows = await db.fetch(_HEALTH, config_name, list(kinds), list(kinds.values()), now)
    return [ChannelHealth(**row) for row in rows]
