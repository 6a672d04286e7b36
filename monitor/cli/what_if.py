from pathlib import Path

import click

from monitor import baseline_questions
from monitor.baseline_questions import Impact, WhatIf
from monitor.cli.asking import ask, recording_options
from monitor.cli.baselines import clock
from monitor.cli.options import config_option, duration, json_option, print_json
from monitor.cli.terminal import print_table, say
from monitor.errors import UserError
from rules.words import format_duration


@click.command("what-if")
@click.argument("node")
@click.option("--delay", type=duration, metavar="DURATION", help="It takes this much longer, such as 40m.")
@click.option("--fail", is_flag=True, help="It fails as it ends, and has to run again.")
@config_option
@recording_options
@json_option
@click.pass_context
def what_if(
    context: click.Context,
    node: str,
    delay: float | None,
    fail: bool,
    config_path: Path,
    recording: Path | None,
    at: str | None,
    as_json: bool,
) -> None:
    """Show the baselines that a delay or a failure of a node's next unfinished instance would break.

    Exits with 1 if it would break any.

    \b
    Example:
      dawnwatch what-if ingest.orders --delay 40m
      dawnwatch what-if ingest.orders --fail
    """
    if delay is None and not fail:
        raise UserError("say what happens to it: --delay 40m, or --fail")
    found = ask(
        config_path,
        recording,
        at,
        lambda engine: baseline_questions.what_if(engine, node, delay or 0, fail),
        WhatIf,
        "/api/what-if",
        node=node,
        delay=delay or 0,
        fail=str(fail).lower(),
    )
    if as_json:
        print_json(found)
    else:
        _print(found)
    context.exit(int(any(impact.breaks for impact in found.impacts)))


def _print(found: WhatIf) -> None:
    broken = len({impact.baseline for impact in found.impacts if impact.breaks})
    events = [f"takes {format_duration(found.delay)} longer"] * (found.delay > 0 or not found.fail)
    events += ["fails and is rerun at once"] * found.fail
    result = f"{broken} baseline{'s break' if broken > 1 else ' breaks'}" if broken else "no baseline breaks"
    instance = f"{found.node} (scheduled {clock(found.scheduled_at, found.at)})"
    say(f"If {instance} {' and '.join(events)}, {result}.", bold=True, colour="red" if broken else None)
    if not found.impacts:
        say("No unfinished cycle waits for it.")
        return
    if found.latest_start:
        by = clock(found.latest_start, found.at)
        if found.fail:
            say(f"Left failed, it blocks every baseline below it. To keep them in time, rerun it by {by}.")
        else:
            say(f"Its latest start is {by}.")
    say()
    print_table(("Baseline", "Committed", "Finish", "Would be", "Risk", "Would be", ""), map(_row, found.impacts))


def _row(impact: Impact) -> tuple[str, ...]:
    before, after, committed = impact.before, impact.after, impact.committed
    return (
        impact.baseline,
        f"{committed:%m-%d %H:%M}",
        clock(before.p50, committed),
        clock(after.p50, committed),
        f"{before.chance:.0%}",
        f"{after.chance:.0%}",
        impact.verdict.replace("_", " ") + (" already" if impact.verdict != "in_time" and not impact.breaks else ""),
    )
