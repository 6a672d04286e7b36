"""Attempts, one to a row of parallel arrays, and what can be told of them at a moment."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import repeat
from math import inf
from typing import Any, Self
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
from numpy.typing import NDArray

from monitor.recording import cells
from monitor.recording.rows import Rows
from rules.calendar import NEXT_DAY_KNOWN_AT, day_of, wall_time
from rules.columns import Attempts, Keys, Mask, Objects, Small, Times, blanks, objects
from rules.model import InstanceKey, InstanceType, Report, Status

_MIXER = 0x2545F4914F6CDD1D  # odd, so that multiplying by it loses nothing


@dataclass(frozen=True)
class Runs(Keys):
    known: Times  # where the row itself says from when it is known
    queued: Times
    started: Times
    ended: Times
    outcome: Small  # 0 until it ends
    message: Objects
    upstream: Objects
    id: Objects  # empty where its times tell it from the instance's other attempts

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(batch, column.name) for batch in batches]) for column in fields(cls)))

    def attempt_prints(self) -> NDArray[np.int64]:
        """A number for each row, which changes with anything that it says of its attempt."""
        times = map(np.nan_to_num, (self.known, self.queued, self.started, self.ended))
        return _prints(*times, self.outcome, self.message, self.upstream, self.id)

    def outcome_known_at(self) -> Times:
        """An outcome without an end comes with the row's last time, but `frozen` holds from the first."""
        last = np.fmax(np.fmax(self.queued, self.started), self.ended)
        last = np.where(np.isnan(last), np.where(self.outcome == Status.FROZEN, -inf, self.scheduled), last)
        return np.where(self.outcome == 0, np.nan, last)

    def known_at(self, zone: ZoneInfo) -> Times:
        """When each instance is known to exist."""
        moments, positions = np.unique(self.scheduled, return_inverse=True)
        eves = np.array([wall_time(day_of(at, zone) - 1, NEXT_DAY_KNOWN_AT, zone) for at in moments.tolist()])
        planned = (self.type == InstanceType.PERIODIC) & (self.run == "")
        known = np.where(planned, eves[positions], self.scheduled)
        known = np.fmin(np.fmin(known, self.queued), np.fmin(self.started, self.ended))
        return np.where(np.isnan(self.known), known, self.known)

    def reports(self, now: float = inf) -> list[Report]:
        """One for each row, with nothing in it that comes after `now`."""
        over = self.outcome_known_at() <= now
        queued, started, ended = (np.where(it <= now, it, np.nan) for it in (self.queued, self.started, self.ended))
        attempts = Attempts(
            self.id, queued, started, ended, self.outcome * over, np.where(over, self.message, "")
        ).each()
        begun = (over | (self.queued <= now) | (self.started <= now)).tolist()
        told = [attempt if has_begun else None for attempt, has_begun in zip(attempts, begun, strict=True)]
        return list(map(Report, self.each(), told, repeat(None), repeat(""), self.upstream.tolist()))


def instance_prints(keys: Keys) -> NDArray[np.int64]:
    """A number for each row, which the rows of one instance share."""
    return _prints(keys.node, keys.scheduled, keys.run, keys.type, keys.part)


def _prints(*columns: NDArray[Any]) -> NDArray[np.int64]:
    prints = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        is_text = column.dtype == object
        prints ^= np.fromiter(map(hash, column.tolist()), np.int64) if is_text else column.astype(float).view(np.int64)
        for _ in range(2):  # so that each bit bears on all the others
            prints ^= prints >> 32 & 0xFFFFFFFF
            prints *= _MIXER
    return prints


def _type_number(cell: str) -> int:
    return cells.instance_type(cell).value


def _outcome_number(cell: str) -> int:
    return int(cells.outcome(cell) or 0)


def _waits_for(zone: ZoneInfo, cell: str) -> tuple[InstanceKey, ...] | None:
    if not cell:
        return None
    try:
        listed = msgspec.json.decode(cell, type=list[tuple[str, str, str, str, int]])
    except msgspec.DecodeError:
        raise ValueError("is not a JSON list of [node, scheduled_at, run, instance_type, map_index]") from None
    return tuple(
        InstanceKey(cells.name(node), cells.time(zone, at), cells.label(run), cells.instance_type(kind), max(0, part))
        for node, at, run, kind, part in listed
    )


def read_runs(rows: Rows) -> Runs:
    runs = Runs(
        objects(rows.read("node", cells.name)),
        np.array(rows.required_times("scheduled_at"), float),
        objects(rows.read("run", cells.label)),
        np.array(rows.read("instance_type", _type_number), np.int8),
        np.array(rows.read("map_index", cells.map_index), np.int32),
        np.array(rows.times("known_at"), float),
        np.array(rows.times("queued_at"), float),
        np.array(rows.times("started_at"), float),
        np.array(rows.times("ended_at"), float),
        np.array(rows.read("status", _outcome_number), np.int8),
        objects(rows.read("message", cells.text)),
        objects(rows.read("waits_for", partial(_waits_for, rows.zone))),
        blanks(rows.count),
    )
    _never_ran(runs, np.array(rows.read("status", cells.never_ran), bool))
    _never_ran(runs, np.array(rows.read("status", cells.between_tries), bool) & ~np.isnan(runs.ended))
    for impossible, cause in (
        (runs.ended < runs.started, "ended_at is before started_at"),
        ((runs.outcome == 0) & ~np.isnan(runs.ended), "it has an ended_at, but its status does not say how it ended"),
    ):
        if impossible.any():
            raise rows.error(cause, *np.flatnonzero(impossible).tolist())
    endless = np.isnan(runs.ended)
    _never_ran(runs, endless & np.isin(runs.outcome, (Status.FROZEN, Status.SKIPPED)))
    # A failure is judged by its time, so it needs one.
    failed = endless & np.isin(runs.outcome, (Status.FAILED, Status.RETRYING))
    runs.ended[failed] = runs.outcome_known_at()[failed]
    # A queue's clock and a worker's differ a little, and a task that resumes is queued again.
    late = runs.queued > np.fmin(runs.started, runs.ended)
    runs.queued[late] = np.fmin(runs.started, runs.ended)[late]
    return runs


def _never_ran(runs: Runs, picked: Mask) -> None:
    runs.queued[picked] = runs.started[picked] = runs.ended[picked] = np.nan


def in_order(runs: Runs) -> Runs:
    """By scheduled time, with each instance's attempts together, oldest first, and told apart."""
    began = np.nan_to_num(np.where(np.isnan(runs.started), np.fmin(runs.queued, runs.ended), runs.started), nan=-inf)
    identity = (runs.part, runs.type, _numbered(runs.run), _numbered(runs.node), runs.scheduled)
    order = np.lexsort((runs.ended, began, *identity))
    runs = runs[order]
    is_first = np.ones(len(runs), bool)
    is_first[1:] = np.any([column[order[1:]] != column[order[:-1]] for column in identity], axis=0)
    instance = np.cumsum(is_first)

    # A frozen instance holds until another attempt starts, not until one is queued.
    frozen = instance[(runs.outcome == Status.FROZEN) & np.isnan(runs.ended)]
    thawing = np.isin(instance, frozen) & ~np.isnan(runs.queued)
    runs.queued[thawing] = np.fmin(runs.started, runs.ended)[thawing]

    # Attempts that share a time would be taken for one. Only a repeat of a row, or its unfinished state, is.
    pairs = [(column[1:] == column[:-1]) for column in (runs.queued, runs.started, runs.ended)]
    differs = (runs.outcome[1:] != runs.outcome[:-1]) | (runs.ended[1:] > runs.ended[:-1])
    clashes = ~is_first[1:] & np.any(pairs, axis=0) & differs & (runs.outcome[1:] != 0)
    firsts = np.flatnonzero(is_first)
    for row in np.flatnonzero(np.isin(instance, instance[1:][clashes])).tolist():
        runs.id[row] = str(row - firsts[instance[row] - 1] + 1)
    return runs


def _numbered(names: Objects) -> NDArray[np.int32]:
    listed = names.tolist()
    numbers = {name: number for number, name in enumerate(sorted(set(listed)))}
    return np.fromiter(map(numbers.__getitem__, listed), np.int32, len(listed))
