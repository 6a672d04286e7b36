"""What one cell means. Each function takes trimmed text, empty for nothing, and raises ValueError with the cause."""

import re
from collections.abc import Mapping
from datetime import datetime
from math import isfinite
from typing import Literal
from unicodedata import normalize
from zoneinfo import ZoneInfo

from rules.calendar import moment_of
from rules.model import InstanceType, Status
from rules.words import nearest

EARLIEST_EPOCH = 1e9  # a smaller number is more likely a duration, or a date without its dashes
LATEST_TIME = 7_258_118_400  # the year 2200
LONGEST_NAME = 1000

_NOTHING = frozenset({"NULL", "null", "\\N"})
_NO_VALUE = frozenset({"", "none", "null", "(null)", "nan", "nat", "n/a", "na", "#n/a", "<na>", "-"})
# What a spreadsheet would run as a formula, or what would be read back as nothing, is written after an apostrophe.
_NEEDS_GUARD = re.compile(r"'*(?:[-=+@]|(?:NULL|null|\\N)\Z)")
_YEAR_FIRST = re.compile(
    r"(\d{4})[-/.年] ?(\d\d?)[-/.月] ?(\d\d?)日?"
    r"(?:(?:T|,?\s+)(\d\d?):(\d\d)(?::(\d\d)([.,]\d+)?)?(?:\s*([AP])M)?\s*(Z|UTC|GMT|[-+]\d\d(?::?\d\d){0,2})?)?",
    re.IGNORECASE,
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAMED = re.compile(rf"(?:(\d\d?)[- ])?({'|'.join(_MONTHS)})[a-z]*(?(1)| (\d\d?)),?[- ](\d{{4}})", re.I | re.A)
_YEAR_LAST = re.compile(r"\d\d?[-/.]\d\d?[-/.]\d\d")
_EPOCH_SECONDS = re.compile(r"[1-9][0-9]{9}(?:\.[0-9]+)?")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")

_OUTCOMES: dict[str, Status | None] = {
    **dict.fromkeys(["succeeded", "success", "successful", "completed", "done", "ok"], Status.SUCCEEDED),
    **dict.fromkeys(["failed", "failure", "fail", "error"], Status.FAILED),
    **dict.fromkeys(["retrying", "up_for_retry", "retry"], Status.RETRYING),
    **dict.fromkeys(["skipped", "removed"], Status.SKIPPED),
    **dict.fromkeys(["frozen", "paused"], Status.FROZEN),
    # It has not ended. An upstream's failure is no failure of this task.
    **dict.fromkeys(["", "running", "queued", "scheduled", "pending", "waiting", "upstream_failed"]),
    **dict.fromkeys(["deferred", "up_for_reschedule", "restarting", "awaiting_input"]),
}
_TYPES = {
    **{str(member): member for member in InstanceType},
    **dict.fromkeys(["", "scheduled"], InstanceType.PERIODIC),
    **dict.fromkeys(["asset_triggered", "dataset_triggered", "operator_triggered"], InstanceType.PERIODIC),
}
_KINDS: dict[str, Literal["batch", "realtime"]] = {"batch": "batch", "realtime": "realtime", "": "batch"}
_FLAGS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", ""], False),
}


def trimmed(cell: str) -> str:
    """A file's cell without its spaces and its guard. The ways in which databases write "nothing" are empty."""
    cell = cell.strip()
    if cell in _NOTHING:
        return ""
    if not cell.isascii():
        cell = normalize("NFC", cell)  # an accent can be written in two ways
    return cell[1:] if cell[:1] == "'" and _NEEDS_GUARD.match(cell) else cell


def guarded(text: str) -> str:
    """The cell that `trimmed` reads as this text, and that no spreadsheet takes for a formula."""
    text = text.strip()
    return f"'{text}" if text[:1] in "'-=+@Nn\\" and _NEEDS_GUARD.match(text) else text


def quoted(text: str) -> str:
    return f'"{text}"' if len(text) <= 60 else f'"{text[:60]}…"'


def text(cell: str) -> str:
    return cell.replace("\0", "")  # PostgreSQL cannot store it


def label(cell: str) -> str:
    if len(cell) > LONGEST_NAME:
        raise ValueError(f"{quoted(cell)} is longer than {LONGEST_NAME} characters")
    if "\0" in cell:
        raise ValueError("holds a NUL character")
    return cell


def name(cell: str) -> str:
    if not cell:
        raise ValueError("is empty")
    return label(cell)


def tags(cell: str) -> tuple[str, ...]:
    return tuple(label(tag.strip()) for tag in cell.split(";") if tag.strip())


def optional_time(zone: ZoneInfo, cell: str) -> float | None:
    if cell[4:17:3] in ("--T::", "-- ::"):  # as machines write it, which is nearly every cell
        try:
            if 0 <= (moment := moment_of(datetime.fromisoformat(cell), zone)) < LATEST_TIME:
                return moment
        except ValueError, OverflowError:
            pass
    if cell.lower() in _NO_VALUE:
        return None
    moment = float(cell) if _EPOCH_SECONDS.fullmatch(cell) else _written_time(zone, cell)
    if not 0 <= moment < LATEST_TIME:
        raise ValueError(f"{quoted(cell)} is not between 1970 and 2200")
    return moment


def _written_time(zone: ZoneInfo, cell: str) -> float:
    year_first = cell
    if named := _MONTH_NAMED.match(cell):
        year_first = f"{named[4]}-{_MONTHS.index(named[2].lower()) + 1}-{named[1] or named[3]}{cell[named.end() :]}"
    parts = _YEAR_FIRST.fullmatch(year_first)
    if not parts:
        fault = "is ambiguous, as its day and month could be either way round"
        raise ValueError(
            f"{quoted(cell)} {fault if _YEAR_LAST.match(cell) else 'is not a time'}: "
            "write the year first, as in 2027-03-01 08:00:00 or 2027-03-01T08:00:00+08:00"
        )
    year, month, day, hour, minute, second = (int(part or 0) for part in parts.groups()[:6])
    fraction, half, offset = ((part or "").upper() for part in parts.groups()[6:])
    if half and hour <= 12:
        hour = hour % 12 + 12 * (half == "P")
    offset = "Z" if offset.isalpha() else offset
    try:
        written = f"{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{fraction}{offset}"
        return moment_of(datetime.fromisoformat(written), zone)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{quoted(cell)} is not a time: {error}") from None


def time(zone: ZoneInfo, cell: str) -> float:
    moment = optional_time(zone, cell)
    if moment is None:
        raise ValueError("is empty")
    return moment


def optional_number(cell: str) -> float | None:
    if cell.lower() in _NO_VALUE:
        return None
    if _THOUSANDS_OR_DECIMALS.fullmatch(cell):
        raise ValueError(f"{quoted(cell)} is ambiguous: write {cell.replace(',', '')} or {cell.replace(',', '.')}")
    if not _NUMBER.fullmatch(cell) or not isfinite(number := float(cell.replace(",", "."))):
        raise ValueError(f"{quoted(cell)} is not a number")
    return number


def amount(cell: str) -> float:
    number = optional_number(cell)
    if number is None or number < 0:
        raise ValueError("is empty" if number is None else f"{quoted(cell)} is below zero")
    return number


def _whole(cell: str, default: int) -> int:
    number = optional_number(cell)
    if number is None:
        return default
    if not number.is_integer() or abs(number) >= 2**31:
        raise ValueError(f"{quoted(cell)} is not a whole number of at most nine digits")
    return int(number)


def priority(cell: str) -> int:
    return _whole(cell, 1)


def map_index(cell: str) -> int:
    return max(0, _whole(cell, 0))  # Airflow writes -1 for a task that is not mapped


def offset(cell: str) -> int:
    if (number := _whole(cell, 0)) not in (0, -1):
        raise ValueError(f"{quoted(cell)} is neither 0 nor -1 (the upstream's previous instance)")
    return number


def choice[T](words: Mapping[str, T], listed: str, cell: str) -> T:
    word = re.sub(r"[- ]", "_", cell.lower())
    if cell.lower() in _NO_VALUE:
        word = ""
    if word not in words:
        raise ValueError(f"{quoted(cell)} is not {listed}{nearest(word[:60], words)}")
    return words[word]


def outcome(cell: str) -> Status | None:
    return choice(_OUTCOMES, "succeeded, failed, retrying, skipped, frozen or empty", cell)


def never_ran(cell: str) -> bool:
    """Airflow gives such a task a start and an end, though it only waits."""
    return cell.lower() == "upstream_failed"


def between_tries(cell: str) -> bool:
    """Until such a task starts again, Airflow leaves it the start and the end of its last try."""
    return cell.lower() in ("scheduled", "queued", "up_for_reschedule", "restarting")


def instance_type(cell: str) -> InstanceType:
    return choice(_TYPES, "periodic, backfill or manual", cell)


def kind(cell: str) -> Literal["batch", "realtime"]:
    return choice(_KINDS, "batch or realtime", cell)


def flag(cell: str) -> bool:
    return choice(_FLAGS, "true or false", cell)
