"""A user's own wording, in Jinja's sandbox. Jinja is imported only when a channel has a template."""

from collections.abc import Mapping
from typing import Any

lazy from jinja2 import TemplateSyntaxError, meta

from notifiers.wording.text import one_line
from rules.words import nearest
lazy from notifiers.wording.sandbox import SANDBOX, compiled, generate

VARIABLES = (
    *("title", "text", "state", "id", "at", "channel", "people"),
    *("alerts", "causes", "alert_count", "cause_count", "ack_url", "undelivered_to"),
)
_LONGEST_OUTPUT = 20_000
_LONGEST_VALUE = 1000


class Lines(str):
    """Text whose line breaks are Dawnwatch's own. Any other value is put on one line."""


def checked_template(source: str) -> str:
    if not source.strip():
        raise ValueError("is empty: leave it out for the built-in wording")
    try:
        compiled(source)
        unknown = meta.find_undeclared_variables(SANDBOX.parse(source)) - set(VARIABLES)
    except TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno}: {error.message}") from None
    if unknown:
        variable = min(unknown)
        hint = nearest(variable, VARIABLES) or f"; it has {', '.join(VARIABLES)}"
        raise ValueError(f'a template has no variable "{variable}"{hint}')
    return source


def render(source: str, variables: Mapping[str, Any]) -> str:
    """Raises whatever the template does."""
    output = ""
    for piece in generate(source, _flattened(variables)):
        output += piece
        if len(output) > _LONGEST_OUTPUT:
            return output[:_LONGEST_OUTPUT].strip() + "…"
    if not output.strip():
        raise ValueError("it came to nothing")
    return output.strip()


def _flattened(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _flattened(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_flattened(each) for each in value]
    return one_line(value, _LONGEST_VALUE) if type(value) is str else value
