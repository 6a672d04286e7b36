"""A DAG's timetable as a Schedule that plans the very times at which Airflow's runs are due.

A planned time that Airflow does not keep is a needless page, and the API does not say enough to rule that out: it
gives neither a DAG's zone nor the kind of its timetable. But it gives the time of the next run. So a schedule is held
only while that time is on it, and is fitted again when it is not.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise, takewhile
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from monitor.sources.airflow.rows import Dag, Task, whole_seconds
from rules.calendar import next_time, parse_schedule
from rules.model import DAY, HOUR, MINUTE, Schedule
from rules.settings import parse_zone

_UTC = ZoneInfo("UTC")
_TIMEDELTA = re.compile(r"(?:(\d+) days?, )?(\d+):(\d\d):(\d\d)")
_OR_ASSET = re.compile(r"(?:Asset|Dataset) or ")
_ANY_OFFSET = (
    *(f"Etc/GMT{hours:+}" for hours in sorted(range(-14, 13), key=abs)),
    *("Asia/Kolkata", "Asia/Kathmandu", "Asia/Tehran", "Asia/Kabul", "Asia/Yangon", "America/St_Johns"),
    *("Australia/Darwin", "Australia/Adelaide", "Australia/Eucla", "Pacific/Chatham"),
)


def is_also_timed(dag: Dag) -> bool:
    """It runs on assets, but also by the clock, and those runs wait for nothing."""
    return bool(_OR_ASSET.match(dag.summary))


def still_holds(schedule: Schedule | None, dag: Dag) -> bool:
    due, pattern = _next_due(dag), _pattern(dag)
    if schedule is None or due is None:
        return schedule is None and due is None
    if schedule.start is None:  # a stored one that came from the config's `expected`
        return False
    if schedule.end is not None:
        return schedule.end == due or bool(dag.is_paused)
    if pattern is None or (pattern.cron, pattern.every) != (schedule.cron, schedule.every):
        return False
    # A paused timedelta's next run is "now", again and again.
    return _is_on(schedule, due) or bool(dag.is_paused and schedule.every)


def needs_past_runs(dag: Dag, zone: ZoneInfo) -> bool:
    """Whether the next run alone leaves the zone in doubt."""
    due, pattern = _next_due(dag), _pattern(dag)
    if due is None or pattern is None or not pattern.cron:
        return False
    hours = pattern.cron.split()[1]
    return not (hours == "*" or hours.isdigit()) or not _is_on(replace(pattern, timezone=next(_zones(dag, zone))), due)


def fit(dag: Dag, zone: ZoneInfo, past: Sequence[float] = ()) -> Schedule | None:
    """It starts at the next run: Airflow will never make an earlier one that it has not made yet."""
    due, pattern = _next_due(dag), _pattern(dag)
    if due is None:
        return None
    if pattern is not None and pattern.every:
        return replace(pattern, anchor=due, start=due)
    if pattern is not None:
        times = [due, *sorted((time for time in past if time < due), reverse=True)]
        candidates = (replace(pattern, timezone=name) for name in _zones(dag, zone))
        fitting = (candidate for candidate in candidates if _is_on(candidate, due))
        best = max(fitting, key=lambda c: _runs_explained(c, times), default=None) if past else next(fitting, None)
        if best is not None:
            return replace(best, start=due)
    return Schedule(every=DAY, anchor=due, start=due, end=due)  # a timetable of its own: just the next run


def for_task(schedule: Schedule | None, dag: Dag, task: Task) -> Schedule | None:
    """A task's dates bound the logical date, which an interval timetable puts one period before the run is due."""
    if schedule is None or schedule.start is None:
        return None
    due, logical = dag.next_due, dag.next_logical
    is_interval = due is not None and logical is not None and logical < due
    start, end = schedule.start, schedule.end
    endless = replace(schedule, start=None, end=None)
    if task.start_date and (first := whole_seconds(task.start_date)) > (logical or start):
        if is_interval:
            first = (next_time(endless, first - 1, _UTC) or first) + 1
        start = max(start, first)
    if task.end_date:
        last = whole_seconds(task.end_date)
        last = (next_time(endless, last, _UTC) or last) if is_interval else last
        end = last if end is None else min(end, last)
    return replace(schedule, start=start, end=end)


def of_dag(schedules: Sequence[Schedule | None]) -> Schedule | None:
    """Undo `for_task`."""
    first = min(filter(None, schedules), key=lambda schedule: schedule.start or 0, default=None)
    return first if first is None or first.start == first.end else replace(first, end=None)


def _next_due(dag: Dag) -> float | None:
    return None if dag.summary in ("@once", "@continuous") else dag.next_due


def _pattern(dag: Dag) -> Schedule | None:
    summary = _OR_ASSET.sub("", dag.summary)
    if parts := _TIMEDELTA.fullmatch(summary):
        days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
        every = days * DAY + hours * HOUR + minutes * MINUTE + seconds
        return Schedule(every=every) if every else None
    try:
        return parse_schedule(summary)
    except ValueError:
        return None


def _zones(dag: Dag, zone: ZoneInfo) -> Iterator[str]:
    """The likeliest first. A fixed offset serves until the clocks change, and then another does."""
    with suppress(ValueError):
        yield parse_zone(dag.timezone or "").key
    yield zone.key
    yield from _ANY_OFFSET


def _is_on(schedule: Schedule, moment: float) -> bool:
    return next_time(schedule, moment - 1, _UTC) == moment


def _runs_explained(schedule: Schedule, newest_first: Sequence[float]) -> int:
    def follows(pair: tuple[float, float]) -> bool:
        later, earlier = pair
        return _is_on(schedule, earlier) and next_time(schedule, earlier, _UTC) == later

    return len(list(takewhile(follows, pairwise(newest_first))))
