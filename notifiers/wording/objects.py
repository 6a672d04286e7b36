"""A message's alerts and causes as JSON objects, for webhooks, replays and templates."""

from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from notifiers.message import Cause, Message, MessageAlert
from rules.calendar import iso

DETAILED = 1000  # alerts and causes past these have only the fields that identify them
_SLICE = 5000  # those encoded in one call, during which no other thread runs

Json = dict[str, Any]
_JSON = msgspec.json.Encoder()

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
    content, of = message_object(message, zone, DETAILED) | words, message.alerts.columns
    alerts, causes = content.pop("alerts"), content.pop("causes")
    times = {at: _iso(at, zone) for at in set(of["scheduled_at"])}
    body = bytearray(_JSON.encode(content))
    body[-1:] = b',"alerts":'
    _append_array(body, alerts, _BriefAlert, of | {"scheduled_at": list(map(times.__getitem__, of["scheduled_at"]))})
    body += b',"causes":'
    _append_array(body, causes, _BriefCause, message.causes.columns)
    body += b"}"
    return body.take_bytes()


def _append_array(body: bytearray, detailed: list[Json], brief: type[msgspec.Struct], columns: Json) -> None:
    """In place, a slice at a time: a storm's array is too large to copy."""
    _JSON.encode_into(detailed, body, -1)
    wanted = [columns[name] for name in brief.__struct_fields__]
    for start in range(len(detailed), len(wanted[0]), _SLICE):
        items, seam = map(brief, *(column[start : start + _SLICE] for column in wanted), strict=True), len(body) - 1
        _JSON.encode_into(list(items), body, seam)
        body[seam] = ord(",")  # where one array ended and the next began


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
    # msgspec knows a default by identity, so empty facts would show or not by where the message came from.
    if facts := fields.pop("facts", None):
        fields["facts"] = _with_iso_times(facts, zone)
    return fields
