"""What one simulation says."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from rules.arrays import Flags, Floats, Ints, Table, look_up, pick
from rules.baseline.cycles import Cycle
from rules.baseline.profile import Profile

_EXPECTED = np.dtype([("start", "f8"), ("end", "f8"), ("series", "i8"), ("known", "?")])


class Expected(Struct, gc=False):
    """The middle scenario of one covered instance."""

    start: float
    end: float
    series: int  # in the profile
    known: bool  # it has a history


class Expectations(Mapping[int, Expected]):
    """By row, in one table: a busy graph has hundreds of thousands."""

    def __init__(self, rows: ArrayLike = (), **columns: ArrayLike) -> None:
        """`rows` are sorted."""
        self._rows = np.asarray(rows, np.int64)
        self._table = np.empty(len(self._rows), _EXPECTED)
        for name, column in columns.items():
            self._table[name] = column

    def have(self, rows: Ints) -> Flags:
        return look_up(self._rows, rows) >= 0

    def of(self, rows: Ints) -> Table:
        """It must `have` them."""
        return pick(self._table, self._rows.searchsorted(rows))

    def __getitem__(self, row: int) -> Expected:
        place = bisect_left(rows := self._rows.data, row)
        if place == len(rows) or rows[place] != row:
            raise KeyError(row)
        return Expected(*self._table.item(place))

    def __iter__(self) -> Iterator[int]:
        return iter(self._rows.data)

    def __len__(self) -> int:
        return len(self._rows)


class Prediction(NamedTuple):
    at: float
    quantiles: dict[Cycle, Floats]  # at each of LEVELS
    middles: dict[Cycle, float]  # the scenarios' own, uncorrected
    expected: Expectations
    profile: Profile
