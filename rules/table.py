"""Instances, one to a row of parallel arrays, and each node's rows in order of time.

Each column is a memoryview, because indexing one gives a plain number quickly; `column` gives it whole, as an array.
Adding rows may replace the columns, and a removed row's number is used again.
"""

from array import array
from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection, Sequence
from itertools import pairwise
from math import inf, nan
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from rules.arrays import distinct
from rules.calendar import day_of
from rules.columns import Keys, Rows, Times, blanks, interned
from rules.model import DONE, NO_ROW, PENDING, PERIODIC, WATCH_WINDOW, InstanceKey

_FIRST_CAPACITY = 1024
_NO_ROWS: Sequence[int] = ()
# name: type, and the value in an unused row
_COLUMNS: dict[str, tuple[str, float]] = {
    "node": ("i4", 0),
    "scheduled": ("f8", nan),
    "day": ("i4", 0),
    "type": ("i1", 0),
    "part": ("i4", 0),
    "status": ("i1", 0),
    "derived": ("i1", 0),
    "planned": ("i1", 0),
    "waits_on": ("i4", NO_ROW),
    "tries": ("i4", 0),
    "queued": ("f8", nan),
    "started": ("f8", nan),
    "ended": ("f8", nan),
    "outcome": ("i1", 0),
    "changed": ("f8", nan),
    "watched_until": ("f8", nan),
}


class DayRuns(Struct, gc=False):
    """A node's instances of one day and type."""

    day: int
    type: int
    rows: Sequence[int]
    times: Sequence[float]  # each once, so mapped siblings count as one


class Table:
    node: memoryview[int]
    scheduled: memoryview[float]
    day: memoryview[int]
    type: memoryview[int]
    part: memoryview[int]
    status: memoryview[int]  # 0 in an unused row
    derived: memoryview[int]  # the status follows from the graph and the clock, not from the source
    planned: memoryview[int]  # the source has no row for it yet
    waits_on: memoryview[int]  # one unfinished upstream row of a derived `not_started` instance
    tries: memoryview[int]
    # The latest attempt. A time that it lacks is NaN, and so is false in every comparison.
    queued: memoryview[float]
    started: memoryview[float]
    ended: memoryview[float]
    outcome: memoryview[int]
    changed: memoryview[float]
    watched_until: memoryview[float]

    def __init__(self) -> None:
        self._arrays: dict[str, NDArray[Any]] = {}
        self._used: dict[str, NDArray[Any]] = {}
        self._grow(0)
        self._used = dict(self._arrays)
        self.run, self.attempt_id = blanks(0), blanks(0)  # of str. They move as they grow: keep no slice of one
        self._last_scheduled: Times = np.empty(0)  # by node
        self._by_node: list[array[int]] = []
        self._last_asked: dict[int, DayRuns] = {}  # by node: pairing asks for the same day again and again
        self._free = array("i")

    def __len__(self) -> int:
        return len(self.column("node")) - len(self._free)

    def column(self, name: str) -> NDArray[Any]:
        """A column, cut to the rows that have ever been used."""
        return self._used[name]

    def unfinished(self, nodes: Collection[int] | None = None) -> list[int]:
        """Of these nodes, or of all."""
        status = self.column("status")
        rows = np.flatnonzero((status > 0) & (status < DONE))
        if nodes is not None:
            rows = rows[np.isin(self.column("node")[rows], list(nodes))]
        listed: list[int] = rows.tolist()
        return listed

    def of_node(self, node: int) -> Sequence[int]:
        """In order of scheduled time."""
        return self._by_node[node] if node < len(self._by_node) else _NO_ROWS

    def of_nodes(self, nodes: Rows) -> Rows:
        """One node's after another's."""
        self.make_room(int(nodes.max(initial=0)) + 1)
        return np.frombuffer(b"".join(map(self._by_node.__getitem__, nodes.tolist())), np.intc).astype(np.intp)

    def on_day(self, node: int, day: int, instance_type: int) -> list[int]:
        rows, day_of, types = self.of_node(node), self.day.__getitem__, self.type
        first = bisect_left(rows, day, key=day_of)
        return [row for row in rows[first : bisect_right(rows, day, first, key=day_of)] if types[row] == instance_type]

    def runs_on(self, node: int, day: int, instance_type: int) -> DayRuns:
        runs = self._last_asked.get(node)
        if runs is None or runs.day != day or runs.type != instance_type:
            rows = self.on_day(node, day, instance_type)
            times = array("d", dict.fromkeys(map(self.scheduled.__getitem__, rows)))
            runs = self._last_asked[node] = DayRuns(day, instance_type, array("i", rows), times)
        return runs

    def set_days(self, zone: ZoneInfo) -> None:
        used = self.column("status") > 0
        self.column("day")[used] = days_of(self.column("scheduled")[used], zone)
        self._last_asked.clear()

    def at(self, node: int, scheduled: float) -> Sequence[int]:
        rows = self.of_node(node)
        if not rows or self.scheduled[rows[-1]] < scheduled:
            return _NO_ROWS
        time_of = self.scheduled.__getitem__
        end = len(rows) if time_of(rows[-1]) == scheduled else bisect_right(rows, scheduled, key=time_of)
        if end < 2 or time_of(rows[end - 2]) != scheduled:  # as a rule there is one at most
            return (rows[end - 1],) if time_of(rows[end - 1]) == scheduled else _NO_ROWS
        return rows[bisect_left(rows, scheduled, 0, end, key=time_of) : end]

    def latest_before(self, node: int, moment: float, instance_type: int, *, inclusive: bool = False) -> list[int]:
        """The node's latest instance of a type scheduled before `moment`, with its mapped siblings."""
        rows, scheduled, types = self.of_node(node), self.scheduled, self.type
        end = (bisect_right if inclusive else bisect_left)(rows, moment, key=scheduled.__getitem__)
        for position in reversed(range(end)):
            if types[rows[position]] == instance_type:
                return [row for row in self.at(node, scheduled[rows[position]]) if types[row] == instance_type]
        return []

    def ordinal(self, row: int) -> int:
        """Which of its node's instances that day it is, from 1. Mapped siblings share a number."""
        return bisect_right(self.runs_on(self.node[row], self.day[row], self.type[row]).times, self.scheduled[row])

    def find(self, node: int, key: InstanceKey) -> int:
        for row in self.at(node, key.scheduled_at):
            if self.part[row] == key.part and self.run[row] == key.run and self.type[row] == key.type:
                return row
        return NO_ROW

    def last_scheduled(self, nodes: Rows) -> Times:
        """For each node, a time that none of its rows is scheduled after."""
        self.make_room(int(nodes.max(initial=0)) + 1)
        return self._last_scheduled[nodes]

    def make_room(self, nodes: int) -> None:
        if (more := nodes - len(self._by_node)) > 0:
            self._by_node += [array("i") for _ in range(more)]
        if nodes > len(self._last_scheduled):
            self._last_scheduled = np.append(self._last_scheduled, np.full(nodes, -inf))

    def add(self, nodes: Rows, scheduled: Times, days: ArrayLike, keys: Keys | None = None) -> Rows:
        """New rows that are `pending`, with no attempt. Without `keys` they are plans."""
        rows = self._add_unlisted(nodes, scheduled, days, keys)
        self.list_by_node(rows)
        return rows

    def list_by_node(self, rows: Rows) -> None:
        """Let these rows be found from their nodes."""
        nodes, scheduled = self.column("node")[rows], self.column("scheduled")[rows]
        in_order = np.lexsort((scheduled, nodes))
        nodes, rows, scheduled = nodes[in_order], rows[in_order], scheduled[in_order]
        is_last, by_node, time_of = scheduled >= self.last_scheduled(nodes), self._by_node, self.scheduled.__getitem__
        for node, row in zip(nodes[~is_last].tolist(), rows[~is_last].tolist(), strict=True):
            insort(by_node[node], row, key=time_of)
        np.maximum.at(self._last_scheduled, nodes, scheduled)
        for node in self._last_asked.keys() & nodes.tolist() if self._last_asked else ():
            del self._last_asked[node]
        # The rest go at the end, all of a node's at once.
        nodes, packed = nodes[is_last], rows[is_last].astype(np.intc)
        starts = np.flatnonzero(np.diff(nodes, prepend=-1))
        cuts, listed = [*(starts * packed.itemsize).tolist(), None], packed.tobytes()
        for node, (start, end) in zip(nodes[starts].tolist(), pairwise(cuts), strict=True):
            by_node[node].frombytes(listed[start:end])

    def remove(self, rows: Rows) -> None:
        nodes = distinct(self.column("node")[rows]).tolist()
        for name, (_, blank) in _COLUMNS.items():
            self.column(name)[rows] = blank
        self.run[rows] = self.attempt_id[rows] = ""
        for node in nodes:
            own = self._by_node[node]
            own[:] = array("i", filter(self.status.__getitem__, own))
            self._last_asked.pop(node, None)
        self._free.frombytes(np.sort(rows)[::-1].astype(np.intc).tobytes())

    def _add_unlisted(self, nodes: Rows, scheduled: Times, days: ArrayLike, keys: Keys | None) -> Rows:
        rows, column = self._take_rows(len(nodes)), self.column
        column("node")[rows], column("scheduled")[rows], column("day")[rows] = nodes, scheduled, days
        column("status")[rows], column("derived")[rows] = PENDING.value, True
        column("watched_until")[rows] = scheduled + WATCH_WINDOW
        if keys is None:
            column("type")[rows], column("planned")[rows] = PERIODIC.value, True
        else:
            column("type")[rows], column("part")[rows] = keys.type, keys.part
            self.run[rows] = interned(keys.run)
        return rows

    def _take_rows(self, count: int) -> Rows:
        reused = self._free[: -count - 1 : -1]
        del self._free[len(self._free) - len(reused) :]
        first, more = len(self.column("node")), count - len(reused)
        if first + more > len(self.node):
            self._grow(max(_FIRST_CAPACITY, 3 * (first + more)))
        if first + more > (had := len(self.run)):
            for texts in (self.run, self.attempt_id):
                # In place, since copying millions of objects holds the GIL.
                texts.resize(first + more + _FIRST_CAPACITY, refcheck=False)
                texts[had:].fill("")
        if more:
            self._used = {name: whole[: first + more] for name, whole in self._arrays.items()}
            for name, (_, blank) in _COLUMNS.items():
                self._used[name][first:] = blank
        return np.concatenate([np.array(reused, np.intp), np.arange(first, first + more)])

    def _grow(self, capacity: int) -> None:
        """Room that is never written to takes no memory."""
        for name, (kind, _) in _COLUMNS.items():
            grown, old = np.zeros(capacity, kind), self._used.get(name, ())
            grown[: len(old)] = old
            self._arrays[name] = grown
            setattr(self, name, grown.data)


def days_of(moments: Times, zone: ZoneInfo) -> NDArray[np.int32]:
    each = distinct(moments)
    days = np.array([day_of(moment, zone) for moment in each.tolist()], np.int32)
    return days[each.searchsorted(moments)]
