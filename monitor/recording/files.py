"""A CSV file as people save it, in blocks of rows."""

import csv
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal, NamedTuple, TextIO
from zlib import crc32
from zoneinfo import ZoneInfo

from monitor.errors import UserError
from monitor.recording.rows import Meanings, Rows, Table

BLOCK = 1000  # lines, on average
LONGEST_CELL = 1_000_000
_LONGEST_TITLE = 50  # lines above the header
_PEEK = 65_536
_DELIMITERS = ",;\t|"
# What database clients and Markdown put around a table: a rule, a fence, a count of its rows.
_DECORATION = re.compile(
    r"[-+=:][-+=: ]{2,}|```\w*|\(\d+ (?:rows?(?: affected)?|行记录)\)|\d+ rows? (?:selected\.|in set \(.*\))"
)
_DOUBTFUL_START = "-=:\ufeff"  # of a row's first required cell: with any other, it is surely data

csv.field_size_limit(LONGEST_CELL)


class _Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]


class Block(NamedTuple):
    digest: int  # the same for the same lines under the same header, wherever in the file they are
    rows: Callable[[], Rows]


def read_file(path: Path, table: Table, zone: ZoneInfo, warnings: list[str]) -> Iterator[Block]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from _blocks(path, file, table, zone, warnings)
    except UnicodeDecodeError:
        raise UserError(f'{path}, line {_first_bad_line(path)}: it is not UTF-8: save it as "CSV UTF-8"') from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def last_line(path: Path, table: Table) -> Literal["ended", "open", "short"]:
    """Whether the file ends with a line end and, if not, whether its last line also lacks cells."""
    with path.open("rb") as file:
        top = file.read(_PEEK).decode("utf-8-sig", "replace").splitlines()[:_LONGEST_TITLE]
        file.seek(max(0, file.seek(0, os.SEEK_END) - _PEEK))
        end = re.split(rb"[\r\n]", file.read())[-1].decode(errors="replace")
    if not end.strip() or not "".join(top).strip():
        return "ended"
    header = _find_header(top, table)
    is_short = end.count(header.delimiter) + 1 < len(header.cells)
    return "short" if is_short and not end.endswith('"') and not _DECORATION.fullmatch(end) else "open"


def _first_bad_line(path: Path) -> int:
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        return next((number for number, line in enumerate(file, 1) if re.search("[\udc80-\udcff]", line)), 1)


def _blocks(path: Path, file: TextIO, table: Table, zone: ZoneInfo, warnings: list[str]) -> Iterator[Block]:
    top = list(islice(file, _LONGEST_TITLE))
    if not any(line.strip() for line in top):
        raise UserError(f"{path}: it is empty: it needs a header with {', '.join(table.required)}")
    header = _find_header(top, table)
    try:
        positions = table.positions(header.cells)
    except ValueError as error:
        raise UserError(f"{path}, line {header.line}: {error}") from None
    warnings += [f"{path}: {warning}" for warning in table.misspelt(header.cells)]
    known: dict[object, Meanings[Any]] = {}

    def rows(text: str, first_line: int) -> Rows:
        columns, lines = _columns(path, text, first_line, header, positions[table.required[0]])
        named = {column: columns[position] for column, position in positions.items()}
        return Rows(named, len(lines), zone, partial(_place, path, lines), known=known)

    for text, skipped in _pieces(chain(top[header.line :], file), header.delimiter):
        digest = hash((table.name, header.delimiter, *header.cells, text))
        yield Block(digest, partial(rows, text, header.line + skipped + 1))


def _pieces(lines: Iterable[str], delimiter: str) -> Iterator[tuple[str, int]]:
    """Whole rows, and how many lines come before them. A line's own text decides whether a piece ends with it, so
    that adding or dropping rows leaves the other pieces as they were."""
    piece: list[str] = []
    skipped = 0
    for line in lines:
        piece.append(line)
        if crc32(line.encode()) % BLOCK == 0 and not _ends_in_a_cell(text := "".join(piece), delimiter):
            yield text, skipped
            piece, skipped = [], skipped + len(piece)
    yield "".join(piece), skipped


@cache
def _quoted_cell(delimiter: str) -> re.Pattern[str]:
    """With any spaces after it. A quote in the middle of a cell opens nothing."""
    ends = re.escape(delimiter) + r"\r\n"
    return re.compile(rf'(?<![^{ends}])( *"[^"]*+(?:""[^"]*+)*+(?:"|(?P<open>\Z)))(?: +(?![^{ends}]))?')


def _ends_in_a_cell(text: str, delimiter: str) -> bool:
    """One that is too long will be refused, so its end is not waited for."""
    last = deque(_quoted_cell(delimiter).finditer(text) if '"' in text else (), 1)
    return any(cell["open"] is not None and len(cell[0]) <= 2 * LONGEST_CELL for cell in last)


def _place(path: Path, lines: Sequence[object], index: int) -> str:
    return f"{path}, line {lines[index]}"


def _find_header(top: list[str], table: Table) -> _Header:
    """The first line that has the most of the table's columns."""
    candidates = (
        _Header(number, delimiter, next(csv.reader([line[:20_000]], delimiter=delimiter, skipinitialspace=True)))
        for number, line in enumerate(top, 1)
        if line.strip()
        for delimiter in _DELIMITERS
    )
    return min(candidates, key=lambda header: (len(table.missing(header.cells)), -table.count_in(header.cells)))


def _columns(
    path: Path, text: str, first_line: int, header: _Header, key: int
) -> tuple[list[Sequence[str]], Sequence[int]]:
    """As many as the header has, and the line on which each row starts."""
    if (
        '"' not in text and len(text) < LONGEST_CELL
    ):  # as a program writes it: if each line is a row, it is quickly done
        rows = list(csv.reader(StringIO(text, ""), delimiter=header.delimiter, skipinitialspace=True))
        if set(map(len, rows)) == {len(header.cells)} != {1}:
            columns: list[Sequence[str]] = list(zip(*rows, strict=True))
            if header.cells[key] not in columns[key] and not any(map(_is_doubtful, columns[key])):
                return columns, range(first_line, first_line + len(rows))
    numbered = dict(_data_rows(path, text, first_line, header))
    return list(zip(*numbered.values(), strict=True)) or [()] * len(header.cells), list(numbered)


def _is_doubtful(cell: str) -> bool:
    return cell.strip()[:1] in _DOUBTFUL_START


def _data_rows(path: Path, text: str, first_line: int, header: _Header) -> Iterator[tuple[int, list[str]]]:
    # Only a strict reader notices a stray quote, which would swallow rows. But it refuses spaces after a closing one.
    text = _quoted_cell(header.delimiter).sub(r"\1", text) if '" ' in text else text
    reader = csv.reader(StringIO(text, ""), delimiter=header.delimiter, skipinitialspace=True, strict=True)
    width, line = len(header.cells), first_line
    try:
        for row in reader:
            if _is_data(row, header):
                if "".join(row[width:]).strip():
                    raise csv.Error(f"it has {len(row)} cells, and the header {width}")
                yield line, row if len(row) == width else (row + [""] * width)[:width]
            line = first_line + reader.line_num
    except csv.Error as error:
        cause = "a quote is never closed" if "end of data" in str(error) else str(error)
        if "field limit" in cause:
            cause = f"a cell is longer than {LONGEST_CELL:,} characters, or a quote is never closed"
        raise UserError(
            f'{path}, line {line}: {cause}: put a cell that holds {header.delimiter!r} or " in quotes, '
            "and double each quote inside it"
        ) from None


def _is_data(row: list[str], header: _Header) -> bool:
    content = "".join(row).strip()
    # Files that were joined, each with its header and perhaps a byte-order mark.
    repeats_header = len(row) > 1 and [row[0].lstrip("\ufeff").strip('"'), *row[1:]] == header.cells
    return bool(content) and not repeats_header and not _DECORATION.fullmatch(content)
