"""What the forecast needs of the graph, as arrays."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from rules.arrays import Ints, Table
from rules.baseline.history import run_number
from rules.graph import Graph

NODE = np.dtype(
    [("team", "i4"), ("workflow", "i4"), ("pool", "i4"), ("priority", "f4"), ("tie", "u4"), ("sensor", "?")]
)
NO_GROUP = 0  # the pool of the nodes that name no resource group


@dataclass(slots=True)
class Layout:
    """A team is the nodes of one workspace and workflow, whose pace moves together. A pool is a resource group."""

    nodes: Table = field(default_factory=lambda: np.empty(0, NODE))
    pools: dict[str, int] = field(default_factory=lambda: {"": NO_GROUP})
    teams: dict[tuple[str, ...], int] = field(default_factory=dict)

    def updated(self, graph: Graph, changed: Iterable[int]) -> Layout:
        layout = Layout(np.zeros(len(graph.nodes), NODE), dict(self.pools), dict(self.teams))
        layout.nodes[: len(self.nodes)] = self.nodes
        todo = sorted({*changed, *range(len(self.nodes), len(graph.nodes))})
        layout.nodes[todo] = np.fromiter((layout._describe(graph, node) for node in todo), NODE, len(todo))
        return layout

    def _describe(self, graph: Graph, node: int) -> tuple[int, ...]:
        spec, source, teams = graph.nodes[node], graph.source[node], self.teams
        return (
            teams.setdefault((source, spec.workflow, spec.workspace), len(teams)),
            teams.setdefault((source, spec.workflow), len(teams)),
            self.pools.setdefault(spec.resource_group, len(self.pools)),
            spec.priority,
            run_number(spec.name),  # breaks ties the same way however the nodes are numbered
            spec.sensor,
        )


def edges_of(graph: Graph) -> tuple[Ints, Ints]:
    """The upstream and the downstream of every edge, in order of downstream; -1 less the upstream where the edge
    reaches back to an earlier run."""
    counts = np.fromiter(map(len, graph.parents), np.int64, len(graph.parents))
    upstream = [~parent if edge.offset or edge.lag else parent for edges in graph.parents for parent, edge in edges]
    return np.array(upstream, np.int64), np.repeat(np.arange(len(counts)), counts)
