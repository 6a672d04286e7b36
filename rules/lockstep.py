"""A short way to pair a whole day's plans at once. `Pairing` has the last word, and must agree."""

import numpy as np

from rules.arrays import distinct, starts_of
from rules.columns import Rows
from rules.graph import Graph
from rules.instances import Instances
from rules.model import NO_ROW, PERIODIC, RUNNING


def holders_in_step(graph: Graph, instances: Instances, plans: Rows, day: int) -> Rows:
    """For each plan of that day, the row that holds it back, where its node's first parent runs as many times and
    has yet to start the matching run. NO_ROW says nothing."""
    column, first_parent = instances.column, np.full(len(graph.nodes), -1)
    nodes = column("node")[plans]
    for node in distinct(nodes).tolist():
        for parent, edge in graph.parents[node][:1]:
            first_parent[node] = -1 if edge.offset or edge.lag is not None else parent
    parents = first_parent[nodes]

    runs = instances.of_nodes(distinct(np.append(nodes, parents[parents >= 0])))
    runs = runs[(column("day")[runs] == day) & (column("type")[runs] == PERIODIC.value)]
    owners = column("node")[runs]
    counts = np.bincount(owners, minlength=len(graph.nodes))
    firsts = np.cumsum(counts) - counts
    counts[owners[~starts_of(owners, column("scheduled")[runs])]] = 0  # siblings do not pair off one by one
    place = np.empty(len(column("node")), np.intc)
    place[runs] = np.arange(len(runs))

    in_step = (parents >= 0) & (counts[nodes] > 0) & (counts[parents] == counts[nodes])
    matching = runs[np.where(in_step, place[plans] - firsts[nodes] + firsts[parents], 0)]
    return np.where(in_step & (column("status")[matching] < RUNNING.value), matching, NO_ROW)
