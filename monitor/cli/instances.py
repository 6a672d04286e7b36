"""`dawnwatch instances`: listing, and acting on a selection."""

import csv
import io
import sys
from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, get_args

import click
import msgspec

from monitor.cli.acting import act, node_and_part, show_log
from monitor.cli.options import config_option, json_option
from monitor.cli.remote import connect, short_time
from monitor.cli.terminal import print_table, say, waiting, warn
from monitor.client import Client
from monitor.errors import UserError
from monitor.views.filters import Order, StatusFilter, TypeName
from rules.calendar import Period
from rules.words import format_duration

_OF_A_NODE = ("workflow", "workspace", "owner", "tag", "source", "resource group")
_EVERYTHING = 1_000_000
_ON_A_SCREEN = 100
_LARGEST_FILE = 8 * 2**20


class _RawList(msgspec.Struct):
    instances: list[msgspec.Raw]


def _filter_options[F: Callable[..., Any]](command: F) -> F:
    def several(name: str, metavar: str = "PATTERN", **settings: Any) -> Callable[[F], F]:
        return click.option(name, multiple=True, metavar=metavar, **settings)

    def choice(name: str, kind: object, note: str = "") -> Callable[[F], F]:
        words = get_args(kind)
        return several(name, type=click.Choice(words), metavar=name[2:].upper(), help=f"{', '.join(words)}.{note}")

    options = [
        choice("--status", StatusFilter),
        click.option(
            "--day", metavar="DAY", help="A date, today, yesterday or tomorrow.  [default: all that is watched]"
        ),
        several("--node", help="A name, or a pattern with * and ?, as in the next six."),
        *(several(f"--{name.replace(' ', '-')}", help=f"The node's {name}.") for name in _OF_A_NODE),
        click.option("--nodes-from", type=click.File("rb"), metavar="FILE", help="Names, one a line; - is stdin."),
        click.option("--search", metavar="TEXT", help="Part of the node's name."),
        several("--baseline", metavar="NAME", help="Its nodes and their ancestors."),
        choice("--type", TypeName),
        choice("--period", Period),
        several("--priority", type=int, metavar="N", help="The node's own, or a higher one from a baseline."),
        click.option("--longer-than", metavar="DURATION", help="Of the latest attempt."),
        click.option("--shorter-than", metavar="DURATION", help="Of the latest attempt."),
        click.option("--min-attempts", type=click.IntRange(0), metavar="N", help="Tried at least this often."),
        click.option("--mine", is_flag=True, help="Owned by you: your user name, or your token's person."),
        click.option("--alerted", is_flag=True, help="With an alert that is open, or opened in the last 24 hours."),
        several("--id", metavar="ID", help="As --json and --csv give it."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.argument("action", required=False, metavar="[ACTION]")
@click.argument("value", default="", metavar="[VALUE]")
@config_option
@_filter_options
@click.option(
    "--sort",
    type=click.Choice(get_args(Order)),
    default="status",
    metavar="KEY",
    help="status, node, scheduled, duration or attempts; a - before it reverses the last four.",
)
@click.option("--limit", type=click.IntRange(1, _EVERYTHING), metavar="N", help="[default: 100 in a table, else all]")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
@click.option("--yes", "-y", is_flag=True, help="Act without asking.")
@click.option("--dry-run", is_flag=True, help="Only show what the action would touch.")
def instances(
    action: str | None,
    value: str,
    config_path: Path,
    nodes_from: BinaryIO | None,
    sort: str,
    limit: int | None,
    as_csv: bool,
    as_json: bool,
    yes: bool,
    dry_run: bool,
    **filters: Any,
) -> None:
    """List the instances that pass every filter, or act on them. A filter may be given several times.

    ACTION is rerun, terminate, mark-succeeded, pause, resume, set-priority N or set-resource-group NAME. It shows
    what it would touch and asks first, and exits with 1 unless it was done to all of them. `log` lists past actions.

    \b
    Examples:
      dawnwatch instances --status failed --day today
      dawnwatch instances rerun --status failed --workflow finance
      dawnwatch instances set-priority 8 --nodes-from urgent.txt
      dawnwatch instances log
    """
    if as_csv and (as_json or action):
        raise UserError("--csv is only for a list of instances, and not with --json")
    if limit and action not in (None, "log"):
        raise UserError("--limit does not narrow an action, which takes every match: use filters")
    # An unset shell variable must not widen a selection.
    if blank := [name for name, given in filters.items() if given == "" or (isinstance(given, tuple) and "" in given)]:
        raise UserError(f"--{blank[0].replace('_', '-')} is empty")
    if nodes_from:
        filters["node"] += _names_in(nodes_from)
    client, wanted = connect(config_path), {name: given for name, given in filters.items() if given}
    if action is None:
        most = limit or (_EVERYTHING if as_json or as_csv else _ON_A_SCREEN)
        _list(client, wanted | {"sort": sort, "limit": most}, as_json=as_json, as_csv=as_csv)
    elif action == "log":
        show_log(client, min(limit or 25, 500), as_json=as_json)
    else:
        preview = client.post("/api/previews", {"action": action, "value": value, "select": wanted})
        found = {it["node"] for it in preview["targets"]}
        for name in filters["node"]:
            if name not in found and not {"*", "?"} & set(name):
                warn(f'no instance of "{name}" matches')
        if not act(client, preview, ask=not yes, dry_run=dry_run, as_json=as_json):
            raise click.exceptions.Exit(1)


def _names_in(file: BinaryIO) -> tuple[str, ...]:
    """One a line, or one column saved from a spreadsheet."""
    content = file.read(_LARGEST_FILE + 1)
    if len(content) > _LARGEST_FILE:
        raise UserError(f"--nodes-from: the file may be at most {_LARGEST_FILE // 2**20} MB")
    try:
        text = content.decode("utf-8-sig")
        rows = [[cell.strip() for cell in row if cell.strip()] for row in csv.reader(io.StringIO(text, newline=""))]
    except UnicodeDecodeError, csv.Error:
        raise UserError("--nodes-from: this is not UTF-8 text with a name on each line; save it as UTF-8") from None
    if crowded := next((number for number, row in enumerate(rows, 1) if len(row) > 1), None):
        raise UserError(f"--nodes-from, line {crowded}: give one name a line, in quotes if it holds a comma")
    if not (names := tuple(row[0] for row in rows if row and not row[0].startswith("#"))):
        raise UserError("--nodes-from: the file names no node")
    return names


def _list(client: Client, query: dict[str, Any], *, as_json: bool, as_csv: bool) -> None:
    with waiting("Listing instances"):
        answer = client.request("POST", "/api/instances.csv" if as_csv else "/api/instances", query)
    if as_csv:
        sys.stdout.buffer.write(answer.removeprefix(BOM_UTF8))
        return
    if as_json:
        lines = msgspec.json.decode(answer, type=_RawList).instances
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(lines))
        return
    listed = msgspec.json.decode(answer)
    for name in listed["unknown_nodes"]:
        warn(f'there is no node "{name}"')
    rows = [
        (
            node_and_part(it),
            it["status"],
            short_time(it["scheduled_at"]),
            short_time(it["started_at"]),
            "" if it["duration"] is None else format_duration(it["duration"]),
            it["attempts"],
            it["instance_type"],
            it["owner"],
        )
        for it in listed["instances"]
    ]
    if rows:
        print_table(("Node", "Status", "Scheduled", "Started", "Duration", "Attempts", "Type", "Owner"), rows)
    if more := listed["total"] - len(rows):
        say(f"and {more:,} more: raise --limit, or narrow the filters")
    elif not rows:
        say("No instance matches.")
