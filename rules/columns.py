"""Keys, attempts, reports and stored instances as parallel arrays: a million take a few calls, not a few each."""

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import is_not, truth
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rules.model import Attempt, Instance, InstanceKey, InstanceType, Report, Status

Times = NDArray[np.float64]  # NaN where there is none
Objects = NDArray[np.object_]
Mask = NDArray[np.bool_]
Small = NDArray[np.int8]
Rows = NDArray[np.intp]

STATUSES = np.array([None, *Status], object)
TYPES = np.array([None, *InstanceType], object)
_NO_ATTEMPT = Attempt()


@dataclass(frozen=True)
class Columns:
    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, picked: Mask | Rows | slice) -> Self:
        return type(self)(*[column[picked] for column in vars(self).values()])

    def where(self, is_kept: Mask) -> Self:
        return self if np.count_nonzero(is_kept) == len(is_kept) else self[is_kept]


@dataclass(frozen=True)
class Keys(Columns):
    node: Objects
    scheduled: Times
    run: Objects
    type: Small
    part: NDArray[np.int32]

    @classmethod
    def of(cls, keys: Sequence[InstanceKey]) -> Self:
        return cls(
            objects([key.node for key in keys]),
            times([key.scheduled_at for key in keys]),
            objects([key.run for key in keys]),
            small([key.type for key in keys]),
            np.array([key.part for key in keys], np.int32),
        )

    def each(self) -> list[InstanceKey]:
        return list(map(InstanceKey, *self.lists(), strict=True))

    def lists(self) -> list[list[Any]]:
        """Each field of an InstanceKey."""
        return [column.tolist() for column in (self.node, self.scheduled, self.run, TYPES[self.type], self.part)]


@dataclass(frozen=True)
class Attempts(Columns):
    id: Objects
    queued: Times
    started: Times
    ended: Times
    outcome: Small  # 0 until it ends
    message: Objects

    @classmethod
    def of(cls, attempts: Sequence[Attempt]) -> Self:
        return cls(
            objects([it.id for it in attempts]),
            times([it.queued_at for it in attempts]),
            times([it.started_at for it in attempts]),
            times([it.ended_at for it in attempts]),
            small([it.outcome or 0 for it in attempts]),
            objects([it.message for it in attempts]),
        )

    def each(self) -> list[Attempt]:
        moments = map(_or_none, (self.queued, self.started, self.ended))
        columns = self.id.tolist(), *moments, STATUSES[self.outcome].tolist(), self.message.tolist()
        return list(map(Attempt, *columns, strict=True))


@dataclass(frozen=True)
class Reports(Columns):
    """The fields are a Report's."""

    keys: Keys
    has_attempt: Mask
    attempts: Attempts
    status: Small  # 0: it follows from the latest attempt
    note: Objects
    upstream: Objects

    @classmethod
    def of(cls, reports: Sequence[Report]) -> Self:
        attempts = [it.attempt for it in reports]
        return cls(
            Keys.of([it.key for it in reports]),
            truths(attempts),
            Attempts.of([attempt or _NO_ATTEMPT for attempt in attempts]),
            small([it.status or 0 for it in reports]),
            objects([it.note for it in reports]),
            objects([it.upstream for it in reports]),
        )

    @classmethod
    def plain(cls, keys: Keys, has_attempt: Mask, attempts: Attempts) -> Self:
        """Those that tell of nothing but attempts."""
        count = len(keys)
        return cls(keys, has_attempt, attempts, np.zeros(count, np.int8), blanks(count), blanks(count, None))


@dataclass(frozen=True)
class Records(Columns):
    """The fields are an Instance's, with its latest attempt apart."""

    keys: Keys
    status: Small
    tries: NDArray[np.int32]
    latest: Attempts
    earlier: Objects  # None where there are none
    changed: Times
    watched_until: Times
    undone: Times
    note: Objects
    upstream: Objects

    @classmethod
    def of(cls, records: Sequence[Instance]) -> Self:
        return cls(
            Keys.of([it.key for it in records]),
            small([it.status for it in records]),
            *split([it.attempts for it in records]),
            times([it.changed_at for it in records]),
            times([it.watched_until for it in records]),
            times([it.undone_at for it in records]),
            objects([it.note for it in records]),
            objects([it.upstream for it in records]),
        )

    def __iter__(self) -> Iterator[Instance]:
        head = self.keys.each(), STATUSES[self.status].tolist(), joined(self.tries, self.latest, self.earlier)
        moments = map(_or_none, (self.changed, self.watched_until, self.undone))
        return map(Instance, *head, *moments, self.note.tolist(), self.upstream.tolist(), strict=True)


def split(attempts: Sequence[tuple[Attempt, ...]]) -> tuple[NDArray[np.int32], Attempts, Objects]:
    """Each instance's count of attempts, its latest, and its earlier ones."""
    tries = np.fromiter(map(len, attempts), np.int32, len(attempts))
    earlier = blanks(len(attempts), None)
    for place in np.flatnonzero(tries > 1).tolist():
        earlier[place] = attempts[place][:-1]
    return tries, Attempts.of([each[-1] if each else _NO_ATTEMPT for each in attempts]), earlier


def joined(tries: NDArray[np.int32], latest: Attempts, earlier: Objects) -> list[tuple[Attempt, ...]]:
    """What `split` was given."""
    attempts: list[tuple[Attempt, ...]] = list(zip(latest.each()))
    for place in np.flatnonzero(tries != 1).tolist():
        attempts[place] = earlier[place] + attempts[place] if tries[place] else ()
    return attempts


def objects(values: Sequence[object]) -> Objects:
    return np.fromiter(values, object, len(values))


def blanks(count: int, blank: object = "") -> Objects:
    column = np.empty(count, object)
    column.fill(blank)  # `np.full` would convert a string afresh for each place
    return column


def interned(texts: Objects) -> Objects:
    """Equal ones as one object, since very many instances share a run."""
    return objects(list(map(sys.intern, texts.tolist()))) if texts.any() else texts


def times(values: Sequence[float | None]) -> Times:
    return np.fromiter(values, float, len(values))  # None becomes NaN


def small(members: Iterable[int]) -> Small:
    """NumPy is slow to read the members of an enum, and `bytearray` is not."""
    return np.frombuffer(bytearray(members), np.int8)


def truths(values: Iterable[object]) -> Mask:
    return np.frombuffer(bytearray(map(truth, values)), np.bool_)


def is_given(values: Objects) -> Mask:
    return truths(map(is_not, values.tolist(), repeat(None)))


def among(known: Collection[int], rows: Rows) -> set[int]:
    """Those of `rows` that are `known`, going through the fewer: a million at once would hold up other threads."""
    if len(rows) <= len(known):
        return set(filter(known.__contains__, rows.tolist()))
    listed = np.fromiter(known, np.intp, len(known))
    return set(listed[np.isin(listed, rows)].tolist())


def pairs(rows: Rows, values: NDArray[Any], chosen: Mask | None = None) -> Iterable[tuple[int, Any]]:
    """Each chosen row with its value. By default, those whose value is not empty are chosen."""
    chosen = values.astype(bool) if chosen is None else chosen
    return zip(rows[chosen].tolist(), values[chosen].tolist(), strict=True)


def _or_none(moments: Times) -> list[float | None]:
    known, is_known = blanks(len(moments), None), ~np.isnan(moments)
    known[is_known] = moments[is_known]
    listed: list[float | None] = known.tolist()
    return listed


NO_RECORDS = Records.of([])
