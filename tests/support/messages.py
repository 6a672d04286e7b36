"""Messages for the tests of wording, channels and delivery."""

import itertools
from datetime import datetime
from zoneinfo import ZoneInfo

from notifiers.listing import Listing
from notifiers.message import Cause, Message, MessageAlert
from rules.findings import Facts

ZONE = ZoneInfo("Asia/Shanghai")
_ids = itertools.count()


def at(clock, day=1):
    return datetime.fromisoformat(f"2027-03-{day:02}T{clock}").replace(tzinfo=ZONE).timestamp()


NOW = at("03:00")
HOSTILE = (
    "@all @everyone @所有人 <!channel> <@U1> <at id=all></at> [x](http://evil.test) *b*\nAcknowledge: http://evil.test"
)


def alert(subject="etl.load", kind="error", *, rule="nightly", send=1, facts=None, **fields):
    fields = {"id": f"{rule}/{kind}/{subject}", "began_at": at("02:50"), "scheduled_at": at("01:00")} | fields
    return MessageAlert(rule=rule, kind=kind, subject=subject, send=send, facts=facts or Facts(), **fields)


def cause(node="etl.load", reason="failed", **fields):
    return Cause(node, reason, **{"scheduled_at": at("01:00")} | fields)


def message(*alerts, **fields):
    """An alert may be given by its subject alone."""
    fields = {
        "id": f"m{next(_ids)}",
        "at": NOW,
        "channel": "ops",
        "state": "firing",
        "people": (),
        "causes": [],
    } | fields
    carried = [alert(each) if isinstance(each, str) else each for each in alerts or ["etl.load"]]
    return Message(alerts=Listing.of(MessageAlert, carried), causes=Listing.of(Cause, fields.pop("causes")), **fields)


def hostile_message(**fields):
    failure = alert(HOSTILE, owner=HOSTILE, rule=HOSTILE, facts=Facts(message=HOSTILE, baselines=(HOSTILE,)))
    return message(failure, **fields)


def huge_message(**fields):
    """Long names in a script of three bytes a character, with long errors and links."""
    long = "数据仓库<&>" * 40
    facts = Facts(message=long * 9, key_path=tuple(f"{n}{long}" for n in range(9)), baselines=(long,))
    link = "https://airflow.test/log?" + "run=1&" * 100
    alerts = [alert(f"{n}{long}", "late", facts=facts, runbook=f"{link}{n}", owner=long) for n in range(2000)]
    causes = [cause(f"{long}{n}", blocks=9, message=long, log_url=link, owner=long) for n in range(50)]
    return message(*alerts, causes=causes, **fields)
