"""Writing each kind of record to its table, a batch in one statement. Within a batch the last word counts."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

from msgspec.structs import replace

from monitor.store.connections import Connection
from monitor.store.records import INSTANCES, column_text, key_text, pack
from notifiers.alerts import Alert, AlertEvent
from rules.attempts import merge_attempt
from rules.model import Attempt, Instance, InstanceKey, Node, Sample, Status

_NO_ATTEMPT = Attempt()
# Asked as "the first row from this key on", which only the primary key can answer. Given plain equalities and stale
# statistics, the planner may take the index on time instead, and read every instance of that minute for each key.
_LOOK_UP = """
FROM unnest($2::text[], $3::float8[], $4::text[], $5::int2[], $6::int4[]) AS k (node, at, run, type, part),
LATERAL (
    SELECT i.ctid, i.* FROM instances i
    WHERE (i.config, i.node, i.scheduled_at, i.run, i.type, i.part) >= ($1, k.node, k.at, k.run, k.type, k.part)
    ORDER BY i.config, i.node, i.scheduled_at, i.run, i.type, i.part LIMIT 1
) f
WHERE (f.config, f.node, f.scheduled_at, f.run, f.type, f.part) = ($1, k.node, k.at, k.run, k.type, k.part)
"""


def _upsert(table: str, key: str, rest: str) -> str:
    """`key` and `rest` list columns as "name type". The statement takes the config, then an array for each."""
    keys, others = ([column.split() for column in columns.split(",")] for columns in (key, rest))
    arrays = ", ".join(f"${number}::{kind}[]" for number, (_, kind) in enumerate(keys + others, 2))
    return (
        f"INSERT INTO {table} (config, {', '.join(name for name, _ in keys + others)})"
        f" SELECT $1, * FROM unnest({arrays}) ON CONFLICT (config, {', '.join(name for name, _ in keys)})"
        f" DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name, _ in others)}"
    )


_PUT_MEMORY = _upsert("memory", "key text", "record bytea")
_PUT_SAMPLES = _upsert("samples", "resource_group text, at float8", "used float8, capacity float8")
_PUT_NODES = _upsert(
    "nodes",
    "name text",
    "source text, workspace text, workflow text, owner text, resource_group text, removed bool, record bytea",
)
_PUT_ALERTS = _upsert(
    "alerts",
    "id text",
    "rule text, kind text, subject text, node text, scheduled_at float8, opened_at float8, ended_at float8,"
    "acknowledged_at float8, sends int4, closed bool, record bytea",
)
_PUT_INSTANCES = _upsert(
    "instances",
    "node text, scheduled_at float8, run text, type int2, part int4",
    "status int2, tries int4, queued_at float8, started_at float8, ended_at float8, changed_at float8,"
    "watched_until float8, attempt_id text, record bytea",
)


async def put_memory(connection: Connection, config: str, items: list[tuple[str, Any]]) -> None:
    latest = dict(items).items()
    if gone := [key_text(key) for key, value in latest if value is None]:
        await connection.execute("DELETE FROM memory WHERE config = $1 AND key = ANY ($2)", config, gone)
    if kept := [(key_text(key), pack((key, value))) for key, value in latest if value is not None]:
        await connection.execute(_PUT_MEMORY, config, *_columns(kept))


async def put_nodes(connection: Connection, config: str, nodes: list[tuple[str, Node]]) -> None:
    rows = (
        (
            key_text(node.name),
            *map(column_text, (source, node.workspace, node.workflow, node.owner, node.resource_group)),
            False,
            pack(node),
        )
        for source, node in {pair[1].name: pair for pair in nodes}.values()
    )
    await connection.execute(_PUT_NODES, config, *_columns(rows))


async def remove_nodes(connection: Connection, config: str, names: list[str]) -> None:
    await connection.execute(
        "UPDATE nodes SET removed = true WHERE config = $1 AND name = ANY ($2)", config, list(map(key_text, names))
    )


async def put_alerts(connection: Connection, config: str, alerts: list[Alert]) -> None:
    rows = (
        (
            alert.id,
            key_text(alert.key.rule),
            alert.key.kind,
            key_text(alert.key.subject),
            alert.instance and key_text(alert.instance.node),
            alert.instance and alert.instance.scheduled_at,
            alert.opened_at,
            alert.ended_at,
            alert.acknowledged_at,
            alert.sends,
            alert.closed,
            pack(alert),
        )
        for alert in {alert.id: alert for alert in alerts}.values()
    )
    await connection.execute(_PUT_ALERTS, config, *_columns(rows))


async def add_events(connection: Connection, config: str, events: list[AlertEvent]) -> None:
    await connection.execute(
        "INSERT INTO alert_events (config, alert_id, at, what, detail)"
        " SELECT $1, * FROM unnest($2::text[], $3::float8[], $4::text[], $5::text[])",
        config,
        *_columns((event.alert_id, event.at, event.what, column_text(event.detail)) for event in events),
    )


async def put_samples(connection: Connection, config: str, samples: list[Sample]) -> None:
    latest = {(key_text(sample.group), sample.at): sample for sample in samples}
    rows = ((*key, sample.used, sample.capacity) for key, sample in latest.items())
    await connection.execute(_PUT_SAMPLES, config, *_columns(rows))


async def remove_instances(connection: Connection, config: str, keys: list[InstanceKey]) -> None:
    await _unpack_days(connection, config, keys)
    await connection.execute(
        f"DELETE FROM instances WHERE ctid = ANY (ARRAY(SELECT f.ctid {_LOOK_UP}))",
        config,
        *_columns(map(_key_row, keys)),
    )


async def find_instances(connection: Connection, config: str, keys: Iterable[InstanceKey]) -> list[Instance]:
    if not (columns := _columns(map(_key_row, keys))):
        return []
    return INSTANCES.many(row[0] for row in await connection.fetch(f"SELECT record {_LOOK_UP}", config, *columns))


async def put_instances(connection: Connection, config: str, instances: list[Instance]) -> None:
    found = await find_instances(connection, config, {instance.key: None for instance in instances})
    known = {instance.key: instance for instance in found}
    changed = {}
    for new in instances:
        old = known.get(new.key)
        merged = new if old is None else _merged(old, new)
        if merged != old:
            known[new.key] = changed[new.key] = merged
    if changed:
        await _unpack_days(connection, config, changed)
        await connection.execute(_PUT_INSTANCES, config, *_columns(map(_instance_row, changed.values())))


def _merged(old: Instance, new: Instance) -> Instance:
    """The engine may have forgotten the instance in between, and then knows only what was reported since."""
    if not old.attempts or old.attempts == new.attempts:
        return new
    attempts = reduce(merge_attempt, new.attempts, old.attempts)
    if attempts == new.attempts:
        return new
    if new.attempts:
        has_latest = len(merge_attempt(attempts[-1:], new.attempts[-1])) == 1
    else:
        has_latest = new.status != Status.PENDING
    return replace(
        new if has_latest else old,
        attempts=attempts,
        changed_at=max(old.changed_at, new.changed_at),
        watched_until=max(old.watched_until, new.watched_until),
    )


def _key_row(key: InstanceKey) -> tuple[Any, ...]:
    return key_text(key.node), key.scheduled_at, key_text(key.run), key.type, key.part


def _instance_row(instance: Instance) -> tuple[Any, ...]:
    latest = instance.attempts[-1] if instance.attempts else _NO_ATTEMPT
    return (
        *_key_row(instance.key),
        instance.status,
        len(instance.attempts),
        latest.queued_at,
        latest.started_at,
        latest.ended_at,
        instance.changed_at,
        instance.watched_until,
        latest.id if _is_plain(instance) else None,
        pack(instance),
    )


def _is_plain(instance: Instance) -> bool:
    """Its row's columns say all there is to say of it, as they do of most."""
    if len(instance.attempts) != 1 or instance.note or (instance.undone_at, instance.upstream) != (None, None):
        return False
    (attempt,), key = instance.attempts, instance.key
    is_unaltered = all(key_text(text) == text for text in (key.node, key.run, attempt.id))
    return is_unaltered and attempt.outcome == instance.status and not attempt.message


async def _unpack_days(connection: Connection, config: str, keys: Iterable[InstanceKey]) -> None:
    await connection.execute(
        "DELETE FROM days WHERE config = $1"
        " AND EXISTS (SELECT FROM unnest($2::float8[]) AS at WHERE at >= since AND at < until)",
        config,
        list({key.scheduled_at for key in keys}),
    )


def _columns(rows: Iterable[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    return list(zip(*rows, strict=True))
