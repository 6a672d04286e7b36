"""The value types of the config, and the keys that rules, baselines and scans share."""

import re
from datetime import date, time
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args
from zoneinfo import ZoneInfo, available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from rules.model import DAY, HOUR, MINUTE, InstanceType
from rules.words import nearest, parse_duration

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
Method = Literal["chat", "email", "sms", "phone"]
TypeName = Literal["periodic", "backfill", "manual"]
WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)

_CLOCK = re.compile(r"([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9]))?")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_QUIET = re.compile(r"(?:([a-z][a-z, -]*) +)?([0-9:]+) *- *([0-9:]+)")


def parse_clock(value: object, latest: int = 48 * HOUR - 1) -> int:
    """Seconds on the wall clock from midnight."""
    parts = _CLOCK.fullmatch(value.isoformat("seconds") if isinstance(value, time) else str(value).strip())
    if parts:
        hour, minute, second = (int(part or 0) for part in parts.groups())
        if (seconds := hour * HOUR + minute * MINUTE + second) <= latest:
            return seconds
    raise ValueError(f'"{value}" is not a clock time: write "HH:MM", from 00:00 to {format_clock(latest)}')


def format_clock(seconds: float) -> str:
    return f"{int(seconds // HOUR):02}:{int(seconds % HOUR // MINUTE):02}"


def parse_zone(value: object) -> ZoneInfo:
    if isinstance(value, ZoneInfo):
        return value
    name = str(value).strip()
    try:
        if name != "localtime":  # the host's zone never matters
            return ZoneInfo(name)
    except KeyError, ValueError, OSError:
        pass
    hint = nearest(name, available_timezones()) or ', such as "Asia/Shanghai"'
    raise ValueError(f'"{name}" is not an IANA time zone{hint}')


class QuietSpan(NamedTuple):
    weekdays: tuple[int, ...]  # the days it starts on; Monday is 0
    start: int
    end: int  # past 24:00 when it crosses midnight


def parse_quiet_span(value: object) -> QuietSpan:
    parts = _QUIET.fullmatch(str(value).strip().lower())
    if not parts:
        raise ValueError(f'"{value}" is not a span of quiet hours: write "23:00-07:00" or "sat,sun 00:00-24:00"')
    start, end = parse_clock(parts[2], DAY - 1), parse_clock(parts[3], DAY)
    if start == end:
        raise ValueError(f'"{value}" starts as it ends: write "00:00-24:00" for a whole day')
    weekdays: list[int] = []
    for names in (parts[1] or "mon-sun").split(","):
        first, _, last = names.partition("-")
        since, until = _weekday(first), _weekday(last or first)
        weekdays += [(since + step) % 7 for step in range((until - since) % 7 + 1)]
    return QuietSpan(tuple(sorted(set(weekdays))), start, end if end > start else end + DAY)


def _weekday(name: str) -> int:
    if name.strip() not in WEEKDAYS:
        raise ValueError(f'"{name.strip()}" is not a weekday{nearest(name, WEEKDAYS)}')
    return WEEKDAYS.index(name.strip())


def _positive(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("must be longer than zero")
    return seconds


def _printable(name: str) -> str:
    if _CONTROL.search(name):
        raise ValueError("a name must not hold a line break or another control character")
    return name


def _recipient(text: str) -> str:
    kind, _, name = text.partition(":")
    if text != "owner" and not (kind in ("shift", "person", "channel") and name):
        raise ValueError(f'"{text}" is not a recipient: write "owner", "shift:NAME", "person:NAME" or "channel:NAME"')
    return text


def _max_alerts(value: object) -> object:
    if value != "until_ack" and not (type(value) is int and value >= 1):
        raise ValueError(f'"{value}" is neither a number from 1 nor "until_ack"')
    return value


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ".")) / path.expanduser()


def _text_schema(*examples: str) -> WithJsonSchema:
    return WithJsonSchema({"type": "string", "examples": list(examples)})


Duration = Annotated[float, BeforeValidator(parse_duration), _text_schema("90s", "30m", "1h30m", "7d")]
PositiveDuration = Annotated[Duration, AfterValidator(_positive)]
Deadline = Annotated[int, BeforeValidator(lambda value: parse_clock(value)), _text_schema("08:00", "25:30")]
ClockTime = Annotated[int, BeforeValidator(lambda value: parse_clock(value, DAY - 1)), _text_schema("09:00")]
Cycles = Annotated[dict[Annotated[int, Field(ge=1)], Deadline], Field(min_length=1)]
Zone = Annotated[ZoneInfo, PlainValidator(parse_zone), PlainSerializer(str), _text_schema("Asia/Shanghai")]
Quiet = Annotated[QuietSpan, PlainValidator(parse_quiet_span), PlainSerializer(list), _text_schema("23:00-07:00")]
Name = Annotated[str, Field(min_length=1, max_length=250), AfterValidator(_printable)]
ConfigPath = Annotated[Path, AfterValidator(_beside_config)]  # a relative one starts at the config file
Patterns = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], Field(min_length=1)]
Recipients = Annotated[tuple[Annotated[str, AfterValidator(_recipient)], ...], Field(min_length=1)]
MaxAlerts = Annotated[int | Literal["until_ack"], BeforeValidator(_max_alerts)]


class Settings(BaseModel):
    """A table of the config. Durations and clock times are given as text, and held as seconds."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, table: Any) -> Any:
        if isinstance(table, dict) and (unknown := table.keys() - _keys_of(cls)):
            key = min(unknown)
            hint = nearest(key, _keys_of(cls) - table.keys())
            raise PydanticCustomError("unknown_key", "unknown key{hint}", {"key": key, "hint": hint})
        return table


@cache
def _keys_of(model: type[BaseModel]) -> set[str]:
    return {field.alias or name for name, field in model.model_fields.items()}


class Selector(Settings):
    """Picks the nodes that match every key given. Each key lists names, or patterns with `*` and `?`."""

    nodes: Patterns | None = None
    workflows: Patterns | None = None
    workspaces: Patterns | None = None
    owners: Patterns | None = None
    tags: Patterns | None = None
    sources: Patterns | None = None
    exclude: tuple[str, ...] = ()
    """Node patterns to leave out."""


class Routing(Settings):
    """Who is told and how often. What is left out comes from `[defaults]`."""

    notify: Recipients | None = None
    via: Annotated[tuple[Method, ...], Field(min_length=1)] | None = None
    max_alerts: MaxAlerts | None = None
    min_interval: PositiveDuration | None = None
    group_interval: Duration | None = None
    send_resolved: bool | None = None
    runbook: Annotated[str, Field(pattern=r"^https?://\S+$")] | None = None
    """A link that every message carries."""


class QuietRouting(Routing):
    quiet_hours: tuple[Quiet, ...] = ()
    timezone: Zone | None = None
    """The zone in which its clock times are read. Left out: the top-level one."""


class Watch(Selector, QuietRouting):
    """What a rule and a baseline have in common."""

    name: Name
    instance_types: Annotated[tuple[TypeName, ...], Field(min_length=1)] = ("periodic",)
    days: Annotated[tuple[Weekday, ...], Field(min_length=1)] = WEEKDAYS
    except_dates: tuple[date, ...] = ()

    @cached_property
    def types(self) -> frozenset[InstanceType]:
        return frozenset(InstanceType[name.upper()] for name in self.instance_types)

    def watches_day(self, day: int) -> bool:
        if WEEKDAYS[(day - 1) % 7] not in self.days:
            return False
        return not self.except_dates or date.fromordinal(day) not in self.except_dates
