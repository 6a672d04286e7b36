"""The two families of rule: those that judge one instance at a time, and those that judge a whole selection."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar
from zoneinfo import ZoneInfo

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from rules.census import Census
from rules.columns import Rows, Times
from rules.findings import AlertKey, Facts, Finding
from rules.memory import Memory
from rules.model import Node
from rules.settings import Patterns, Watch
from rules.snapshot import Snapshot


class Fault(Struct, gc=False):
    """What an instance rule saw. The fields are a Finding's."""

    began_at: float
    ended_at: float | None
    facts: Facts
    recurred_at: float | None = None
    rerunning: bool = False


class Rule(Watch):
    watches_realtime: ClassVar[bool] = False

    trigger: str
    baselines: Patterns | None = None
    """Picks these baselines' nodes and all their ancestors."""


class InstanceRule(Rule):
    reads_siblings: ClassVar[bool] = False
    """Its deadline moves when the node gains or loses other instances."""

    judges_untried: ClassVar[bool] = True
    """It can find fault with an instance that has had no attempt."""

    def deadline(self, snapshot: Snapshot, row: int) -> float | None:
        """When the instance must be judged again even if nothing has changed."""
        return None

    def latest_deadline(self, node: Node, scheduled: float, day: int, zone: ZoneInfo) -> float | None:
        """The furthest deadline that it could set for an instance that is not planned yet."""
        return None

    @property
    def has_evident_faults(self) -> bool:
        return False

    def evident_faults(self, snapshot: Snapshot, rows: Rows) -> tuple[Rows, Times, list[Facts]]:
        """A short way for a storm, if it sets no deadlines: those of many rows whose columns show a fault that
        lasts, with when it began. They are spared `judge`, which must agree."""
        raise NotImplementedError

    def judge(self, snapshot: Snapshot, row: int, passed: float | None) -> Fault | None:
        """The instance's latest fault. `passed` is its deadline, once the source has been read beyond it."""
        raise NotImplementedError


@dataclass(slots=True)
class Scope:
    """What a selection rule is given."""

    snapshot: Snapshot
    census: Census
    memory: Memory
    nodes: NDArray[np.intp]
    is_fresh: bool  # the rule or its nodes have changed, so nothing that it judged before can be relied on


class SelectionRule(Rule):
    def evaluate(self, scope: Scope) -> Iterable[Finding]:
        """Called at every tick."""
        raise NotImplementedError

    def key(self, subject: str, scope: str = "") -> AlertKey:
        return AlertKey(self.name, self.trigger, subject, scope)

    @property
    def memory_key(self) -> str:
        return f"rule/{self.trigger}/{self.name}"
