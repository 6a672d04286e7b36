"""A `[[sources]]` entry of kind `airflow`."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, PlainValidator, SecretStr, WithJsonSchema, model_validator

from monitor.sources.base import Context, Source, SourceSettings
from rules.calendar import parse_schedule
from rules.model import MINUTE, Schedule
from rules.settings import ConfigPath, Name, PositiveDuration
lazy from monitor.sources.airflow.source import AirflowSource


def _address(text: str) -> str:
    parts = urlsplit(text.strip())
    if parts.username is not None:
        raise ValueError("must not hold an account: give it as `username` and `password`")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.query or parts.fragment:
        raise ValueError('must be the address of Airflow\'s front page, as in "http://localhost:8080"')
    return re.sub(r"(/api/v[12]|/home)?/*$", "", parts.geturl())


def _schedule(text: object) -> Schedule:
    if (schedule := parse_schedule(str(text))) is None:
        raise ValueError('must give times, as in "0 2 * * *"')
    return schedule


Address = Annotated[str, AfterValidator(_address)]


class AirflowSettings(SourceSettings):
    """Apache Airflow 3 or 2.11; which one is found out."""

    kind: Literal["airflow"] = "airflow"
    url: Address
    username: str | None = None
    password: SecretStr | None = None
    token: SecretStr | None = None
    """A ready bearer token, in place of an account."""
    token_file: ConfigPath | None = None
    """A file that holds a bearer token, and that something else renews. It is read at each poll."""
    ca_file: ConfigPath | None = None
    """Certificates to trust, in PEM form, in place of the system's."""
    public_url: Address | None = None
    """Where people open Airflow, for links to logs. Left out: `url`."""
    workspace: str = ""
    """The workspace of its nodes. Left out: each DAG's bundle."""
    timeout: PositiveDuration = 30
    """For one request."""
    graph_interval: PositiveDuration = 5 * MINUTE
    """How often each DAG's tasks are read again when nothing hints at a change."""
    expected: dict[Name, Annotated[Schedule, PlainValidator(_schedule), WithJsonSchema({"type": "string"})]] = Field(
        default_factory=dict
    )
    """By DAG: a cron for one that assets, another DAG or the API trigger. A run is expected from each of its times."""

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("`username` and `password` go together")
        if sum(way is not None for way in (self.username, self.token, self.token_file)) > 1:
            raise ValueError("give one of `username` with `password`, `token` and `token_file`")
        return self

    def open(self, context: Context) -> Source:
        return AirflowSource(self, context)
