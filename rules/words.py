"""Durations and spellings as people write them. The module is light, since every command imports it."""

import re
from difflib import get_close_matches
from typing import Any

from rules.model import DAY, HOUR, MINUTE

LONGEST_DURATION = 3650 * DAY
_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1}
_DURATION = re.compile("".join(rf"(?:([0-9]{{1,9}}(?:\.[0-9]+)?) ?{unit} ?)?" for unit in _UNITS))


def nearest(word: str, choices: Any) -> str:
    """A hint to append to an error: the closest valid spelling, if any is close."""
    spellings = {str(choice).lower(): str(choice) for choice in choices}
    close = get_close_matches(word.lower(), spellings, n=1)
    return f'; did you mean "{spellings[close[0]]}"?' if close else ""


def parse_duration(value: object) -> float:
    text = str(value).strip().lower()
    if text == "0":
        return 0.0
    parts = _DURATION.fullmatch(text)
    if not text or not parts:
        hint = f'"{text}s", "{text}m" or "{text}h"' if text.isdigit() else '"90s", "30m", "1h30m" or "7d"'
        raise ValueError(f'"{value}" is not a duration: give it a unit, as in {hint}')
    seconds = sum(float(count or 0) * size for count, size in zip(parts.groups(), _UNITS.values(), strict=True))
    if seconds > LONGEST_DURATION:
        raise ValueError(f'"{value}" is longer than ten years')
    return seconds


def format_duration(seconds: float) -> str:
    """The two largest units, as in "1h30m"."""
    left, parts = round(abs(seconds)), list[str]()
    for unit, size in _UNITS.items():
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return "".join(parts[:2]) or "0s"
