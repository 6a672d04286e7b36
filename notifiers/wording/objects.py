"""A message's alerts and causes as JSON objects, for webhooks, replays and templates."""

from collections.abc import Iterator
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from notifiers.message import Cause, Message, MessageAlert
from rules.calendar import iso

DETAILED = 1000  # alerts and causes past these have only the fields that identify them
_SLICE = 5000  # those encoded in one call, during which no other thread runs

Json = dict[str, Any]

_TIMES = frozenset(
    {"began_at", "scheduled_at", "ended_at", "since", "started_at", "deadline", "p10", "p50", "p90", "act_by"}
)
_DEFAULTS = {kind: [field.default for field in msgspec.structs.fields(kind)] for kind in (MessageAlert, Cause)}


class _BriefAlert(msgspec.Struct, gc=False):
    id: str
    rule: str
    kind: str
    subject: str
    scheduled_at: str | None
    send: int


class _BriefCause(msgspec.Struct, gc=False):
    node: str
    reason: str


def message_object(message: Message, zone: ZoneInfo, most: int) -> Json:
    """All but the words, with the first `most` alerts and causes."""
    alerts, causes = message.alerts[:most], message.causes[:most]
    content: Json = {
        "type": "message",
        "at": iso(message.at, zone),
        "id": message.id,
        "channel": message.channel,
        "people": list(message.people),
        "state": message.state,
        "alerts": [{"scheduled_at": None} | _whole(alert, zone) for alert in alerts],
        "causes": [{"blocks": 0} | _whole(cause, zone) for cause in causes],
    }
    return content | {key: value for key in ("ack_url", "undelivered_to") if (value := getattr(message, key))}


def encoded(message: Message, zone: ZoneInfo, words: Json) -> bytes:
    """The message object, with every alert and cause."""
    content = message_object(message, zone, DETAILED) | words
    times = {at: _iso(at, zone) for at in {alert.scheduled_at for alert in message.alerts[DETAILED:]}}
    content["alerts"] += (
        _items([_BriefAlert(it.id, it.rule, it.kind, it.subject, times[it.scheduled_at], it.send) for it in part])
        for part in _rest(message.alerts)
    )
    content["causes"] += (_items([_BriefCause(it.node, it.reason) for it in part]) for part in _rest(message.causes))
    return msgspec.json.encode(content)


def _rest[T](items: list[T]) -> Iterator[list[T]]:
    return (items[start : start + _SLICE] for start in range(DETAILED, len(items), _SLICE))


def _items(items: list[Any]) -> msgspec.Raw:
    """Without their brackets, so that several slices encode as one array."""
    return msgspec.Raw(memoryview(msgspec.json.encode(items))[1:-1])


def _iso(moment: float | None, zone: ZoneInfo) -> str | None:
    try:
        return None if moment is None else iso(moment, zone)
    except ValueError, OverflowError, OSError:  # no calendar has it, which must not lose the message
        return None


def _whole(item: MessageAlert | Cause, zone: ZoneInfo) -> Json:
    """The fields that it has: those at their defaults are left out."""
    fields = zip(item.__struct_fields__, msgspec.structs.astuple(item), _DEFAULTS[type(item)], strict=True)
    return _with_iso_times(msgspec.to_builtins({name: value for name, value, blank in fields if value != blank}), zone)


def _with_iso_times(fields: Json, zone: ZoneInfo) -> Json:
    for key in fields.keys() & _TIMES:
        fields[key] = _iso(fields[key], zone)
    if "facts" in fields:
        _with_iso_times(fields["facts"], zone)
    return fields
