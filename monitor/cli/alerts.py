"""`dawnwatch alerts`, `ack` and `silence`."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from monitor.cli.options import config_option, json_option, print_json
from monitor.cli.remote import connect, short_time
from monitor.cli.terminal import print_table, say
from monitor.errors import UserError


@click.command()
@click.argument("alert_id", metavar="[ID]", required=False)
@config_option
@click.option(
    "--state",
    type=click.Choice(["open", "unacknowledged", "acknowledged", "ended", "all"]),
    default="open",
    show_default=True,
    help="Which alerts.",
)
@click.option("--rule", multiple=True, metavar="NAME", help="A rule or a baseline.")
@click.option("--kind", multiple=True, metavar="KIND", help="Such as at_risk or error.")
@click.option("--search", metavar="TEXT", help="Part of the subject.")
@click.option("--since", metavar="DURATION", help="Opened within this long, such as 24h.")
@click.option("--limit", type=click.IntRange(1, 10_000), default=100, show_default=True, help="How many to list.")
@json_option
def alerts(alert_id: str | None, config_path: Path, as_json: bool, **filters: object) -> None:
    """List alerts, most urgent first. With an ID, show that alert's cause and who was told.

    \b
    Examples:
      dawnwatch alerts
      dawnwatch alerts --state all --rule "finance report" --since 7d
      dawnwatch alerts 42
    """
    client = connect(config_path)
    if alert_id is not None:
        detail = client.get(f"/api/alerts/{quote(alert_id, safe='')}")
        return print_json(detail) if as_json else _show(detail)
    listed = client.get("/api/alerts", **filters)
    if as_json:
        for alert in listed["alerts"]:
            print_json(alert)
    elif listed["alerts"]:
        rows = ((it["id"], it["state"], short_time(it["opened_at"]), it["rule"], _line(it)) for it in listed["alerts"])
        print_table(("ID", "State", "Opened", "Rule", "Alert"), rows)
    else:
        say("No alerts." if filters["state"] == "all" else f"No {filters['state']} alerts.")
    if more := listed["total"] - len(listed["alerts"]):
        click.echo(f"and {more:,} more: raise --limit, or narrow the filters", err=True)
    return None


def _line(alert: dict[str, Any]) -> str:
    causes = [cause["summary"] for cause in alert["causes"] if cause["instance"] != alert["instance"]]
    return ". Cause: ".join([alert["summary"], *causes[:1]])


def _show(detail: dict[str, Any]) -> None:
    alert = detail["alert"]
    say(f"{alert['summary']} ({alert['state']})", bold=True)
    say(f"Rule {alert['rule']}: {detail['condition']}")
    for line in (*(f"Cause: {cause['summary']}" for cause in alert["causes"]), *alert["details"]):
        say(line)
    say()
    rows = ((short_time(it["at"]), it["text"], it["result"], it["error"]) for it in detail["timeline"])
    print_table(("When", "What", "Result", ""), rows)


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@config_option
@click.option("--rule", "rules", multiple=True, metavar="NAME", help="Every open alert of this rule or baseline.")
@click.option("--all", "everything", is_flag=True, help="Every open alert.")
@json_option
def ack(ids: tuple[str, ...], config_path: Path, rules: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Acknowledge alerts, which stops their reminders and escalation. One that ends and comes back pages again.

    \b
    Examples:
      dawnwatch ack 42 43
      dawnwatch ack --rule "finance report"
    """
    if not (ids or rules or everything):
        raise UserError("name the alerts' IDs, as `dawnwatch alerts` lists them, or give --rule or --all")
    answer = connect(config_path).post(
        "/api/acknowledgements", {"alerts": ids, "rules": ["*"] if everything else rules}
    )
    if as_json:
        return print_json(answer)
    already = f" {answer['already']:,} had been acknowledged before, or had ended." if answer["already"] else ""
    return say(f"Acknowledged {answer['acknowledged']:,}.{already}")


@click.command()
@config_option
@click.option("--for", "duration", metavar="DURATION", help="How long, such as 2h.")
@click.option("--reason", default="", metavar="TEXT", help="Why, for the others on call.")
@click.option("--rule", "rules", multiple=True, metavar="PATTERN", help='A rule or a baseline; "*" is all of them.')
@click.option("--alert", "alerts", multiple=True, metavar="ID", help="One alert.")
@click.option(
    "--node",
    "nodes",
    multiple=True,
    metavar="PATTERN",
    help="About these nodes.",
)
@click.option("--workflow", "workflows", multiple=True, metavar="PATTERN", help="About these workflows' nodes.")
@click.option("--workspace", "workspaces", multiple=True, metavar="PATTERN", help="About these workspaces' nodes.")
@click.option("--owner", "owners", multiple=True, metavar="PATTERN", help="About these owners' nodes.")
@click.option("--tag", "tags", multiple=True, metavar="PATTERN", help="About nodes with these tags.")
@click.option("--source", "sources", multiple=True, metavar="PATTERN", help="About these sources' nodes.")
@click.option("--end", metavar="ID", help="End this silence now.")
@json_option
def silence(config_path: Path, end: str | None, as_json: bool, **wanted: object) -> None:
    """Hold the messages of the alerts that match every option given. With no options, list the silences.

    Alerts still open and are recorded. What is still wrong when the silence ends is sent then.

    \b
    Examples:
      dawnwatch silence --rule failures --node "finance.*" --for 2h --reason "migrating the ledger"
      dawnwatch silence
      dawnwatch silence --end 3fa85f64
    """
    is_new = any(wanted.values())
    if end and is_new:
        raise UserError("--end takes no other option")
    if is_new and not wanted["duration"]:
        raise UserError("say for how long, as in --for 2h")
    client = connect(config_path)
    if end:
        silences = [client.delete(f"/api/silences/{quote(end, safe='')}")]
    else:
        silences = [client.post("/api/silences", wanted)] if is_new else client.get("/api/silences")
    if as_json:
        for each in silences:
            print_json(each)
    elif end:
        say(f"The silence of {silences[0]['covers']} has ended.")
    elif silences:
        rows = ((it["id"], short_time(it["until"]), it["covers"], it["by"], it["reason"]) for it in silences)
        print_table(("ID", "Until", "Silences", "By", "Reason"), rows)
    else:
        say("No silence is in force.")
