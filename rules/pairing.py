"""Which instance waits for which."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from math import inf

from rules.graph import Graph
from rules.instances import Instances
from rules.model import DONE, FAILED, NO_ROW, Edge, Status

_ANY = frozenset(map(int, Status))
_UNFINISHED = frozenset(status for status in _ANY if status < DONE)
_NOT_OVER = _UNFINISHED - {FAILED}


class Pairing:
    def __init__(self, graph: Graph, instances: Instances) -> None:
        self._graph, self._instances = graph, instances

    def upstream(self, row: int) -> list[int]:
        """The rows that `row` waits for, done or not."""
        return self._above(row, _ANY, inf)

    def unfinished_upstream(self, row: int, enough: float = inf) -> list[int]:
        """The rows that hold `row` back. It looks no further once it has `enough`."""
        runs_after_failure = self._graph.nodes[self._instances.node[row]].runs_after_failure
        return self._above(row, _NOT_OVER if runs_after_failure else _UNFINISHED, enough)

    def downstream(self, row: int) -> Iterator[int]:
        """The rows that wait for `row`."""
        graph, instances = self._graph, self._instances
        node, days, runs = instances.node[row], instances.day, instances.run
        for child in graph.children[node]:
            edges = [edge for parent, edge in graph.parents[child] if parent == node]
            crosses_days = any(edge.offset or edge.lag is not None for edge in edges)
            for other in instances.of_node(child):
                is_near = days[other] == days[row] or (crosses_days and days[other] > days[row])
                if other in instances.stated_upstream:
                    awaited: Iterable[int] = self.upstream(other)
                elif is_near or (runs[row] and runs[other] == runs[row]):
                    awaited = (found for edge in edges for found in self._along(edge, node, other))
                else:
                    continue
                if row in awaited:
                    yield other

    def _above(self, row: int, statuses: frozenset[int], enough: float) -> list[int]:
        instances = self._instances
        status, stated = instances.status, self._stated(row) if row in instances.stated_upstream else ()
        found = [other for other in stated if status[other] in statuses] if stated else []
        named = {instances.node[other] for other in stated} if stated else stated
        for parent, edge in self._graph.parents[instances.node[row]]:
            if parent not in named:
                for other in self._along(edge, parent, row):
                    if status[other] in statuses:
                        found.append(other)
                        if len(found) >= enough:
                            return found
        return found

    def _stated(self, row: int) -> list[int]:
        """The rows that its source says it waits for. They replace the pairing with their nodes."""
        keys, find = self._instances.stated_upstream[row], self._instances.find
        rows = (find(node, key) for key in keys if (node := self._graph.find(key.node)) is not None)
        return [other for other in rows if other != NO_ROW]

    def _along(self, edge: Edge, parent: int, row: int) -> Sequence[int]:
        instances = self._instances
        if edge.offset:
            return instances.latest_before(parent, instances.scheduled[row], instances.type[row])
        if edge.lag is not None:
            moment = instances.scheduled[row] - edge.lag
            return instances.latest_before(parent, moment, instances.type[row], inclusive=True)
        runs = instances.run
        if (run := runs[row]) and self._same_workflow(instances.node[row], parent):
            same_time = [other for other in instances.at(parent, instances.scheduled[row]) if runs[other] == run]
            return same_time or [other for other in instances.of_node(parent) if runs[other] == run]
        return self._within_day(row, parent)

    def _same_workflow(self, node: int, parent: int) -> bool:
        graph = self._graph
        return graph.nodes[node].workflow == graph.nodes[parent].workflow and graph.source[node] == graph.source[parent]

    def _within_day(self, row: int, parent: int) -> Sequence[int]:
        instances = self._instances
        day, instance_type, scheduled = instances.day[row], instances.type[row], instances.scheduled
        runs = instances.runs_on(parent, day, instance_type)
        candidates, theirs = runs.rows, runs.times
        if len(theirs) <= 1:
            return candidates
        ours = instances.runs_on(instances.node[row], day, instance_type).times
        if len(ours) == 1:
            return candidates
        # As many runs on each side pair off in order; else it is the latest that is not later.
        position = bisect_right(ours if len(theirs) == len(ours) else theirs, scheduled[row]) - 1
        if position < 0:
            return ()
        if len(candidates) == len(theirs):
            return (candidates[position],)
        return [other for other in candidates if scheduled[other] == theirs[position]]
