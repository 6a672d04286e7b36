from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import click
import msgspec

from monitor.baseline_record import BaselineRecord
from monitor.cli.options import config_option, duration, json_line, json_option, parse_moment, print_json
from monitor.cli.terminal import console, plain, print_table, print_with_progress, say, waiting, warn
from monitor.config import Config, load_config
from monitor.engine import Engine
from monitor.errors import UserError
from monitor.outcome import Outcome
from monitor.page_count import NIGHT_ENDS, NIGHT_STARTS, PageCount
from monitor.recording import read_recording
from monitor.replay import Replay, steps_between
from notifiers.wording import payload
from rules.calendar import iso
from rules.words import format_duration

MOST_STEPS = 10_000_000


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@config_option
@click.option("--from", "start", metavar="T", help="The first moment.  [default: the recording's first]")
@click.option("--until", "end", metavar="T", help="The last moment.  [default: the recording's last]")
@click.option("--step", type=duration, default="1m", show_default=True, help="The time between two polls.")
@click.option("--forecasts", is_flag=True, help="Also print each unfinished cycle's forecast at each step.")
@json_option
def replay(
    folder: Path, config_path: Path, start: str | None, end: str | None, step: float, forecasts: bool, as_json: bool
) -> None:
    """Run the daemon's own logic over a recording, and say how often it would have paged, and whom.

    It needs no database, network or secret. Nothing is sent or terminated.

    \b
    Example:
      dawnwatch replay history/ --from 2027-03-01 --step 5m
    """
    config = load_config(config_path, offline=True)
    with waiting("Reading the recording"):
        recording = read_recording(folder, config.timezone)
    for warning in recording.warnings:
        warn(warning)
    first = parse_moment(start, config.timezone, "--from") if start else recording.first
    last = parse_moment(end, config.timezone, "--until") if end else recording.last
    if first is None or last is None:
        raise UserError(f"{folder} holds no times: give --from and --until")
    if last < first:
        raise UserError(f"the end, {iso(last, config.timezone)}, comes before the start, {iso(first, config.timezone)}")
    if step < 1 or steps_between(first, last, step) > MOST_STEPS:
        raise UserError(f"--step must be at least 1s, and make at most {MOST_STEPS:,} steps")

    rehearsal, record = Replay(config, recording), BaselineRecord()
    pages = PageCount(config.timezone, [watch.name for watch in (*config.rules, *config.baselines)])

    def tell(outcome: Outcome) -> list[str]:
        pages.observe(outcome)
        record.observe(rehearsal.engine)
        return list(map(json_line if as_json else _line, _items(outcome, rehearsal.engine, forecasts)))

    print_with_progress(map(tell, rehearsal.run(first, last, step)), steps_between(first, last, step), "Replaying")
    for problem in rehearsal.engine.problems():
        warn(problem)
    if as_json:
        span = {"from": iso(first, config.timezone), "until": iso(last, config.timezone)}
        counts = {"rules": pages.by_rule, "people": pages.by_person, "channels": pages.by_channel}
        print_json({"type": "summary", **span, "total": pages.total, **counts, "baselines": record.report()})
    else:
        _print_summary(config, last - first, pages, record)
    # Whoever exports just after a failure looks for that very page.
    if not end and (tail := (last - first) % step) and rehearsal.tick(last).messages:
        until = iso(last - tail + step, config.timezone)
        warn(f"the recording ends between two polls, and the next would send more: add --until {until}")


def _items(outcome: Outcome, engine: Engine, forecasts: bool) -> Iterator[dict[str, Any]]:
    config, zone = engine.config, engine.config.timezone
    for run in outcome.runs:
        instances = [
            {"node": each.key.node, "scheduled_at": iso(each.key.scheduled_at, zone)} for _, each in run.targets
        ]
        names = {"automation": run.automation, "action": "terminate", "mode": run.mode}
        yield {"type": "action", "at": iso(run.at, zone), **names, "instances": instances}
    for message in outcome.messages:
        yield msgspec.json.decode(payload(message, config.channels[message.channel], zone))
    if forecasts:
        yield from engine.baselines.forecast_lines(zone)


def _line(item: dict[str, Any]) -> str:
    if item["type"] == "message":
        people = f" ({', '.join(item['people'])})" if item["people"] else ""
        text = f"{item['state']:8}  {item['channel']}{people}: {item['title']}"
    elif item["type"] == "action":
        text = f"{'action':8}  {item['automation']} ({item['mode']}) would terminate {len(item['instances'])}"
    else:
        low, middle, high = (f"{datetime.fromisoformat(item[key]):%H:%M}" for key in ("p10", "p50", "p90"))
        text = f"{'forecast':8}  {item['baseline']}: {item['status']}, {middle} ({low} to {high})"
    return plain(f"{datetime.fromisoformat(item['at']):%Y-%m-%d %H:%M}  {text}")


def _print_summary(config: Config, seconds: float, pages: PageCount, record: BaselineRecord) -> None:
    total, night = pages.total, f"{NIGHT_STARTS}:00 to {NIGHT_ENDS:02}:00"
    say()
    say(
        f"Pages in {format_duration(seconds)}: {total.pages:,}, of which {total.at_night:,} at night ({night}).",
        bold=True,
    )
    for heading, counts in (("Rule", pages.by_rule), ("Person", pages.by_person), ("Channel", pages.by_channel)):
        if counts:
            say()
            ranked = sorted(counts.items(), key=lambda item: -item[1].pages)
            rows = ((name, each.alerts, each.pages, each.at_night, each.notices) for name, each in ranked)
            print_table((heading, "Alerts", "Pages", "At night", "Notices"), rows)
    if config.baselines:
        say()
        console().print(record.table())
