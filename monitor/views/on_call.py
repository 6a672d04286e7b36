"""Who is on call."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from monitor.views.context import Context, NotFoundError
from monitor.views.query import Query
from notifiers import ical
from rules.calendar import day_of, wall_time
from rules.model import DAY
from rules.words import nearest

_FEED_WEEKS = 26


class Duty(Struct):
    start: datetime
    end: datetime
    primary: str | None
    secondary: str | None


class OnCallNow(Struct):
    shift: str
    primary: str | None
    secondary: str | None
    until: datetime | None  # None: no handover is near
    next_primary: str | None


class ShiftCalendar(Struct):
    now: OnCallNow
    duties: list[Duty]  # from this week's Monday


class CalendarQuery(Query, kw_only=True):
    weeks: Annotated[int, Meta(ge=1, le=53)] = 4


class FeedQuery(Query, kw_only=True):
    person: str = ""
    key: str = ""


def on_call_now(context: Context) -> list[OnCallNow]:
    found = []
    for name, shift in context.config.shifts.items():
        current, *later = shift.spans(context.now, context.now + min(60 * DAY, 10 * shift.every), context.zone)
        until, following = (context.when(current.end), later[0].primary) if later else (None, None)
        found.append(OnCallNow(name, current.primary, current.secondary, until, following))
    return found


async def on_call(context: Context, query: CalendarQuery) -> list[ShiftCalendar]:
    """Each shift's primaries and secondaries, now and in the coming weeks."""
    today = day_of(context.now, context.zone)
    monday = today - (today - 1) % 7
    start, end = (wall_time(day, 0, context.zone) for day in (monday, monday + 7 * query.weeks))
    return [
        ShiftCalendar(
            now,
            [
                Duty(context.when(span.start), context.when(span.end), span.primary, span.secondary)
                for span in context.config.shifts[now.shift].spans(start, end, context.zone)
            ],
        )
        for now in on_call_now(context)
    ]


def feed(context: Context, query: FeedQuery) -> bytes:
    config, start, end = context.config, context.now - 28 * DAY, context.now + _FEED_WEEKS * 7 * DAY
    if query.person and query.person not in config.people:
        raise NotFoundError(f'there is no person "{query.person}"{nearest(query.person, config.people)}')
    duties = (
        duty
        for name, shift in config.shifts.items()
        for duty in ical.duties(name, shift.spans(start, end, context.zone))
    )
    return ical.calendar(config.name, (duty for duty in duties if query.person in ("", duty.person)), context.now)
