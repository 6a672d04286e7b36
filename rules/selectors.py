"""Which nodes a selector picks."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable
from fnmatch import translate
from functools import cached_property, lru_cache
from heapq import merge
from itertools import batched
from typing import TYPE_CHECKING

from rules.graph import Graph
from rules.model import Node

if TYPE_CHECKING:  # commands that only ask the daemon start without pydantic
    from rules.settings import Selector

SELECTOR_KEYS = ("nodes", "workflows", "workspaces", "owners", "tags", "sources")
_SORTED_AT_ONCE = 20_000  # a sort holds up other threads
_WILDCARD = re.compile(r"[*?]")


def is_pattern(text: str) -> bool:
    return _WILDCARD.search(text) is not None


@lru_cache(maxsize=8192)
def _matcher(pattern: str) -> Callable[[str], object]:
    # Only * and ? are special: a name may hold square brackets.
    return re.compile(translate(pattern.replace("[", "[[]"))).match


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(_matcher(pattern)(name) for pattern in patterns)


def owners_of(node: Node) -> list[str]:
    return [name for owner in node.owner.split(",") if (name := owner.strip())]


class NodeIndex:
    """Some nodes of a graph, by each thing that a selector can name. Good until the graph changes."""

    def __init__(self, graph: Graph, nodes: Iterable[int] | None = None) -> None:
        self._graph = graph
        self._some = None if nodes is None else [node for node in nodes if graph.exists[node]]
        self._tables: dict[str, dict[str, list[int]]] = {}
        self._sorted: dict[str, list[str]] = {}
        self._found: dict[tuple[str, str], list[int]] = {}

    @cached_property
    def _nodes(self) -> list[int]:
        return list(self._graph) if self._some is None else self._some

    @cached_property
    def realtime(self) -> set[int]:
        return {node for node in self._nodes if self._graph.nodes[node].kind == "realtime"}

    def select(self, selector: Selector) -> set[int]:
        chosen: set[int] | None = None
        for key in SELECTOR_KEYS:
            if patterns := getattr(selector, key):
                found = {node for pattern in patterns for node in self.lookup(key, pattern)}
                chosen = found if chosen is None else chosen & found
        if chosen is None:
            chosen = set(self._nodes)
        for pattern in selector.exclude:
            chosen.difference_update(self.lookup("nodes", pattern))
        return chosen

    def lookup(self, key: str, pattern: str) -> list[int]:
        """The nodes that one name or pattern of one selector key picks."""
        if key == "nodes" and self._some is None and not is_pattern(pattern):  # the graph has that table already
            return [] if (node := self._graph.find(pattern)) is None else [node]
        table = self.table(key)
        if key == "owners":
            pattern = pattern.casefold()
        if not (wildcard := _WILDCARD.search(pattern)):
            return table.get(pattern, [])
        if (key, pattern) not in self._found:
            if key not in self._sorted:
                self._sorted[key] = list(merge(*map(sorted, batched(table, _SORTED_AT_ONCE, strict=False))))
            values, prefix = self._sorted[key], pattern[: wildcard.start()]
            candidates = values[bisect_left(values, prefix) : bisect_left(values, prefix + "\U0010ffff")]
            self._found[key, pattern] = [node for hit in filter(_matcher(pattern), candidates) for node in table[hit]]
        return self._found[key, pattern]

    def table(self, key: str) -> dict[str, list[int]]:
        if key not in self._tables:
            table = self._tables[key] = {}
            for node in self._nodes:
                for value in self._values(key, node):
                    table.setdefault(value, []).append(node)
        return self._tables[key]

    def _values(self, key: str, node: int) -> Iterable[str]:
        spec = self._graph.nodes[node]
        match key:
            case "nodes":
                return (spec.name,)
            case "workflows":
                return (spec.workflow,)
            case "workspaces":
                return (spec.workspace,)
            case "owners":
                return [owner.casefold() for owner in owners_of(spec)] or ("",)
            case "tags":
                return spec.tags
            case _:
                return (self._graph.source[node],)
