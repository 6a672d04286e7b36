"""Working out what a waiting instance waits for, where its source does not say."""

from collections.abc import Iterator

import numpy as np

from rules.arrays import distinct
from rules.columns import Rows, Small
from rules.delta import Delta
from rules.graph import Graph
from rules.instances import Instances
from rules.lockstep import holders_in_step
from rules.model import NO_ROW, NOT_STARTED, WAITING_RESOURCES, WAITING_TIME
from rules.pairing import Pairing
from rules.timetable import Timetable

MANY_PLANS = 1000  # of one day, from which it pays to pair them as columns


class Waiting:
    def __init__(self, graph: Graph, instances: Instances, pairing: Pairing) -> None:
        self._graph, self._instances, self._pairing = graph, instances, pairing
        self._start_times = Timetable[int]()

    def settle(self, delta: Delta, now: float) -> None:
        """Only where it may have changed."""
        column, children, first_days = self._instances.column, self._graph.children, self._first_days(delta)
        delta.repaired.update(first_days, delta.reshaped, *filter(None, map(children.__getitem__, delta.reshaped)))
        rows = np.array([*delta.changed, *self._start_times.pop_due(now), *self._below_changes(delta)], np.intp)
        if first_days:
            rows = np.append(rows, self._rows_from(first_days))
        if not len(rows := rows[column("derived")[rows] > 0]):
            return
        rows = distinct(rows)
        self._find_holders(rows)
        new = self._statuses(rows, now)
        delta.changed.update(rows[new != column("status")[rows]].tolist())
        column("status")[rows] = new
        self._await_start(rows[new == WAITING_TIME.value])

    def _find_holders(self, rows: Rows) -> None:
        column = self._instances.column
        waits_on, days = column("waits_on"), column("day")
        waits_on[rows], plans = NO_ROW, rows[column("planned")[rows] > 0]
        for day in distinct(days[plans]).tolist():
            if len(own := plans[days[plans] == day]) >= MANY_PLANS:
                waits_on[own] = holders_in_step(self._graph, self._instances, own, day)
        rows = rows[waits_on[rows] == NO_ROW]
        # Pairing is quickest when it is asked about one day of a node at a time.
        rows = rows[np.lexsort((column("node")[rows], days[rows]))]
        holders = (self._pairing.unfinished_upstream(row, 1) for row in rows.tolist())
        waits_on[rows] = [above[0] if above else NO_ROW for above in holders]

    def _statuses(self, rows: Rows, now: float) -> Small:
        column = self._instances.column
        # A rerun waits from its queue time, whatever is above it.
        is_queued = (column("tries")[rows] > 1) & (column("queued")[rows] <= now) & (column("outcome")[rows] == 0)
        unheld = np.where(column("scheduled")[rows] <= now, WAITING_RESOURCES.value, WAITING_TIME.value)
        waiting = np.where(column("waits_on")[rows] == NO_ROW, unheld, NOT_STARTED.value)
        return np.where(is_queued, WAITING_RESOURCES.value, waiting)

    def _await_start(self, rows: Rows) -> None:
        for moment, row in zip(self._instances.column("scheduled")[rows].tolist(), rows.tolist(), strict=True):
            self._start_times.add(moment, row)

    def _rows_from(self, first_days: dict[int, int]) -> Rows:
        """Each node's, from its day on."""
        table, nodes = self._instances, np.fromiter(first_days, np.intp, len(first_days))
        first_day = np.empty(nodes.max() + 1, np.int32)
        first_day[nodes], rows = list(first_days.values()), table.of_nodes(nodes)
        return np.compress(table.column("day")[rows] >= first_day[table.column("node")[rows]], rows)

    def _below_changes(self, delta: Delta) -> set[int]:
        """Rows that have not changed themselves, but whose ancestors have."""
        rows, children, found = self._instances, self._graph.children, set[int]()
        waits_on, runs = rows.waits_on, rows.run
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
