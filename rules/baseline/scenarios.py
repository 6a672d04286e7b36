"""Playing the unfinished instances forward, once for each of several past runs."""

from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from rules.arrays import Flags, Floats, Ints, Table, look_up, pick, sums
from rules.baseline.layout import Layout
from rules.baseline.levels import OUTLIER, from_log, to_log
from rules.baseline.profile import Profile
from rules.baseline.slots import INLINE, Compiler, play
from rules.model import HOUR, MINUTE, InstanceType

_SCENARIOS = ((2_500, 48), (20_000, 24), (30_000, 16))  # up to so many instances, so many scenarios
_FEWEST_SCENARIOS = 10
_RUN_OVERRUN, _WAIT_OVERRUN = 0.3, 0.1  # past all its precedents, it goes on for this share of its time so far
_OVERRUN_RUNS = 2  # what such an overrun counts for, against past runs
_LEVEL_RUNS = 6  # what a level counts for, against the runs since it was learned
_SETTLED_RUNS = 8  # with fewer, history understates how much a duration varies
_PACE_MISFIT = 0.05  # the share of a pace's variance that no number of finished instances reveals
_BOUNDS = np.linspace(-5, 2, 71)  # in standard deviations; a run that is further overdue says no more of the pace
_MEAN_BEYOND = np.array([NormalDist().pdf(bound) / NormalDist().cdf(-bound) for bound in _BOUNDS.tolist()])


@dataclass(slots=True)
class Scene:
    """The unfinished instances at one moment, live or in the past."""

    now: float
    table: Table  # `started` is NaN unless it is running
    ready: Floats  # when its scheduled time and its finished ancestors allow it to start; infinite for never
    again: Flags  # it starts as soon as it is ready, without its usual wait
    upstream: Ints  # with `downstream`: which waits for which
    downstream: Ints
    finished: Table  # the attempts that succeeded lately
    slots: Ints  # by pool; 0 for no limit
    members: Ints  # the cycles' own instances, one cycle after another
    first_member: Ints  # by cycle
    extra: Floats | None = None  # seconds to add to each instance


class Outlook(NamedTuple):
    starts: Floats  # by instance and scenario
    ends: Floats
    finishes: Floats  # by cycle and scenario
    plain: Floats  # by cycle: the longest path over usual waits and durations
    series: Ints  # by instance
    known: Flags  # it has a history
    pace: Floats  # by instance: its team's today, as a logarithm


def look_ahead(scene: Scene, profile: Profile, layout: Layout, compiler: Compiler = INLINE) -> Outlook:
    table, now = scene.table, scene.now
    count = next((count for size, count in _SCENARIOS if len(table) <= size), _FEWEST_SCENARIOS)
    columns = np.arange(count) % profile.residuals.shape[1]
    repeats = max(count / profile.residuals.shape[1], 1)  # a short history is played several times over
    series, nodes = profile.series_of(table), pick(layout.nodes, table["node"])
    running = ~np.isnan(table["started"])
    level, spread, runs, pace = _todays_levels(scene, profile, layout, series)

    # One draw is shared by all nodes: the latest of many unrelated guesses would be far too late.
    doubt = np.where(runs < _SETTLED_RUNS, 0.6 / (1 + runs), 0)
    doubt = np.maximum(doubt, profile.workloads.doubt[table["type"]])
    logs = level[:, None] + profile.residuals[series][:, columns]
    logs += spread[:, None] * profile.paces[:, columns][profile.team[series]]
    logs += doubt[:, None] * _normal_draws(count)
    work = from_log(logs)
    work[profile.skipped[series][:, columns] & ~running[:, None]] = 0
    elapsed = np.maximum(now - table["started"][running], 0)
    work[running] = _remaining(work[running], elapsed, _RUN_OVERRUN, repeats)

    slots = np.where(nodes["sensor"], 0, scene.slots[nodes["pool"]])
    waits = np.where(
        (slots > 0)[:, None], profile.own_waits[series][:, columns], profile.waits[series][:, columns]
    ).astype(np.float64)
    waits[scene.again] = 0
    is_held = np.bincount(scene.downstream, minlength=len(table)) > 0
    overdue = np.flatnonzero((scene.ready < now) & ~is_held & ~running & ~scene.again & (slots == 0))
    waited = now - scene.ready[overdue]
    # Having waited a little longer than usual is no sign of the worst jam on record.
    longest = profile.usual_wait[series[overdue]] + waited / 2 + 5 * MINUTE
    waits[overdue] = waited[:, None] + np.minimum(
        _remaining(waits[overdue], waited, _WAIT_OVERRUN, repeats), longest[:, None]
    )

    # The plain longest path rides along as the first scenario.
    plain = np.where(np.isnan(profile.median[series]), from_log(level), profile.median[series])
    plain[running] = np.maximum(plain[running] - elapsed, 0)
    waits = np.column_stack([np.where(scene.again, 0, profile.usual_wait[series]), waits])
    work = np.column_stack([plain, work]) + (0 if scene.extra is None else scene.extra[:, None])
    # The scheduler's own order is unknown beyond priority, so among equals whoever usually waits less goes first.
    order = np.lexsort((table["part"], table["scheduled"], nodes["tie"], profile.usual_wait[series]))
    priority = np.where(table["type"] == InstanceType.BACKFILL.value, nodes["priority"].min() - 1, nodes["priority"])
    queueing = np.where(slots > 0, nodes["pool"], -1), scene.slots, priority, profile.handover[series]
    graph = scene.upstream, scene.downstream, scene.members, order
    starts, ends = play(
        *graph, scene.ready, running, now, waits, work, *queueing, compiled=compiler.is_worth_it(work.size)
    )
    finishes = np.maximum.reduceat(ends[scene.members], scene.first_member)
    return Outlook(starts[:, 1:], ends[:, 1:], finishes[:, 1:], finishes[:, 0], series, runs > 0, pace)


def _todays_levels(scene: Scene, profile: Profile, layout: Layout, series: Ints) -> tuple[Floats, ...]:
    """By instance: its expected log duration, the scale of its pace's remaining doubt, its past runs, and the pace."""
    table, finished, levels = scene.table, scene.finished, profile.levels

    def expected(of: Table, which: Ints) -> Floats:
        guess = profile.guess[np.minimum(layout.nodes["team"][of["node"]], len(profile.guess) - 1)]
        pace = profile.expected_pace[profile.team[which], of["day"] % 7]
        level = levels.level[which] + profile.workloads.shift[which, of["type"]]
        logs: Floats = np.where(levels.runs[which] > 0, level + levels.sensitivity[which] * pace, guess)
        return logs

    theirs = profile.series_of(finished)
    off = to_log(finished["ended"] - finished["started"]) - expected(finished, theirs)
    has_past, noise, sensitivity = levels.runs[theirs] > 0, levels.noise[theirs], levels.sensitivity[theirs]
    limit = OUTLIER * np.sqrt(noise**2 + 2 * sensitivity**2 * profile.pace_variance[profile.team[theirs]])
    off = np.where(has_past, np.clip(off, -limit, limit), off)

    occasions, ours = np.unique(profile.occasions_of(table, series), return_inverse=True)
    found = look_up(occasions, profile.occasions_of(finished, theirs))
    weight = sensitivity / noise**2 * (has_past & (found >= 0))
    evidence = sums(np.maximum(found, 0), weight * off, len(occasions))[ours]
    precision = sums(np.maximum(found, 0), weight * sensitivity, len(occasions))[ours]
    variance, usual = profile.pace_variance[profile.team[series]], expected(table, series)

    # The quick ones finish first, and alone would make every night seem quick. So what still runs counts too.
    going = ~np.isnan(table["started"]) & (levels.runs[series] > 0) & ~layout.nodes["sensor"][table["node"]]
    noise, occasion = levels.noise[series[going]], ours[going]
    used = (to_log(np.maximum(scene.now - table["started"][going], 0)) - usual[going]) / noise
    slope = levels.sensitivity[series[going]] / noise
    more_evidence, more_precision = np.zeros_like(evidence), np.zeros_like(precision)
    for _ in range(2):
        so_far = variance * (evidence + more_evidence) / (variance * (precision + more_precision) + 1)
        more_evidence, more_precision = (
            sums(occasion, each, len(occasions))[ours] for each in _say_of_running(used, slope, so_far[going])
        )
    evidence, precision = evidence + more_evidence, precision + more_precision
    gain = variance * precision / (variance * precision * (1 + _PACE_MISFIT) + 1)
    pace = gain * evidence / np.maximum(precision, 1e-9)

    # A node's runs since the profile was made move its level here.
    fresh = (finished["ended"] >= profile.before) & ((finished["type"] == InstanceType.PERIODIC.value) | ~has_past)
    size = len(layout.nodes)
    since, moved = (sums(finished["node"], values, size)[table["node"]] for values in (fresh, off * fresh))
    runs = levels.runs[series]
    shift = moved / np.maximum(since + np.minimum(runs, _LEVEL_RUNS), 1) * (1 - gain)
    level = usual + levels.sensitivity[series] * pace + shift
    return level, levels.sensitivity[series] * np.sqrt(1 - gain), runs + since, pace


def _say_of_running(used: Floats, slope: Floats, pace: Floats) -> tuple[Floats, Floats]:
    """The evidence and the precision that runs of at least this length add, near a guess at the pace: one Newton step
    of a Tobit model. `used` and `slope` are in standard deviations."""
    bound = np.clip(used - slope * pace, _BOUNDS[0], _BOUNDS[-1])
    beyond = np.interp(bound, _BOUNDS, _MEAN_BEYOND)
    precision = slope**2 * beyond * (beyond - bound)
    return slope * beyond + precision * pace, precision


@cache
def _normal_draws(count: int) -> Floats:
    return np.array([NormalDist().inv_cdf((step + 0.5) / count) for step in range(count)])


def _remaining(lengths: Floats, used: Floats, overrun: float, repeats: float) -> Floats:
    """What is left in each scenario, given the time already used. Only the scenarios that last longer are still
    possible, so each takes the one of the same rank among those. As they grow few, a plain overrun counts beside them,
    or one freak run on record would be taken for what is happening now."""
    count, rows = lengths.shape[1], np.arange(len(lengths))[:, None]
    shares, left = (np.arange(count) + 0.5) / count, lengths - used[:, None]
    rank = shares[np.argsort(np.argsort(left, axis=1, kind="stable"), axis=1)]
    overruns = np.clip(overrun * used, MINUTE * overrun, HOUR)[:, None] * -np.log1p(-shares)
    doubt = (left < 0).mean(1, keepdims=True) * np.full(count, repeats * _OVERRUN_RUNS / count)
    left, weights = np.hstack([left, overruns]), np.hstack([left >= 0, doubt])
    order = np.argsort(left, axis=1, kind="stable")
    reached = np.cumsum(weights[rows, order], axis=1)
    # The rows are searched as one, each a unit above the last; the nudge keeps rounding from deciding a tie.
    chosen = np.searchsorted((rows + reached / reached[:, -1:]).ravel(), rows + rank + 1e-7)
    remaining: Floats = left[rows, order].ravel()[chosen]
    return remaining
