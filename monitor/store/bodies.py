"""A message as it is stored: its own fields, then its alerts and its causes in compressed slices of columns."""

import logging
from compression import zstd
from functools import cache
from typing import Any

import msgspec

from monitor.store import records
from notifiers.listing import Listing
from notifiers.message import Cause, Message, MessageAlert

log = logging.getLogger(__name__)

_BODY = msgspec.msgpack.Decoder(tuple[dict[str, Any], list[bytes], list[bytes]])
_COLUMNS = msgspec.msgpack.Decoder(dict[str, msgspec.Raw])


def pack(message: Message) -> bytes:
    fields = msgspec.structs.asdict(message)
    return records.pack((fields, _slices(fields.pop("alerts")), _slices(fields.pop("causes"))))


def unpack(body: bytes) -> Message:
    fields, alerts, causes = _BODY.decode(body)
    own = {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
    return Message(**own, alerts=_listing(MessageAlert, alerts), causes=_causes(causes))  # type: ignore[arg-type]


def _slices(items: Listing[Any]) -> list[bytes]:
    return [records.squeeze(chunk.telling()) for chunk in records.chunks(items)]


def _causes(slices: list[bytes]) -> Listing[Cause]:
    try:
        return _listing(Cause, slices)
    except KeyError as lacking:
        log.error("a queued message goes without its causes, which lack their %s", lacking)
        return Listing.of(Cause)


def _listing[T: msgspec.Struct](kind: type[T], slices: list[bytes]) -> Listing[T]:
    return Listing.joined(kind, (Listing(kind, **_readable(kind, zstd.decompress(each))) for each in slices))


def _readable(kind: type[msgspec.Struct], packed: bytes) -> dict[str, list[Any]]:
    """A detail that cannot be read back, such as another version's facts, is left out, and the page still goes."""
    columns, stored = {}, _COLUMNS.decode(packed)
    for name, decoder in _decoders(kind).items():
        try:
            if name in stored:
                columns[name] = decoder.decode(stored[name])
        except msgspec.ValidationError as error:
            log.error("a queued message goes without its %s, which cannot be read: %s", name, error)
    return columns


@cache
def _decoders(kind: type[msgspec.Struct]) -> dict[str, msgspec.msgpack.Decoder[list[Any]]]:
    fields = msgspec.structs.fields(kind)
    return {it.name: msgspec.msgpack.Decoder(list[it.type], strict=False) for it in fields}  # type: ignore[name-defined]
