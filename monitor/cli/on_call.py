"""`dawnwatch on-call`."""

import sys
import time
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import click

from monitor.cli.options import config_option, json_option, parse_moment, print_json
from monitor.cli.terminal import print_table, say
from monitor.config import Config, load_config
from monitor.errors import UserError
from notifiers.shifts import ShiftSettings, Span
from rules.calendar import iso
from rules.model import DAY
from rules.words import nearest
lazy from notifiers.ical import calendar, duties

_WEEK = 7 * DAY
_MOST_TURNS = 20_000
_LATEST = 1000 * 365 * DAY


@click.command("on-call")
@click.argument("shifts", nargs=-1, metavar="[SHIFT]...")
@config_option
@click.option("--person", metavar="NAME", help="Only this person's turns.")
@click.option("--weeks", type=click.IntRange(0, 260), default=4, show_default=True, help="How far to look ahead.")
@click.option("--at", metavar="TIME", help="Look from this time, as in 2027-03-01T08:00, and not from now.")
@click.option("--ical", is_flag=True, help="Print an iCalendar file.")
@json_option
def on_call(
    shifts: tuple[str, ...],
    config_path: Path,
    person: str | None,
    weeks: int,
    at: str | None,
    ical: bool,
    as_json: bool,
) -> None:
    """Show who is on call, now and in the coming weeks. It reads only the config.

    Exits with 1 if a shift has nobody on call now.

    \b
    Examples:
      dawnwatch on-call
      dawnwatch on-call data --person ana --weeks 26 --ical > ana.ics
    """
    if ical and as_json:
        raise UserError("choose --ical or --json, not both")
    config = load_config(config_path)
    now = parse_moment(at, config.timezone, "--at") if at else time.time()
    if not 0 < now < _LATEST:
        raise UserError(f'--at: "{at}" is too far from today')
    if not config.shifts:
        raise UserError(f"{config_path} has no shifts: add one as [shifts.NAME]")
    _check_names("shift", shifts, config.shifts)
    _check_names("person", (person,) if person else (), config.people)
    chosen = {name: config.shifts[name] for name in shifts or config.shifts}
    until = now + weeks * _WEEK
    spans = {name: _whole_spans(name, shift, now, until, config.timezone) for name, shift in chosen.items()}

    if ical:
        _print_calendar(config, spans, person, now, until)
        return
    for name, shift in chosen.items():
        shown = [span for span in spans[name] if span.end > now and span.start <= until]
        shown = [span for span in shown if person is None or person in (span.primary, span.secondary)]
        zone = shift.timezone or config.timezone
        # The first and last spans end only where the search did.
        edges = (spans[name][0].start, spans[name][-1].end)
        if as_json:
            _print_objects(name, shown, edges, zone, now)
        else:
            _print_turns(name, shown, edges, zone, now)
    if not all(any(shift.on_call(now, config.timezone)) for shift in chosen.values()):
        sys.exit(1)


def _check_names(what: str, names: tuple[str, ...], known: Mapping[str, object]) -> None:
    for name in names:
        if name not in known:
            raise UserError(f'there is no {what} "{name}"{nearest(name, known) or ": it has " + ", ".join(known)}')


def _whole_spans(name: str, shift: ShiftSettings, start: float, end: float, zone: ZoneInfo) -> list[Span]:
    """With enough on either side that the turns at both ends are whole."""
    if shift.start and (end - start) / shift.every > _MOST_TURNS:
        raise UserError(
            f'shift "{name}" hands over more than {_MOST_TURNS:,} times in that span: ask for fewer --weeks'
        )
    overridden = sum((override.until - override.start).total_seconds() for override in shift.overrides)
    margin = min(shift.every * (len(shift.rotation) + len(shift.secondary) + 1) + overridden, shift.every * _MOST_TURNS)
    return shift.spans(max(start - margin, 0), end + margin, zone)


def _print_calendar(config: Config, spans: dict[str, list[Span]], person: str | None, now: float, until: float) -> None:
    events = [
        duty
        for name, whole in spans.items()
        for duty in duties(name, whole)
        if duty.end > now and duty.start <= until and person in (None, duty.person)
    ]
    sys.stdout.buffer.write(calendar(config.name, events, now))


def _print_objects(shift: str, spans: list[Span], edges: tuple[float, float], zone: ZoneInfo, now: float) -> None:
    for span in spans:
        start, end = (None if moment in edges else iso(moment, zone) for moment in (span.start, span.end))
        roles = {"primary": span.primary, "secondary": span.secondary}
        is_now = span.start <= now < span.end
        print_json({"type": "on_call", "shift": shift, "from": start, "until": end, **roles, "now": is_now})


def _print_turns(shift: str, spans: list[Span], edges: tuple[float, float], zone: ZoneInfo, now: float) -> None:
    def when(moment: float) -> str:
        return "…" if moment in edges else f"{datetime.fromtimestamp(moment, zone):%a %Y-%m-%d %H:%M}"

    def row(span: Span) -> tuple[str, ...]:
        mark = "now" if span.start <= now < span.end else ""
        return mark, when(span.start), when(span.end), span.primary or "nobody", span.secondary or "-"

    say(f"{shift} (times in {zone.key})", bold=True)
    print_table(("", "From", "Until", "Primary", "Secondary"), map(row, spans))
