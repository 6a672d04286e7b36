"""The user's statements, whose `:name` parameters are always bound, never pasted in."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self

from rules.words import nearest

TARGET_PARAMETERS = ("node", "workflow", "scheduled_at", "run", "instance_type", "map_index", "started_at", "value")

_TOKEN = re.compile(
    r"""
      \b[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | (?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)
    | (?P<comment>--[^\n]* | /\*.*?\*/)
    | (?<![:\w\])]):(?P<name>[^\W\d]\w*)
    | (?<!\w)(?P<number>\$\d+)
    """,
    re.VERBOSE | re.DOTALL,
)


class Statement(NamedTuple):
    text: str  # with $1, $2 and so on, and fit to be a subquery
    parameters: tuple[str, ...]

    @classmethod
    def parse(cls, text: str, allowed: Sequence[str] = ()) -> Self:
        """Raises ValueError."""
        used: list[str] = []
        offered = f"it may use {', '.join(f':{name}' for name in allowed)}" if allowed else "it takes no parameters"

        def number(token: re.Match[str]) -> str:
            if token["number"]:
                raise ValueError(f"parameters go by name, not as {token['number']}: {offered}")
            if not (name := token["name"]):
                return " " if token["comment"] else token[0]
            if name not in allowed:
                raise ValueError(f"there is no parameter :{name}: {offered}{nearest(name, allowed)}")
            if name not in used:
                used.append(name)
            return f"${used.index(name) + 1}"

        numbered = _TOKEN.sub(number, text).strip().rstrip("; \t\r\n")
        if not numbered:
            raise ValueError("is empty")
        return cls(numbered, tuple(used))
