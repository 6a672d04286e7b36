"""What one tick changed. The rules look at nothing else, so a tick costs what changed rather than what exists."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rules.columns import Rows
from rules.graph import GraphDelta
from rules.model import InstanceKey, Sample


@dataclass(slots=True)
class Delta:
    graph: GraphDelta = field(default_factory=GraphDelta)
    reported: set[int] = field(default_factory=set)  # rows that a source changed
    changed: set[int] = field(default_factory=set)  # those, and rows that were planned, restored or moved on
    removed: list[InstanceKey] = field(default_factory=list)  # deleted by a source, or no longer scheduled
    reshaped: dict[int, int] = field(default_factory=dict)  # nodes that gained or lost rows: the first such day
    repaired: set[int] = field(default_factory=set)  # nodes whose rows may wait for other rows than before
    samples: list[Sample] = field(default_factory=list)
    read: set[str] = field(default_factory=set)  # sources that gave a good read
    recovered: bool = False  # one of them had been stale
    # What may change the wait of other rows.
    unsettled: dict[int, int] = field(default_factory=dict)  # as `reshaped`, but for done rows that were forgotten
    finished: list[int] = field(default_factory=list)  # now done or failed
    unfinished: list[int] = field(default_factory=list)  # no longer so
    adopted: list[int] = field(default_factory=list)  # plans that gained a run

    def reshape(self, nodes: Rows, days: NDArray[np.integer], *, unsettles: bool = True) -> None:
        """Each node has gained or lost a row on its day."""
        distinct, which = np.unique(nodes, return_inverse=True)
        firsts = np.full(len(distinct), days.max(initial=0))
        np.minimum.at(firsts, which, days)
        first_days = dict(zip(distinct.tolist(), firsts.tolist(), strict=True))
        for known in (self.reshaped, self.unsettled) if unsettles else (self.reshaped,):
            earlier = {node: known[node] for node in known.keys() & first_days.keys() if known[node] < first_days[node]}
            known.update(first_days)
            known.update(earlier)
