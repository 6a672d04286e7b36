"""Baselines side by side, worst first."""

from collections import Counter
from time import thread_time
from typing import TYPE_CHECKING, Literal, get_args

from msgspec import Struct
from msgspec.structs import asdict

from monitor.baseline_views import CycleView, cycle_view
from monitor.views.baselines import Holdup, holdup_of
from monitor.views.causes import TRACING_TIME
from monitor.views.context import Context
from monitor.views.query import Paged, Search

if TYPE_CHECKING:
    from monitor.engine import Engine
    from rules.baseline.cycles import Baseline, Cycle

Status = Literal["late", "at_risk", "blocked", "empty", "missed", "safe", "met", "idle"]
_WORST_FIRST = get_args(Status)


class OutlookQuery(Paged, kw_only=True):
    status: tuple[Status, ...] = ()
    search: Search = ""


class Outlook(Holdup, kw_only=True):
    baseline: str
    status: str  # its cycle's; idle if it has none now
    cycle: CycleView | None


class Outlooks(Struct):
    total: int
    counts: dict[str, int]  # by status, whatever the filter says of status
    baselines: list[Outlook]


async def outlooks(context: Context, query: OutlookQuery) -> Outlooks:
    """Baselines, worst first, each with the cycle that most needs a look and what holds it."""
    return await context.daemon.read(lambda engine: _outlooks(engine, context, query))


def _outlooks(engine: Engine, context: Context, query: OutlookQuery) -> Outlooks:
    baselines, text = engine.baselines.by_name, query.search.casefold()
    named = [(name, _telling_cycle(baseline)) for name, baseline in baselines.items() if text in name.casefold()]
    named.sort(key=lambda pair: (_rank(pair[1]), _slack(pair[1]), pair[0]))
    chosen = [(name, cycle) for name, cycle in named if _status(cycle) in (query.status or _WORST_FIRST)]
    shown, give_up_at = [], thread_time() + TRACING_TIME
    for name, cycle in query.cut(chosen):
        view = cycle_view(engine, cycle) if cycle and engine.baselines.is_intact(cycle) else None
        holdup = holdup_of(engine, context, view, trace=thread_time() < give_up_at)
        shown.append(Outlook(baseline=name, status=_status(cycle), cycle=view, **asdict(holdup)))
    return Outlooks(len(chosen), dict(Counter(_status(cycle) for _, cycle in named)), shown)


def _telling_cycle(baseline: Baseline) -> Cycle | None:
    """The worst that is unfinished; failing that, the latest."""
    unfinished = [cycle for cycle in baseline.cycles.values() if cycle.is_open]
    worst = min(unfinished, key=lambda cycle: (_rank(cycle), cycle.committed), default=None)
    others = [*baseline.cycles.values(), *baseline.empty]
    return worst or max(others, key=lambda cycle: cycle.committed, default=None)


def _status(cycle: Cycle | None) -> str:
    return cycle.status if cycle else "idle"


def _rank(cycle: Cycle | None) -> int:
    return _WORST_FIRST.index(_status(cycle))


def _slack(cycle: Cycle | None) -> float:
    """To ten minutes, so that the order does not shuffle at every refresh."""
    finish = cycle and (cycle.forecast.p50 if cycle.forecast else cycle.finished_at)
    return (cycle.committed - finish) // 600 if cycle and finish else 0
