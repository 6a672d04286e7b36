"""Baselines, their forecasts, and questions about them."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict

from monitor import baseline_questions, baseline_views
from monitor.baseline_questions import Suggestion, WhatIf
from monitor.baseline_views import BaselineView, CycleView
from monitor.errors import UserError
from monitor.store import queries
from monitor.store.queries import AlertFilter
from monitor.views.alerts import AlertView, views_of
from monitor.views.causes import CauseView, cause_view, causes_of
from monitor.views.conditions import condition_of
from monitor.views.context import Context, NotFoundError
from monitor.views.ids import key_of
from monitor.views.query import Patterns, Query
from rules.diagnosis import NEEDS_A_PERSON, standing
from rules.model import NO_ROW, WATCH_WINDOW, Instance

if TYPE_CHECKING:
    from monitor.engine import Engine

_MOST_EVENTS = 15
_MOST_PAST = 1000
_EVENT_STATES = {
    "firing": "new",
    "held": "new",
    "silenced": "fixing",
    "acknowledged": "ignored",
    "resolved": "recovered",
}


class OneBaseline(Query, kw_only=True):
    name: str
    cycle: Annotated[str, Meta(description="A cycle's scope. Left out: the one that most needs a look.")] = ""


class Event(Struct):
    state: str  # an event is new, fixing, ignored or recovered; the baseline's own alerts keep their state
    alert: AlertView


class Holdup(Struct, kw_only=True):
    """What a cycle waits for."""

    key: CauseView | None = None  # the key instance, and why it is not done
    blocker: CauseView | None = None  # what needs a person; it need not be on the key path
    act_by: datetime | None = None  # the blocker's latest start, or else that of a key instance that is not running


class BaselineDetail(Holdup, kw_only=True):
    baseline: BaselineView
    promise: str
    events: list[Event]


class WhatIfQuery(Query, kw_only=True):
    node: str
    delay: Annotated[float, Meta(description="In seconds.")] = 0
    fail: bool = False


class SuggestQuery(Query, kw_only=True):
    nodes: Patterns
    share: float = 0.95


async def baselines(context: Context, query: Query) -> list[CycleView]:
    """Each baseline's unfinished and empty cycles, and the last that finished."""
    return await context.daemon.read(baseline_views.cycles)


async def baseline(context: Context, query: OneBaseline) -> BaselineDetail:
    """One baseline: a cycle's key path and how its forecast moved, its events, and its past landing times."""

    def look(engine: Engine) -> tuple[BaselineView, Holdup]:
        try:
            view = baseline_views.detail(engine, query.name, query.cycle, past)
        except UserError as error:
            raise NotFoundError(str(error)) from None
        return view, holdup_of(engine, context, view.cycle)

    past = await _past(context, query.name)
    view, holdup = await context.daemon.read(look)
    store = context.daemon.store
    await context.daemon.settle()
    found = await queries.alerts(store, AlertFilter("open", [query.name]), _MOST_EVENTS)
    ended = AlertFilter("ended", [query.name], since=context.now - WATCH_WINDOW)
    found += await queries.alerts(store, ended, _MOST_EVENTS - len(found))
    events = [
        Event(_EVENT_STATES.get(alert.state, alert.state) if alert.kind.startswith("event_") else alert.state, alert)
        for alert in await views_of(context, found)
    ]
    promise = condition_of(context.config, query.name)
    return BaselineDetail(baseline=view, promise=promise, events=events, **asdict(holdup))


async def _past(context: Context, name: str) -> list[Instance]:
    """Of the baseline's own nodes, if that reaches further back than the forecast, which keeps few on a large graph."""

    def look(engine: Engine) -> list[str]:
        own = found.own if (found := engine.baselines.by_name.get(name)) else set()
        is_further = len(own) * engine.baselines.history.depth < _MOST_PAST
        return [engine.snapshot.graph.nodes[node].name for node in own] if is_further else []

    if not (nodes := await context.daemon.read(look)):
        return []
    return await queries.latest_instances(context.daemon.store, nodes, context.now, _MOST_PAST // len(nodes))


async def what_if(context: Context, query: WhatIfQuery) -> WhatIf:
    """The baselines that a delay or a failure of a node would break."""
    return await context.daemon.work_out(
        lambda engine: baseline_questions.what_if(engine, query.node, query.delay, query.fail)
    )


async def suggest(context: Context, query: SuggestQuery) -> Suggestion:
    """The deadline that these nodes would have met on a share of their past days."""
    return await context.daemon.read(lambda engine: baseline_questions.suggest(engine, list(query.nodes), query.share))


def holdup_of(engine: Engine, context: Context, cycle: CycleView | None, *, trace: bool = True) -> Holdup:
    snapshot, holdup = engine.snapshot, Holdup()
    if cycle is None:
        return holdup
    if cycle.key_instance and (row := snapshot.find(cycle.key_instance)) != NO_ROW:
        holdup.key = cause_view(context, standing(snapshot, engine.scanner.flaws, row))
        holdup.act_by = None if holdup.key.status == "running" else cycle.act_by
    if trace and cycle.status in ("blocked", "at_risk", "late"):
        waiting = engine.baselines.by_name[cycle.baseline].cycles[cycle.scope].waiting
        for cause in causes_of(engine, context, waiting, 1)[0]:
            if cause.reason in NEEDS_A_PERSON:
                holdup.blocker = cause
                holdup.act_by = context.when(engine.baselines.latest_start(snapshot.find(key_of(cause.instance))))
    return holdup
