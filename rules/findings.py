"""What rules, baselines and scans hand to the notifiers."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import repeat

from msgspec import Struct
from msgspec.structs import astuple

from rules.model import NO_ROW, InstanceKey


class AlertKey(Struct, frozen=True, order=True, array_like=True, gc=False, cache_hash=True):
    rule: str
    kind: str
    subject: str
    scope: str = ""  # names the instance, cycle or day, where the alert concerns one


class Facts(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a message can say of a finding. Each kind fills in what it has."""

    message: str = ""  # a failure's message, or the error of a source, a workflow or the config
    attempt: int = 0  # which attempt it was, from 1
    will_retry: bool = False
    started_at: float | None = None  # overtime, event_slow: the attempt's start
    deadline: float | None = None  # uncompleted…: the deadline; a baseline's kinds: the committed time
    day: str = ""  # the date that a count is of
    value: float | None = None  # what was measured: a count, a percentage, or seconds of running
    limit: float | None = None  # what the rule allows, in the same unit
    usual: float | None = None  # event_slow: the median duration; instance_count_change: the day before's count
    total: int | None = None  # error_count, error_percent: the day's instances; scans: the stranded descendants
    names: tuple[str, ...] = ()  # loop: one cycle, in order; isolated: the missing nodes; automation: the targets
    baselines: tuple[str, ...] = ()  # those that it endangers
    p10: float | None = None
    p50: float | None = None
    p90: float | None = None
    chance: float | None = None  # of finishing after the alert time
    act_by: float | None = None  # the latest start of the key instance, or of the one to rerun
    key_path: tuple[str, ...] = ()
    delays: tuple[Delay, ...] = ()  # why a baseline is behind
    estimated: bool = False  # a node on the key path has no history
    stale: bool = False  # the source is down
    mode: str = ""  # automation: dry_run or enforce
    results: tuple[tuple[str, str], ...] = ()  # automation: each target, and terminated, skipped or refused (why)


class Delay(Struct, frozen=True, gc=False):
    node: str
    what: str  # slow, queued, failed, frozen or scheduled (later than usual)
    seconds: float  # what it has taken
    usual: float


class Finding(Struct, gc=False):
    """A statement about one alert. Making it again changes nothing, so anything may be judged again at any time.

    - With no `began_at`, nothing is wrong: an open alert ends.
    - With `began_at` alone, it is wrong now: an alert opens unless it is open.
    - With `ended_at` too, it came and went: an open alert ends; otherwise it is told as a notice, unless it has been
      told already or was over before the rule was first watched. A pure notice begins and ends at one moment.
    """

    key: AlertKey
    began_at: float | None = None  # later than all that an open alert has seen: that one ends, and another opens
    ended_at: float | None = None
    recurred_at: float | None = None  # the latest failure, where one alert spans several
    instance: InstanceKey | None = None
    row: int = NO_ROW  # the instance's, where it is at hand: it saves looking it up
    facts: Facts = Facts()
    owner: str = ""
    rerunning: bool = False  # holds reminders
    waiting_for: tuple[InstanceKey, ...] = ()  # a cycle's own unfinished instances, whose blockers are its causes
    quietly: bool = False  # the alert ends without a message
    expires_at: float | None = None  # for an alert with no instance; None: never


class Onsets(Struct, gc=False):
    """Many findings of one rule, as columns, each of which says that an instance is wrong now."""

    keys: list[AlertKey]
    began_at: list[float]
    instances: list[InstanceKey]
    rows: list[int]
    facts: list[Facts]
    owners: list[str]

    def each(self) -> Iterator[Finding]:
        keys, began_at, *rest = astuple(self)
        return map(Finding, keys, began_at, repeat(None), repeat(None), *rest, strict=False)


def instance_scope(key: InstanceKey) -> str:
    return scope_of(key.scheduled_at, key.run, key.type, key.part)


def plan_scope(key: InstanceKey) -> str:
    """That of the plan whose place the instance may have taken."""
    return scope_of(key.scheduled_at, "", key.type, 0)


@lru_cache(maxsize=8192)
def scope_of(scheduled_at: float, run: str, instance_type: int, part: int) -> str:
    return f"{scheduled_at:.3f}/{int(instance_type)}/{part}/{run}"
