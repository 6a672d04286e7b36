"""Which moment a large graph's scenarios are played from.

Playing them at every change would cost too much. The moment follows from the clock and the attempts' times alone, so a
daemon that has just restarted picks the same one as a daemon that has not, and as a replay.
"""

from itertools import pairwise
from math import inf

import numpy as np

from rules.arrays import Flags, Ints
from rules.baseline.layout import Layout
from rules.baseline.moment import FAILED, maybe_unfinished
from rules.model import DAY, MINUTE
from rules.snapshot import Snapshot

SMALL = 5_000  # instances; each time as many again add a minute between simulations
_LONGEST_GAP = 15 * MINUTE
_FINISHED_PER_INSTANCE = 100  # reading the pace from so many costs as much as playing one


def moment_to_play(snapshot: Snapshot, needed: set[int], slots: Ints, layout: Layout) -> float:
    """Infinite, for the present with all that is known, where the graph is small. `slots` is by pool."""
    instances, now = snapshot.instances, snapshot.now
    if len(instances) <= SMALL:
        return inf
    is_needed, pool = np.zeros(len(layout.nodes), np.bool_), layout.nodes["pool"]
    is_needed[np.fromiter(needed, np.int64, len(needed))] = True
    is_contended = (np.bincount(pool[is_needed], minlength=len(slots)) > 0) & (slots > 0)
    quarter, node = now - now % _LONGEST_GAP, instances.column("node")
    size = int((is_needed | is_contended[pool])[node[maybe_unfinished(instances, quarter)]].sum())
    ended = instances.column("ended")
    size += int(np.count_nonzero((ended > quarter - DAY) & (ended <= quarter))) // _FINISHED_PER_INSTANCE
    if size <= SMALL:
        return inf
    gap = (size // SMALL + 1) * MINUTE
    return max([now - (now - quarter) % gap, *(at for at in _setbacks(snapshot, is_needed) if at <= now)])


def _setbacks(snapshot: Snapshot, is_needed: Flags) -> list[float]:
    """When an instance that a baseline needs failed for good, and when its rerun started."""
    instances = snapshot.instances
    failed = np.flatnonzero(instances.column("status") == FAILED)
    moments: list[float | None] = instances.column("ended")[
        failed[is_needed[instances.column("node")[failed]]]
    ].tolist()
    for row in instances.earlier:
        if is_needed[instances.node[row]]:
            for attempt, rerun in pairwise(instances.attempts(row)):
                if attempt.outcome == FAILED:
                    moments += attempt.ended_at, rerun.started_at
    return [moment for moment in moments if moment is not None]
