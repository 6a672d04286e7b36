"""Nodes and the edges between them. A node is known by a number that it keeps for as long as the graph lives."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from rules.columns import blanks
from rules.model import Edge, Node

CONFIG = ""
"""The source of the edges declared in `[[dependencies]]`. They replace a source's own between the same nodes."""


@dataclass(slots=True)
class GraphDelta:
    nodes: set[int] = field(default_factory=set)  # added, changed or removed
    added: set[int] = field(default_factory=set)
    rewired: set[int] = field(default_factory=set)  # their incoming edges changed
    rescheduled: set[int] = field(default_factory=set)  # they existed, and their schedule or pause changed
    restored: set[int] = field(default_factory=set)  # they are as the store has them
    sources: set[str] = field(default_factory=set)  # whose edges changed

    def __bool__(self) -> bool:
        return bool(self.nodes or self.rewired)


class Graph:
    def __init__(self) -> None:
        self.ids: dict[str, int] = {}
        self.nodes: list[Node] = []  # a removed node, or one that only an edge names, is here too: see `exists`
        self.source: list[str] = []
        self.exists = bytearray()
        # Three fields of the nodes that exist again, to be looked up many at a time.
        self.names, self.owners, self.has_log = blanks(0), blanks(0), np.zeros(0, np.bool_)
        self.parents: list[tuple[tuple[int, Edge], ...]] = []
        self.children: list[list[int]] = []
        self.edges: dict[str, set[Edge]] = {}
        # By source: its nodes that are left out, because another source had those names first.
        self.clashes: dict[str, dict[str, None]] = {}
        self._own: dict[str, dict[str, int]] = {}  # by source: its nodes that exist, by name
        self._same_cycle_parents: list[tuple[int, ...]] = []
        self._overridden: dict[int, set[Edge]] = {}
        self._ends: tuple[NDArray[np.int32], NDArray[np.int32]] | None = None

    def __iter__(self) -> Iterator[int]:
        return (node for node, exists in enumerate(self.exists) if exists)

    def find(self, name: str) -> int | None:
        node = self.ids.get(name)
        return node if node is not None and self.exists[node] else None

    def intern(self, name: str) -> int:
        node = self.ids.get(name)
        if node is None:
            node = self.ids[name] = len(self.nodes)
            self.nodes.append(Node(name))
            self.source.append("")
            self.exists.append(False)
            self.parents.append(())
            self.children.append([])
            self._same_cycle_parents.append(())
        return node

    def put_nodes(self, source: str, nodes: Iterable[Node], delta: GraphDelta, *, whole: bool = False) -> None:
        listed, own = set(), self._own.setdefault(source, {})
        if whole:
            self.clashes.pop(source, None)
        for spec in nodes:
            node = self.intern(spec.name)
            listed.add(node)
            if self.exists[node]:
                old = self.nodes[node]
                if self.source[node] != source:
                    self.clashes.setdefault(source, {})[spec.name] = None
                    continue
                if old == spec:
                    continue
                if (old.schedule, old.paused) != (spec.schedule, spec.paused):
                    delta.rescheduled.add(node)
            else:
                own[spec.name] = node
                delta.added.add(node)
                if source in self.clashes:
                    self.clashes[source].pop(spec.name, None)
            self.nodes[node], self.source[node], self.exists[node] = spec, source, True
            if node >= len(self.names):
                self._make_room()
            self.names[node], self.owners[node], self.has_log[node] = spec.name, spec.owner, bool(spec.log_url)
            delta.nodes.add(node)
            delta.restored.discard(node)
        if whole:
            for node in set(own.values()) - listed:
                del own[self.nodes[node].name]
                self.exists[node] = False
                delta.nodes.add(node)
                delta.restored.discard(node)

    def declare(self, source: str, names: list[str], delta: GraphDelta) -> NDArray[np.intp]:
        """The source's node of each name, which is added if need be; -1 where another source has the name."""
        own = self._own.setdefault(source, {})
        if None in (nodes := list(map(own.get, names))):
            self.put_nodes(source, map(Node, dict.fromkeys(name for name in names if name not in own)), delta)
            nodes = [own.get(name, -1) for name in names]
        return np.array(nodes, np.intp)

    def put_edges(self, source: str, edges: Iterable[Edge], delta: GraphDelta, *, whole: bool = False) -> None:
        old = self.edges.setdefault(source, set())
        new = set(edges)
        changed = old ^ new if whole else new - old
        if not changed:
            return
        old ^= changed
        delta.sources.add(source)
        self._ends = None
        by_downstream: dict[str, list[Edge]] = {}
        for edge in changed:
            by_downstream.setdefault(edge.downstream, []).append(edge)
        # Sorted, so that numbering never depends on the order of a set.
        for name in sorted(by_downstream):
            delta.rewired.add(self._rewire(name, by_downstream[name]))

    def _make_room(self) -> None:
        size = 2 * len(self.nodes)
        self.names, self.owners = np.resize(self.names, size), np.resize(self.owners, size)
        self.has_log = np.resize(self.has_log, size)

    def _rewire(self, name: str, changed: list[Edge]) -> int:
        node = self.intern(name)
        candidates = {*changed, *self._overridden.pop(node, ()), *(edge for _, edge in self.parents[node])}
        incoming = [edge for edge in candidates if any(edge in edges for edges in self.edges.values())]
        declared = self.edges.get(CONFIG, set())
        redeclared = {edge.upstream for edge in incoming if edge in declared}
        if overridden := {edge for edge in incoming if edge.upstream in redeclared and edge not in declared}:
            self._overridden[node] = overridden
        incoming = sorted(
            (edge for edge in incoming if edge not in overridden),
            key=lambda edge: (edge.upstream, edge.offset, edge.lag or 0),
        )
        before = {parent for parent, _ in self.parents[node]}
        self.parents[node] = tuple((self.intern(edge.upstream), edge) for edge in incoming)
        self._same_cycle_parents[node] = tuple(parent for parent, edge in self.parents[node] if not edge.reaches_back)
        after = {parent for parent, _ in self.parents[node]}
        for parent in before - after:
            self.children[parent].remove(node)
        for parent in after - before:
            self.children[parent].append(node)
        return node

    def ends(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Upstream and downstream of every edge but those to an earlier cycle."""
        if self._ends is None:
            counts = np.fromiter(map(len, self._same_cycle_parents), np.intp, len(self.nodes))
            upstream = np.fromiter(chain.from_iterable(self._same_cycle_parents), np.int32, counts.sum())
            self._ends = upstream, np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        return self._ends

    def with_ancestors(self, nodes: Iterable[int]) -> set[int]:
        return self._reach(nodes, lambda node: [parent for parent, _ in self.parents[node]])

    def with_descendants(self, nodes: Iterable[int]) -> set[int]:
        return self._reach(nodes, self.children.__getitem__)

    def _reach(self, nodes: Iterable[int], neighbours: Callable[[int], Iterable[int]]) -> set[int]:
        found = set(nodes)
        todo = list(found)
        while todo:
            for other in neighbours(todo.pop()):
                if other not in found and self.exists[other]:
                    found.add(other)
                    todo.append(other)
        return found
