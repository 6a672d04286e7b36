"""Acting on a selection: a preview names exactly what it would touch, and confirming touches only that."""

import asyncio
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from hashlib import blake2b
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct, field

from monitor.errors import UserError
from monitor.operations import NODE_ACTIONS, Task, carry_out, why_not
from monitor.sources.base import Action, Target
from monitor.store import operation_log, tables
from monitor.store.operation_log import Logged, LoggedTarget
from monitor.views.context import Context
from monitor.views.filters import InstanceFilter
from monitor.views.ids import instance_id, key_of
from monitor.views.operations import OneOperation, Operation, operation
from monitor.views.query import Query
from monitor.views.selection import Selection, select
from monitor.views.table import stored_status
from rules.model import NO_ROW, Instance, InstanceKey, Status

if TYPE_CHECKING:
    from monitor.engine import Engine

MOST_TARGETS = 2000
_WAIT = 3  # seconds before a long operation is answered as still running

Value = Annotated[str, Meta(max_length=250, description="The priority or the resource group to set.")]


class PreviewRequest(Query, kw_only=True):
    action: Action
    value: Value = ""
    select: InstanceFilter = field(default_factory=InstanceFilter)


class Candidate(Struct):
    ticket: str  # names the instance as it stands now
    instance: str
    node: str
    scheduled_at: datetime
    status: str
    instance_type: str
    run: str
    part: int
    workflow: str
    source: str
    refusal: str  # why it would be left alone; empty if it would be touched


class Preview(Struct):
    id: str
    action: Action
    value: str
    reach: dict[str, str]  # by source: what the action really does there
    targets: list[Candidate]


class Confirmation(Query, kw_only=True):
    id: Annotated[str, Meta(pattern=r"^[\w-]{1,64}$", description="The preview's. Sending it again does nothing more.")]
    action: Action
    value: Value = ""
    tickets: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MOST_TARGETS)]


@dataclass
class _Found:
    target: Target
    status: Status
    source: str
    mark: str
    refusal: str


async def preview(context: Context, request: PreviewRequest) -> Preview:
    """What an action would touch. It changes nothing."""
    _check_value(request.action, request.value)
    if request.select == InstanceFilter():
        raise UserError("choose the instances first: no filter is given, and none is ticked")

    def choose(selection: Selection) -> list[InstanceKey]:
        if len(selection.rows) > MOST_TARGETS:
            raise UserError(
                f"{len(selection.rows):,} instances match, and one operation takes {MOST_TARGETS:,}: narrow it"
            )
        return selection.table.keys(selection.ordered("node", 0, MOST_TARGETS)).each()

    if request.select == InstanceFilter(id=request.select.id) and len(request.select.id) <= MOST_TARGETS:
        keys = list(dict.fromkeys(map(key_of, request.select.id)))
    else:
        context.shared.days.clear()  # what is acted on must pass the filter now
        keys = await select(context, request.select, choose)
    found = [each for each in await _look_up(context, request.action, keys) if each]
    if not found:
        raise UserError("no instance matches")
    targets = [
        Candidate(
            f"{(word := instance_id(it.target.key))}.{it.mark}",
            word,
            it.target.key.node,
            context.when(it.target.key.scheduled_at),
            str(it.status),
            str(it.target.key.type),
            it.target.key.run,
            it.target.key.part,
            it.target.workflow,
            it.source,
            it.refusal,
        )
        for it in found
    ]
    reach = {it.source: context.daemon.sources[it.source].actions[request.action] for it in found if not it.refusal}
    return Preview(secrets.token_hex(6), request.action, request.value, reach, targets)


async def confirm(context: Context, request: Confirmation) -> Operation:
    """Carry out a preview. An instance that has had another attempt, or finished, since then is skipped."""
    _check_value(request.action, request.value)
    daemon, action = context.daemon, request.action
    marks = {key_of(word): mark for word, _, mark in (ticket.partition(".") for ticket in request.tickets)}
    logged, tasks = [], []
    for position, (key, it) in enumerate(zip(marks, await _look_up(context, action, list(marks)), strict=True)):
        word = instance_id(key)
        # A key with no run also finds another instance at its time, which only an action on the node may take.
        if it is None or (it.target.key != key and action not in NODE_ACTIONS):
            logged.append(LoggedTarget(word, "skipped", "it no longer exists"))
        elif it.mark != marks[key] and action not in NODE_ACTIONS:
            logged.append(LoggedTarget(word, "skipped", f"it has moved on since the preview, and is now {it.status}"))
        elif it.refusal:
            logged.append(LoggedTarget(word, "refused", it.refusal))
        else:
            logged.append(LoggedTarget(word, "pending", ""))
            tasks.append(Task(position, it.source, it.target))
    entry = Logged(request.id, context.now, context.who, action, request.value, context.now)
    if await operation_log.begin(daemon.store, entry, logged):
        # A task of its own, so that it goes on if the caller hangs up.
        running = context.shared.operations
        work = asyncio.create_task(carry_out(daemon.store, daemon.sources, daemon.clock, entry, action, tasks))
        running[entry.id] = work
        work.add_done_callback(lambda _: running.pop(entry.id))
        await asyncio.wait([work], timeout=_WAIT)
    return await operation(context, OneOperation(id=request.id))


def _check_value(action: Action, value: str) -> None:
    if action == "set-priority" and not value.removeprefix("-").isdecimal():
        raise UserError(f'set-priority needs a whole number, not "{value}"')
    if action == "set-resource-group" and not (value.strip() and value.isprintable()):
        raise UserError("set-resource-group needs the group's name")
    if value and not action.startswith("set-"):
        raise UserError(f"{action} takes no value")


async def _look_up(context: Context, action: Action, keys: list[InstanceKey]) -> list[_Found | None]:
    daemon = context.daemon
    old = await daemon.read(lambda engine: [key for key in keys if engine.snapshot.find(key) == NO_ROW])
    async with daemon.store.pool.acquire() as connection:
        stored = {record.key: record for record in await tables.find_instances(connection, daemon.store.name, old)}
    found = await daemon.read(lambda engine: list(_find(engine, action, keys, stored)))
    for it in filter(None, found):
        if (source := daemon.sources.get(it.source)) is None:
            it.refusal = "its source is no longer in the config"
        elif action not in source.actions:
            it.refusal = f'the source "{it.source}" cannot {action}: it has {", ".join(source.actions) or "no actions"}'
    return found


def _find(
    engine: Engine, action: Action, keys: list[InstanceKey], stored: dict[InstanceKey, Instance]
) -> Iterator[_Found | None]:
    snapshot, graph = engine.snapshot, engine.snapshot.graph
    rows = [snapshot.find(key) for key in keys]
    watched = iter(snapshot.records([row for row in rows if row != NO_ROW]))
    for key, row in zip(keys, rows, strict=True):
        record = stored.get(key) if row == NO_ROW else next(watched)
        if record is None or (node := graph.find(key.node)) is None:
            yield None
            continue
        status = stored_status(record) if row == NO_ROW else snapshot.status(row)
        attempt = record.attempts[-1] if record.attempts else None
        state = int(record.status), len(record.attempts), attempt and attempt.started_at
        yield _Found(
            Target(record.key, attempt, graph.nodes[node].workflow),
            status,
            graph.source[node],
            blake2b(repr(state).encode(), digest_size=4).hexdigest(),
            why_not(action, status, planned=row != NO_ROW and bool(snapshot.instances.planned[row])),
        )
