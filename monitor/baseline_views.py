"""Baselines as the console, the API and the commands show them. Durations are seconds."""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from monitor.errors import UserError
from rules.findings import Delay
from rules.model import DAY, DONE, Attempt, Instance, InstanceKey
from rules.words import nearest

if TYPE_CHECKING:
    from monitor.engine import Engine
    from rules.baseline.cycles import Baseline, Cycle, Forecast

LANDING_DAYS = 30
MOST_STEPS = 200
MOST_LANDINGS = 1000


class ForecastView(Struct):
    p10: datetime
    p50: datetime
    p90: datetime
    chance: float  # of finishing after the alert time
    key_path: list[str]  # upstream first; the first is the key instance
    estimated: bool  # a node on the key path has no history


class CycleView(Struct):
    baseline: str
    scope: str  # names the cycle within its baseline
    day: date
    status: str  # empty, met, missed, late, at_risk, blocked or safe
    priority: int
    committed: datetime
    alert_time: datetime
    instances: int  # its own
    done: int
    finished_at: datetime | None = None
    forecast: ForecastView | None = None  # while it is unfinished
    key_instance: InstanceKey | None = None
    owner: str = ""  # of the key instance
    act_by: datetime | None = None  # the key instance's latest start
    stale: bool = False


class StepView(Struct):
    """One instance of the key path, or of the finished chain that led up to it."""

    key: InstanceKey
    node: str
    owner: str
    status: str
    scheduled_at: datetime
    ready_at: datetime | None  # it waited for resources from here until `started_at`
    started_at: datetime | None
    ended_at: datetime | None
    forecast_start: datetime | None
    forecast_end: datetime | None
    latest_start: datetime | None
    usual_wait: float
    usual_duration: float | None  # None: it has no history


class TrailPoint(Struct):
    at: datetime
    p10: datetime
    p50: datetime
    p90: datetime


class Landing(Struct):
    day: date
    committed: datetime
    finished_at: datetime
    slack: float  # negative when it was missed


class BaselineView(Struct):
    name: str
    at: datetime
    margin: float
    nodes: int
    cycles: list[CycleView]
    cycle: CycleView | None  # the one that the next three are about
    steps: list[StepView]
    delays: list[Delay]
    trail: list[TrailPoint]  # how its forecast has moved since the daemon started
    landings: list[Landing]


def cycles(engine: Engine, name: str | None = None) -> list[CycleView]:
    """Each baseline's unfinished and empty cycles, and the last that finished."""
    baselines = engine.baselines.by_name.values() if name is None else [_find(engine, name)]
    current = (cycle for baseline in baselines for cycle in _current(baseline))
    return [cycle_view(engine, cycle) for cycle in current if engine.baselines.is_intact(cycle)]


def detail(engine: Engine, name: str, scope: str | None = None, stored: Sequence[Instance] = ()) -> BaselineView:
    """One baseline, and one of its cycles: by default the one that most needs a look.

    `stored` instances of its own nodes add landings from further back than the forecast keeps."""
    baseline = _find(engine, name)
    intact = filter(engine.baselines.is_intact, baseline.cycles.values())
    everything = sorted([*intact, *baseline.empty], key=lambda cycle: cycle.committed)
    if scope:
        if (chosen := next((cycle for cycle in everything if cycle.scope == scope), None)) is None:
            raise UserError(f'baseline "{name}" has no cycle "{scope}" in its last 48 hours')
    else:
        today = [cycle for cycle in everything if cycle.committed > engine.snapshot.now - DAY]
        chosen = next((cycle for cycle in today if cycle.finished_at is None), everything[-1] if everything else None)
    return BaselineView(
        name=name,
        at=local(engine, engine.snapshot.now),
        margin=baseline.settings.margin,
        nodes=len(baseline.own),
        cycles=[cycle_view(engine, cycle) for cycle in everything],
        cycle=cycle_view(engine, chosen) if chosen else None,
        steps=_steps(engine, chosen) if chosen and chosen.rows else [],
        delays=list(engine.baselines.explainer.delays(chosen)) if chosen else [],
        trail=[TrailPoint(*(local(engine, time) for time in point)) for point in chosen.trail] if chosen else [],
        landings=_landings(engine, baseline, stored),
    )


def cycle_view(engine: Engine, cycle: Cycle) -> CycleView:
    view = CycleView(
        baseline=cycle.baseline.name,
        scope=cycle.scope,
        day=date.fromordinal(cycle.day),
        status=cycle.status,
        priority=cycle.baseline.priority,
        committed=local(engine, cycle.committed),
        alert_time=local(engine, cycle.alert_time),
        instances=len(cycle.rows),
        done=len(cycle.rows) - len(cycle.waiting),
        finished_at=maybe_local(engine, cycle.finished_at),
        stale=cycle.stale,
    )
    if cycle.forecast:
        row = cycle.forecast.key_path[0]
        view.forecast = forecast_view(engine, cycle.forecast)
        view.key_instance, view.owner = engine.snapshot.key(row), engine.snapshot.node(row).owner
        view.act_by = maybe_local(engine, engine.baselines.latest_start(row))
    return view


def forecast_view(engine: Engine, forecast: Forecast) -> ForecastView:
    p10, p50, p90 = (local(engine, max(time, engine.snapshot.now)) for time in forecast[:3])
    path = [engine.snapshot.node(row).name for row in forecast.key_path[:MOST_STEPS]]
    return ForecastView(p10, p50, p90, forecast.chance, path, forecast.estimated)


def local(engine: Engine, moment: float) -> datetime:
    return datetime.fromtimestamp(round(moment), engine.snapshot.zone)


def maybe_local(engine: Engine, moment: float | None) -> datetime | None:
    return None if moment is None or moment != moment else local(engine, moment)


def _find(engine: Engine, name: str) -> Baseline:
    if name not in engine.baselines.by_name:
        raise UserError(f'there is no baseline "{name}"{nearest(name, engine.baselines.by_name)}')
    return engine.baselines.by_name[name]


def _current(baseline: Baseline) -> list[Cycle]:
    finished = [cycle for cycle in baseline.cycles.values() if not cycle.is_open]
    shown = [*finished[-1:], *(cycle for cycle in baseline.cycles.values() if cycle.is_open), *baseline.empty]
    return sorted(shown, key=lambda cycle: cycle.committed)


def _steps(engine: Engine, cycle: Cycle) -> list[StepView]:
    snapshot, board, instances = engine.snapshot, engine.baselines, engine.snapshot.instances
    last = max(cycle.rows, key=lambda row: (instances.status[row] < DONE, instances.changed[row]))
    path = cycle.forecast.key_path[:MOST_STEPS] if cycle.forecast else (last,)
    rows = [*board.explainer.lead_up(path[0]), *path]
    steps, stretch = [], _stretch(engine, cycle)
    for row, usual in zip(rows, board.explainer.usuals(rows), strict=True):
        ahead = cycle.forecast and row in cycle.forecast.key_path
        expected = board.forecaster.latest.expected.get(row) if ahead else None
        steps.append(
            StepView(
                key=snapshot.key(row),
                node=snapshot.node(row).name,
                owner=snapshot.node(row).owner,
                status=str(snapshot.status(row)),
                scheduled_at=local(engine, instances.scheduled[row]),
                ready_at=maybe_local(engine, _waiting_since(engine, row)),
                started_at=maybe_local(engine, instances.started[row]),
                ended_at=maybe_local(engine, instances.ended[row]),
                forecast_start=local(engine, stretch(expected.start)) if expected else None,
                forecast_end=local(engine, stretch(expected.end)) if expected else None,
                latest_start=maybe_local(engine, board.latest_start(row)) if expected else None,
                usual_wait=round(usual.wait),
                usual_duration=None if usual.duration is None else round(usual.duration),
            )
        )
    return steps


def _stretch(engine: Engine, cycle: Cycle) -> Callable[[float], float]:
    """The middle scenario's times are not corrected. This fits them between now and p50."""
    now, forecast, scale = engine.snapshot.now, cycle.forecast, 1.0
    if forecast and (last := engine.baselines.forecaster.latest.expected.get(forecast.key_path[-1])) and last.end > now:
        scale = max(forecast.p50 - now, 0) / (last.end - now)
    return lambda moment: now + max(moment - now, 0) * scale


def _waiting_since(engine: Engine, row: int) -> float | None:
    """When the latest attempt began to wait."""
    *earlier, latest = engine.snapshot.instances.attempts(row) or (Attempt(),)
    return latest.queued_at or earlier[-1].ended_at if earlier else engine.baselines.explainer.ready_at(row)


def _landings(engine: Engine, baseline: Baseline, stored: Sequence[Instance]) -> list[Landing]:
    found = engine.baselines.landings(baseline.settings, baseline.own, stored)
    unfinished = {cycle.committed for cycle in baseline.cycles.values() if cycle.is_open}
    return [
        Landing(date.fromordinal(day), local(engine, committed), local(engine, finish), round(committed - finish))
        for day, committed, finish in zip(
            found.day.tolist(), found.committed.tolist(), found.finish.tolist(), strict=True
        )
        if committed > engine.snapshot.now - LANDING_DAYS * DAY and committed not in unfinished
    ][-MOST_LANDINGS:]
