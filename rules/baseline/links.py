"""Which row waits for which, as arrays. Pairing is slow, so each row's answer is kept until it may be wrong."""

from itertools import chain

import numpy as np

from rules.arrays import Flags, Ints, repeated, spans
from rules.baseline.cover import Cover
from rules.snapshot import Snapshot


class Links:
    def __init__(self, snapshot: Snapshot, cover: Cover) -> None:
        self._snapshot, self._cover = snapshot, cover
        self._repaired: set[int] = set()
        self._first: Ints = np.empty(0, np.int32)  # by row: where its upstream rows begin; -1 until it is paired
        self._count: Ints = np.empty(0, np.int32)
        self._parents: Ints = np.empty(0, np.int32)

    def note_tick(self) -> None:
        if len(self._first):
            self._repaired.update(self._snapshot.delta.repaired, self._snapshot.delta.reshaped)

    def unpaired(self, rows: Ints) -> Ints:
        node = self._snapshot.instances.column("node")
        if (more := len(node) - len(self._first)) > 0:
            self._first, self._count = (
                np.pad(each, (0, more), constant_values=-1) for each in (self._first, self._count)
            )
        if self._repaired:
            is_repaired: Flags = np.zeros(len(self._snapshot.graph.nodes), np.bool_)
            is_repaired[list(self._repaired)], self._repaired = True, set()
            self._first[is_repaired[node]] = -1
            kept = np.flatnonzero(self._first >= 0)
            counts = self._count[kept]
            self._parents, self._first[kept] = (
                self._parents[spans(self._first[kept], counts)],
                np.cumsum(counts) - counts,
            )
        return rows[self._first[rows] < 0]

    def into(self, rows: Ints) -> tuple[Ints, Ints]:
        """The upstream row, done or not, and the downstream row of every edge into these rows."""
        if len(new := self.unpaired(rows)):
            cover, pairing = self._cover, self._snapshot.pairing
            others = [row for row in new.tolist() if row not in cover.rows]
            paired = self._snapshot.aside(lambda: {row: tuple(pairing.upstream(row)) for row in others})
            found = [paired[row] if row in paired else cover.upstream(row) for row in new.tolist()]
            counts = self._count[new] = np.fromiter(map(len, found), np.int32, len(new))
            self._first[new] = len(self._parents) + np.cumsum(counts) - counts
            self._parents = np.append(self._parents, np.fromiter(chain.from_iterable(found), np.int32))
        return self._parents[spans(self._first[rows], self._count[rows])], repeated(rows, self._count[rows])
