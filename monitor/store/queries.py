"""What the console reads from the store. Names are compared as `key_text` writes them."""

from collections.abc import Collection, Mapping, Sequence
from math import inf
from typing import Literal, NamedTuple

from monitor.outcome import AutomationRun
from monitor.store import records
from monitor.store.connections import Connection
from monitor.store.database import Store
from monitor.store.records import column_text, key_text
from notifiers.alerts import Alert
from rules.model import Instance, InstanceKey

AlertState = Literal["open", "unacknowledged", "acknowledged", "ended", "all"]

_URGENT_KINDS = ("source_down", "scheduler_down", "late", "at_risk", "event_error", "error_after_reruns", "error")
_OPEN = "NOT closed AND ended_at IS NULL"
_STATES: dict[AlertState, str] = {
    "open": _OPEN,
    "unacknowledged": f"{_OPEN} AND acknowledged_at IS NULL",
    "acknowledged": f"{_OPEN} AND acknowledged_at IS NOT NULL",
    "ended": "ended_at IS NOT NULL",
    "all": "true",
}
_URGENCY = (
    "acknowledged_at IS NOT NULL, CASE kind "
    + " ".join(f"WHEN '{kind}' THEN {rank}" for rank, kind in enumerate(_URGENT_KINDS))
    + " END, "
)
_IS_EVENT = "starts_with(kind, 'event_')"
_EVENT = "kind, node, scheduled_at, ended_at IS NULL, acknowledged_at IS NULL"


class Count(NamedTuple):
    alerts: int
    groups: int


class AlertFilter(NamedTuple):
    state: AlertState = "all"
    rules: Sequence[str] = ()
    kinds: Sequence[str] = ()
    subjects: Sequence[str] = ()
    ids: Sequence[str] = ()
    text: str = ""  # part of the subject, whatever the case
    since: float = -inf
    scheduled_at: float | None = None  # of its instance


async def latest_instances(store: Store, nodes: Sequence[str], until: float, most: int) -> list[Instance]:
    """Up to `most` of each node's that were tried, oldest first."""
    # Given `node = name`, the planner may take the index on time, and walk through every node's instances.
    rows = await store.pool.fetch(
        "SELECT record FROM unnest($2::text[]) AS name, LATERAL (SELECT record FROM instances"
        " WHERE config = $1 AND node BETWEEN name AND name AND scheduled_at <= $3 AND tries > 0"
        " ORDER BY node DESC, scheduled_at DESC LIMIT $4) AS latest",
        *(store.name, list(map(key_text, nodes)), until, most),
    )
    return records.INSTANCES.many(row[0] for row in reversed(rows))


def _where(config: str, wanted: AlertFilter) -> tuple[str, list[object]]:
    conditions: list[tuple[str, object]] = [("config = {}", config)]
    for column, names in (
        ("rule", wanted.rules),
        ("kind", wanted.kinds),
        ("subject", wanted.subjects),
        ("id", wanted.ids),
    ):
        if names:
            conditions.append((f"{column} = ANY ({{}})", list(map(key_text, names))))
    if wanted.text:
        conditions.append(('strpos(lower(subject), lower({} COLLATE "C")) > 0', column_text(wanted.text)))
    if wanted.since > -inf:
        conditions.append(("opened_at >= {}", wanted.since))
    if wanted.scheduled_at is not None:
        conditions.append(("scheduled_at = {}", wanted.scheduled_at))
    clauses = (clause.format(f"${number}") for number, (clause, _) in enumerate(conditions, 1))
    return " AND ".join((*clauses, _STATES[wanted.state])), [value for _, value in conditions]


def _page(where: str, limit: int, offset: int, then: str = "") -> str:
    """Newest first; but of open alerts, those that most need a person come first."""
    return f"ORDER BY {(_URGENCY + then) * (_OPEN in where)}opened_at DESC, id LIMIT {limit:d} OFFSET {offset:d}"


async def alerts(store: Store, wanted: AlertFilter, limit: int, offset: int = 0) -> list[Alert]:
    where, values = _where(store.name, wanted)
    rows = await store.pool.fetch(f"SELECT record FROM alerts WHERE {where} {_page(where, limit, offset)}", *values)
    return records.ALERTS.many(row[0] for row in rows)


async def alert_groups(store: Store, wanted: AlertFilter, limit: int, offset: int = 0) -> list[tuple[Alert, list[str]]]:
    """As `alerts`, each with the ids of those that it stands for: a failure is an event of every baseline below."""
    where, values = _where(store.name, wanted)
    query = f"""
        SELECT (SELECT record FROM alerts WHERE config = $1 AND id = page.id), alike FROM (
            SELECT id, alike FROM (
                SELECT id, '{{}}'::text[] AS alike, kind, opened_at, acknowledged_at
                FROM alerts WHERE {where} AND NOT {_IS_EVENT}
                UNION ALL
                SELECT min(id), (array_agg(id ORDER BY id))[2:], kind, min(opened_at), min(acknowledged_at)
                FROM alerts WHERE {where} AND {_IS_EVENT} GROUP BY {_EVENT}
            ) AS entries {_page(where, limit, offset, then="cardinality(alike) DESC, ")}
        ) AS page
    """
    rows = await store.pool.fetch(query, *values)
    return list(zip(records.ALERTS.many(row[0] for row in rows), (row[1] for row in rows), strict=True))


async def count_alerts(store: Store, wanted: AlertFilter) -> Count:
    where, values = _where(store.name, wanted)
    groups = f"count(*) FILTER (WHERE NOT {_IS_EVENT}) + count(DISTINCT ({_EVENT})) FILTER (WHERE {_IS_EVENT})"
    ((alerts, entries),) = await store.pool.fetch(f"SELECT count(*), {groups} FROM alerts WHERE {where}", *values)
    return Count(alerts, entries)


async def alert_events(store: Store, alert_id: str) -> list[tuple[float, str, str]]:
    """When, what and its detail, oldest first."""
    query = "SELECT at, what, detail FROM alert_events WHERE config = $1 AND alert_id = $2 ORDER BY id"
    return [tuple(row) for row in await store.pool.fetch(query, store.name, alert_id)]


async def alerted_since(store: Store, since: float) -> set[InstanceKey]:
    """The instances with an alert that opened since then, or is still open."""
    query = f"SELECT record FROM alerts WHERE config = $1 AND node IS NOT NULL AND (opened_at >= $2 OR {_OPEN})"
    rows = await store.pool.fetch(query, store.name, since)
    return {alert.instance for alert in records.ALERTS.many(row[0] for row in rows) if alert.instance}


async def automation_runs(store: Store, names: Collection[str], limit: int, offset: int) -> list[AutomationRun]:
    """Newest first. With no names, of every automation."""
    rows = await store.pool.fetch(
        "SELECT record FROM automation_runs WHERE config = $1"
        " AND (cardinality($2::text[]) = 0 OR automation = ANY ($2)) ORDER BY at DESC, id LIMIT $3 OFFSET $4",
        *(store.name, list(map(column_text, names)), limit, offset),
    )
    return records.RUNS.many(row[0] for row in rows)


async def automation_results(store: Store, run_ids: list[str]) -> dict[tuple[str, int], tuple[str, str]]:
    """The result and its reason, by run and position."""
    query = "SELECT run_id, position, result, reason FROM automation_results WHERE config = $1 AND run_id = ANY ($2)"
    return {(row[0], row[1]): (row[2], row[3]) for row in await store.pool.fetch(query, store.name, run_ids)}


async def group_series(
    store: Store, what: Literal["usage", "waiting"], group: str, since: float, until: float
) -> list[tuple[float, float]]:
    """The value at `since`, and then for each 120th of the span, its peak and the value that it left."""
    table, value = {
        "usage": ("samples", "coalesce(100 * used / nullif(capacity, 0), 100 * sign(used))"),
        "waiting": ("waiting_counts", "waiting"),
    }[what]
    of_group = f"FROM {table} WHERE config = $1 AND resource_group = $2"
    rows = await store.pool.fetch(
        f"SELECT min(at), max({value}), max(at), (array_agg({value} ORDER BY at DESC))[1] {of_group}"
        f" AND at >= coalesce((SELECT max(at) {of_group} AND at <= $3), $3) AND at <= $4"
        " GROUP BY floor(at / $5) ORDER BY 1",
        *(store.name, key_text(group), since, until, max(1, until - since) / 120),
    )
    points = ((max(at, since), float(level)) for row in rows for at, level in ((row[0], row[1]), (row[2], row[3])))
    return list(dict.fromkeys(points))


async def add_waiting_counts(store: Store, at: float, counts: Mapping[str, int]) -> None:
    await store.pool.execute(
        "INSERT INTO waiting_counts SELECT $1, name, $2, waiting"
        " FROM unnest($3::text[], $4::int[]) AS new (name, waiting)"
        " ON CONFLICT (config, resource_group, at) DO UPDATE SET waiting = excluded.waiting",
        *(store.name, at, list(map(key_text, counts)), list(counts.values())),
    )


async def prune(connection: Connection, config: str, before: float) -> int:
    """Delete a bounded batch of old operations and waiting counts. Returns how many went."""
    gone = 0
    for table, most in (("operations", 20), ("waiting_counts", 5000)):
        status = await connection.execute(
            f"DELETE FROM {table}"
            f" WHERE ctid = ANY (ARRAY(SELECT ctid FROM {table} WHERE config = $1 AND at < $2 LIMIT $3))",
            *(config, before, most),
        )
        gone += int(status.split()[-1])
    return gone
