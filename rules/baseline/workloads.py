"""How long backfills and manual runs take, against their nodes' periodic runs."""

from typing import NamedTuple

import numpy as np

from rules.arrays import Floats, Ints, distinct, sums
from rules.model import InstanceType

_FEWEST_SERIES = 3  # it takes so many nodes to say anything of the others
_FIRMNESS = 0.5  # how much evidence it takes to believe that their length does not follow the node's own


class Workloads(NamedTuple):
    shift: Floats  # by series and instance type: what to add to the level
    doubt: Floats  # by instance type: the standard deviation about that


def fit_workloads(level: Floats, series: Ints, kind: Ints, logs: Floats) -> Workloads:
    """`series`, `kind` and `logs` have an entry for each past instance that is not periodic.

    A backfill may redo one day, and take as long as usual, or a whole year, and take hours whatever its node. So a line
    through the nodes that had some gives the first guess, and each node's own move it."""
    size, types = len(level), max(InstanceType) + 1
    shift, doubt = np.zeros((size, types), np.float32), np.zeros(types)
    for each in distinct(kind).tolist():
        which = series[kind == each]
        excess = logs[kind == each] - level[which]
        count, total = np.bincount(which, minlength=size), sums(which, excess, size)
        seen = np.flatnonzero(count)
        guess = np.zeros(size)
        if len(seen) >= _FEWEST_SERIES:
            own, length = total[seen] / count[seen], level - level[seen].mean()
            slope = np.clip(length[seen] @ own / (length[seen] @ length[seen] + _FIRMNESS), -1, 0)
            guess += np.median(own - slope * length[seen]) + slope * length
        shift[:, each] = (total + guess) / (count + 1)
        doubt[each] = np.quantile(np.abs(excess - guess[which]), 0.7)
    return Workloads(shift, doubt)
