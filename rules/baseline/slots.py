"""A scheduler in miniature: instances wait for their ancestors, queue for their pool's slots, and run."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cache
from math import inf
from typing import Any

import numpy as np

from rules.arrays import Flags, Floats, Ints
from rules.baseline.aside import Background, in_thread

# In instances times scenarios.
_LIGHT = 12_000  # in one call
_PATIENCE = 60_000  # over all calls
_MOST_INTERPRETED = 1_000  # instances
_OUTRANKS = 1e7  # seconds of queueing that one step of priority is worth


class Compiler:
    """Decides when the loop is run through Numba. The results are the same either way, but loading Numba costs
    100 MB, and its first compilation several seconds, during which a daemon must go on paging."""

    def __init__(self, background: Background | None = None) -> None:
        self._background, self._interpreted = background, 0
        self._warming: Future[None] | None = None

    def is_worth_it(self, effort: int) -> bool:
        if self._background is None:
            self._interpreted += effort
            return self._interpreted > _PATIENCE
        return (effort > _LIGHT or self._warming is not None) and self._is_warm(self._background)

    def must_wait(self, instances: int) -> bool:
        """Whether so many would hold up a daemon for too long, until Numba is ready."""
        return self._background is not None and instances > _MOST_INTERPRETED and not self._is_warm(self._background)

    def _is_warm(self, background: Background) -> bool:
        def warm() -> None:
            wait([background(_run_once)])  # another process compiles it, so this one has only to load it
            _run_once()

        self._warming = self._warming or in_thread(warm)
        return self._warming.done()


INLINE = Compiler()


def play(
    upstream: Ints,
    downstream: Ints,
    wanted: Ints,
    order: Ints,
    ready: Floats,
    running: Flags,
    now: float,
    waits: Floats,
    work: Floats,
    pool: Ints,
    slots: Ints,
    priority: Floats,
    handover: Floats,
    *,
    compiled: bool,
) -> tuple[Floats, Floats]:
    """Each instance's start and end in each scenario (a column of `waits` and `work`). It stops once the `wanted`
    have ended; what has not started by then has infinite times. `order` breaks ties, and `pool` is -1 for no limit.
    The first scenario has no limits at all."""
    size, scenarios = work.shape
    place = np.empty(size, np.int64)
    place[order] = np.arange(size)
    holds = ~running[downstream]
    parents, children = place[upstream[holds]], place[downstream[holds]]
    is_wanted = np.zeros(size, np.int64)
    is_wanted[place[wanted]] = 1
    starts, ends = np.full((2, scenarios * size), inf)
    whole = (
        np.append(0, np.cumsum(np.bincount(parents, minlength=size))),
        children[np.argsort(parents, kind="stable")],
        np.bincount(children, minlength=size),
        is_wanted,
        running[order],
        pool[order],
        slots,
        np.append(0, np.cumsum(np.bincount(pool + 1, minlength=len(slots) + 1)[1:])),
        *(np.zeros(length, np.int64) for length in (len(slots) + 1, len(slots), size, 2 * size + len(slots))),
    )
    real = (*(values[order].T for values in (ready, priority, handover, waits, work)), np.zeros(size))
    arrays: list[Any] = [np.ascontiguousarray(array, np.int64) for array in whole]
    arrays += [np.ascontiguousarray(array, np.float64).ravel() for array in real]
    arrays += [np.zeros(2 * size + len(slots)), starts, ends]
    loop, arguments = (_compiled(), arrays) if compiled else (_loop, [array.data for array in arrays])
    loop(float(now), int(is_wanted.sum()), *arguments)
    return starts.reshape(scenarios, size).T[place], ends.reshape(scenarios, size).T[place]


@cache
def _compiled() -> Callable[..., None]:
    from numba import njit

    compiled: Callable[..., None]
    try:
        compiled = njit(cache=True, nogil=True)(_loop)
    except RuntimeError:  # there is nowhere to write the cache
        compiled = njit(nogil=True)(_loop)
    return compiled


def _run_once() -> None:
    one, zero, cell = np.zeros(1, np.int64), np.zeros(1), np.zeros((1, 1))
    play(one[:0], one[:0], one, one, zero, one > 0, 0, cell, cell, one - 1, one, zero, zero, compiled=True)


def _loop(
    now: float,
    wanted_count: int,
    first_child: Ints,
    children: Ints,
    parent_count: Ints,
    wanted: Ints,
    running: Ints,
    pool: Ints,
    slots: Ints,
    base: Ints,  # where each heap begins
    count: Ints,  # this and the next three are working space, as are `allowed` and `keys`
    free: Ints,
    held: Ints,
    codes: Ints,
    ready: Floats,
    priority: Floats,
    handover: Floats,
    waits: Floats,  # this, `work` and the results hold one scenario after another
    work: Floats,
    allowed: Floats,
    keys: Floats,
    starts: Floats,
    ends: Floats,
) -> None:
    # `keys` and `codes` hold binary heaps side by side: a queue for each pool, and last the events. An event is
    # -1 - i for the end of i, i for i joining its queue, and size + p for a look at pool p.
    size, events = len(ready), len(slots)

    def push(heap: int, key: float, code: int) -> None:
        first, hole = base[heap], count[heap]
        count[heap] += 1
        while hole:
            above = first + ((hole - 1) >> 1)
            if keys[above] < key or (keys[above] == key and codes[above] < code):
                break
            keys[first + hole], codes[first + hole] = keys[above], codes[above]
            hole = above - first
        keys[first + hole], codes[first + hole] = key, code

    def pop(heap: int) -> int:
        count[heap] -= 1
        first, last = base[heap], base[heap] + count[heap]
        top, hole, key, code = codes[first], first, keys[last], codes[last]
        while 2 * hole - first + 1 < last:
            below = 2 * hole - first + 1
            left, right = keys[below], keys[below + 1]
            below += (right < left) | ((right == left) & (codes[below + 1] < codes[below]))
            if key < keys[below] or (key == keys[below] and code <= codes[below]):
                break
            keys[hole], codes[hole] = keys[below], codes[below]
            hole = below
        keys[hole], codes[hole] = key, code
        return int(top)

    for at in range(0, len(work), size):
        unfinished, count[events] = wanted_count, 0
        for group in range(events):
            free[group], count[group] = slots[group] if at else size, 0
            if slots[group]:
                push(events, now, size + group)
        for item in range(size):
            held[item], allowed[item] = parent_count[item], ready[item]
            if running[item]:
                starts[at + item], ends[at + item] = now, now + work[at + item]
                push(events, ends[at + item], -1 - item)
                if pool[item] >= 0:
                    free[pool[item]] -= 1
            elif held[item] == 0 and allowed[item] < inf:
                allowed[item] += waits[at + item]
                if pool[item] >= 0 and allowed[item] < now:
                    push(pool[item], allowed[item] - priority[item] * _OUTRANKS, item)
                else:
                    push(events, max(allowed[item], now), item)
        while count[events] and unfinished:
            time = keys[base[events]]
            code = pop(events)
            if code >= size:
                group = code - size
            elif code >= 0:
                group = pool[code]
                if group >= 0:
                    push(group, time - priority[code] * _OUTRANKS, code)
                else:
                    starts[at + code], ends[at + code] = time, time + work[at + code]
                    push(events, ends[at + code], -1 - code)
            else:
                item = -1 - code
                group = pool[item]
                unfinished -= wanted[item]
                if group >= 0:
                    free[group] += 1
                for edge in range(first_child[item], first_child[item + 1]):
                    child = children[edge]
                    held[child] -= 1
                    allowed[child] = max(allowed[child], time)
                    if held[child] == 0 and allowed[child] < inf:
                        allowed[child] += waits[at + child]
                        push(events, allowed[child], child)
            while group >= 0 and free[group] > 0 and count[group]:
                item = pop(group)
                free[group] -= 1
                starts[at + item] = time + handover[item] if now < time > allowed[item] else time
                ends[at + item] = starts[at + item] + work[at + item]
                push(events, ends[at + item], -1 - item)
