from datetime import datetime
from pathlib import Path

import click

from monitor.cli.asking import ask, recording_options
from monitor.cli.options import config_option, json_option, print_json
from monitor.cli.terminal import print_table, say
from monitor.diagnosis_view import DiagnosisView, StandingView, diagnose_node
from rules.diagnosis import NEEDS_A_PERSON
from rules.words import format_duration

_SHOWN = 8
_MESSAGE_LINES = 3
_MARKS = {"passed": "ok", "stopped": "<- here", "ahead": ""}


@click.command()
@click.argument("node")
@config_option
@recording_options
@json_option
def diagnose(node: str, config_path: Path, recording: Path | None, at: str | None, as_json: bool) -> None:
    """Say why a node's instance of today is not done: the cause and its owner first.

    \b
    Example:
      dawnwatch diagnose finance.ads_finance_daily
    """
    found = ask(
        config_path,
        recording,
        at,
        lambda engine: diagnose_node(engine, node),
        DiagnosisView,
        "/api/diagnosis",
        node=node,
    )
    if as_json:
        print_json(found)
        return
    _print_causes(found)
    say()
    say(f"{found.node}, scheduled {_clock(found.scheduled_at, found.at)}, is {found.status.replace('_', ' ')}.")
    print_table(
        ("Step", "Time", ""),
        ((s.name, format_duration(s.seconds) if s.seconds else "", _MARKS[s.state]) for s in found.steps),
    )
    say()
    if not found.watchers:
        say("No rule or baseline watches it.")
        return
    rows = ((f"{w.type} {w.name}", _clock(w.deadline, found.at) if w.deadline else "", w.state) for w in found.watchers)
    print_table(("Watched by", "Deadline", "State"), rows)


def _print_causes(found: DiagnosisView) -> None:
    if found.stale:
        say("The source is not answering, so this may be out of date.", colour="yellow")
    for cause in (found.blockers or [found])[:_SHOWN]:
        run = "" if cause.scheduled_at == found.scheduled_at else f" ({_clock(cause.scheduled_at, found.at)} run)"
        owner = f" Owner: {cause.owner}." if cause.owner and cause.reason != "done" else ""
        colour = "red" if cause.reason in NEEDS_A_PERSON or cause.never_created else None
        say(f"{cause.node}{run} {_predicament(cause, found.at)}.{owner}", bold=True, colour=colour)
        for line in [*cause.message.strip().splitlines()[-_MESSAGE_LINES:], *filter(None, [cause.log_url])]:
            say(f"  {line}")
    if len(found.blockers) > _SHOWN:
        say(f"and {len(found.blockers) - _SHOWN:,} more")
    for holder in found.occupants[:_SHOWN]:
        say(f"  held by {holder.node}{_for(holder.since, found.at)}" + (f" ({holder.owner})" if holder.owner else ""))
    if len(found.occupants) > _SHOWN:
        say(f"  and {len(found.occupants) - _SHOWN:,} more")


def _predicament(it: StandingView, now: datetime) -> str:
    at = f" at {_clock(it.since, now)}" if it.since else ""
    if it.never_created:
        return (
            "was never created: the scheduler is down" if it.scheduler_down else "has not been created by the scheduler"
        )
    if it.reason == "isolated":
        return (
            f"depends on {', '.join(it.names)}, which does not exist"
            if it.names
            else "has no ancestor and is not a root"
        )
    cycle = [*it.names[:_SHOWN], *(["..."] if len(it.names) > _SHOWN else it.names[:1])]
    wanted = f"a slot in {it.resource_group}" if it.resource_group else "resources"
    return {
        "done": f"is done: it {it.status}{at}" if it.status == "succeeded" else "is done: it was skipped",
        "running": f"has been running{_for(it.since, now)}",
        "failed": f"failed{at}, and no automatic rerun is left",
        "retrying": f"failed{at}, and the scheduler will rerun it",
        "frozen": "is frozen",
        "loop": f"is in a loop: {' -> '.join(cycle)}",
        "ancestors": "waits for another task",
        "schedule": f"waits for its scheduled time, {_clock(it.scheduled_at, now)}",
        "throttled": f"has been held by a concurrency limit{_for(it.since, now)}",
        "resources": f"has waited for {wanted}{_for(it.since, now)}",
    }[it.reason]


def _clock(moment: datetime, now: datetime) -> str:
    return f"{moment:%H:%M}" if moment.date() == now.date() else f"{moment:%Y-%m-%d %H:%M}"


def _for(since: datetime | None, now: datetime) -> str:
    return f" for {format_duration(now.timestamp() - since.timestamp())}" if since else ""
