"""Baselines, their forecasts, and questions about them."""

from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from monitor import baseline_questions, baseline_views
from monitor.baseline_questions import Suggestion, WhatIf
from monitor.baseline_views import BaselineView, CycleView
from monitor.errors import UserError
from monitor.store import queries
from monitor.store.queries import AlertFilter
from monitor.views.alerts import AlertView, views_of
from monitor.views.causes import CauseView, cause_view, causes_of
from monitor.views.context import Context, NotFoundError, Query
from monitor.views.filters import Patterns
from monitor.views.rules import condition_of
from rules.diagnosis import NEEDS_A_PERSON, standing
from rules.instances import NO_ROW
from rules.model import WATCH_WINDOW

if TYPE_CHECKING:
    from monitor.engine import Engine

_MOST_EVENTS = 15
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


class BaselineDetail(Struct):
    baseline: BaselineView
    promise: str
    key: CauseView | None  # the key instance, and why it is not done
    blocker: CauseView | None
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

    def look(engine: "Engine") -> tuple[BaselineView, CauseView | None, CauseView | None]:
        try:
            view = baseline_views.detail(engine, query.name, query.cycle)
        except UserError as error:
            raise NotFoundError(str(error)) from None
        return view, key_of_cycle(engine, context, view.cycle), blocker_of_cycle(engine, context, view.cycle)

    view, key, blocker = await context.daemon.read(look)
    store = context.daemon.store
    await context.daemon.settle()
    found = await queries.alerts(store, AlertFilter("open", [query.name]), _MOST_EVENTS)
    ended = AlertFilter("ended", [query.name], since=context.now - WATCH_WINDOW)
    found += await queries.alerts(store, ended, _MOST_EVENTS - len(found))
    events = [
        Event(_EVENT_STATES.get(alert.state, alert.state) if alert.kind.startswith("event_") else alert.state, alert)
        for alert in await views_of(context, found)
    ]
    return BaselineDetail(view, condition_of(context.config, query.name), key, blocker, events)


async def what_if(context: Context, query: WhatIfQuery) -> WhatIf:
    """The baselines that a delay or a failure of a node would break."""
    return await context.daemon.work_out(
        lambda engine: baseline_questions.what_if(engine, query.node, query.delay, query.fail)
    )


async def suggest(context: Context, query: SuggestQuery) -> Suggestion:
    """The deadline that these nodes would have met on a share of their past days."""
    return await context.daemon.read(lambda engine: baseline_questions.suggest(engine, list(query.nodes), query.share))


def blocker_of_cycle(engine: "Engine", context: Context, cycle: CycleView | None) -> CauseView | None:
    """What holds the cycle and needs a person. It need not be on the key path."""
    if cycle is None or cycle.status not in ("blocked", "at_risk", "late"):
        return None
    causes, _ = causes_of(engine, context, engine.baselines.by_name[cycle.baseline].cycles[cycle.scope].waiting, 1)
    return next((cause for cause in causes if cause.reason in NEEDS_A_PERSON), None)


def key_of_cycle(engine: "Engine", context: Context, cycle: CycleView | None) -> CauseView | None:
    if cycle is None or cycle.key_instance is None or (row := engine.snapshot.find(cycle.key_instance)) == NO_ROW:
        return None
    return cause_view(context, standing(engine.snapshot, engine.scanner.flaws, row))
