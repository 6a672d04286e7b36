"""The settings that `DAWNWATCH_*` variables replace, as in `DAWNWATCH_DATABASE` or `DAWNWATCH_WEB__LISTEN`."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from monitor.errors import UserError


class _Overrides(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DAWNWATCH_", env_nested_delimiter="__", env_ignore_empty=True)

    name: str | None = None
    timezone: str | None = None
    poll_interval: str | None = None
    database: str | None = None
    data_dir: str | None = None
    retention: str | None = None
    heartbeat_url: str | None = None
    web: dict[str, Any] | None = None


def overrides_in(variables: Mapping[str, str]) -> dict[str, Any]:
    source = EnvSettingsSource(_Overrides)
    source.env_vars = {name.lower(): value for name, value in variables.items() if value}
    try:
        return _Overrides(**source()).model_dump(exclude_none=True)
    except SettingsError, ValidationError:
        raise UserError("DAWNWATCH_WEB is not a table: set one key at a time, as in DAWNWATCH_WEB__LISTEN") from None
