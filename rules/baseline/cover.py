"""What the open cycles cover: their own unfinished instances, and the ancestors found through unfinished instances."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count

import numpy as np

from rules.arrays import Ints
from rules.baseline.cycles import Cycle
from rules.model import DONE, Status
from rules.snapshot import Snapshot

STUCK = (Status.FAILED, Status.FROZEN)


class Cover:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._upstream: dict[int, tuple[int, ...]] = {}
        self._paired: defaultdict[int, list[int]] = defaultdict(list)  # each node's rows in `_upstream`
        self._bits: dict[Cycle, int] = {}  # each open cycle's own, in the cycles' order
        self._by_bit: dict[int, tuple[int, Cycle]] = {}  # by the bit's length: the cycle, after its place in that order
        self._roots: dict[Cycle, set[int]] = {}  # what each waited for, when it was last looked at
        self.rows: dict[int, int] = {}  # upstream first; each has a bit set for every cycle that covers it
        self.walks = 0  # `rows` gains nothing while this stays the same
        self.stuck: set[int] = set()  # the failed and the frozen among them
        self.touched = False  # this tick changed a covered instance
        self.jolted = False  # in this tick a cycle opened, or an instance got stuck

    def update(self, cycles: list[Cycle], *, regrouped: bool) -> None:
        """Only the cycles whose cover may have changed are walked again."""
        status, stuck_before = self._snapshot.instances.status, self.stuck
        changed = self._snapshot.delta.changed & self.rows.keys()
        opened = any(cycle not in self._bits for cycle in cycles)
        outdated = self._unpair_repaired() | self._drop_done(changed) | self._seat(cycles) | self._with_new_roots()
        if outdated:
            kept = ~outdated
            self.rows = {row: left for row, bits in self.rows.items() if (left := bits & kept)}
            changed.update(self._walk([cycle for cycle, bit in self._bits.items() if bit & outdated]))
        self.stuck = {row for row in (*changed, *self.stuck) if row in self.rows and status[row] in STUCK}
        self.touched = bool(changed or ((outdated or regrouped) and self.rows))
        self.jolted = opened or not self.stuck <= stuck_before

    def in_order(self) -> Ints:
        """`rows`, as an array."""
        return np.fromiter(self.rows, np.int64, len(self.rows))

    def forget_pairs(self) -> None:
        self._upstream.clear()
        self._paired.clear()
        self._roots.clear()

    def upstream(self, row: int) -> tuple[int, ...]:
        """The rows that `row` waits for, done or not."""
        if (parents := self._upstream.get(row)) is None:
            parents = self._upstream[row] = tuple(self._snapshot.pairing.upstream(row))
            self._paired[self._snapshot.instances.node[row]].append(row)
        return parents

    def holding(self, row: int) -> list[int]:
        status = self._snapshot.instances.status
        above = [parent for parent in self.upstream(row) if 0 < status[parent] < DONE]
        if above and self._snapshot.node(row).runs_after_failure:
            return [parent for parent in above if status[parent] != Status.FAILED]
        return above

    def _with_ancestors(self, rows: Iterable[int]) -> dict[int, list[int]]:
        """These rows and all that hold them, upstream first, each with what holds it."""
        found: dict[int, list[int]] = {}
        entered: dict[int, list[int]] = {}
        stack = list(rows)[::-1]
        while stack:
            row = stack.pop()
            if row < 0:
                found[~row] = entered[~row]
            elif row not in entered:
                parents = entered[row] = self.holding(row)
                stack.append(~row)
                stack += parents
        return found

    def cycles_of(self, rows: Iterable[int]) -> list[Cycle]:
        """The open cycles that cover any of these rows."""
        bits, found = 0, []
        for row in rows:
            bits |= self.rows.get(row, 0)
        while bits:
            found.append(self._by_bit[bits.bit_length()])
            bits ^= 1 << bits.bit_length() - 1
        return [cycle for _, cycle in sorted(found) if cycle.is_open]

    # These four return the bits of the cycles whose cover may have changed.

    def _unpair_repaired(self) -> int:
        delta, outdated = self._snapshot.delta, 0
        for node in (delta.repaired | delta.reshaped.keys()) & self._paired.keys():
            for row in self._paired.pop(node):
                del self._upstream[row]
                outdated |= self.rows.get(row, 0)
        return outdated

    def _drop_done(self, changed: set[int]) -> int:
        status, outdated = self._snapshot.instances.status, 0
        for row in changed:
            if status[row] >= DONE:
                bits = self.rows.pop(row)
                if self.holding(row):  # it was marked as done by hand, so what is above it may no longer matter
                    outdated |= bits
            elif status[row] == Status.FAILED:  # a descendant may run after a failure
                outdated |= self.rows[row]
        return outdated

    def _seat(self, cycles: list[Cycle]) -> int:
        """A cycle keeps its bit while it is open, and then leaves it to another."""
        if cycles == list(self._bits):
            return 0
        before, taken = self._bits, {self._bits.get(cycle) for cycle in cycles}
        free = (1 << place for place in count() if 1 << place not in taken)
        self._bits = {cycle: before.get(cycle) or next(free) for cycle in cycles}
        self._by_bit = {bit.bit_length(): (place, cycle) for place, (cycle, bit) in enumerate(self._bits.items())}
        self._roots = {cycle: roots for cycle, roots in self._roots.items() if cycle in self._bits}
        return sum(bit for cycle, bit in before.items() if cycle not in self._bits)

    def _with_new_roots(self) -> int:
        status, outdated = self._snapshot.instances.status, 0
        for cycle, bit in self._bits.items():
            if (roots := self._roots.get(cycle)) != cycle.waiting:
                self._roots[cycle] = set(cycle.waiting)
                if roots is None or cycle.waiting != {row for row in roots if status[row] < DONE}:
                    outdated |= bit
        return outdated

    def _walk(self, cycles: list[Cycle]) -> Iterable[int]:
        """Add what these cycles cover, and return that."""
        parents = self._with_ancestors(row for cycle in cycles for row in cycle.rows if row in cycle.waiting)
        bits = dict.fromkeys(parents, 0)
        for cycle in cycles:
            for row in cycle.waiting:
                bits[row] |= self._bits[cycle]
        todo, passed = list(parents), set()
        while todo:  # downstream first, so only a loop brings a row round again
            row = todo.pop()
            passed.add(row)
            for parent in parents[row]:
                if bits[row] & ~bits[parent]:
                    bits[parent] |= bits[row]
                    if parent in passed:
                        todo.append(parent)
        self.walks += 1
        # The order holds: a row that stayed has kept its ancestors, so none of them is added after it.
        for row, own in bits.items():
            self.rows[row] = self.rows.get(row, 0) | own
        return parents
