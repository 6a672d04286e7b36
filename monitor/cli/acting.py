"""The actions of `dawnwatch instances`: show what would be touched, ask, and follow it to its end."""

import sys
import time
from contextlib import redirect_stdout
from typing import Any

import click

from monitor.cli.options import print_json
from monitor.cli.remote import short_time
from monitor.cli.terminal import print_table, progress_bar, say
from monitor.client import Client


def show_log(client: Client, limit: int, *, as_json: bool) -> None:
    operations = client.get("/api/operations", limit=limit)
    if as_json:
        for operation in operations:
            print_json(client.get(f"/api/operations/{operation['id']}"))
    elif operations:
        rows = (
            (short_time(it["at"]), it["who"], f"{it['action']} {it['value']}", _counts(it), _first_nodes(it))
            for it in operations
        )
        print_table(("When", "Who", "Action", "Outcome", "Nodes"), rows)
    else:
        say("Nothing has been done by hand.")


def act(client: Client, preview: dict[str, Any], *, ask: bool, dry_run: bool, as_json: bool) -> bool:
    """Whether it was done to every match."""
    touched = [it for it in preview["targets"] if not it["refusal"]]
    if as_json and (dry_run or not touched):
        print_json(preview)
    elif ask or not as_json:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            _show(preview, len(touched))
    if dry_run or not touched:
        return bool(touched)
    if ask and not _confirmed(f"{preview['action']} {preview['value']}".strip(), len(touched)):
        click.echo("Nothing was done.", err=True)
        return False
    request = {name: preview[name] for name in ("id", "action", "value")} | {
        "tickets": [it["ticket"] for it in touched]
    }
    operation = _follow(client, client.post("/api/operations", request))
    if as_json:
        print_json(operation)
    else:
        if others := [it for it in operation["targets"] if it["result"] != "done"]:
            rows = ((it["node"], short_time(it["scheduled_at"]), it["result"], it["reason"]) for it in others)
            print_table(("Node", "Scheduled", "Outcome", "Why"), rows)
        say(f"{operation['action']}: {_counts(operation)}", bold=True)
    return bool(operation["counts"].get("done") == len(preview["targets"]))


def node_and_part(instance: dict[str, Any]) -> str:
    return f"{instance['node']} [{instance['part']}]" if instance["part"] else str(instance["node"])


def _show(preview: dict[str, Any], touched: int) -> None:
    rows = (
        (
            node_and_part(it),
            short_time(it["scheduled_at"]),
            f"{it['instance_type']} {it['run']}",
            it["status"],
            it["refusal"] and f"left alone: {it['refusal']}",
        )
        for it in preview["targets"]
    )
    print_table(("Node", "Scheduled", "Run", "Status", ""), rows)
    for source, reach in preview["reach"].items():
        say(f"In {source}, this {reach}.", colour="yellow")
    say(f"It would touch {touched:,} of {len(preview['targets']):,}.")


def _confirmed(action: str, count: int) -> bool:
    try:
        return click.confirm(f"{action}: {count:,} instance{'s' * (count != 1)}?", err=True)
    except click.Abort:
        click.echo("\nNo answer was given. In a script, add --yes.", err=True)
        return False


def _follow(client: Client, operation: dict[str, Any]) -> dict[str, Any]:
    with progress_bar(operation["action"]) as show:
        while operation["state"] == "running":
            show(1 - operation["counts"].get("pending", 0) / len(operation["targets"]))
            time.sleep(0.5)
            operation = client.get(f"/api/operations/{operation['id']}")
    return operation


def _counts(operation: dict[str, Any]) -> str:
    counts = ", ".join(f"{count:,} {result}" for result, count in operation["counts"].items())
    return counts if operation["state"] == "finished" else f"{counts} ({operation['state']})"


def _first_nodes(operation: dict[str, Any]) -> str:
    more = sum(operation["counts"].values()) - len(operation["targets"])
    return ", ".join(it["node"] for it in operation["targets"]) + (f" and {more:,} more" if more else "")
