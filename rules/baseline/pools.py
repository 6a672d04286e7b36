"""Which resource groups run out of slots, and how many they have."""

from typing import NamedTuple

import numpy as np

from rules.arrays import Floats, Ints, pick, sums
from rules.baseline.layout import NO_GROUP, Layout
from rules.baseline.past import Past
from rules.model import DAY

_NOTABLE_WAIT = 30
_NEARLY_FULL = 0.85
_FEWEST_WAITS = 3
_APART = 2.0**33  # keeps each pool's times clear of the next pool's


class Contention(NamedTuple):
    slots: Ints  # by pool; 0 where history shows no limit
    own_wait: Floats  # by instance: the part of its wait that a full pool does not explain
    handover: Floats  # by instance: from a slot coming free to its start


def find_contention(past: Past, layout: Layout) -> Contention:
    """A pool is limited if most waiting in it happened while it was as busy as it ever got in its last week."""
    attempts, size = past.attempts, len(layout.pools)
    attempts = pick(attempts, ~layout.nodes["sensor"][attempts["node"]] & (attempts["ended"] > attempts["started"]))
    wait = past.first_started - past.ready
    if not len(attempts):
        return Contention(np.zeros(size, np.int64), wait, np.zeros(len(wait)))
    busy_pool = layout.nodes["pool"][attempts["node"]]
    starts, ends = (np.sort(busy_pool * _APART + attempts[name]) for name in ("started", "ended"))

    def running(moments: Floats) -> Ints:
        return np.searchsorted(starts, moments, "right") - np.searchsorted(ends, moments, "right")

    start_pool = (starts // _APART).astype(np.int64)
    week_began = np.zeros(size)
    np.maximum.at(week_began, start_pool, starts - 7 * DAY)
    recent = starts >= week_began[start_pool]
    peak = np.zeros(size, np.int64)
    np.maximum.at(peak, start_pool[recent], running(starts[recent]))

    pool = layout.nodes["pool"][past.last["node"]]
    started = pool * _APART + past.first_started
    full = (wait > 0) & (running(started - wait / 2) >= np.maximum(_NEARLY_FULL * peak[pool], 1))
    counted = (wait > _NOTABLE_WAIT) & (started >= week_began[pool])
    limited = sums(pool, wait * (counted & full), size) > sums(pool, wait * counted, size) / 2
    limited &= sums(pool, counted & full, size) >= _FEWEST_WAITS
    limited[NO_GROUP] &= peak[NO_GROUP] > 1  # jobs that happen never to overlap are not a queue
    queued = full & limited[pool]
    handover = np.clip(started - ends[np.searchsorted(ends, started, "right") - 1], 0, wait)
    return Contention(peak * limited, np.where(queued, 0, wait), np.where(queued, handover, np.nan))
