"""History as instances: when each could have started, and what it waited for."""

from dataclasses import dataclass

import numpy as np

from rules.arrays import Floats, Ints, Table, look_up, pick, rank_from_end, repeated, spans, starts_of
from rules.baseline.layout import Layout
from rules.model import DAY, DONE

RECENT_RUNS = 48
_CLOCK_SKEW = 2  # seconds by which a start may seem to come before the end that it waited for


@dataclass(slots=True)
class Past:
    attempts: Table
    last: Table  # each instance's last attempt
    first_started: Floats
    failed_at: Floats  # the end of the attempt before the last; NaN if that did not fail
    ready: Floats  # when its scheduled time had come and its ancestors were done
    upstream: Ints  # with `downstream`: the instances that waited for one another
    downstream: Ints


def instance_starts(attempts: Table) -> Ints:
    return np.flatnonzero(starts_of(*(attempts[name] for name in ("node", "scheduled", "run", "type", "part"))))


def time_of_day(table: Table) -> Ints:
    return table["scheduled"].astype(np.int64) % DAY


def run_keys(table: Table) -> Ints:
    """32 bits that are equal for instances of one day, run and type."""
    keys: Ints = (table["run"] + table["day"].astype(np.int64) * 2654435761 + table["type"] * np.int64(40503)) % 2**32
    return keys


def read_past(attempts: Table, layout: Layout, edges: tuple[Ints, Ints], before: float) -> Past:
    """The recent instances, as they were known at `before`."""
    attempts = pick(attempts, attempts["ended"] < before)
    age = rank_from_end(attempts["node"])
    # A node that runs several times a day keeps a fortnight, so that each time of day has a past of its own.
    attempts = pick(attempts, (age < RECENT_RUNS) | (attempts["ended"] > before - 14 * DAY))
    first = instance_starts(attempts)
    final = np.append(first[1:], len(attempts))[: len(first)] - 1
    last, previous = pick(attempts, final), pick(attempts, np.maximum(final - 1, first))
    was_failure = (final > first) & (previous["outcome"] < DONE)
    first_started = np.where(was_failure, attempts["started"][first], last["started"])
    is_sensor = layout.nodes["sensor"][last["node"]]
    upstream, downstream = _pair(last, np.where(is_sensor, last["ended"], first_started), layout, edges)
    ready = last["scheduled"].copy()
    np.maximum.at(ready, downstream, last["ended"][upstream])
    # What a sensor spends waiting for its upstream is not its work.
    last["started"] = np.where(is_sensor, np.clip(ready, last["started"], last["ended"]), last["started"])
    first_started = np.where(is_sensor, last["started"], first_started)
    # Whoever reruns a finished instance was not waiting all that time.
    ready = np.where((final > first) & ~was_failure, first_started, np.minimum(ready, first_started))
    failed_at = np.where(was_failure, previous["ended"], np.nan)
    return Past(attempts, last, first_started, failed_at, ready, upstream, downstream)


def _pair(last: Table, began: Floats, layout: Layout, edges: tuple[Ints, Ints]) -> tuple[Ints, Ints]:
    """Hindsight makes pairing simple: an instance waited for its own run's upstream, or else for the last to end."""
    parents, children = edges
    counts = np.bincount(children, minlength=len(layout.nodes))
    node, ended = last["node"].astype(np.int64), last["ended"]
    child = repeated(np.arange(len(last)), counts[node])
    if not len(child):
        return child, child
    parent = parents[spans((np.cumsum(counts) - counts)[node], counts[node])]
    reaches_back, parent = parent < 0, np.where(parent < 0, ~parent, parent)
    origin, kind = ended.min() - DAY, last["type"]

    keys = (node * 4 + kind << 34) + (ended - origin).astype(np.int64)
    order = np.argsort(keys, kind="stable")
    wanted = (parent * 4 + kind[child] << 34) + np.maximum(began[child] - origin + _CLOCK_SKEW, 0).astype(np.int64)
    found = order[np.searchsorted(keys[order], wanted, "right") - 1]
    found[(node[found] != parent) | (kind[found] != kind[child])] = -1

    workflow = layout.nodes["workflow"]
    by_run = np.flatnonzero((last["run"] > 0)[child] & (workflow[parent] == workflow[node[child]]) & ~reaches_back)
    if len(by_run):
        runs = run_keys(last)
        keys = (node << 32) + runs
        order = np.lexsort((-ended, keys))
        position = look_up(keys[order], (parent[by_run] << 32) + runs[child[by_run]])
        found[by_run] = np.where(position >= 0, order[position], -1)
    real = (found >= 0) & (ended[found] <= began[child] + _CLOCK_SKEW) & (last["started"][found] < ended[child])
    return found[real], child[real]
