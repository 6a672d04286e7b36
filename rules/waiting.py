"""Working out what a waiting instance waits for, where its source does not say."""

from collections.abc import Iterator

import numpy as np

from rules.columns import small
from rules.delta import Delta
from rules.graph import Graph
from rules.instances import Instances
from rules.model import NO_ROW, NOT_STARTED, WAITING_RESOURCES, WAITING_TIME
from rules.pairing import Pairing
from rules.timetable import Timetable


class Waiting:
    def __init__(self, graph: Graph, instances: Instances, pairing: Pairing) -> None:
        self._graph, self._instances, self._pairing = graph, instances, pairing
        self._start_times = Timetable[int]()

    def settle(self, delta: Delta, now: float) -> None:
        """Only where it may have changed."""
        rows = self._instances
        todo = self._may_have_moved(delta).union(delta.changed, self._start_times.pop_due(now))
        listed = np.fromiter(todo, np.intp, len(todo))
        listed = listed[rows.column("derived")[listed] > 0]
        # Pairing is quickest when it is asked about one day of a node at a time.
        listed = listed[np.lexsort((rows.column("node")[listed], rows.column("day")[listed]))]
        new = small(self._status(row, now) for row in listed.tolist())
        delta.changed.update(listed[new != rows.column("status")[listed]].tolist())
        rows.column("status")[listed] = new

    def _may_have_moved(self, delta: Delta) -> set[int]:
        """Rows that have not changed themselves, but whose ancestors or pairing have."""
        rows, children, found = self._instances, self._graph.children, set[int]()
        derived, days, waits_on, runs = rows.derived, rows.day, rows.waits_on, rows.run
        first_days = self._first_days(delta)
        for node, day in first_days.items():
            for row in reversed(rows.of_node(node)):
                if days[row] < day:
                    break
                if derived[row]:
                    found.add(row)
        delta.repaired.update(first_days, delta.reshaped, *filter(None, map(children.__getitem__, delta.reshaped)))
        for row in delta.adopted:
            delta.repaired.update((rows.node[row], *children[rows.node[row]]))
            found.update(other for other in self._below(row) if runs[other] == runs[row])
        # An instance watches just one of its unfinished ancestors, and looks further only when that one ends.
        for row in delta.finished:
            if children[rows.node[row]]:
                found.update(other for other in self._below(row) if waits_on[other] == row)
        return found

    def _first_days(self, delta: Delta) -> dict[int, int]:
        """The nodes whose instances may now wait for others, from which day on."""
        rows, parents, children = self._instances, self._graph.parents, self._graph.children
        first_days = {node: day for node, day in delta.unsettled.items() if parents[node] or children[node]}
        for row in delta.unfinished:
            first_days[rows.node[row]] = min(rows.day[row], first_days.get(rows.node[row], rows.day[row]))
        for node, day in list(first_days.items()):
            for child in children[node]:
                if day < first_days.get(child, day + 1):
                    first_days[child] = day
        # All that a restored node has unfinished is among the changed rows.
        return first_days | dict.fromkeys((delta.graph.rewired | delta.graph.nodes) - delta.graph.restored, 0)

    def _below(self, row: int) -> Iterator[int]:
        rows = self._instances
        return (other for child in self._graph.children[rows.node[row]] for other in rows.of_node(child))

    def _status(self, row: int, now: float) -> int:
        rows = self._instances
        above = self._pairing.unfinished_upstream(row, 1)
        rows.waits_on[row] = above[0] if above else NO_ROW
        if rows.tries[row] > 1 and rows.queued[row] <= now and not rows.outcome[row]:
            return WAITING_RESOURCES  # a rerun waits from its queue time, whatever is above it
        if above:
            return NOT_STARTED
        if rows.scheduled[row] <= now:
            return WAITING_RESOURCES
        self._start_times.add(rows.scheduled[row], row)
        return WAITING_TIME
