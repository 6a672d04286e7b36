"""Searching, grouping and statistics on NumPy arrays."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Flags = NDArray[np.bool_]
Table = NDArray[Any]  # a structured array

_SLICE = 50_000


class Sliceable(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, part: slice, /) -> Self: ...


def slices[T: Sliceable](items: T, size: int) -> Iterator[T]:
    return (items[start : start + size] for start in range(0, len(items), size))


def pick(table: Table, which: Ints | Flags) -> Table:
    """`table[which]`. As plain bytes it is several times quicker, and NumPy lets go of the GIL meanwhile."""
    return _as_bytes(table).take(np.flatnonzero(which) if which.dtype == np.bool_ else which).view(table.dtype)


def join(tables: Sequence[Table]) -> Table:
    return np.concatenate([_as_bytes(table) for table in tables]).view(tables[0].dtype)


def _as_bytes(table: Table) -> Table:
    return table.view(_blob(table.itemsize))


@cache
def _blob(size: int) -> np.dtype[np.void]:
    return np.dtype((np.void, size))


def starts_of(*columns: NDArray[Any]) -> Flags:
    """Where a stretch of equal values begins, in sorted columns."""
    starts = np.ones(len(columns[0]), np.bool_)
    starts[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return starts


def distinct[T: np.generic](values: NDArray[T]) -> NDArray[T]:
    """In order. `np.unique` is much slower, and holds the GIL."""
    ordered = np.sort(values)
    return ordered[starts_of(ordered)]


def rank_from_end(groups: Ints) -> Ints:
    """0 for the last entry of each group, 1 for the one before it, and so on. `groups` is sorted."""
    ranks: Ints = np.cumsum(np.bincount(groups))[groups] - 1 - np.arange(len(groups))
    return ranks


def repeated(values: Ints, counts: Ints) -> Ints:
    """`np.repeat`, a slice at a time, since it holds the GIL."""
    cuts = range(0, len(values) + 1, _SLICE)
    return np.concatenate([np.repeat(values[at : at + _SLICE], counts[at : at + _SLICE]) for at in cuts])


def spans(first: Ints, counts: Ints) -> Ints:
    """The ranges `first[i]` to `first[i] + counts[i]`, one after another."""
    positions: Ints = np.arange(counts.sum()) + repeated(first - (np.cumsum(counts) - counts), counts)
    return positions


def sums(groups: Ints, values: NDArray[Any], size: int) -> Floats:
    return np.bincount(groups, values, size).astype(np.float64, copy=False)


def row_quantiles(matrix: Floats, levels: Iterable[float]) -> list[Floats]:
    """Each row's quantiles, leaving NaN out; NaN for a row with nothing else. Far quicker than `np.nanquantile`."""
    ordered, rows = np.sort(matrix, axis=1), np.arange(len(matrix))
    last = np.maximum(np.count_nonzero(ordered == ordered, axis=1) - 1, 0)
    quantiles = []
    for level in levels:
        position = last * level
        below = position.astype(np.int64)
        low, high = ordered[rows, below], ordered[rows, np.ceil(position).astype(np.int64)]
        quantiles.append(low + (high - low) * (position - below))
    return quantiles


def row_quantile(matrix: Floats, level: float) -> Floats:
    return row_quantiles(matrix, (level,))[0]


def weighted_quantiles(values: Floats, weights: Floats, levels: Floats) -> Floats:
    order = np.argsort(values, kind="stable")
    reached = np.cumsum(weights[order])
    return np.interp(levels, (reached - weights[order] / 2) / reached[-1], values[order])


def look_up(keys: Ints | Floats, wanted: Ints | Floats) -> Ints:
    """The position of each wanted key among the sorted `keys`, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[found] == wanted, found, -1)
