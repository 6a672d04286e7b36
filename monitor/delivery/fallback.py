"""Copies a message that its channel did not take to other channels."""

import logging
from collections.abc import Mapping
from uuid import NAMESPACE_URL, uuid4, uuid5

from msgspec.structs import replace

from monitor.delivery.regroup import part_of
from monitor.store import outbox
from monitor.store.outbox_queue import Queue, Row
from notifiers.channels.base import ChannelSettings
from notifiers.channels.work import off_loop
from notifiers.listing import Listing
from notifiers.message import Cause, Message, MessageAlert, State
from notifiers.wording.text import one_line
from rules.findings import Facts
from rules.model import DAY

log = logging.getLogger(__name__)

_LONGEST_ALERT = 7 * DAY
_LONGEST_ERROR = 1000


async def fall_back(queue: Queue, row: Row, channels: Mapping[str, ChannelSettings], now: float) -> None:
    """Once for each message. The caller holds the row's lock."""
    if row.fell_back:
        return
    message = await queue.message(row)
    await queue.mark_fallen_back(row)
    await queue.exclude_other_fallbacks()
    targets = await _targets(queue, message, channels)
    for target in targets:
        # What the target has of its own must not reach it again under another id.
        had = await Queue(queue.db, queue.config, target).sends_since(message.state, row.first_at)
        missing = await _without(message, had)
        if missing.alerts:
            failed = message.undelivered_to or message.channel
            copy = replace(missing, id=uuid4().hex, at=now, channel=target, fallback=(), undelivered_to=failed)
            await outbox.insert(queue.db, queue.config, [copy], row.held(now), row.first_at)
        elif channels[target].method != "phone" and not message.undelivered_to:
            await _report_outage(queue, message, target, now)
    if targets:
        log.warning("channel %s has not taken message %s: telling %s", message.channel, message.id, ", ".join(targets))


async def resolve_copies(queue: Queue, row: Row, channels: Mapping[str, ChannelSettings]) -> bool:
    """A channel that got an alert in this one's place hears of its end too. True if there was one."""
    copied = await queue.copied_since(row.first_at - _LONGEST_ALERT)
    targets = [name for name in copied if name in channels and channels[name].method != "phone"]
    if not targets:
        return False
    message = await queue.message(row)
    await queue.exclude_other_fallbacks()
    for target in targets:
        had = await Queue(queue.db, queue.config, target).sends_since(message.state, row.first_at)
        untold = {(alert.id, alert.send) for alert in message.alerts if alert.id not in copied[target]}
        if (missing := await _without(message, had | untold)).alerts:
            copy = replace(missing, id=uuid4().hex, channel=target, fallback=())
            await outbox.insert(queue.db, queue.config, [copy], {}, row.first_at)
    return True


async def _targets(queue: Queue, message: Message, channels: Mapping[str, ChannelSettings]) -> list[str]:
    def suits(name: str) -> bool:
        return name != message.channel and (message.state == "firing" or channels[name].method != "phone")

    named = [name for name in message.fallback if name in channels and suits(name)]
    failing = await queue.failing_channels()
    if not failing.issuperset(named) or (message.state != "firing" and message.channel in channels):
        return named
    # Its fallbacks are failing too, or have left the config: somebody must still hear of it.
    others = [name for name in channels if suits(name) and name not in named]
    return named + sorted(others, key=lambda name: (name in failing, channels[name].method == "phone"))[:1]


async def _without(message: Message, sends: set[tuple[str, int]]) -> Message:
    return await off_loop(message, lambda: part_of(message, lambda alert: (alert.id, alert.send) not in sends))


async def _report_outage(queue: Queue, message: Message, target: str, now: float) -> None:
    line = await queue.line()
    if line and line.failing_since is not None:
        notice = own_message(target, message.people, "notice", "channel_down", message.channel, line.error, now)
        # The same id throughout the outage, so the outbox takes it once.
        notice.id = uuid5(NAMESPACE_URL, repr((message.channel, target, line.failing_since))).hex
        notice.undelivered_to = message.channel
        await outbox.insert(queue.db, queue.config, [notice], {})


def own_message(
    channel: str, people: tuple[str, ...], state: State, kind: str, subject: str, text: str, now: float
) -> Message:
    """About Dawnwatch itself."""
    facts = Facts(message=one_line(text, _LONGEST_ERROR))
    alert = MessageAlert(uuid4().hex, "dawnwatch", kind, subject, send=1, began_at=now, facts=facts)
    return Message(uuid4().hex, now, channel, state, people, Listing.of(MessageAlert, [alert]), Listing.of(Cause))
