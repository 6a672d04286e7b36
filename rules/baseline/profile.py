"""What history says of each node: how long it takes and waits, and how that moves with its team's pace.

A duration's logarithm is taken as the node's level, plus its sensitivity times the pace of its team on that occasion
(a day, or a run), plus a residual. Column k of every matrix is the team's kth latest occasion, so a column is a whole
past run. A *series* is a node's instances or, where it runs at several fixed times a day, those of one time of day.
"""

from dataclasses import dataclass

import numpy as np

from rules.arrays import (
    Flags,
    Floats,
    Ints,
    Table,
    look_up,
    pick,
    rank_from_end,
    row_quantile,
    starts_of,
    sums,
)
from rules.baseline.layout import Layout
from rules.baseline.levels import Levels, fit_levels, to_log
from rules.baseline.past import RECENT_RUNS, Past, run_keys, time_of_day
from rules.baseline.pools import find_contention
from rules.baseline.workloads import Workloads, fit_workloads
from rules.model import DAY, DONE, MINUTE, InstanceType, Status

NO_HISTORY = 10 * MINUTE
_ANY_TIME = DAY  # the time of day of a series that is not tied to one
_STRIDE = DAY + 1
_FEWEST_AT_A_TIME = 3
_ROOM, _NARROWEST = 2_000_000, 12  # entries in each matrix, and the fewest columns
_RECENT = 20  # runs that "usual" is taken from


@dataclass(slots=True)
class Profile:
    """Every array by series has a blank last entry, so that -1 stands for a node with no history."""

    before: float  # it knows what ended before this
    keys: Ints  # of the series, sorted
    frequent: Flags  # by series: its node runs several times a day
    team: Ints  # by series
    levels: Levels
    workloads: Workloads
    guess: Floats  # by the layout's team, and last for any other: the level of a node with no history
    residuals: Floats  # by series and column
    skipped: Flags
    waits: Floats  # from being ready to the start of the attempt that succeeded
    own_waits: Floats  # the same, less queueing in a full pool
    handover: Floats
    median: Floats  # of the recent durations; NaN with none
    mean: Floats  # of the last ten
    high: Floats  # their 90th percentile
    usual_wait: Floats
    usual_time: Floats  # the time of day at which it is scheduled
    paces: Floats  # by team and column, about their mean
    pace_variance: Floats
    expected_pace: Floats  # by team and weekday
    slots: Ints  # by pool
    retry_gap: float

    def series_of(self, table: Table) -> Ints:
        return _series_of(table, self.keys)

    def occasions_of(self, table: Table, series: Ints) -> Ints:
        return _occasions(table, self.team[series], self.frequent[series])


def build_profile(past: Past, layout: Layout, before: float) -> Profile:
    contention = find_contention(past, layout)
    chosen, keys, frequent = _sort_into_series(past.last)
    table = pick(past.last, chosen)
    series = np.cumsum(starts_of(keys)) - 1
    firsts = np.flatnonzero(starts_of(keys))
    size, age = len(firsts) + 1, rank_from_end(series)
    home = layout.nodes["team"][table["node"][firsts]].astype(np.int64)
    teams, team = np.unique(home * _STRIDE + keys[firsts] % _STRIDE, return_inverse=True)
    team = np.append(team, len(teams))
    _, seen, occasion = np.unique(_occasions(table, team[series], frequent), return_index=True, return_inverse=True)
    occasion_team, occasion_time = team[series[seen]], np.full(len(seen), np.inf)
    np.minimum.at(occasion_time, occasion, table["scheduled"])
    order = np.lexsort((table["run"][seen], occasion_time, occasion_team))
    column = np.empty(len(seen), np.int64)
    column[order] = rank_from_end(occasion_team[order])
    width = min(int(max(age.max(initial=0), column.max(initial=0))) + 1, _width_for(size))

    def by_age(values: Floats) -> Floats:
        matrix = np.full((size, int(age.max(initial=0)) + 1), np.nan, np.float32)
        matrix[series, age] = values
        return matrix

    # Where a series missed an occasion, another of its own runs stands in.
    counts = np.bincount(series, minlength=size - 1)
    source = (firsts + counts - 1)[:, None] - np.arange(width) % counts[:, None]
    shown = np.flatnonzero(column[occasion] < width)
    source[series[shown], column[occasion[shown]]] = shown

    def by_column(values: Floats) -> Floats:
        return np.vstack([np.nan_to_num(values).astype(np.float32)[source], np.zeros((1, width), np.float32)])

    ran = table["outcome"] == Status.SUCCEEDED
    took = np.where(ran, table["ended"] - table["started"], np.nan)
    durations, occasions = by_age(took), np.zeros((size, int(age.max(initial=0)) + 1), np.int64)
    occasions[series, age] = occasion
    levels, residuals, pace = fit_levels(to_log(durations), occasions, len(seen))
    waited = (past.first_started - past.ready)[chosen]
    rerun = table["started"] - past.first_started[chosen]
    paces, variance, expected = _team_paces(pace, occasion_team, column, table["day"][seen], len(teams) + 1, width)
    gaps = (past.last["started"] - past.failed_at)[past.failed_at > 0]
    return Profile(
        before=before,
        keys=keys[firsts],
        frequent=np.append(frequent[firsts], False),
        team=team,
        levels=levels,
        workloads=_workloads(past.last, keys[firsts], levels, table["type"][firsts] == InstanceType.PERIODIC),
        guess=_guesses(levels, home, len(layout.teams)),
        residuals=by_column(residuals[series, age]),
        skipped=by_column(1.0 * ~ran) > 0,
        waits=by_column(waited + rerun),
        own_waits=by_column(contention.own_wait[chosen] + rerun),
        handover=np.nan_to_num(row_quantile(by_age(contention.handover[chosen]), 0.5)),
        median=row_quantile(durations[:, :_RECENT], 0.5),
        mean=_row_mean(durations[:, :10]),
        high=row_quantile(durations[:, :_RECENT], 0.9),
        usual_wait=np.nan_to_num(row_quantile(by_age(waited)[:, :_RECENT], 0.5)),
        usual_time=row_quantile(by_age(1.0 * time_of_day(table))[:, :_RECENT], 0.5),
        paces=paces,
        pace_variance=variance,
        expected_pace=expected,
        slots=contention.slots,
        retry_gap=float(np.quantile(gaps, 0.25)) if len(gaps) else 0.0,
    )


def _series_of(table: Table, keys: Ints) -> Ints:
    node = table["node"].astype(np.int64)
    if not len(keys):
        return np.full(len(node), -1)
    exact = look_up(keys, node * _STRIDE + time_of_day(table))
    other = np.searchsorted(keys, node * _STRIDE + _ANY_TIME, "right") - 1
    return np.where(exact >= 0, exact, np.where(keys[other] // _STRIDE == node, other, -1))


def _workloads(last: Table, keys: Ints, levels: Levels, periodic: Flags) -> Workloads:
    """`periodic` tells, by series, whether its level comes from periodic runs."""
    others = pick(last, (last["type"] != InstanceType.PERIODIC) & (last["outcome"] == Status.SUCCEEDED))
    series, comparable = _series_of(others, keys), np.append(periodic, False) & (levels.runs > 0)
    others, series = others[comparable[series]], series[comparable[series]]
    workloads = fit_workloads(levels.level, series, others["type"], to_log(others["ended"] - others["started"]))
    workloads.shift[~comparable] = 0
    return workloads


def _width_for(series: int) -> int:
    return min(max(_ROOM // series, _NARROWEST), RECENT_RUNS)


def _row_mean(matrix: Floats) -> Floats:
    count = (matrix == matrix).sum(1)
    return np.where(count > 0, np.nansum(matrix, axis=1) / np.maximum(count, 1), np.nan)


def _occasions(table: Table, team: Ints, frequent: Flags) -> Ints:
    moment = np.where(frequent & (table["run"] == 0), time_of_day(table) * 7919, 0)
    occasions: Ints = (team << 32) + (run_keys(table) + moment) % 2**32
    return occasions


def _sort_into_series(last: Table) -> tuple[Ints, Ints, Flags]:
    """The instances to learn from, by series and then oldest first; their series' keys; whether they run often."""
    done, periodic = last["outcome"] >= DONE, last["type"] == InstanceType.PERIODIC
    size = int(last["node"].max(initial=0)) + 1
    # Backfills and manual runs are another workload, so they count only for a node that has nothing else.
    chosen = np.flatnonzero(done & (periodic | (sums(last["node"], done & periodic, size) == 0)[last["node"]]))
    table = pick(last, chosen)
    node = table["node"].astype(np.int64)
    times, days = (sums(node, starts_of(node, table[name]), size) for name in ("scheduled", "day"))
    frequent = (times > 1.5 * days)[node]
    keys = node * _STRIDE + _ANY_TIME
    if frequent.any():
        timed = node * _STRIDE + time_of_day(table)
        _, which = np.unique(timed, return_inverse=True)
        repeats = np.bincount(which, starts_of(node, table["scheduled"]))[which]
        keys = np.where(frequent & (repeats >= _FEWEST_AT_A_TIME), timed, keys)
    order = np.argsort(keys, kind="stable")
    series = np.cumsum(starts_of(keys[order]), dtype=np.int64)
    order = order[rank_from_end(series) < _width_for(int(series.max(initial=1)))]
    return chosen[order], keys[order], frequent[order]


def _team_paces(pace: Floats, team: Ints, column: Ints, day: Ints, size: int, width: int) -> tuple[Floats, ...]:
    """Each team's past paces about what could have been expected, their variance, and what to expect next."""
    weight = 0.5 ** (column / 14)
    mean = sums(team, pace * weight, size) / np.maximum(sums(team, weight, size), 1e-9)
    slot, off = team * 7 + day % 7, pace - mean[team]
    # A weekday's own pace is believed as far as weekdays differ by more than chance.
    count, total = sums(slot, np.ones(len(slot)), size * 7), sums(slot, off, size * 7)
    runs, weekdays = count.reshape(size, 7).sum(1), (count.reshape(size, 7) > 0).sum(1)
    explained = (total**2 / np.maximum(count, 1)).reshape(size, 7).sum(1)
    within = (sums(team, off**2, size) - explained) / np.maximum(runs - weekdays, 1)
    between = np.maximum(explained - weekdays * within, 0) / np.maximum(runs, 1) * (runs >= 2 * weekdays)
    doubt = np.repeat(np.maximum(within, 1e-12) / np.maximum(between, 1e-18), 7)
    weekday = total / (count + doubt)
    surprise = np.where(count[slot] > 1, off - (total[slot] - off) / (count[slot] - 1 + doubt[slot]), off)
    matrix = np.zeros((size, max(width, 2)))
    shown = column < width
    matrix[team[shown], column[shown]] = surprise[shown]
    squares = (matrix**2).sum(1)
    carried = np.clip((matrix[:, 1:] * matrix[:, :-1]).sum(1) / (squares + 1e-12), 0, 0.8) * runs / (runs + 8)
    expected = (mean + carried * matrix[:, 0])[:, None] + weekday.reshape(size, 7)
    known = np.clip(runs.astype(np.int64), 1, width)
    paces = np.take_along_axis(matrix, np.arange(width) % known[:, None], 1)
    return paces, squares / known, expected


def _guesses(levels: Levels, home: Ints, teams: int) -> Floats:
    known = np.flatnonzero(levels.runs[:-1] > 0)
    overall = np.median(levels.level[known]) if len(known) else to_log(np.array(NO_HISTORY))
    count = sums(home[known], np.ones(len(known)), teams + 1)
    guesses: Floats = (sums(home[known], levels.level[known], teams + 1) + overall) / (count + 1)
    return guesses
