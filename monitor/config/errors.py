"""Saying what is wrong with a config: the file, the line, the entry and the cause."""

import re
import tomllib
from bisect import bisect_left
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from monitor.config.references import Fault, Place
from monitor.errors import UserError
from rules.words import nearest

_MOST_SHOWN = 10
_LONGEST_VALUE = 300  # in lines, when looking for where one ends
_PLAIN = {
    "missing": "is missing",
    "tuple_type": 'must be a list, as in ["a", "b"]',
    "dict_type": "must be a table",
    "model_type": "must be a table",
    "too_short": "must not be empty",
    "string_too_short": "must not be empty",
    "string_type": "must be text, in quotes",
    "float_type": "must be a number, without quotes",
    "int_type": "must be a whole number, without quotes",
}
# What the line at which TOML gave up looks like, and what to do. The line is never quoted: it may hold a secret.
_SLIPS = {
    r"^[^\"']*[“”‘’]": 'use straight quotes, as in "text"',
    r"^[^\"'#]*[\xa0\u3000]": "the line has a no-break or full-width space; type an ordinary one",
    r"\r(?!$)": "save the file with LF or CRLF line ends",
    r'=\s*"[^"]*\\[^"\\nt]': "text with a backslash goes in single quotes, as in 'C:\\data'",
    r"^\s*[\w.-]+\s*=\s*(?!true\b|false\b)(\d+[a-z:]|[A-Za-z$])": 'put the value in quotes, as in "30m" or "08:00"',
}


def syntax_error(path: Path, text: str, error: Exception) -> UserError:
    message = f"{path}: this is not valid TOML: {error}"
    if where := re.search(r"at line (\d+)", str(error)):
        line = text.split("\n")[int(where[1]) - 1]
        message += next((f": {advice}" for slip, advice in _SLIPS.items() if re.search(slip, line)), "")
    return UserError(message)


def faults_of(error: ValidationError) -> list[Fault]:
    faults: list[Fault] = []
    for each in error.errors(include_url=False):
        place, context = tuple(step for step in each["loc"] if step != "[key]"), each.get("ctx", {})
        if each["type"] == "too_short" and any(other[: len(place)] == place for other, _ in faults):
            continue  # only because its wrong items were left out
        if each["type"] == "literal_error":
            choices = re.findall(r"'([^']*)'", context["expected"])
            hint = nearest(str(each["input"]), choices) or f": it is one of {context['expected']}"
            faults.append((place, f'"{each["input"]}" is not allowed{hint}'))
        elif each["type"] == "unknown_key":
            faults.append(((*place, context["key"]), each["msg"]))
        else:
            text = each["msg"].removeprefix("Value error, ").replace("Input should", "must", 1)
            faults.append((place, _PLAIN.get(each["type"], text)))
    return faults


def config_error(
    path: Path, text: str, tables: dict[str, Any], faults: list[Fault], overridden: Collection[str]
) -> UserError:
    lines, messages = text.split("\n"), []
    for place, cause in faults[:_MOST_SHOWN]:
        if place and place[0] in overridden:
            messages.append(f"DAWNWATCH_{str(place[0]).upper()}: {cause}")
        else:
            written = place[: len(_values_along(tables, place))]
            where = f"{path}, line {_line_of(lines, written)}" if written else str(path)
            messages.append(": ".join(filter(None, (where, _entry(tables, place), cause))))
    if len(faults) > _MOST_SHOWN:
        messages.append(f"and {len(faults) - _MOST_SHOWN} more")
    return UserError("\n       ".join(messages))


def _values_along(value: Any, place: Place) -> list[Any]:
    """As far as the place exists."""
    values = []
    with suppress(LookupError, TypeError):
        for step in place:
            if isinstance(value, str):
                break
            values.append(value := value[step])
    return values


def _entry(tables: dict[str, Any], place: Place) -> str:
    """As in `rules "nightly", by` or `channels.ops.url`."""
    values, entry = _values_along(tables, place), ""
    for depth, step in enumerate(place):
        value = values[depth] if depth < len(values) else None
        if isinstance(step, str):
            entry += step if not entry or entry.endswith(" ") else f".{step}"
        elif isinstance(value, dict):
            entry += f' "{value["name"]}", ' if "name" in value else f" no. {step + 1}, "
    return entry.rstrip(", ")


def _line_of(lines: list[str], place: Place) -> int:
    """tomllib keeps no positions, so this finds the shortest start of the file that holds the place."""

    def is_written_by(count: int) -> bool:
        for end in range(count, min(len(lines), count + _LONGEST_VALUE) + 1):
            with suppress(tomllib.TOMLDecodeError):  # cut inside a value
                return len(_values_along(tomllib.loads("\n".join(lines[:end]) + "\n"), place)) == len(place)
        return True

    return bisect_left(range(len(lines)), True, key=is_written_by)
