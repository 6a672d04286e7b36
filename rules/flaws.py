"""What is wrong with the graph itself: isolated nodes and loops."""

from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from rules.arrays import distinct
from rules.graph import Graph
from rules.selectors import matches


class Flaw(NamedTuple):
    kind: Literal["isolated", "loop"]
    node: int  # of a loop: its alphabetically first
    names: tuple[str, ...]  # isolated: the nodes it depends on that do not exist; loop: one cycle, in order
    members: Sequence[int]


class Flaws:
    """Found when first asked for, and kept until `reset`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.roots: Sequence[str] | None = None
        self._loops: dict[int, Flaw] | None = None

    def reset(self) -> None:
        self._loops = None

    def find_all(self) -> list[Flaw]:
        graph = self._graph
        missing = np.flatnonzero(np.frombuffer(bytes(graph.exists), np.uint8) == 0).tolist()
        suspects = graph if self.roots else {child for node in missing for child in graph.children[node]}
        isolated = [flaw for node in suspects if graph.exists[node] and (flaw := self.isolation(node))]
        loops = [flaw for node, flaw in self._all_loops().items() if node == flaw.node]
        return sorted(isolated + loops, key=lambda flaw: (flaw.kind, graph.nodes[flaw.node].name))

    def isolation(self, node: int) -> Flaw | None:
        graph = self._graph
        has_ancestor, missing = False, []
        for parent, edge in graph.parents[node]:
            has_ancestor |= parent != node
            if not graph.exists[parent]:
                missing.append(edge.upstream)
        if missing or not (has_ancestor or self.roots is None or matches(graph.nodes[node].name, self.roots)):
            return Flaw("isolated", node, tuple(dict.fromkeys(missing)), (node,))
        return None

    def loop(self, node: int) -> Flaw | None:
        return self._all_loops().get(node) if self._graph.parents[node] and self._graph.children[node] else None

    def _all_loops(self) -> dict[int, Flaw]:
        if self._loops is None:
            self._loops = {}
            for members in self._strongly_connected():
                first = min(members, key=lambda node: self._graph.nodes[node].name)
                self._loops |= dict.fromkeys(members, Flaw("loop", first, self._cycle(first, set(members)), members))
        return self._loops

    def _strongly_connected(self) -> list[list[int]]:
        upstream, downstream = self._graph.ends()
        exists = np.frombuffer(bytes(self._graph.exists), bool)
        real = exists[upstream] & exists[downstream]
        upstream, downstream = upstream[real], downstream[real]
        if (upstream < downstream).all():  # the numbering is itself a topological order
            return []
        from scipy.sparse import csgraph, csr_array

        matrix = csr_array((np.ones(len(upstream)), (upstream, downstream)), shape=(len(exists), len(exists)))
        _, labels = csgraph.connected_components(matrix, connection="strong")
        looped = distinct(upstream[labels[upstream] == labels[downstream]])
        sets: dict[int, list[int]] = {}
        for node, label in zip(looped.tolist(), labels[looped].tolist(), strict=True):
            sets.setdefault(label, []).append(node)
        return list(sets.values())

    def _cycle(self, first: int, members: set[int]) -> tuple[str, ...]:
        """The shortest way from `first` back to itself, each node upstream of the next."""
        graph = self._graph
        towards_first: dict[int, int] = {}
        todo = deque([first])
        while first not in towards_first:
            node = todo.popleft()
            for parent, edge in graph.parents[node]:
                if parent in members and parent not in towards_first and not edge.reaches_back:
                    towards_first[parent] = node
                    todo.append(parent)
        cycle = [first]
        while towards_first[cycle[-1]] != first:
            cycle.append(towards_first[cycle[-1]])
        return tuple(graph.nodes[node].name for node in cycle)
