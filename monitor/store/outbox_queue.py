"""The statements with which a daemon works through one channel's queue."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from asyncpg import InterfaceError
from msgspec import Struct

from monitor.store import outbox
from monitor.store.connections import Connection, Pool
from monitor.store.outbox import CONTENT_COLUMNS, CONTENT_VALUES, Holds
from notifiers.message import Message, State

Ending = Literal["delivered", "refused", "withdrawn", "rerouted", "abandoned"]

WINDOW = 500  # the queued messages that are looked at together

# The timeout frees the rows of a daemon that freezes inside the transaction.
_BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '5s'"
_LINE = "paused_at, pause, failures, failing_since, error, recent_tries"
_ROW = """
seq, id, place, state, undelivered_to, size, first_at, greatest(waiting_since, held_until) AS waiting_since, holds,
tries, unsure_tries, first_tried_at, last_tried_at, set_aside, fell_back
"""
_QUEUED = "config = $1 AND channel = $2 AND result IS NULL"
_NOT_HELD = "(held_until IS NULL OR held_until <= $3)"
# A claim passes on when its daemon is gone, or stops renewing it. One in the future is from before a clock step.
_TAKE_LINE = f"""
SELECT {_LINE} FROM outbox_channels
WHERE config = $1 AND channel = $2 AND (
    claim IS NULL
    OR abs(extract(epoch FROM now() - claimed_at)) > $3::float8
    OR NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = claimant)
)
FOR UPDATE SKIP LOCKED
"""
_START = """
WITH line AS (
    UPDATE outbox_channels SET
        claim = $3, claimant = current_setting('application_name'), claimed_at = clock_timestamp(), recent_tries = $4
    WHERE config = $1 AND channel = $2
)
UPDATE outbox SET
    tries = tries + 1, unsure_tries = unsure_tries + 1,
    first_tried_at = least(first_tried_at, $6), last_tried_at = $6
WHERE seq = $5
RETURNING first_tried_at
"""
_RELEASE = """
UPDATE outbox_channels SET
    claim = NULL, paused_at = $4, pause = $5, failures = $6, failing_since = $7, error = $8, recent_tries = $9,
    delivered = delivered + ($10 = 'delivered')::int,
    delivered_at = CASE $10 WHEN 'delivered' THEN $4 ELSE delivered_at END,
    refused = refused + ($10 = 'refused')::int, refused_at = CASE $10 WHEN 'refused' THEN $4 ELSE refused_at END,
    failed = failed + ($10 = 'failed')::int
WHERE config = $1 AND channel = $2 AND claim = $3
RETURNING true
"""
_REWRITE = f"UPDATE outbox SET ({CONTENT_COLUMNS}, waiting_since) = ({CONTENT_VALUES}, $11) WHERE seq = $10"
_SPLIT = f"""
INSERT INTO outbox (
    {CONTENT_COLUMNS}, id, config, channel, state, undelivered_to, split_from, first_at, waiting_since, fell_back
)
SELECT {CONTENT_VALUES}, $11, config, channel, state, undelivered_to, place, first_at, waiting_since, fell_back
FROM outbox WHERE seq = $10
"""
# The row stays, so that its id cannot be queued again.
_ABSORB = """
UPDATE outbox SET result = 'merged', size = 0, rules = '{}', alert_ids = '', sends = '', holds = NULL, body = ''
WHERE seq = ANY ($1)
"""
_WITHDRAW_NEEDLESS = f"""
UPDATE outbox SET result = 'withdrawn', finished_at = $3 WHERE {_QUEUED} AND state = 'firing' AND NOT EXISTS (
    SELECT FROM string_to_table(alert_ids, ' ') AS carried (id)
    LEFT JOIN alerts ON (alerts.config, alerts.id) = ($1, carried.id)
    WHERE ended_at IS NULL AND acknowledged_at IS NULL
) AND NOT EXISTS (
    SELECT string_to_table(alert_ids, ' ') EXCEPT SELECT string_to_table(other.alert_ids, ' ') FROM outbox other
    WHERE other.config = $1 AND other.at >= outbox.first_at AND other.state = 'firing' AND other.result = 'delivered'
)
"""
_COPIES = """
SELECT channel, alert_ids FROM outbox
WHERE config = $1 AND undelivered_to = $2 AND undelivered_to <> '' AND at >= $3 AND state = 'firing'
"""
_SURVEY = """
SELECT channel, bool_or(held_until IS NULL OR held_until <= $2) AS ready,
    min(greatest(waiting_since, held_until)) AS oldest,
    min(greatest(waiting_since, held_until)) FILTER (WHERE NOT fell_back) AS oldest_alone,
    max(waiting_since) AS newest
FROM outbox WHERE config = $1 AND result IS NULL GROUP BY channel
"""


class Line(Struct):
    """A channel's standing with its service."""

    paused_at: float
    pause: float
    failures: int
    failing_since: float | None
    error: str
    recent_tries: list[float]


class Row(Struct):
    """A queued message, without its content."""

    seq: int
    id: str
    place: int
    state: State
    undelivered_to: str
    size: int
    first_at: float
    waiting_since: float  # or since a silence let it go
    holds: bytes | None
    tries: int
    unsure_tries: int
    first_tried_at: float | None
    last_tried_at: float | None
    set_aside: bool
    fell_back: bool

    def held(self, now: float) -> dict[str, float]:
        return {alert_id: until for alert_id, until in outbox.unpack_holds(self.holds).items() if until > now}


class Backlog(Struct):
    channel: str
    ready: bool  # silences do not hold all of it
    oldest: float
    oldest_alone: float | None  # of those that have not fallen back
    newest: float


async def survey(pool: Pool, config: str, now: float) -> list[Backlog]:
    return [Backlog(**row) for row in await pool.fetch(_SURVEY, config, now)]


@dataclass(frozen=True)
class Queue:
    """Needs a transaction, unless a method says otherwise."""

    db: Connection
    config: str
    channel: str

    async def register(self) -> None:
        await self._run("INSERT INTO outbox_channels (config, channel) VALUES ($1, $2) ON CONFLICT DO NOTHING")

    async def take_line(self, lease: float) -> Line | None:
        """None while another daemon has the channel."""
        row = await self.db.fetchrow(_TAKE_LINE, self.config, self.channel, lease)
        return Line(**row) if row else None

    async def line(self) -> Line | None:
        query = f"SELECT {_LINE} FROM outbox_channels WHERE config = $1 AND channel = $2"
        row = await self.db.fetchrow(query, self.config, self.channel)
        return Line(**row) if row else None

    async def failing_channels(self) -> set[str]:
        query = "SELECT channel FROM outbox_channels WHERE config = $1 AND failing_since IS NOT NULL"
        return {row["channel"] for row in await self.db.fetch(query, self.config)}

    async def redate_line(self, line: Line) -> None:
        await self._run(
            "UPDATE outbox_channels SET paused_at = $3, recent_tries = $4 WHERE config = $1 AND channel = $2",
            line.paused_at,
            line.recent_tries,
        )

    async def redate_rows(self, now: float) -> None:
        await self._run(f"UPDATE outbox SET waiting_since = $3 WHERE seq IN ({_locked('waiting_since > $3')})", now)

    async def withdraw_needless(self, now: float) -> None:
        """Firing messages whose alerts have all been delivered by other means, and have ended or been acknowledged."""
        await self._run(_WITHDRAW_NEEDLESS, now)

    async def ready(self, now: float) -> list[Row]:
        return await self._rows(f"{_NOT_HELD} ORDER BY place, seq LIMIT {WINDOW} FOR UPDATE", now)

    async def with_holds(self, before_place: int) -> list[Row]:
        return await self._rows("holds IS NOT NULL AND place < $3 ORDER BY place, seq FOR UPDATE", before_place)

    async def overdue(self, since: float, *, again: bool) -> list[Row]:
        """Those waiting since then or earlier; `again`, even if they have fallen back."""
        which = "greatest(waiting_since, held_until) <= $3 AND ($4 OR NOT fell_back)"
        return await self._rows(f"{which} ORDER BY place, seq LIMIT {WINDOW} FOR UPDATE", since, again)

    async def lock(self, seq: int) -> Row | None:
        return next(iter(await self._rows("seq = $3 FOR UPDATE", seq)), None)

    async def message(self, row: Row) -> Message:
        return await outbox.unpack(await self.db.fetchval("SELECT body FROM outbox WHERE seq = $1", row.seq))

    async def messages(self, rows: Sequence[Row]) -> list[Message]:
        found = await self.db.fetch("SELECT seq, body FROM outbox WHERE seq = ANY ($1)", [row.seq for row in rows])
        bodies = {each["seq"]: each["body"] for each in found}
        return [await outbox.unpack(bodies[row.seq]) for row in rows]

    async def sends_since(self, state: State, since: float) -> set[tuple[str, int]]:
        query = "SELECT alert_ids, sends FROM outbox WHERE config = $1 AND channel = $2 AND state = $3 AND at >= $4"
        rows = await self.db.fetch(query, self.config, self.channel, state, since)
        return {send for ids, sends in rows for send in zip(ids.split(), map(int, sends.split()), strict=True)}

    async def copied_since(self, since: float) -> dict[str, set[str]]:
        """The firing alerts that each other channel got in this one's place."""
        copied: dict[str, set[str]] = {}
        for row in await self.db.fetch(_COPIES, self.config, self.channel, since):
            copied.setdefault(row["channel"], set()).update(row["alert_ids"].split())
        return copied

    async def rewrite(self, row: Row, message: Message, holds: Holds) -> None:
        await self.db.execute(_REWRITE, *await outbox.content_of(message, holds), row.seq, row.waiting_since)

    async def split(self, row: Row, part: Message, holds: Holds) -> None:
        await self.db.execute(_SPLIT, *await outbox.content_of(part, holds), row.seq, part.id)

    async def absorb(self, rows: Sequence[Row]) -> None:
        await self.db.execute(_ABSORB, [row.seq for row in rows])

    async def start(self, row: Row, claim: str, line: Line, now: float) -> None:
        """Claim the channel, and count a try."""
        arguments = (self.config, self.channel, claim, line.recent_tries, row.seq, now)
        row.first_tried_at = await self.db.fetchval(_START, *arguments)
        row.tries += 1

    async def renew(self, claim: str) -> None:
        """Needs no transaction."""
        query = "UPDATE outbox_channels SET claimed_at = now() WHERE config = $1 AND channel = $2 AND claim = $3"
        await self._run(query, claim)

    async def release(self, claim: str, line: Line, counted: Literal["delivered", "refused", "failed"]) -> bool:
        """False if the claim has passed to another daemon."""
        standing = (line.paused_at, line.pause, line.failures, line.failing_since, line.error, line.recent_tries)
        return bool(await self.db.fetchval(_RELEASE, self.config, self.channel, claim, *standing, counted))

    async def finish(self, row: Row, ending: Ending, now: float, error: str = "") -> None:
        query = "UPDATE outbox SET result = $2, finished_at = $3, error = $4 WHERE seq = $1"
        await self.db.execute(query, row.seq, ending, now, error)

    async def fail(self, row: Row, error: str, *, may_have_arrived: bool) -> None:
        query = "UPDATE outbox SET error = $2, unsure_tries = unsure_tries - $3 WHERE seq = $1"
        await self.db.execute(query, row.seq, error, int(not may_have_arrived))

    async def mark_fallen_back(self, row: Row) -> None:
        await self.db.execute("UPDATE outbox SET fell_back = true WHERE seq = $1", row.seq)

    async def set_aside_before(self, row: Row) -> None:
        """They are due at once, since the service may just have come back."""
        failed = _locked("place < $3 AND tries > 0 AND NOT set_aside")
        await self._run(f"UPDATE outbox SET set_aside = true, last_tried_at = NULL WHERE seq IN ({failed})", row.place)

    async def exclude_other_fallbacks(self) -> None:
        """Two channels that fail together must not both copy an alert to a third."""
        await self.db.execute("SELECT pg_advisory_xact_lock(hashtext('dawnwatch fallback'), hashtext($1))", self.config)

    async def _rows(self, condition: str, *arguments: object) -> list[Row]:
        query = f"SELECT {_ROW} FROM outbox WHERE {_QUEUED} AND {condition}"
        return [Row(**row) for row in await self.db.fetch(query, self.config, self.channel, *arguments)]

    async def _run(self, query: str, *arguments: object) -> None:
        await self.db.execute(query, self.config, self.channel, *arguments)


def _locked(condition: str) -> str:
    """In the order in which a silence locks them, so as not to deadlock with a tick."""
    return f"SELECT seq FROM outbox WHERE {_QUEUED} AND {condition} ORDER BY place, seq FOR UPDATE"


@asynccontextmanager
async def transaction(pool: Pool, config: str, channel: str) -> AsyncIterator[Queue]:
    async with pool.acquire(timeout=10) as connection:
        try:
            await connection.execute(_BEGIN)
            yield Queue(connection, config, channel)
            await connection.execute("COMMIT")
        except BaseException:
            # A dead network would never answer a rollback.
            with suppress(InterfaceError):  # the pool has already taken back a connection that was lost
                connection.terminate()
            raise
