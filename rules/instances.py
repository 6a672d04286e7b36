"""The table of instances, with what does not fit its columns: earlier attempts, messages and notes."""

from collections.abc import Mapping
from itertools import repeat
from math import nan
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rules.columns import (
    STATUSES,
    Attempts,
    Keys,
    Objects,
    Records,
    Rows,
    among,
    blanks,
    interned,
    is_given,
    objects,
    pairs,
)
from rules.model import DONE, PENDING, Attempt, InstanceKey
from rules.table import Table, days_of

_OF_ATTEMPT = ("queued", "started", "ended", "outcome")


class Instances(Table):
    def __init__(self) -> None:
        super().__init__()
        self.earlier: dict[int, tuple[Attempt, ...]] = {}
        self.message: dict[int, str] = {}
        self.note: dict[int, str] = {}
        self.undone: dict[int, float] = {}
        self.stated_upstream: dict[int, tuple[InstanceKey, ...]] = {}

    def load(self, nodes: Rows, records: Records, zone: ZoneInfo) -> Rows:
        """New rows for stored instances. Call `list_by_node` once all are in."""
        keys, column = records.keys, self.column
        rows = self._add_unlisted(nodes, keys.scheduled, days_of(keys.scheduled, zone), keys)
        column("status")[rows], column("derived")[rows] = records.status, records.status == PENDING.value
        column("changed")[rows], column("watched_until")[rows] = records.changed, records.watched_until
        self.set_attempts(rows, records.tries, records.latest, records.earlier)
        self.undone.update(pairs(rows, records.undone, ~np.isnan(records.undone)))
        self.note.update(pairs(rows, records.note))
        self.stated_upstream.update(pairs(rows, records.upstream, is_given(records.upstream)))
        return rows

    def records(self, rows: Rows, keys: Keys) -> Records:
        """The instances as they are stored."""
        column = self.column
        return Records(
            keys,
            np.where(column("derived")[rows], PENDING.value, column("status")[rows]),
            *self.attempts_of(rows),
            column("changed")[rows],
            column("watched_until")[rows],
            _gather(self.undone, rows, nan).astype(float),
            _gather(self.note, rows, ""),
            _gather(self.stated_upstream, rows, None),
        )

    def remove(self, rows: Rows) -> None:
        super().remove(rows)
        for sparse in (self.earlier, self.message, self.note, self.undone, self.stated_upstream):
            for row in among(sparse, rows):
                del sparse[row]

    def attempts(self, row: int) -> tuple[Attempt, ...]:
        """Oldest first."""
        if not self.tries[row]:
            return ()
        queued, started, ended = self.queued[row], self.started[row], self.ended[row]
        latest = Attempt(
            self.attempt_id[row],
            queued if queued == queued else None,
            started if started == started else None,
            ended if ended == ended else None,
            STATUSES[self.outcome[row]],
            self.message.get(row, ""),
        )
        return (*self.earlier[row], latest) if self.tries[row] > 1 else (latest,)

    def attempts_of(self, rows: Rows) -> tuple[NDArray[np.int32], Attempts, Objects]:
        """As `columns.split` gives them."""
        numbers = {name: self.column(name)[rows] for name in _OF_ATTEMPT}
        latest = Attempts(self.attempt_id[rows], message=_gather(self.message, rows, ""), **numbers)
        return self.column("tries")[rows], latest, _gather(self.earlier, rows, None)

    def set_attempts(self, rows: Rows, tries: ArrayLike, latest: Attempts, earlier: Objects | None = None) -> None:
        if earlier is not None:
            for row, attempts in pairs(rows, earlier):
                self.earlier[row] = attempts
                self.message.pop(row, None)
        self.column("tries")[rows] = tries
        for name in _OF_ATTEMPT:
            self.column(name)[rows] = getattr(latest, name)
        self.attempt_id[rows] = interned(latest.id)
        self.message.update(pairs(rows, latest.message))

    def done_since(self, row: int, moment: float) -> float | None:
        """When the instance became done: a time no later than `moment` if it was done then, else the first time
        after it, else None. A rerun after `moment` does not change the answer."""
        attempts, is_done = self.attempts(row), self.status[row] >= DONE
        for position, attempt in enumerate(attempts):
            if (attempt.outcome or 0) < DONE:
                continue
            done = self.scheduled[row] if attempt.ended_at is None else attempt.ended_at
            rerun = attempts[position + 1].began_at if position + 1 < len(attempts) else None
            cleared = self.undone.get(row, nan)
            if done > moment or not (done <= cleared <= moment or (rerun is not None and rerun <= moment)):
                return done
        # Marked as done by hand, with no attempt to show for it.
        return self.changed[row] if is_done else None


def _gather(sparse: Mapping[int, object], rows: Rows, blank: object) -> Objects:
    return objects(list(map(sparse.get, rows.tolist(), repeat(blank)))) if sparse else blanks(len(rows), blank)
