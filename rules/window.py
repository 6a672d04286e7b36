"""Which instances the engine may forget."""

from collections.abc import Iterable

import numpy as np

from rules.arrays import distinct
from rules.calendar import day_of
from rules.columns import Rows
from rules.model import DONE, NO_ROW, WATCH_WINDOW, Status
from rules.snapshot import Snapshot


def forgettable(snapshot: Snapshot, moment: float, pinned: Iterable[int]) -> Rows:
    """Rows that nothing watched at `moment` depends on.

    A node's day goes whole or not at all, since pairing and "the day's nth instance" count its siblings.
    """
    rows, column = snapshot.instances, snapshot.instances.column
    status, days = column("status"), column("day")
    is_old = (status > 0) & (days < day_of(moment - WATCH_WINDOW, snapshot.zone))
    old = np.flatnonzero(is_old)
    if not len(old):
        return old
    kept = set(old[(column("watched_until")[old] > moment) | (status[old] == Status.RUNNING.value)].tolist())
    kept.update(row for row in pinned if row != NO_ROW and is_old[row])
    # An old failure that still holds a newer instance back is its cause.
    holding = np.zeros(len(snapshot.graph.nodes), bool)
    for node in distinct(column("node")[old[status[old] < DONE]]).tolist():
        holding[snapshot.graph.children[node]] = True
    waiting = np.flatnonzero((status == Status.NOT_STARTED.value) & holding[column("node")]).tolist()
    todo = [row for row in waiting if not is_old[row] or row in kept]
    while todo:
        for other in snapshot.pairing.unfinished_upstream(todo.pop()):
            if is_old[other] and other not in kept:
                kept.add(other)
                todo.append(other)
    node_days = column("node")[old].astype(np.int64) << 32 | days[old]
    return old[~np.isin(node_days, [rows.node[row] << 32 | rows.day[row] for row in kept])]
