"""What goes into the engine besides changes, and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from monitor.sources.base import Target
from notifiers.alerts import Alert, AlertEvent, Handling
from notifiers.message import Message
from rules.columns import NO_RECORDS, Records
from rules.model import Edge, InstanceKey, Node, Sample

Result = Literal["terminated", "skipped", "refused", "unknown"]


class AutomationRun(Struct):
    """An automation's intent. In `enforce` mode it is committed first, then carried out, then reported back."""

    id: str
    at: float
    automation: str
    rule: str
    group: str
    mode: Literal["dry_run", "enforce"]
    targets: list[tuple[str, Target]]  # each with the name of its source


class AutomationDone(Struct):
    """Sends the notice of an enforced run."""

    run: AutomationRun
    results: list[tuple[Result, str]]  # for each target, with the reason


class Announce(Struct):
    """A notice about Dawnwatch itself, to `defaults.notify`."""

    kind: Literal["config_rejected"]
    subject: str
    message: str


Command = Handling | AutomationDone | Announce


@dataclass(slots=True)
class Saved:
    """What a new engine needs from the store. Instances follow, in batches, through `Engine.restore`."""

    memory: Mapping[str, Any] = field(default_factory=dict)
    graphs: Mapping[str, tuple[Sequence[Node], Sequence[Edge]]] = field(default_factory=dict)  # by source
    # Those not closed, and those closed lately: the latter keep what has been told from being told again.
    alerts: Sequence[Alert] = ()
    samples: Sequence[Sample] = ()  # each group's latest


@dataclass(slots=True)
class Outcome:
    """One tick's results. They are committed in one transaction, with the sources' cursors, before any is acted on."""

    at: float
    messages: list[Message] = field(default_factory=list)
    runs: list[AutomationRun] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)  # those that changed; the next tick may change them again
    events: list[AlertEvent] = field(default_factory=list)
    # Alerts whose queued firing messages must now wait, and until when: a silence began (or ended: until now).
    silenced: dict[str, float] = field(default_factory=dict)
    memory: dict[str, Any] = field(default_factory=dict)  # None forgets a key
    nodes: list[tuple[str, Node]] = field(default_factory=list)  # added or changed, with their source
    removed_nodes: list[str] = field(default_factory=list)
    edges: dict[str, list[Edge]] = field(default_factory=dict)  # all the edges of each source whose edges changed
    instances: Records = NO_RECORDS  # never plans
    removed: list[InstanceKey] = field(default_factory=list)  # to be deleted before `instances` are written
    samples: list[Sample] = field(default_factory=list)
