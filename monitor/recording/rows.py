"""A batch of rows from a file or a query, read column by column: each distinct cell is parsed once."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from difflib import get_close_matches
from typing import Any
from zoneinfo import ZoneInfo

from monitor.errors import UserError
from monitor.recording import cells
from rules.calendar import moment_of

_MOST_KNOWN = 250_000


class RowError(UserError):
    """It names the first of the rows that have one fault."""

    def __init__(self, place: str, cause: str, indices: Sequence[int]) -> None:
        super().__init__(f"{place}: {cause}")
        self.indices = indices


@dataclass(frozen=True)
class Table:
    name: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()

    @property
    def file(self) -> str:
        return f"{self.name}.csv"

    @property
    def columns(self) -> tuple[str, ...]:
        return self.required + self.optional

    def missing(self, header: Sequence[str]) -> list[str]:
        present = set(map(_plain, header))
        return [column for column in self.required if _plain(column) not in present]

    def count_in(self, header: Sequence[str]) -> int:
        return len(set(map(_plain, header)).intersection(map(_plain, self.columns)))

    def positions(self, header: Sequence[str]) -> dict[str, int]:
        """Where each of its columns is. Raises ValueError."""
        if missing := self.missing(header):
            hint = "".join(f'; is it "{close}"?' for close in self._lookalikes(missing[0], header))
            raise ValueError(f'there is no column "{missing[0]}"{hint} (it needs {", ".join(self.required)})')
        headings = [_plain(heading) for heading in header]
        for column in self.columns:
            if headings.count(_plain(column)) > 1:
                raise ValueError(f'there is more than one column "{column}"')
        return {column: headings.index(_plain(column)) for column in self.columns if _plain(column) in headings}

    def misspelt(self, header: Sequence[str]) -> list[str]:
        """Warnings about extra columns that look like optional ones."""
        present = self.positions(header)
        return [
            f'the column "{heading}" is ignored; did you mean "{column}"?'
            for column in self.optional
            if column not in present
            for heading in self._lookalikes(column, header)
        ]

    def _lookalikes(self, column: str, header: Sequence[str]) -> list[str]:
        known = set(map(_plain, self.columns))
        extra = {_plain(heading): heading.strip() for heading in header if _plain(heading) not in known}
        return [extra[close] for close in get_close_matches(_plain(column), extra, n=1, cutoff=0.8)]


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading[:100].lower())


class Meanings[T](dict[Any, T]):
    """Converts each distinct cell once."""

    def __init__(self, convert: Callable[[Any], T]) -> None:
        self._convert = convert

    def __missing__(self, cell: object) -> T:
        meaning = self[cell] = self._convert(cell)
        return meaning


@dataclass(frozen=True)
class Rows:
    columns: Mapping[str, Sequence[Any]]  # text, or a database's own hashable values
    count: int
    zone: ZoneInfo
    place: Callable[[int], str]  # names a row, for an error
    trim: Callable[[str], str] = cells.trimmed
    known: dict[object, Meanings[Any]] = field(default_factory=dict)  # by parser; the batches of a file share it

    def read[T](self, column: str, parse: Callable[[str], T]) -> list[T]:
        trim = self.trim
        return self._each(column, parse, lambda cell: parse("" if cell is None else trim(str(cell))))

    def times(self, column: str) -> list[float | None]:
        parse, trim, zone = cells.optional_time, self.trim, self.zone

        def convert(cell: object) -> float | None:
            if isinstance(cell, str):
                return parse(zone, trim(cell))
            if isinstance(cell, datetime) and 1970 < cell.year < 2200:
                return moment_of(cell, zone)
            return None if cell is None else parse(zone, str(cell))

        return self._each(column, parse, convert)

    def required_times(self, column: str) -> list[float]:
        moments: list[Any] = self.times(column)
        if None in moments:
            raise self.error(f"{column} is empty", *_where(moments, None))
        return moments

    def error(self, cause: str, *indices: int) -> RowError:
        return RowError(self.place(indices[0]), cause, indices)

    def _each[T](self, column: str, parser: object, convert: Callable[[Any], T]) -> list[T]:
        if column not in self.columns:
            return [convert(None)] * self.count if self.count else []
        meanings, values = self.known.setdefault(parser, Meanings(convert)), self.columns[column]
        if len(meanings) > _MOST_KNOWN:
            meanings.clear()
        try:
            return list(map(meanings.__getitem__, values))
        except ValueError as error:
            cell = next(cell for cell in values if cell not in meanings)
            raise self.error(f"{column} {error}", *_where(values, cell)) from None


def _where(values: Sequence[object], wanted: object) -> list[int]:
    return [index for index, value in enumerate(values) if value is wanted or value == wanted]
