"""Days, wall-clock times and schedules. A day is a date's ordinal, so that arrays can hold it."""

from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from math import ceil, floor
from typing import Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from rules.model import DAY, HOUR, Schedule

Period = Literal["minute", "hour", "day", "week", "month", "year"]

NEXT_DAY_KNOWN_AT = 23 * HOUR
_PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_UNPLANNED = {"", "@once", "@continuous", "@reboot"}
_PERIODS: tuple[tuple[float, Period], ...] = (
    (HOUR, "minute"),
    (23 * HOUR, "hour"),
    (6.5 * DAY, "day"),
    (27 * DAY, "week"),
    (360 * DAY, "month"),
)


@lru_cache(maxsize=8192)
def day_of(moment: float, zone: ZoneInfo) -> int:
    return datetime.fromtimestamp(moment, zone).toordinal()


@lru_cache(maxsize=8192)
def wall_time(day: int, seconds: float, zone: ZoneInfo) -> float:
    """The moment when the wall clock reads `seconds` after the day's midnight."""
    return from_wall(datetime.fromordinal(day) + timedelta(seconds=seconds), zone)


def span_of(day: int, zone: ZoneInfo) -> tuple[float, float]:
    """From its midnight to the next."""
    return wall_time(day, 0, zone), wall_time(day + 1, 0, zone)


def from_wall(wall: datetime, zone: ZoneInfo) -> float:
    """A time that daylight saving skips is the first instant after the gap; one that occurs twice, the first."""
    first, second = (wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    if first <= second:
        return first
    # In a gap the two readings lie on either side of the change.
    before, after = floor(second), ceil(first)
    offset = datetime.fromtimestamp(before, zone).utcoffset()
    while after - before > 1:
        middle = (before + after) // 2
        if datetime.fromtimestamp(middle, zone).utcoffset() == offset:
            before = middle
        else:
            after = middle
    return float(after)


def moment_of(value: datetime, zone: ZoneInfo) -> float:
    """A time without an offset is in `zone`."""
    return value.timestamp() if value.tzinfo else from_wall(value, zone)


@lru_cache(maxsize=8192)
def iso(moment: float, zone: ZoneInfo) -> str:
    return datetime.fromtimestamp(moment, zone).isoformat()


def day_name(day: int) -> str:
    return date.fromordinal(day).isoformat()


def last_known_day(now: float, zone: ZoneInfo) -> int:
    """Today, or tomorrow from 23:00."""
    today = day_of(now, zone)
    return today + (now >= wall_time(today, NEXT_DAY_KNOWN_AT, zone))


@lru_cache(maxsize=4096)
def parse_schedule(text: str, timezone: str = "") -> Schedule | None:
    """Five-field cron or a preset such as `@daily`; None for what plans nothing. Raises ValueError."""
    words = " ".join(text.lower().split())
    if words in _UNPLANNED:
        return None
    cron = _PRESETS.get(words, words)
    if len(cron.split()) != 5:
        raise ValueError(f'"{text}" is not a schedule: write five cron fields, as in "30 1 * * *", or "@daily"')
    try:
        CronSim(cron, datetime.fromtimestamp(0, UTC))
    except CronSimError as error:
        raise ValueError(f'"{text}" is not a schedule: {str(error).lower()}') from None
    return Schedule(cron=cron, timezone=timezone)


def next_time(schedule: Schedule, after: float, zone: ZoneInfo) -> float | None:
    """The schedule's first time strictly after `after`."""
    if schedule.start is not None:
        after = max(after, schedule.start - 1)
    moment: float | None
    if schedule.every:
        # Rounding keeps a time that is on the grid from counting as just before itself.
        moment = schedule.anchor + (floor(round((after - schedule.anchor) / schedule.every, 9)) + 1) * schedule.every
    else:
        local = datetime.fromtimestamp(after, ZoneInfo(schedule.timezone) if schedule.timezone else zone)
        moment = next((at for time in CronSim(schedule.cron, local) if (at := time.timestamp()) > after), None)
    return None if moment is None or (schedule.end is not None and moment > schedule.end) else moment


@lru_cache(maxsize=16384)
def times_on(schedule: Schedule, day: int, zone: ZoneInfo) -> tuple[float, ...]:
    """The schedule's times on one day of `zone`."""
    start, end = span_of(day, zone)
    times = []
    moment = next_time(schedule, start - 1, zone)
    while moment is not None and moment < end:
        if moment >= start:
            times.append(moment)
        moment = next_time(schedule, moment, zone)
    return tuple(times)


@lru_cache(maxsize=4096)
def schedule_period(schedule: Schedule) -> Period:
    if schedule.every:
        return period_of(schedule.every)
    times = CronSim(schedule.cron, datetime(2024, 1, 1, tzinfo=UTC))
    moments = [time.timestamp() for _, time in zip(range(8), times, strict=False)]
    return period_of(min((b - a for a, b in pairwise(moments)), default=DAY))


def period_of(gap: float) -> Period:
    """The period of a node whose runs are `gap` apart."""
    return next((period for limit, period in _PERIODS if gap < limit), "year")
