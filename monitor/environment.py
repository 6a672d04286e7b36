"""The variables that a config reads: the environment's, and those of the env file beside it. It imports little."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from io import StringIO
from pathlib import Path

lazy from dotenv.parser import parse_stream

from monitor.errors import UserError

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)\}")


def env_file_of(config_path: Path) -> Path:
    """Each config has its own, so that another program's `.env` is never taken for it."""
    return config_path.parent / f"{config_path.name.removesuffix('.toml')}.env"


def variables_of(config_path: Path, *, needs_secrets: bool = True) -> dict[str, str]:
    """The environment wins, and is left as it is: a job that `exec` runs must not inherit the daemon's secrets.

    A command that needs no secret goes on without a file that is another user's.
    """
    path, saved = env_file_of(config_path), {}
    try:
        with suppress(FileNotFoundError, NotADirectoryError, *(() if needs_secrets else [PermissionError])):
            saved = _parsed(path, path.read_text("utf-8-sig"))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise not_utf8(path, error) from None
    return saved | {name: value for name, value in os.environ.items() if value or name not in saved}


def expanded(text: str, variables: Mapping[str, str], config_path: Path) -> str:
    """`${NAME}` becomes its value, and `$${NAME}` stays as `${NAME}`. Raises UserError."""

    def value(reference: re.Match[str]) -> str:
        is_escaped, name = reference.groups()
        if is_escaped:
            return reference[0][1:]
        if name not in variables:
            raise UserError(
                f"the environment variable {name} is not set: export it, or put it in {env_file_of(config_path)}"
            )
        return variables[name]

    return _VARIABLE.sub(value, text)


def not_utf8(path: Path, error: UnicodeDecodeError) -> UserError:
    line = error.object.count(b"\n", 0, error.start) + 1
    return UserError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8")


def _parsed(path: Path, text: str) -> dict[str, str]:
    """`dotenv_values` would skip a bad line, and expand a `${` in a password."""
    saved = {}
    for key, value, (source, start), is_bad in parse_stream(StringIO(text)):
        if is_bad or (key and value is None):  # the line is never quoted: it may hold a secret
            line = start + source.removesuffix(source.lstrip()).count("\n")
            raise UserError(f"{path}, line {line}: write it as NAME='value'")
        if key and value is not None:
            saved[key] = value
    return saved
