"""The nodes' attributes as arrays, so that filtering 100,000 instances by them is one look-up."""

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import compress
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.store.records import key_text
from monitor.views.context import Shared
from rules.columns import Mask, Objects, Rows, objects
from rules.graph import Graph
from rules.selectors import NodeIndex, is_pattern

GONE = -1
"""The number of a node that the graph does not have."""
_ATTRIBUTES = {
    "workflows": "workflow",
    "workspaces": "workspace",
    "owners": "owner",
    "tags": "tags",
    "sources": "source",
}


class Attribute(NamedTuple):
    values: list[Any]  # each once
    codes: NDArray[np.intp]  # each node's place among them
    examples: list[int]  # for each value, a node that has it and exists, if any does


class Catalogue:
    """Each array is made when it is first asked for, and is good until a node changes."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._nodes, self._sources, self._exists = list(graph.nodes), list(graph.source), bytes(graph.exists)
        self._attributes: dict[str, Attribute] = {}
        self.is_prepared = False

    def describes(self, graph: Graph) -> bool:
        # Unchanged nodes are the same objects, so this compares only pointers.
        return graph is self._graph and graph.nodes == self._nodes and graph.exists == self._exists

    def prepare(self) -> None:
        """Make all the arrays now. While nobody else has the catalogue, any thread may."""
        for name in (*_ATTRIBUTES.values(), "resource_group", "priority", "schedule"):
            self.attribute(name)
        _ = self.name_ranks, self._folded_names, self._hashes, self._shortened, self._index.lookup("nodes", "\0*")
        self.is_prepared = True

    def mask(self, nodes: Iterable[int]) -> Mask:
        chosen = np.zeros(len(self._nodes), bool)
        chosen[np.fromiter(nodes, np.intp)] = True
        return chosen

    def numbers(self, names: Objects) -> Rows:
        """By their 64-bit hashes: 100,000 look-ups in the graph's own dictionary take four times as long."""
        (known, nodes), wanted = self._hashes, _hashed(names)
        order, places = np.argsort(wanted), np.empty(len(names), np.intp)
        places[order] = np.searchsorted(known[:-1], wanted[order])
        return np.where(known[places] == wanted, nodes[places], GONE)

    def in_full(self, names: Objects) -> Objects:
        """The store shortens very long names."""
        return objects([self._shortened.get(name, name) for name in names]) if self._shortened else names

    def matching(self, key: str, patterns: Iterable[str]) -> Mask:
        """`key` is a selector's."""
        if key == "nodes":
            return self.mask(node for pattern in patterns for node in self._named(pattern))
        # Nodes share few values, so one node that has a value answers for them all.
        _, codes, examples = self.attribute(_ATTRIBUTES[key])
        index = NodeIndex(self._graph, examples)
        return np.isin(codes, codes[[node for pattern in patterns for node in index.lookup(key, pattern)]])

    def where(self, attribute: str, test: Callable[[Any], object]) -> Mask:
        values, codes, _ = self.attribute(attribute)
        return np.array([bool(test(value)) for value in values], bool)[codes]

    def containing(self, text: str) -> Mask:
        text = text.casefold()
        return np.array([text in name for name in self._folded_names], bool)

    def attribute(self, name: str) -> Attribute:
        if name not in self._attributes:
            given = self._sources if name == "source" else map(attrgetter(name), self._nodes)
            places: dict[Any, int] = {}
            codes = [places.setdefault(value, len(places)) for value in given]
            examples = dict(compress(zip(codes, range(len(codes)), strict=True), self._exists))
            self._attributes[name] = Attribute(list(places), np.array(codes, np.intp), list(examples.values()))
        return self._attributes[name]

    @cached_property
    def name_ranks(self) -> NDArray[Any]:
        names = [node.name for node in self._nodes]
        return np.argsort(sorted(range(len(names)), key=names.__getitem__))

    @cached_property
    def _hashes(self) -> tuple[NDArray[np.int64], Rows]:
        """Of the names as the store writes them, in order, with their nodes. The last is for whatever lies beyond."""
        nodes = np.flatnonzero(np.frombuffer(self._exists, bool))
        hashes = _hashed(key_text(self._nodes[node].name) for node in nodes.tolist())
        order = np.argsort(hashes)
        return np.append(hashes[order], 0), np.append(nodes[order], GONE)

    @cached_property
    def _shortened(self) -> dict[str, str]:
        return {short: node.name for node in self._nodes if (short := key_text(node.name)) != node.name}

    @cached_property
    def _index(self) -> NodeIndex:
        return NodeIndex(self._graph)

    @cached_property
    def _folded_names(self) -> list[str]:
        return [node.name.casefold() for node in self._nodes]

    def _named(self, pattern: str) -> list[int]:
        if is_pattern(pattern):
            return self._index.lookup("nodes", pattern)
        return [] if (node := self._graph.find(pattern)) is None else [node]


def _hashed(names: Iterable[str]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, names), np.int64)


def catalogue_of(graph: Graph, shared: Shared) -> Catalogue:
    if shared.catalogue is None or not shared.catalogue.describes(graph):
        shared.catalogue = Catalogue(graph)
    return shared.catalogue
