"""The learned part: moving and widening the scenarios' forecast by how far off it was on past cycles.

A linear model, fitted by scikit-learn, shifts the middle, and only while that helps on cycles it was not fitted to.
The range is conformal: past errors, each in units of the spread that its scenarios had, give the quantiles.
"""

import warnings
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.linear_model import HuberRegressor

from rules.arrays import Floats, Table, distinct, row_quantiles, weighted_quantiles
from rules.baseline.scenarios import Outlook, Scene

_SECONDS_AHEAD = ("p10", "p25", "p50", "p75", "p90", "plain", "usual", "actual")
EXAMPLE = np.dtype([(name, "f8") for name in (*_SECONDS_AHEAD, "elapsed", "pace", "unfinished", "weight", "day")])
LEVELS = np.array([0.005, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98, 0.995])

Basis = Literal["p50", "plain", "usual"]
_PRIOR = np.array([-2.6, -1.9, -1.45, -1.1, -0.7, -0.3, 0, 0.3, 0.72, 1.2, 1.7, 2.5, 4])  # raw scenarios are too sure
_PRIOR_CYCLES = 3  # what the prior counts for
_NARROWEST = 0.5  # times the prior
_FEWEST_TO_CHOOSE, _FEWEST_TO_FIT = 5, 20  # cycles
_SIMPLER_BY = 0.9  # a plain method takes the scenarios' place if its error is under this share of theirs
_LEARNED_BY = 0.98
_NEGLIGIBLE = 60  # seconds of error


def describe(outlook: Outlook, scene: Scene, start: Floats, usual: Floats) -> Table:
    """One example for each cycle. `usual` is when such a cycle usually finishes."""
    examples = np.zeros(len(start), EXAMPLE)
    quantiles = row_quantiles(outlook.finishes - scene.now, (0.1, 0.25, 0.5, 0.75, 0.9))
    for name, values in zip(_SECONDS_AHEAD, quantiles, strict=False):
        examples[name] = values
    examples["plain"] = outlook.plain - scene.now
    examples["usual"] = np.where(np.isnan(usual), examples["p50"], np.maximum(usual - scene.now, 0))
    examples["elapsed"] = np.maximum(scene.now - start, 0)
    examples["unfinished"] = np.diff(scene.first_member, append=len(scene.members))
    examples["pace"] = np.add.reduceat(outlook.pace[scene.members], scene.first_member) / examples["unfinished"]
    return examples


class Correction(Struct, frozen=True):
    """Plain numbers, so it is stored as JSON and applied without scikit-learn."""

    basis: Basis = "p50"
    weights: tuple[float, ...] = ()  # of `_features`; none while the model does not help
    errors: tuple[float, ...] = tuple(_PRIOR.tolist())  # at each of LEVELS

    def middle(self, examples: Table) -> Floats:
        middle: Floats = examples[self.basis]
        if self.basis != "p50":
            # A plain method cannot see trouble coming, so it is trusted only within the scenarios' range.
            reach = examples["p90"] - examples["p10"] + examples["p50"] / 4
            middle = np.clip(middle, examples["p50"] - reach, examples["p50"] + reach)
        if self.weights:
            middle = middle + _spread(examples) * np.clip(_features(examples) @ np.array(self.weights), -1.5, 1.5)
        return np.maximum(middle, 0)

    def quantiles(self, examples: Table) -> Floats:
        """Seconds ahead, by example and level."""
        below, above = _sides(examples)
        widths = np.where(LEVELS < 0.5, below[:, None], above[:, None]) * np.abs(self.errors)
        # A history without surprises says nothing of how sure to be on the night that has one.
        least = (examples["p90"] - examples["p10"])[:, None] / 2 * np.abs(_PRIOR) * _NARROWEST
        # A wide range must not suggest that a run which is far overdue may well end this very second.
        middle = self.middle(examples)
        soonest = np.minimum(examples["p10"] / 2, middle)[:, None] * np.minimum(LEVELS / 0.1, 1)
        ahead: Floats = np.maximum(middle[:, None] + np.sign(LEVELS - 0.5) * np.maximum(widths, least), soonest)
        return ahead


def fit_correction(examples: Table) -> Correction:
    """`examples` are in order of day, and the weights of one cycle's add up to 1."""
    cycles, correction = float(examples["weight"].sum()), Correction()
    if not cycles:
        return correction
    if cycles >= _FEWEST_TO_CHOOSE:
        simpler = min((Correction("plain"), Correction("usual")), key=lambda other: _loss(other, examples))
        if _loss(simpler, examples) < _SIMPLER_BY * _loss(correction, examples) - _NEGLIGIBLE * cycles:
            correction = simpler
    if cycles >= _FEWEST_TO_FIT and _loss(correction, examples) > _NEGLIGIBLE * cycles and _helps(correction, examples):
        correction = _fitted(correction, examples)
    miss, (below, above) = examples["actual"] - correction.middle(examples), _sides(examples)
    errors = weighted_quantiles(miss / np.where(miss < 0, below, above), examples["weight"], LEVELS)
    # A day's errors go together, so a few days understate what the next may bring.
    errors *= 1 + 1 / len(distinct(examples["day"]))
    errors = (cycles * errors + _PRIOR_CYCLES * _PRIOR) / (cycles + _PRIOR_CYCLES)
    errors = np.where(LEVELS < 0.5, np.minimum(errors, 0), np.maximum(errors, 0)) * (LEVELS != 0.5)
    return replace(correction, errors=tuple(errors.round(6).tolist()))


def _helps(correction: Correction, examples: Table) -> bool:
    """Walking forward: fitted to the older cycles, does it do better on the next ones?"""
    days = examples["day"]
    half, three_quarters = np.searchsorted(days, days[[len(days) // 2, len(days) * 3 // 4]]).tolist()
    folds = [
        (examples[:a], examples[a:b]) for a, b in ((half, three_quarters), (three_quarters, len(days))) if 0 < a < b
    ]
    learned = sum(_loss(_fitted(correction, older), newer) for older, newer in folds)
    return learned < _LEARNED_BY * sum(_loss(correction, newer) for _, newer in folds)


def _fitted(correction: Correction, examples: Table) -> Correction:
    spread = _spread(examples)
    weight = examples["weight"] * spread  # so that it is the error in seconds that is least
    model = HuberRegressor(epsilon=1.05, alpha=5, fit_intercept=False)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        miss = (examples["actual"] - correction.middle(examples)) / spread
        model.fit(_features(examples), miss, sample_weight=weight * examples["weight"].sum() / weight.sum())
    return replace(correction, weights=tuple(model.coef_.round(4).tolist()))


def _loss(correction: Correction, examples: Table) -> float:
    return float(np.abs(examples["actual"] - correction.middle(examples)) @ examples["weight"])


def _spread(examples: Table) -> Floats:
    spread: Floats = (examples["p90"] - examples["p10"]) / 2 + 0.015 * examples["p50"] + 15
    return spread


def _sides(examples: Table) -> tuple[Floats, Floats]:
    """The spread below the middle and above it. A few scenarios show the skew only roughly, so half of it is kept."""
    skew = (examples["p90"] + examples["p10"] - 2 * examples["p50"]) / 4
    return _spread(examples) - skew, _spread(examples) + skew


def _features(examples: Table) -> Floats:
    spread, middle = _spread(examples), examples["p50"]
    gaps = (
        examples["plain"] - middle,
        examples["usual"] - middle,
        examples["p75"] + examples["p25"] - 2 * middle,
        examples["p90"] + examples["p10"] - 2 * middle,
        examples["pace"] * middle,
        middle / 5,
    )
    progress = examples["elapsed"] / (examples["elapsed"] + middle + 1)
    sizes = np.log(examples["unfinished"]), np.log(spread / 600), np.log((middle + 30) / 1800)
    return np.column_stack([np.ones(len(examples)), *(np.clip(gap / spread, -3, 3) for gap in gaps), progress, *sizes])
