"""Any scheduler that keeps its state in PostgreSQL, read through queries that the user gives."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from monitor.sources.base import Action, Context, Source, SourceSettings
from monitor.sources.sql.statements import TARGET_PARAMETERS, Statement
from rules.model import MINUTE
from rules.settings import Duration, PositiveDuration
lazy from monitor.sources.sql.source import SqlSource


def _taking(*parameters: str) -> AfterValidator:
    def check(text: str) -> str:
        Statement.parse(text, parameters)
        return text

    return AfterValidator(check)


Query = Annotated[str, _taking()]


class SqlSettings(SourceSettings):
    kind: Literal["sql"]
    url: SecretStr
    """postgresql://user:password@host/database"""
    runs: Annotated[str, _taking("since")]
    """Returns the columns of runs.csv, for the rows that were written at or after `:since`."""
    nodes: Query | None = None
    """Returns the columns of nodes.csv."""
    edges: Query | None = None
    """Returns the columns of edges.csv."""
    resources: Query | None = None
    """Returns the columns of resources.csv: each group's usage now."""
    scheduler_alive: Query | None = None
    """Returns one boolean."""
    actions: dict[Action, Annotated[str, _taking(*TARGET_PARAMETERS)]] = Field(default_factory=dict)
    """A statement for each action that the scheduler allows."""
    reach: dict[Action, str] = Field(default_factory=dict)
    """What an action really touches, shown before it is confirmed, as in "pauses the whole workflow"."""
    overlap: Duration = MINUTE
    """How far the clock that stamps the rows may be behind the database's."""
    graph_interval: PositiveDuration = MINUTE
    """How often the nodes and edges are read."""
    timeout: PositiveDuration = 30
    """The time limit of each statement."""

    @field_validator("url")
    @classmethod
    def _is_postgresql(cls, url: SecretStr) -> SecretStr:
        if not url.get_secret_value().startswith(("postgresql://", "postgres://")):
            raise ValueError('must start with "postgresql://"')
        return url

    @model_validator(mode="after")
    def _reach_is_of_actions(self) -> Self:
        if stray := sorted(self.reach.keys() - self.actions.keys()):
            raise ValueError(f'reach describes "{stray[0]}", which has no statement in actions')
        return self

    def open(self, context: Context) -> Source:
        return SqlSource(self, context)
