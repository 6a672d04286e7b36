"""Forecasting the past again, from what was known at each moment, to see how far off the scenarios were.

It depends on history alone, so a daemon that has run for months, one just restarted and a replay all agree.
"""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np

from rules.arrays import Flags, Floats, Ints, Table, distinct, pick
from rules.baseline.correction import EXAMPLE, Correction, describe, fit_correction
from rules.baseline.history import learning_time
from rules.baseline.landings import Promise, find_landings
from rules.baseline.layout import Layout
from rules.baseline.past import Past, read_past
from rules.baseline.profile import Profile, build_profile
from rules.baseline.scenarios import Scene, look_ahead
from rules.calendar import last_known_day
from rules.model import DAY, HOUR, InstanceType, Status

MOST_DAYS = 28
_ROOM = 400_000  # instances over all the days that are tried again
_MOMENTS_PER_CYCLE = 6
_DAILY_EFFORT = 24_000  # instances over all of a day's moments
_FEWEST_MOMENTS, _MOST_MOMENTS = 3, 72
_SMALL_HISTORY, _RELEARN_EVERY = 25_000, 3 * HOUR
_GOLDEN = 0.6180339887498949


def latest_learning(now: float, first: Profile) -> float:
    """Where history is small and nodes run many times a day, the profile is made again every few hours, since the
    last few runs say most about the next. `first` is the day's first."""
    if not first.frequent.any() or first.levels.runs.sum() > _SMALL_HISTORY:
        return first.before
    return now - (now - first.before) % _RELEARN_EVERY


@dataclass(slots=True)
class Lessons:
    """All that training needs. It can be sent to another process."""

    attempts: Table
    layout: Layout
    edges: tuple[Ints, Ints]
    promises: list[Promise]
    needed: Ints  # the baselines' nodes and their ancestors
    zone: ZoneInfo
    day: int
    tried: dict[int, Table]  # the examples of the days that need not be tried again


def train(
    lessons: Lessons, pasts: dict[int, Past], profiles: dict[int, Profile]
) -> tuple[Correction, dict[int, Table]]:
    """`pasts` and `profiles` may hold what is already known as of some days' learning times. They are used up."""

    def past_on(day: int) -> Past:
        before = learning_time(day, lessons.zone)
        return pasts.pop(day, None) or read_past(lessons.attempts, lessons.layout, lessons.edges, before)

    tried = {}
    for day in _days_to_try(lessons):
        if day in lessons.tried:
            tried[day] = lessons.tried[day]
        else:
            before = learning_time(day, lessons.zone)
            profile = profiles.pop(day, None) or build_profile(past_on(day), lessons.layout, before)
            pasts[day + 1] = past_on(day + 1)
            tried[day] = _try_day(lessons, day, profile, pasts[day + 1])
    return fit_correction(np.concatenate([np.empty(0, EXAMPLE), *tried.values()])), tried


def _days_to_try(lessons: Lessons) -> list[int]:
    attempts, zone = lessons.attempts, lessons.zone
    attempts = pick(attempts, attempts["ended"] < learning_time(lessons.day, zone))
    own = np.concatenate([promise.own for promise in lessons.promises])
    quarters = distinct(attempts["ended"][np.isin(attempts["node"], own)] // (HOUR / 4)) * (HOUR / 4)
    days = sorted({last_known_day(moment, zone) for moment in quarters.tolist()})[2:]  # the first teach too little
    if not days:
        return []
    busiest = np.bincount(attempts["day"] - attempts["day"].min()).max()
    return days[-int(np.clip(_ROOM // (3 * busiest), 1, MOST_DAYS)) :]


def _try_day(lessons: Lessons, day: int, profile: Profile, past: Past) -> Table:
    """Examples from the cycles that finished on that day, at moments spread over their lives."""
    last, layout = past.last, lessons.layout
    cycles = []
    for promise in lessons.promises:
        landings = find_landings(last, promise)
        for at in np.flatnonzero(landings.finish > profile.before).tolist():
            usual = landings.committed[at] - landings.usual_slack(landings.number[at], profile.before)
            cycles.append((landings.start[at], landings.finish[at], usual, landings.members[at]))
    if not cycles:
        return np.empty(0, EXAMPLE)
    cycles.sort(key=lambda cycle: cycle[:2])
    start, finish, usual = (np.array([cycle[field] for cycle in cycles]) for field in range(3))
    matters = np.isin(last["node"], lessons.needed)
    if profile.slots[layout.nodes["pool"][lessons.needed]].any():
        matters[:] = True
    matters &= last["ended"] > profile.before - DAY
    size = max(int((matters & (last["ended"] > profile.before)).sum()), 1)
    count = min(_MOMENTS_PER_CYCLE * len(cycles), max(_DAILY_EFFORT // size, _FEWEST_MOMENTS), _MOST_MOMENTS)
    share = (np.arange(count) * _GOLDEN + day * _GOLDEN**2) % 1
    host = np.arange(count) * len(cycles) // count
    since = np.maximum(start, profile.before)
    found, owners, first = [], [], profile
    for now in np.sort(since[host] + share * (finish - since)[host]).tolist():
        active = np.flatnonzero((start <= now) & (now < finish))
        if len(active):
            if (before := latest_learning(now, first)) != profile.before:
                profile = build_profile(read_past(lessons.attempts, layout, lessons.edges, before), layout, before)
            scene = _scene_at(now, past, matters, profile, [cycles[at][3] for at in active], lessons.zone)
            examples = describe(look_ahead(scene, profile, layout), scene, start[active], usual[active])
            examples["actual"] = finish[active] - now
            found.append(examples)
            owners.append(active)
    if not found:
        return np.empty(0, EXAMPLE)
    examples, owner = np.concatenate(found), np.concatenate(owners)
    examples["weight"], examples["day"] = 1 / np.bincount(owner)[owner], day
    finite: Table = examples[np.isfinite(examples["p90"])]
    return finite


def _scene_at(now: float, past: Past, matters: Flags, profile: Profile, cycles: list[Ints], zone: ZoneInfo) -> Scene:
    last = past.last
    foreseen = (last["type"] == InstanceType.PERIODIC) & (last["run"] == 0) & (last["day"] <= last_known_day(now, zone))
    is_open = matters & (last["ended"] > now) & (foreseen | (last["scheduled"] <= now))
    cycles = [members[last["ended"][members] > now] for members in cycles]
    is_open[np.concatenate(cycles)] = True
    rows, place = np.flatnonzero(is_open), np.cumsum(is_open) - 1
    table, first_started, failed_at = pick(last, rows), past.first_started[rows], past.failed_at[rows]
    first_try = np.where((first_started <= now) & (now < failed_at), first_started, np.nan)
    table["started"] = np.where(table["started"] <= now, table["started"], first_try)
    table["ended"] = np.nan
    edges = np.flatnonzero(is_open[past.downstream])
    upstream, downstream = past.upstream[edges], place[past.downstream[edges]]
    ready: Floats = table["scheduled"].copy()
    ended = last["ended"][upstream]
    np.maximum.at(ready, downstream[ended <= now], ended[ended <= now])
    again = failed_at <= now
    ready[again] = np.maximum(failed_at[again] + profile.retry_gap, ready[again])
    finished = pick(last, matters & (last["ended"] <= now) & (last["outcome"] == Status.SUCCEEDED))
    finished = pick(finished, (finished["ended"] >= profile.before) | (finished["day"] >= table["day"].min()))
    sizes = np.array([len(members) for members in cycles])
    holds = is_open[upstream]
    members, first = place[np.concatenate(cycles)], np.cumsum(sizes) - sizes
    return Scene(
        now, table, ready, again, place[upstream[holds]], downstream[holds], finished, profile.slots, members, first
    )
