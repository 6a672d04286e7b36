"""What the open cycles cover: their own unfinished instances, and the ancestors found through unfinished instances."""

from collections import defaultdict
from collections.abc import Iterable

from rules.baseline.cycles import Cycle
from rules.model import DONE, Status
from rules.snapshot import Snapshot

STUCK = (Status.FAILED, Status.FROZEN)


class Cover:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._upstream: dict[int, tuple[int, ...]] = {}
        self._paired: defaultdict[int, list[int]] = defaultdict(list)  # each node's rows in `_upstream`
        self._cycles: list[Cycle] = []
        self._nodes: set[int] = set()
        self.rows: dict[int, int] = {}  # upstream first; each has a bit set for every cycle that covers it
        self.stuck: set[int] = set()  # the failed and the frozen among them
        self.touched = False  # this tick changed a covered instance
        self.jolted = False  # in this tick a cycle opened, or an instance got stuck

    def update(self, cycles: list[Cycle], *, regrouped: bool) -> None:
        delta, instances = self._snapshot.delta, self._snapshot.instances
        repaired = delta.repaired | delta.reshaped.keys()
        for node in repaired & self._paired.keys():
            for row in self._paired.pop(node):
                del self._upstream[row]
        rebuild = regrouped or not self._nodes.isdisjoint(repaired)
        stuck_before, changed = set(self.stuck), delta.changed & self.rows.keys()
        if not rebuild:
            for row in changed:
                if instances.status[row] >= DONE:
                    del self.rows[row]
                    # It was marked as done by hand, so what is above it may no longer matter.
                    rebuild = rebuild or any(parent in self.rows for parent in self.holding(row))
                elif instances.status[row] == Status.FAILED:
                    rebuild = True  # a descendant may run after a failure
        known = set(self._cycles)
        opened = any(cycle not in known for cycle in cycles)
        if rebuild or opened or any(cycle.waiting for cycle in known.difference(cycles)):
            self._rebuild(cycles)
            changed = self.rows.keys() | self.stuck
        self.stuck = {row for row in (*changed, *self.stuck) if row in self.rows and instances.status[row] in STUCK}
        self.touched, self.jolted = bool(changed), opened or not self.stuck <= stuck_before

    def forget_pairs(self) -> None:
        self._upstream.clear()
        self._paired.clear()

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
        bits, cycles = 0, []
        for row in rows:
            bits |= self.rows.get(row, 0)
        while bits:
            lowest = bits & -bits
            cycles.append(self._cycles[lowest.bit_length() - 1])
            bits ^= lowest
        return [cycle for cycle in cycles if cycle.is_open]

    def _rebuild(self, cycles: list[Cycle]) -> None:
        self._cycles = cycles
        parents = self._with_ancestors(row for cycle in cycles for row in cycle.rows if row in cycle.waiting)
        bits = self.rows = dict.fromkeys(parents, 0)
        for position, cycle in enumerate(cycles):
            for row in cycle.waiting:
                bits[row] |= 1 << position
        todo, passed = list(parents), set()
        while todo:  # downstream first, so only a loop brings a row round again
            row = todo.pop()
            passed.add(row)
            for parent in parents[row]:
                if bits[row] & ~bits[parent]:
                    bits[parent] |= bits[row]
                    if parent in passed:
                        todo.append(parent)
        node = self._snapshot.instances.node
        self._nodes = {node[row] for row in bits}
