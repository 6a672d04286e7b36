"""Makes one message of several, or of part of one."""

from collections.abc import Callable, Sequence
from itertools import chain

from msgspec.structs import replace

from notifiers.listing import Listing
from notifiers.message import Cause, Message, MessageAlert
from notifiers.wording.lines import FAILURES


def merged(messages: Sequence[Message]) -> Message:
    """Under the first one's id. Of two sends of one alert, the later stands for both."""
    alerts: dict[str, MessageAlert] = {}
    causes: dict[tuple[str, float], Cause] = {}
    for message in messages:
        reminds = any(alert.id in alerts for alert in message.alerts)
        alerts.update((alert.id, alert) for alert in message.alerts)
        for cause in message.causes:
            key = (cause.node, cause.scheduled_at)
            before = causes[key].blocks if key in causes else 0
            causes[key] = replace(cause, blocks=max(before, cause.blocks) if reminds else before + cause.blocks)
    return replace(
        messages[0],
        at=max(message.at for message in messages),
        people=tuple(dict.fromkeys(chain.from_iterable(message.people for message in messages))),
        fallback=tuple(dict.fromkeys(chain.from_iterable(message.fallback for message in messages))),
        alerts=Listing.of(MessageAlert, list(alerts.values())),
        causes=Listing.of(Cause, sorted(causes.values(), key=lambda cause: -cause.blocks)),
    )


def part_of(message: Message, keep: Callable[[MessageAlert], bool]) -> Message:
    """With only those alerts, and the causes that can be theirs."""
    alerts = [alert for alert in message.alerts if keep(alert)]
    if len(alerts) == len(message.alerts):
        return message
    subjects = {alert.subject for alert in alerts}
    waiting = sum(alert.kind not in FAILURES for alert in alerts)
    causes = [
        replace(cause, blocks=min(cause.blocks, waiting))
        for cause in message.causes
        if cause.node in subjects or (cause.blocks and waiting)
    ]
    return replace(message, alerts=Listing.of(MessageAlert, alerts), causes=Listing.of(Cause, causes))


def topics(message: Message) -> set[tuple[str, str, str]]:
    """Messages that share one must keep their order: a recovery and the next failure are different alerts."""
    return {(alert.rule, alert.kind, alert.subject) for alert in message.alerts}
