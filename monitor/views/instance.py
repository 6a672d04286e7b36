"""One instance: why it is not done, what it did before, and what lies around it."""

import asyncio
from datetime import datetime
from math import nan
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from monitor.diagnosis_view import WatcherView, diagnose_node
from monitor.errors import UnavailableError, UserError
from monitor.operations import why_not
from monitor.sources.base import SourceError, Target
from monitor.store import queries, tables
from monitor.store.queries import AlertFilter
from monitor.views.alerts import AlertView, open_first
from monitor.views.causes import CauseView, cause_view
from monitor.views.context import Context, NotFoundError
from monitor.views.ids import instance_id, key_of
from monitor.views.instances import InstanceRow, State, open_alerts, rows_of
from monitor.views.neighbourhood import Neighbourhood, neighbourhood
from monitor.views.operations import Operation, operations_on
from monitor.views.query import Query
from monitor.views.table import stored_status
from rules.columns import Keys
from rules.diagnosis import Step
from rules.model import FAILURES, NO_ROW, Attempt, Instance, InstanceKey, InstanceType, Status

if TYPE_CHECKING:
    from monitor.engine import Engine

_LISTED = 5
_OF_SIBLINGS = 10_000  # alerts of the node at one time, among which are the instance's own
_PAST_RUNS = 30
_LOG_PATIENCE = 15


class InstanceId(Query, kw_only=True):
    id: str


class OneInstance(InstanceId, kw_only=True):
    expand: Annotated[
        tuple[str, ...], Meta(max_length=100, description="Ids whose neighbours the graph shows too.")
    ] = ()


class NodeName(Query, kw_only=True):
    node: str


class AttemptView(Struct):
    number: int
    status: str
    queued_at: datetime | None
    started_at: datetime | None
    ended_at: datetime | None
    duration: float | None
    message: str


class PastRun(Struct):
    instance: str
    scheduled_at: datetime
    status: str
    duration: float


class Why(Struct):
    """The diagnosis, with its lists cut to the most urgent."""

    own: CauseView
    steps: list[Step]
    blockers: list[CauseView]
    blocker_count: int
    occupants: list[CauseView]
    occupant_count: int
    watchers: list[WatcherView]


class InstanceDetail(Struct, kw_only=True):
    instance: InstanceRow
    attempts: list[AttemptView]
    tags: tuple[str, ...] = ()
    paused: bool = False
    log_url: str = ""
    why: Why | None = None  # this and the graph: only while it is watched
    graph: Neighbourhood | None = None
    actions: dict[str, str] = {}  # those that its source has, with their reach
    fitting_actions: list[str] = []  # those of them that make sense now
    alerts: list[AlertView] = []
    history: list[PastRun] = []
    operations: list[Operation] = []


class LogTail(Struct):
    node: str
    scheduled_at: datetime
    attempt: int  # from 1; 0 if there has been none
    text: str


async def instance(context: Context, query: OneInstance) -> InstanceDetail:
    """One instance, with its diagnosis, graph, attempts, alerts, past durations and operation log."""
    daemon, key = context.daemon, key_of(query.id)
    await daemon.settle()
    detail = await daemon.read(lambda engine: _watched(engine, context, key, query.expand))
    if detail is None:
        record = await _stored(context, key)
        detail = await daemon.read(lambda engine: _detail(engine, context, record, stored_status(record)))
    if source := daemon.sources.get(detail.instance.source):
        detail.actions = {str(action): reach for action, reach in source.actions.items()}
        status, needless = Status[detail.instance.status.upper()], "pause" if detail.paused else "resume"
        fitting = (action for action in source.actions if not why_not(action, status, planned=detail.instance.planned))
        detail.fitting_actions = [action for action in fitting if action != needless]
    at_its_time = AlertFilter(subjects=[key.node], scheduled_at=key.scheduled_at)
    alerts = await queries.alerts(daemon.store, at_its_time, _OF_SIBLINGS)
    past = await queries.latest_instances(daemon.store, [key.node], key.scheduled_at, _PAST_RUNS)
    detail.operations = await operations_on(context, detail.instance.id)
    own = key_of(detail.instance.id)
    if ids := [each.id for each in alerts if each.instance in (own, replace(own, run=""))]:  # or of its plan
        detail.alerts = await open_first(context, ids, _LISTED, most_causes=0)
    detail.history = [run for record in past if (run := _past_run(context, record))]
    return detail


async def id_of_node(context: Context, query: NodeName) -> str:
    """Of the instance that `dawnwatch diagnose` would pick."""
    found = await context.daemon.read(lambda engine: diagnose_node(engine, query.node))
    kind = InstanceType[found.instance_type.upper()]
    return instance_id(InstanceKey(found.node, found.scheduled_at.timestamp(), found.run, kind, found.part))


async def log_tail(context: Context, query: InstanceId) -> LogTail:
    """The end of the latest attempt's log, read from the scheduler now."""
    key = key_of(query.id)

    def look(engine: Engine) -> tuple[str, str, Instance | None]:
        graph, row = engine.snapshot.graph, engine.snapshot.find(key)
        if (node := graph.find(key.node)) is None:
            raise NotFoundError(f'there is no node "{key.node}"')
        return graph.source[node], graph.nodes[node].workflow, None if row == NO_ROW else engine.snapshot.record(row)

    name, workflow, record = await context.daemon.read(look)
    record = record or await _stored(context, key)
    tail = LogTail(key.node, context.when(key.scheduled_at), len(record.attempts), "")
    if not record.attempts:
        return tail
    if name not in context.daemon.sources:
        raise UserError(f'the source "{name}" is no longer in the config')
    try:
        async with asyncio.timeout(_LOG_PATIENCE):
            tail.text = await context.daemon.sources[name].log_tail(Target(record.key, record.attempts[-1], workflow))
            return tail
    except (SourceError, TimeoutError) as error:
        raise UnavailableError(f"{name} did not give the log: {str(error) or 'no answer in time'}") from None


async def _stored(context: Context, key: InstanceKey) -> Instance:
    store = context.daemon.store
    async with store.pool.acquire() as connection:
        found = await tables.find_instances(connection, store.name, [key])
    # A plan's key goes on finding the run that took its place.
    if not found and not key.run:
        latest = await queries.latest_instances(store, [key.node], key.scheduled_at, 1)
        found = [each for each in latest if each.key.scheduled_at == key.scheduled_at]
    if not found:
        raise NotFoundError(f'"{key.node}" has no instance at {context.voice.time(key.scheduled_at)}')
    return found[0]


def _watched(engine: Engine, context: Context, key: InstanceKey, expanded: tuple[str, ...]) -> InstanceDetail | None:
    snapshot = engine.snapshot
    if (row := snapshot.find(key)) == NO_ROW:
        return None
    detail, found = _detail(engine, context, snapshot.record(row), snapshot.status(row)), engine.diagnose(row)
    detail.instance.planned = bool(snapshot.instances.planned[row])
    detail.tags, detail.paused, detail.log_url = (
        snapshot.node(row).tags,
        snapshot.node(row).paused,
        snapshot.log_url(row),
    )
    detail.graph = neighbourhood(snapshot, row, expanded, open_alerts(engine))
    detail.why = Why(
        cause_view(context, found.instance),
        found.steps,
        [cause_view(context, each) for each in found.blockers[:_LISTED]],
        len(found.blockers),
        [cause_view(context, each) for each in found.occupants[:_LISTED]],
        len(found.occupants),
        [WatcherView(it.type, it.name, it.state, it.trigger, context.when(it.deadline)) for it in found.watchers],
    )
    return detail


def _detail(engine: Engine, context: Context, record: Instance, status: Status) -> InstanceDetail:
    latest = record.attempts[-1] if record.attempts else Attempt()
    started, ended = (nan if time is None else time for time in (latest.started_at, latest.ended_at))
    (row,) = rows_of(
        engine, context, Keys.of([record.key]), [State(status, len(record.attempts), started, ended, False)]
    )
    attempts = [
        AttemptView(
            number,
            "failed" if it.outcome in FAILURES else str(it.outcome or (status if it is latest else "unknown")),
            context.when(it.queued_at),
            context.when(it.started_at),
            context.when(it.ended_at),
            row.duration if it is latest else _duration(it),
            it.message,
        )
        for number, it in enumerate(record.attempts, 1)
    ]
    return InstanceDetail(instance=row, attempts=attempts)


def _duration(attempt: Attempt) -> float | None:
    return None if attempt.started_at is None or attempt.ended_at is None else attempt.ended_at - attempt.started_at


def _past_run(context: Context, record: Instance) -> PastRun | None:
    latest = record.attempts[-1]
    if (duration := _duration(latest)) is None:
        return None
    status = str(latest.outcome or record.status)
    return PastRun(instance_id(record.key), context.when(record.key.scheduled_at), status, duration)
