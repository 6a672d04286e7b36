import numpy as np
import pytest

from rules.baseline.correction import LEVELS
from rules.baseline.forecaster import _chance_by


@pytest.mark.parametrize("seed", range(5))
def test_the_chance_of_finishing_by_a_moment_is_interpolated_between_the_quantiles(seed):
    quantiles = np.sort(np.random.default_rng(seed).integers(10, 30, len(LEVELS))).astype(float)  # with ties
    moments = np.arange(0, 40, 0.5)
    chances = [_chance_by(moment, quantiles.tolist()) for moment in moments.tolist()]
    assert chances == pytest.approx(np.interp(moments, quantiles, LEVELS, left=0, right=1))
