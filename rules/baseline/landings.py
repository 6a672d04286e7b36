"""A baseline's past cycles, as history has them."""

from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from rules.arrays import Floats, Ints, Table, starts_of
from rules.baseline.history import of_nodes
from rules.baseline.past import instance_starts, run_keys
from rules.baseline.settings import BaselineSettings
from rules.calendar import wall_time
from rules.model import DONE

_USUAL_CYCLES = 10


class Promise(NamedTuple):
    settings: BaselineSettings
    own: Ints  # its nodes
    zone: ZoneInfo


class Landings(NamedTuple):
    """One entry for each cycle that finished, in order of committed time."""

    day: Ints
    number: Ints
    start: Floats
    committed: Floats
    finish: Floats
    members: list[Ints]  # positions in the table that they were found in

    def usual_slack(self, number: int, before: float) -> float:
        """How long before its committed time such a cycle usually finishes; NaN if none has."""
        slack = (self.committed - self.finish)[(self.number == number) & (self.finish < before)][-_USUAL_CYCLES:]
        return float(np.median(slack)) if len(slack) else np.nan


def first_done(attempts: Table) -> Table:
    """Of each instance, the attempt with which it first landed, or else its last."""
    first = instance_starts(attempts)
    if not len(first):
        return attempts
    landed = np.minimum.reduceat(np.where(attempts["outcome"] >= DONE, np.arange(len(attempts)), len(attempts)), first)
    chosen: Table = attempts[np.minimum(landed, np.append(first[1:], len(attempts)) - 1)]
    return chosen


def find_landings(instances: Table, promise: Promise) -> Landings:
    """`instances` has one attempt for each instance, by node and scheduled time."""
    settings = promise.settings
    rows = of_nodes(instances, promise.own)
    rows = rows[np.isin(instances["type"][rows], list(settings.types))]
    table = instances[rows]
    day, scheduled = table["day"].astype(np.int64), table["scheduled"]
    number = np.zeros(len(rows), np.int64)
    if settings.within is not None:
        keys = np.where(table["run"] > 0, -run_keys(table), scheduled.astype(np.int64))
        committed, wanted = scheduled + settings.within, np.ones(len(rows), np.bool_)
    else:
        new_day = starts_of(table["node"], day)
        nth = np.cumsum(starts_of(table["node"], scheduled), dtype=np.int64)
        nth -= np.maximum.accumulate(np.where(new_day, nth, 0)) - 1
        if settings.cycles is not None:
            number = nth
        keys = day << 20 | number
        distinct, which = np.unique(keys, return_inverse=True)
        committed = np.array([_committed(promise, *divmod(key, 1 << 20)) for key in distinct.tolist()])[which]
        node_day = np.cumsum(new_day) - 1
        once = np.bincount(node_day, nth > 1)[node_day] == 0
        wanted = ~np.isnan(committed) & (once | (number > 0) | (scheduled < committed))
    wanted &= np.isin(day, [each for each in np.unique(day).tolist() if settings.watches_day(each)])
    order = np.flatnonzero(wanted)
    order = order[np.argsort(keys[order], kind="stable")]
    first = np.flatnonzero(starts_of(keys[order]))
    ended = np.where(table["outcome"] >= DONE, table["ended"], np.inf)
    finish = np.maximum.reduceat(ended[order], first)
    start, due = np.minimum.reduceat(scheduled[order], first), np.minimum.reduceat(committed[order], first)
    kept = np.lexsort((finish, due))
    kept = kept[np.isfinite(finish[kept])]
    members, heads = np.split(rows[order], first[1:]), order[first[kept]]
    return Landings(day[heads], number[heads], start[kept], due[kept], finish[kept], [members[at] for at in kept])


def _committed(promise: Promise, day: int, number: int) -> float:
    clock = promise.settings.deadlines.get(number)
    return np.nan if clock is None else wall_time(day, clock, promise.settings.timezone or promise.zone)
