"""From a TOML file and the environment to a Config, or to one error that lists what is wrong."""

import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from monitor.config import references
from monitor.config.errors import config_error, faults_of, syntax_error
from monitor.config.model import Config
from monitor.config.references import Fault, Place
from monitor.environment import expanded, not_utf8, variables_of
from monitor.errors import UserError
from monitor.sources.base import SourceSettings
lazy from monitor.config.overrides import overrides_in

LARGEST_FILE = 4 * 2**20


def load_config(path: Path, *, offline: bool = False) -> Config:
    """`offline` is for work on a recording: what is only needed to connect is not read, so no secret need be set."""
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
        if len(content) > LARGEST_FILE:
            raise UserError(f"{path}: a config may be at most {LARGEST_FILE // 2**20} MB")
        text = content.decode("utf-8-sig")
    except FileNotFoundError:
        raise UserError(f"{path}: no such file. Name one with --config, or write one with `dawnwatch init`") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise not_utf8(path, error) from None
    return parse_config(text, path, variables_of(path, needs_secrets=not offline), offline=offline)


def parse_config(
    text: str, path: Path = Path("dawnwatch.toml"), variables: Mapping[str, str] = os.environ, *, offline: bool = False
) -> Config:
    try:
        tables = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise syntax_error(path, text, error) from None
    overrides = _overrides(variables)
    if "web" in overrides and isinstance(tables.get("web"), dict):
        overrides["web"] = tables["web"] | overrides["web"]
    given = _disconnected(tables | overrides) if offline else tables | overrides
    faults: list[Fault] = []
    given = _with_variables(given, (), lambda value: expanded(value, variables, path), faults)
    try:
        if not faults:
            config = Config.model_validate(given, context={"folder": path.absolute().parent})
            config._path = path
            if not (faults := list(references.faults(config))):
                return config
    except ValidationError as error:
        faults = faults_of(error)
    raise config_error(path, text, tables, faults, overridden=overrides.keys() - {"web"})


def _overrides(variables: Mapping[str, str]) -> dict[str, Any]:
    if not any(name.upper().startswith("DAWNWATCH_") for name in variables):
        return {}

    return overrides_in(variables)


def _with_variables(value: Any, place: Place, expand: Callable[[str], str], faults: list[Fault]) -> Any:
    if isinstance(value, dict):
        return {key: _with_variables(item, (*place, key), expand, faults) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_variables(item, (*place, position), expand, faults) for position, item in enumerate(value)]
    try:
        return expand(value) if isinstance(value, str) else value
    except UserError as error:
        faults.append((place, str(error)))
        return value


def _disconnected(tables: dict[str, Any]) -> dict[str, Any]:
    """Every channel becomes a log, and every source a bare name."""
    kept = {key: value for key, value in tables.items() if key not in ("database", "data_dir", "heartbeat_url", "web")}
    if isinstance(channels := tables.get("channels"), dict):
        kept["channels"] = {
            name: {key: table[key] for key in ("method", "language", "template") if key in table} | {"kind": "log"}
            if isinstance(table, dict)
            else table
            for name, table in channels.items()
        }
    if isinstance(sources := tables.get("sources"), list):
        names = (table["name"] for table in sources if isinstance(table, dict) and "name" in table)
        kept["sources"] = [SourceSettings.model_construct(name=str(name), kind="recording") for name in names]
    return kept
