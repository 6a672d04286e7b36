"""The top level of the config."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, SecretStr, ValidationInfo, field_validator

from monitor.address import DEFAULT_NAME
from monitor.automation import AutomationSettings
from monitor.sources import KINDS as SOURCES
from monitor.sources.base import SourceSettings
from monitor.web.settings import WebSettings
from notifiers.channels import KINDS as CHANNELS
from notifiers.channels.base import ChannelSettings
from notifiers.people import PersonSettings
from notifiers.policy.directory import Directory
from notifiers.policy.terms import Terms
from notifiers.shifts import ShiftSettings
from rules import health, scans, triggers
from rules.baseline.settings import BaselineSettings
from rules.model import DAY, WATCH_WINDOW, Edge
from rules.scans import ScanSettings
from rules.settings import ConfigPath, Duration, Name, PositiveDuration, QuietRouting, Routing, Settings, Zone
from rules.triggers.base import Rule
from rules.words import nearest
lazy from monitor.config.advice import warnings

BASELINE_KINDS = ("at_risk", "late", "empty")
EVENT_KINDS = ("event_error", "event_frozen", "event_slow")


def chosen_by(key: str, kinds: Mapping[str, str]) -> BeforeValidator:
    """Validate a table with the model that one of its keys names."""

    def validate(table: object, info: ValidationInfo) -> object:
        if not isinstance(table, dict):
            return table
        if key not in table:
            raise ValueError(f"`{key}` is missing: it is one of {', '.join(kinds)}")
        if (kind := str(table[key])) not in kinds:
            raise ValueError(f'unknown {key} "{kind}"{nearest(kind, kinds) or ": it is one of " + ", ".join(kinds)}')
        return resolve_name(kinds[kind]).model_validate(table, context=info.context)

    return BeforeValidator(validate)


class Dependency(Settings):
    """An edge that the source cannot see. It replaces the source's own between the same nodes."""

    upstream: Name
    downstream: Name
    offset: Literal[0, -1] = 0
    """-1: it waits for the upstream's previous instance."""
    lag: Duration | None = None
    """It waits for the upstream's latest instance scheduled at least this much earlier."""

    @property
    def edge(self) -> Edge:
        return Edge(self.upstream, self.downstream, self.offset, self.lag)


class Config(Settings):
    name: Name = DEFAULT_NAME
    """Configs that share a database are told apart by it."""
    timezone: Zone = ZoneInfo("UTC")
    """Decides days and clock times. Set it to the scheduler's."""
    poll_interval: PositiveDuration = 5
    database: SecretStr | None = None
    """A `postgresql://` URL. Left out: an embedded PostgreSQL under `data_dir`."""
    data_dir: Annotated[ConfigPath, AfterValidator(Path.absolute)] | None = None
    retention: Duration = 90 * DAY
    """How long history and alerts are kept."""
    heartbeat_url: SecretStr | None = None
    """Pinged only while polling, evaluating and delivering are all healthy."""
    web: WebSettings = Field(default_factory=WebSettings)
    sources: tuple[Annotated[SourceSettings, chosen_by("kind", SOURCES)], ...] = ()
    channels: dict[Name, Annotated[ChannelSettings, chosen_by("kind", CHANNELS)]] = Field(
        default_factory=dict, validate_default=True
    )
    people: dict[Name, PersonSettings] = Field(default_factory=dict)
    shifts: dict[Name, ShiftSettings] = Field(default_factory=dict)
    defaults: Routing = Field(default_factory=Routing)
    rules: tuple[Annotated[Rule, chosen_by("trigger", triggers.KINDS)], ...] = ()
    baselines: tuple[BaselineSettings, ...] = ()
    scans: ScanSettings = Field(default_factory=ScanSettings)
    automations: tuple[AutomationSettings, ...] = ()
    dependencies: tuple[Dependency, ...] = ()

    _path: Path = PrivateAttr(Path("dawnwatch.toml"))

    @field_validator("channels", mode="before")
    @classmethod
    def _the_log_at_least(cls, tables: object) -> object:
        return tables or {"log": {"kind": "log"}}

    @field_validator("retention")
    @classmethod
    def _outlasts_the_window(cls, seconds: float) -> float:
        if seconds < 7 * DAY:
            raise ValueError('must be at least "7d": a restart needs the last few days')
        return seconds

    @field_validator("database")
    @classmethod
    def _is_postgresql(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("postgresql://", "postgres://")):
            raise ValueError("must start with postgresql://")
        return url

    @field_validator("heartbeat_url")
    @classmethod
    def _is_http(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("http://", "https://")):
            raise ValueError("must start with http:// or https://")
        return url

    @property
    def path(self) -> Path:
        return self._path

    @property
    def longest_deadline(self) -> float:
        """How long after its instance a deadline can fall."""
        return max([WATCH_WINDOW, *(getattr(watch, "within", None) or 0 for watch in (*self.rules, *self.baselines))])

    def terms(self) -> dict[str, Terms]:
        """By the rule that alerts carry."""
        zone = self.timezone
        return {watch.name: Terms.of(watch, self.defaults, zone) for watch in (*self.rules, *self.baselines)} | {
            scans.RULE: Terms.of(self.scans, self.defaults, zone, once_a_scan=True),
            health.RULE: Terms.of(QuietRouting(), self.defaults, zone),
        }

    def directory(self) -> Directory:
        methods = {name: channel.method for name, channel in self.channels.items()}
        return Directory(methods, self.people, self.shifts, self.defaults.notify or (), self.timezone)

    def can_raise(self, rule: str, kind: str) -> bool:
        return rule == health.RULE or kind in self._kinds.get(rule, ())

    def warnings(self, now: float | None = None) -> list[str]:
        """What is allowed, but is probably not meant. Shifts are looked at only with `now`."""
        return list(warnings(self, now))

    @cached_property
    def _kinds(self) -> dict[str, tuple[str, ...]]:
        kinds: dict[str, tuple[str, ...]] = {rule.name: (rule.trigger,) for rule in self.rules}
        kinds |= {each.name: BASELINE_KINDS + (EVENT_KINDS if each.events else ()) for each in self.baselines}
        return kinds | {scans.RULE: ("isolated", "loop") if self.scans.enabled else ()}
