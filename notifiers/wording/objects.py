"""A message's alerts and causes as JSON objects, for webhooks, replays and templates."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from notifiers.listing import Listing
from notifiers.message import Cause, Message, MessageAlert
from rules.calendar import iso

DETAILED = 1000  # alerts and causes past these have only the fields that identify them
_SLICE = 5000  # those encoded in one call, during which no other thread runs

Json = dict[str, Any]

_TIMES = frozenset(
    {"began_at", "scheduled_at", "ended_at", "since", "started_at", "deadline", "p10", "p50", "p90", "act_by"}
)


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
    content["alerts"] += map(_brief_alerts, _slices(message.alerts), repeat(zone))
    content["causes"] += map(_brief_causes, _slices(message.causes))
    return msgspec.json.encode(content)


def _slices[T: msgspec.Struct](items: Listing[T]) -> Iterator[dict[str, list[Any]]]:
    return (items[start : start + _SLICE].columns for start in range(DETAILED, len(items), _SLICE))


def _brief_alerts(of: dict[str, list[Any]], zone: ZoneInfo) -> msgspec.Raw:
    times = {at: _iso(at, zone) for at in set(of["scheduled_at"])}
    columns = of["id"], of["rule"], of["kind"], of["subject"], map(times.__getitem__, of["scheduled_at"]), of["send"]
    return _items(map(_BriefAlert, *columns, strict=True))


def _brief_causes(of: dict[str, list[Any]]) -> msgspec.Raw:
    return _items(map(_BriefCause, of["node"], of["reason"], strict=True))


def _items(items: Iterator[object]) -> msgspec.Raw:
    """Without their brackets, so that several slices encode as one array."""
    return msgspec.Raw(memoryview(msgspec.json.encode(list(items)))[1:-1])


def _iso(moment: float | None, zone: ZoneInfo) -> str | None:
    try:
        return None if moment is None else iso(moment, zone)
    except ValueError, OverflowError, OSError:  # no calendar has it, which must not lose the message
        return None


def _whole(item: MessageAlert | Cause, zone: ZoneInfo) -> Json:
    return _with_iso_times(msgspec.to_builtins(item), zone)


def _with_iso_times(fields: Json, zone: ZoneInfo) -> Json:
    for key in fields.keys() & _TIMES:
        fields[key] = _iso(fields[key], zone)
    if "facts" in fields:
        _with_iso_times(fields["facts"], zone)
    return fields
