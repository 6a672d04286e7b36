"""Splitting durations into each series' level, its team's pace, and what is left."""

from typing import NamedTuple

import numpy as np

from rules.arrays import Floats, Ints, distinct, row_quantile, sums

_SOFTENING = 30.0  # seconds added before the logarithm, so that a few seconds' jitter in a short job is not a slowdown
_LEAST_NOISE = 0.04
_LEAST_GAIN = 0.12  # the weight of the latest run in a long series
_PACE_PRIOR = 1 / 0.5**2  # with little evidence, a pace is taken to be near the usual
_FIRMNESS = 4  # how much evidence it takes to move a sensitivity from its first guess
_PULL = 1.5  # one run pulls a level as if it were at most this many standard deviations away
OUTLIER = 2.5  # standard deviations
_STEP = 2.5  # two runs in a row this many standard deviations to one side are a change for good
_PAST_THE_RECORD = 0.4  # about one and a half times
_FAR_OFF = (
    3,
    4.5,
)  # standard deviations; with its side, and whether it is twofold or so, these sort odd runs into kinds
_TWOFOLD = 0.6
_FEWEST_OF_A_KIND = 4


class Levels(NamedTuple):
    level: Floats
    sensitivity: Floats  # to the team's pace
    noise: Floats  # the standard deviation about both
    runs: Ints


def to_log(seconds: Floats) -> Floats:
    logs: Floats = np.log(seconds + _SOFTENING)
    return logs


def from_log(logs: Floats) -> Floats:
    return np.maximum(np.exp(logs) - _SOFTENING, 0)


def fit_levels(logs: Floats, occasions: Ints, size: int) -> tuple[Levels, Floats, Floats]:
    """`logs` has a row for each series, latest first, and NaN for gaps. Gives residuals in that shape, and each
    occasion's pace."""
    present = ~np.isnan(logs)
    runs = present.sum(1)
    rows, which = np.nonzero(present)[0], occasions[present]
    centre = row_quantile(logs, 0.5)[:, None]
    noise = _noise(logs - centre, runs)
    # At first each series is taken to share in the pace as much as it varies: one that never varies says nothing of it.
    company = np.bincount(which, minlength=size)
    typical = sums(which, noise[rows], size) / np.maximum(company, 1)
    sensitivity = prior = noise * runs / np.maximum(sums(rows, typical[which], len(logs)), 1e-9)
    for _ in range(2):
        off = np.clip((logs - centre)[present], -2 * OUTLIER * noise[rows], 2 * OUTLIER * noise[rows])
        weight = sensitivity[rows] / noise[rows] ** 2
        evidence, precision = sums(which, weight * off, size), sums(which, weight * sensitivity[rows], size)
        # Each run is set against the pace of the others, or its own noise would pass for sensitivity.
        own = weight * sensitivity[rows]
        others = (evidence[which] - weight * off) / (precision[which] - own + _PACE_PRIOR)
        shared = sums(rows, off * others, len(logs))
        firmness = _FIRMNESS * (noise / np.maximum(prior, 0.1)) ** 2
        sensitivity = np.clip((shared + firmness * prior) / (sums(rows, others**2, len(logs)) + firmness), 0, 3)
        pace = evidence / (precision + _PACE_PRIOR) * (company > 1)
        steady = logs - (sensitivity[:, None] * pace[occasions] if size else 0)
        noise = _noise(np.diff(steady, axis=1, append=np.nan) / np.sqrt(2), runs)
        level, centre = _follow(steady, noise)
    # A leap from a level that was briefly low must not be replayed from today's, to a length that never was.
    highest = np.fmax.reduce(steady, axis=1) - level + _PAST_THE_RECORD
    return Levels(level, sensitivity, noise, runs), np.minimum(steady - centre, highest[:, None]), pace


def _noise(deviations: Floats, runs: Ints) -> Floats:
    spread = np.nan_to_num(row_quantile(np.abs(deviations), 0.7))  # about one standard deviation
    noise: Floats = np.sqrt((runs * spread**2 + 0.1**2) / (runs + 1) + _LEAST_NOISE**2)
    return noise


def _follow(logs: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """Each series' level now, and the level to measure each of its runs from."""
    size, width = logs.shape
    level, seen, stray = np.zeros(size), np.zeros(size), np.zeros(size)
    stepped, history = np.zeros(logs.shape, np.bool_), np.zeros(logs.shape)
    oddities = []  # each odd run, its series' noise, and the next run's error
    for age in reversed(range(width)):
        present = ~np.isnan(logs[:, age])
        error = np.where(present, logs[:, age] - level, 0)
        far = (np.abs(error) > _STEP * noise) & (seen > 0)
        oddities.append(np.stack([stray, noise, error])[:, present & (stray != 0)])
        step = far & (error * stray > 0)
        seen = np.where(step, 2, seen + present)
        limit = np.where(seen > 1, _PULL * noise, np.inf)
        gain = np.maximum(1 / np.maximum(seen, 1), _LEAST_GAIN)
        moved = np.where(
            step,
            np.sign(error) * np.minimum(np.abs(error), np.abs(error + stray) / 2),
            gain * np.clip(error, -limit, limit),
        )
        level = level + moved
        stray = np.where(present, np.where(far & ~step, error - moved, 0), stray)
        stepped[:, age], history[:, age] = step, level
    # Looking back, a run is measured from the level of the runs around it, on its own side of any step.
    centre = np.empty(logs.shape)
    settled = level
    for age in range(width):
        if age >= 2:
            settled = np.where(stepped[:, age - 2], history[:, age], settled)
        settled = settled + (history[:, age] - settled) / 2 * ~stepped[:, max(age - 1, 0)]
        centre[:, age] = settled
    return level + _lasting(stray, noise, np.hstack(oddities)), centre


def _lasting(latest: Floats, noise: Floats, oddities: Floats) -> Floats:
    """How much of an odd latest run will be there next time: as much as was after others of its kind, on any node."""

    def kind_of(stray: Floats, noise: Floats) -> Ints:
        return np.digitize(np.abs(stray) / noise, _FAR_OFF) * 4 + (np.abs(stray) > _TWOFOLD) * 2 + (stray > 0)

    strays, noises, next_errors = oddities
    kinds, ours, share = kind_of(strays, noises), kind_of(latest, noise), np.zeros(len(latest))
    for kind in distinct(ours[latest != 0]).tolist():
        if len(kept := (next_errors / strays)[kinds == kind]) >= _FEWEST_OF_A_KIND:
            share[ours == kind] = np.clip(np.median(kept) - 0.5 / np.sqrt(len(kept)), 0, 1)  # less its standard error
    return share * latest
