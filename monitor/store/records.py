"""How structs become bytes and columns, and come back."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from compression import zstd
from dataclasses import fields, is_dataclass
from hashlib import blake2b
from typing import Any

import msgspec
import numpy as np

from monitor.outcome import AutomationRun
from notifiers.alerts import Alert, AlertEvent
from rules.arrays import Sliceable, slices
from rules.columns import Objects, Records, objects
from rules.model import Attempt, Edge, Instance, InstanceKey, Node, Sample

log = logging.getLogger(__name__)

CHUNK = 5000
"""Records are encoded, decoded and written this many at a time: each such call holds the GIL, and so the event loop."""
_LONGEST_KEY = 300
_OBJECT_COLUMNS: dict[str, Any] = {
    "earlier": list[tuple[Attempt, ...] | None],
    "upstream": list[tuple[InstanceKey, ...] | None],
}


def pack(value: object) -> bytes:
    try:
        return msgspec.msgpack.encode(value, enc_hook=_from_numpy)
    except UnicodeEncodeError, OverflowError:
        plain = msgspec.to_builtins(value, builtin_types=[bytes], enc_hook=_from_numpy)
        return msgspec.msgpack.encode(_packable(plain))


def squeeze(value: object) -> bytes:
    """For `zstd.decompress`. A page waits for this, so it is quick before it is small."""
    return zstd.compress(pack(value), level=-1)


def with_whole_characters[T](items: Sequence[T]) -> list[T]:
    """Text that was cut inside a character can be neither stored nor sent. Its stump becomes "?"."""
    whole: list[T] = []
    for chunk in chunks(items):
        whole += chunk if _encodes(chunk) else map(_mended, chunk)
    return whole


def chunks[T: Sliceable](items: T) -> Iterator[T]:
    return slices(items, CHUNK)


def column_text(text: str) -> str:
    """PostgreSQL's text holds no NUL and no half of a surrogate pair."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


def key_text(text: str) -> str:
    """A name as it stands in an indexed column. It is the name itself unless that is very long or holds a NUL."""
    if len(text) <= _LONGEST_KEY and "\0" not in text:
        return text
    digest = blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()
    return f"{column_text(text[: _LONGEST_KEY - 20])}…{digest}"


class Reader[T]:
    """Decodes one kind of record."""

    def __init__(self, kind: Any) -> None:
        self._one = msgspec.msgpack.Decoder(kind)
        self._list = msgspec.msgpack.Decoder(list[kind])

    def one(self, record: bytes) -> T:
        value: T = self._one.decode(record)
        return value

    def many(self, records: Iterable[bytes]) -> list[T]:
        return list(map(self._one.decode, records))

    def chunk(self, body: bytes) -> list[T]:
        return self._list.decode(body)

    def what_is_readable(self, body: bytes) -> list[T]:
        try:
            return self.chunk(body)
        except msgspec.ValidationError:
            items = []
            for raw in msgspec.msgpack.decode(body, type=list[msgspec.Raw]):
                try:
                    items.append(self.one(bytes(raw)))
                except msgspec.ValidationError as error:
                    log.error("a malformed record is left out of the history: %s", error)
            return items


def unpack_instances(body: bytes) -> list[Instance]:
    """From packed `Records`."""

    def unpack(kind: Any, packed: msgspec.Raw, name: str = "") -> Any:
        if is_dataclass(kind):
            columns = msgspec.msgpack.decode(packed, type=dict[str, msgspec.Raw])
            return kind(**{it.name: unpack(it.type, columns[it.name], it.name) for it in fields(kind)})  # type: ignore[operator]
        if kind is Objects:
            return objects(msgspec.msgpack.decode(packed, type=_OBJECT_COLUMNS.get(name, list[str])))
        dtype, data = msgspec.msgpack.decode(packed, type=tuple[str, bytes])
        return np.frombuffer(data, dtype)

    return list(unpack(Records, msgspec.Raw(body)))


ALERTS = Reader[Alert](Alert)
EDGES = Reader[Edge](Edge)
EVENTS = Reader[AlertEvent](AlertEvent)
INSTANCES = Reader[Instance](Instance)
KEYS = Reader[InstanceKey](InstanceKey)
MEMORY = Reader[tuple[str, Any]](tuple[str, Any])
NAMES = Reader[str](str)
NODES = Reader[Node](Node)
RUNS = Reader[AutomationRun](AutomationRun)
SAMPLES = Reader[Sample](Sample)
SOURCED_NODES = Reader[tuple[str, Node]](tuple[str, Node])


def _encodes(value: object) -> bool:
    try:
        msgspec.msgpack.encode(value, enc_hook=_from_numpy)
    except UnicodeEncodeError, OverflowError:
        return False
    return True


def _mended[T](item: T) -> T:
    return item if _encodes(item) else msgspec.msgpack.decode(pack(item), type=type(item))


def _from_numpy(value: Any) -> Any:
    """A column of numbers is stored as its type and its bytes."""
    return (value.dtype.str, value.tobytes()) if value.ndim and value.dtype != object else value.tolist()


def _packable(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, int):
        return max(-(2**63), min(value, 2**63 - 1))
    if isinstance(value, dict):
        return {_packable(key): _packable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_packable(item) for item in value]
    return value
