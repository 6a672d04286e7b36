"""Two questions to put to history and the forecast: what would a delay break, and what can be promised?"""

from datetime import datetime
from math import ceil
from typing import TYPE_CHECKING

from msgspec import Struct

from monitor.baseline_views import ForecastView, forecast_view, local, maybe_local
from monitor.errors import UnavailableError, UserError
from rules.model import DAY, DONE, HOUR, MINUTE, InstanceKey, Status
from rules.words import format_duration, nearest
lazy from rules.baseline.settings import BaselineSettings
lazy from rules.selectors import NodeIndex, is_pattern
lazy from rules.settings import format_clock

if TYPE_CHECKING:
    from monitor.engine import Engine

LONGEST_DELAY = 7 * DAY
SUGGESTION_DAYS = 90
_ROUNDING = 5 * MINUTE


class Impact(Struct):
    baseline: str
    scope: str
    committed: datetime
    alert_time: datetime
    status: str  # as it is now
    before: ForecastView
    after: ForecastView  # for a failure: if it is rerun the moment it fails
    verdict: str  # by the middle forecast: in_time, at_risk (after the alert time) or late
    breaks: bool  # it is in time now and would not be, or would go from at risk to late


class WhatIf(Struct):
    node: str
    key: InstanceKey
    at: datetime
    scheduled_at: datetime
    delay: float
    fail: bool
    latest_start: datetime | None  # for a failure: when to rerun it by
    impacts: list[Impact]


class Suggestion(Struct):
    nodes: int
    cycles: int  # the past days or runs that it is taken from
    share: float  # asked for
    met: int  # how many of those cycles it would have met
    setting: str  # committed, or within for nodes that run several times a day
    value: str  # as the config takes it
    margin: str
    usual: str  # the median finish, written like `value`
    worst: str
    enough: bool  # there are enough cycles to tell this share from all


def what_if(engine: Engine, node: str, delay: float = 0.0, fail: bool = False) -> WhatIf:
    """Forecast again with the node's next unfinished instance taking `delay` longer, or failing as it ends."""
    snapshot, board, instances = engine.snapshot, engine.baselines, engine.snapshot.instances
    if not 0 <= delay <= LONGEST_DELAY:
        raise UserError(f"the delay must be from 0 to {format_duration(LONGEST_DELAY)}")
    if (found := snapshot.graph.find(node)) is None:
        raise UserError(f'there is no node "{node}"{nearest(node, _alike(engine, node))}')
    unfinished = [row for row in instances.of_node(found) if instances.status[row] < DONE]
    if not unfinished:
        raise UserError(f'"{node}" has no unfinished instance; tomorrow\'s are known from 23:00')
    row = min(unfinished, key=lambda row: (not board.covering(row), instances.scheduled[row] < snapshot.now - DAY))
    answer = WhatIf(
        node,
        snapshot.key(row),
        local(engine, snapshot.now),
        local(engine, instances.scheduled[row]),
        delay,
        fail,
        None,
        [],
    )
    cycles, forecaster = board.open_cycles, board.forecaster
    if not cycles:
        return answer
    if not all(cycle.forecast and board.is_intact(cycle) for cycle in cycles):
        raise UnavailableError("there is no forecast at this moment: try again")
    answer.latest_start = maybe_local(engine, board.latest_start(row))
    if fail and instances.status[row] != Status.FAILED:
        delay += board.explainer.usual(row).duration or 0
    before, after = forecaster.suppose(cycles, row, delay)
    below = board.covering(row)
    for cycle in cycles:
        old, new = (forecaster.forecast(cycle, prediction) for prediction in (before, after))
        was, would_be = ((each.p50 > cycle.alert_time) + (each.p50 > cycle.committed) for each in (old, new))
        # Others can be held up too, by the slot that it keeps.
        if cycle in below or new.p50 - old.p50 >= _ROUNDING:
            times = local(engine, cycle.committed), local(engine, cycle.alert_time)
            views = forecast_view(engine, old), forecast_view(engine, new)
            verdict = ("in_time", "at_risk", "late")[would_be]
            answer.impacts.append(
                Impact(cycle.baseline.name, cycle.scope, *times, cycle.status, *views, verdict, would_be > was)
            )
    answer.impacts.sort(key=lambda impact: (not impact.breaks, impact.committed))
    return answer


def suggest(engine: Engine, nodes: list[str], share: float = 0.95) -> Suggestion:
    """The deadline that these nodes (names or patterns) would have met on `share` of their past days."""
    snapshot, board = engine.snapshot, engine.baselines
    if board.history.is_awaited:
        raise UnavailableError("the daemon is still loading its history: try again in a moment")
    if not 0 < share <= 1:
        raise UserError("the share must be above 0 and at most 1, such as 0.95")
    if not nodes:
        raise UserError("name at least one node")
    index, own = NodeIndex(snapshot.graph), set[int]()
    for pattern in nodes:
        named = None if is_pattern(pattern) else snapshot.graph.find(pattern)  # spares indexing every name
        if not (matched := index.lookup("nodes", pattern) if named is None else [named]):
            raise UserError(f'no node matches "{pattern}"{nearest(pattern, _alike(engine, pattern))}')
        own.update(matched)
    instances = snapshot.instances
    unfinished = [row for node in own for row in instances.of_node(node) if instances.status[row] < DONE]
    runs = [board.landings(BaselineSettings(name="suggestion", within="1h"), {node}) for node in sorted(own)[:20]]
    if all(len(each.day) > 1.5 * len(set(each.day.tolist())) for each in runs if len(each.day)):
        past, pending = board.landings(BaselineSettings(name="suggestion", within="1h"), own), set[float]()
        pending.update(instances.scheduled[row] for row in unfinished)
        finishes = {start: end - start for start, end in zip(past.start.tolist(), past.finish.tolist(), strict=True)}
        times, setting, write = [took for start, took in finishes.items() if start not in pending], "within", _duration
        times = times[-SUGGESTION_DAYS * 24 :]
    else:
        past = board.landings(BaselineSettings(name="suggestion", committed="47:59"), own)
        days = {instances.day[row] for row in unfinished}
        ends = [(day, end) for day, end in zip(past.day.tolist(), past.finish.tolist(), strict=True) if day not in days]
        times, setting, write = (
            [_on_the_clock(engine, *end) for end in ends[-SUGGESTION_DAYS:]],
            "committed",
            format_clock,
        )
    if not times:
        raise UserError(f"{', '.join(nodes)}: no day in history has all of these done, so there is nothing to go by")
    times.sort()
    usual, needed = times[len(times) // 2], times[ceil(round(share * len(times), 9)) - 1]
    rounding = _ROUNDING if needed > HOUR else MINUTE
    deadline = max(ceil(needed / rounding), 1) * rounding
    if setting == "committed" and deadline >= 2 * DAY:
        raise UserError(f"{', '.join(nodes)}: these finish after 47:59 too often for a committed time")
    margin = min((deadline - usual) / 2, 30 * MINUTE) // _ROUNDING * _ROUNDING
    return Suggestion(
        nodes=len(own),
        cycles=len(times),
        share=share,
        met=sum(time <= deadline for time in times),
        setting=setting,
        value=write(deadline),
        margin=format_duration(margin),
        usual=write(usual),
        worst=write(times[-1]),
        enough=share < 1 and len(times) >= round(1 / (1 - share), 6),
    )


def _duration(seconds: float) -> str:
    hours, minutes = divmod(ceil(seconds / MINUTE), 60)
    return (f"{hours}h" if hours else "") + (f"{minutes}m" if minutes or not hours else "")


def _on_the_clock(engine: Engine, day: int, moment: float) -> float:
    """Seconds on the wall clock from the day's midnight."""
    time = local(engine, moment)
    return max((time.toordinal() - day) * DAY + time.hour * HOUR + time.minute * MINUTE + time.second, 0)


def _alike(engine: Engine, name: str) -> list[str]:
    return [other for other in engine.snapshot.graph.ids if name[:3] in other or name[-3:] in other][:5000]
