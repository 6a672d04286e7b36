"""Jobs and schedulers that report for themselves, over HTTP."""

from collections import Counter
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, SecretStr, field_validator

from monitor.sources.base import Context, Source, SourceSettings
from rules.calendar import parse_schedule
from rules.model import Node
from rules.settings import Name, Settings, Zone
lazy from monitor.sources.push.source import PushSource

SHORTEST_TOKEN = 16


def _schedule(text: str) -> str:
    parse_schedule(text)
    return text


class NodeSettings(Settings):
    """A job that is expected. With a schedule, it is late even if it never reports."""

    name: Name
    schedule: Annotated[str, AfterValidator(_schedule)] = ""
    """Five-field cron, or a preset such as "@daily"."""
    timezone: Zone | None = None
    """The schedule's zone. Left out: the top-level one."""
    workspace: str = ""
    workflow: str = ""
    owner: str = ""
    tags: tuple[str, ...] = ()
    resource_group: str = ""
    priority: Annotated[int, Field(gt=-(2**31), lt=2**31)] = 1
    kind: Literal["batch", "realtime"] = "batch"

    def node(self) -> Node:
        schedule = parse_schedule(self.schedule, self.timezone.key if self.timezone else "")
        return Node(**self.model_dump(exclude={"schedule", "timezone"}), schedule=schedule)


class PushSettings(SourceSettings):
    kind: Literal["push"]
    token: SecretStr
    """Senders give it as `Authorization: Bearer TOKEN`."""
    nodes: tuple[NodeSettings, ...] = ()

    @field_validator("token")
    @classmethod
    def _is_hard_to_guess(cls, token: SecretStr) -> SecretStr:
        if len(token.get_secret_value().strip()) < SHORTEST_TOKEN:
            raise ValueError(f"must have at least {SHORTEST_TOKEN} characters: `openssl rand -hex 16` makes one")
        return token

    @field_validator("nodes")
    @classmethod
    def _are_distinct(cls, nodes: tuple[NodeSettings, ...]) -> tuple[NodeSettings, ...]:
        for name, count in Counter(node.name for node in nodes).items():
            if count > 1:
                raise ValueError(f'"{name}" is declared twice')
        return nodes

    def open(self, context: Context) -> Source:
        return PushSource(self, context)
