"""Which of a schedule's times a run belongs to, when all that is known is when it came."""

from zoneinfo import ZoneInfo

from rules.calendar import day_of, times_on
from rules.model import Schedule

_LONGEST_PERIOD = 367  # days


def last_time(schedule: Schedule, moment: float, zone: ZoneInfo) -> float | None:
    """The schedule's latest time that is no later than `moment`."""
    today = day_of(moment, zone)
    for day in range(today, today - _LONGEST_PERIOD, -1):
        for time in reversed(times_on(schedule, day, zone)):
            if time <= moment:
                return time
    return None
