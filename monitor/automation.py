"""Automations: choosing what to terminate while a resource rule's alert is open. Choosing only; nothing is called."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Literal, Self, get_args

import numpy as np
from pydantic import Field, model_validator

from monitor.outcome import AutomationDone, AutomationRun
from monitor.sources.base import Target
from notifiers.alerts import Alert
from notifiers.policy.ledger import Ledger
from notifiers.policy.silences import Silences
from notifiers.policy.terms import Terms
from rules.calendar import Period, period_of, schedule_period
from rules.census import Census
from rules.findings import AlertKey, Facts, Finding
from rules.memory import Memory
from rules.model import InstanceType, Status
from rules.selectors import NodeIndex, is_pattern, matches
from rules.settings import Duration, Name, Patterns, PositiveDuration, Selector, TypeName
from rules.snapshot import Snapshot

MOST_INSTANCES = 2000
Terminable = Literal["not_started", "waiting_time", "throttled", "waiting_resources", "running", "retrying"]
NOT_EMPTY = Field(min_length=1)


class AutomationSettings(Selector):
    name: Name
    rule: Name
    """A `resource_usage` or `waiting_count` rule."""
    action: Literal["terminate"]
    mode: Literal["dry_run", "enforce"] = "dry_run"
    resource_groups: Patterns | None = None
    instance_types: Annotated[tuple[TypeName, ...], NOT_EMPTY] = get_args(TypeName)
    periods: Annotated[tuple[Period, ...], NOT_EMPTY] | None = None
    priorities: Annotated[tuple[int, ...], NOT_EMPTY] | None = None
    statuses: Annotated[tuple[Terminable, ...], NOT_EMPTY] = ("running",)
    max_instances: Annotated[int, Field(ge=1, le=MOST_INSTANCES, strict=True)] = MOST_INSTANCES
    spare_baselines: bool = True
    max_runs: Annotated[int, Field(ge=1, strict=True)] = 1
    min_interval: PositiveDuration | None = None
    """Left out: the rule's."""
    grace: Duration = 0

    @model_validator(mode="after")
    def _states_its_reach(self) -> Self:
        if self.mode == "enforce":
            if "max_instances" not in self.model_fields_set:
                raise ValueError('mode = "enforce" needs `max_instances`: say how many one run may terminate')
            if not self.resource_groups or any(map(is_pattern, self.resource_groups)):
                raise ValueError('mode = "enforce" needs `resource_groups`, by name and without patterns')
        return self


class Automations:
    def __init__(
        self,
        snapshot: Snapshot,
        memory: Memory,
        ledger: Ledger,
        silences: Silences,
        census: Census,
        inherited_priority: Callable[[int], int],
        is_covered: Callable[[int], bool],
    ) -> None:
        self._snapshot, self._memory, self._ledger, self._silences = snapshot, memory, ledger, silences
        self._census, self._inherited_priority, self._is_covered = census, inherited_priority, is_covered

    def due(self, automations: Sequence[AutomationSettings], terms: Mapping[str, Terms]) -> Iterator[AutomationRun]:
        now = self._snapshot.now
        # "automation/alert id": how many runs there have been, and when the last was
        history = {
            key: runs for key, runs in self._memory.get("automations", {}).items()
            if key.rpartition("/")[2] in self._ledger.unclosed
        }  # fmt: skip
        for automation in automations:
            for alert in self._triggers(automation):
                key = f"{automation.name}/{alert.id}"
                count, last = history.get(key, (0, None))
                interval = automation.min_interval or terms[automation.rule].min_interval
                due_at = last + interval if count else alert.opened_at + automation.grace
                if count >= automation.max_runs or now < due_at:
                    continue
                if rows := self._choose(automation, alert.key.subject):
                    history[key] = [count + 1, now]
                    names = automation.name, automation.rule, alert.key.subject
                    yield AutomationRun(
                        f"{key}/{count + 1}", now, *names, automation.mode, list(map(self._target, rows))
                    )
        self._memory.put("automations", history or None)

    def _triggers(self, automation: AutomationSettings) -> Iterator[Alert]:
        for key, alert in self._ledger.open.items():
            if (
                key.rule == automation.rule
                and key.kind != "automation"
                and matches(key.subject, automation.resource_groups or ("*",))
                and alert.acknowledged_at is None
                and not self._silences.until(alert)
                and not self._census.is_stale(key.subject)
            ):
                yield alert

    def _choose(self, automation: AutomationSettings, group: str) -> list[int]:
        snapshot, rows, nodes = self._snapshot, self._snapshot.instances, self._snapshot.graph.nodes
        in_status = np.isin(rows.column("status"), [Status[name.upper()] for name in automation.statuses])
        types = {InstanceType[name.upper()] for name in automation.instance_types}
        candidates = [
            row
            for row in np.flatnonzero(in_status & (rows.column("planned") == 0)).tolist()
            if nodes[rows.node[row]].resource_group == group and rows.type[row] in types and snapshot.is_watched(row)
        ]
        picked = NodeIndex(snapshot.graph, {rows.node[row] for row in candidates}).select(automation)
        picked = {node for node in picked if self._may_terminate(automation, node)}
        chosen = [row for row in candidates if rows.node[row] in picked]
        chosen = [row for row in chosen if not (automation.spare_baselines and self._is_covered(row))]
        return sorted(chosen, key=self._expendability)[: automation.max_instances]

    def _may_terminate(self, automation: AutomationSettings, node: int) -> bool:
        return (
            self._snapshot.graph.nodes[node].kind != "realtime"
            and not self._snapshot.source_of(node).is_stale
            and (automation.priorities is None or self._priority(node) in automation.priorities)
            and (automation.periods is None or period_of_node(self._snapshot, node) in automation.periods)
        )

    def _expendability(self, row: int) -> tuple[object, ...]:
        """Lowest priority first, then what loses the least work."""
        rows = self._snapshot.instances
        started = rows.started[row] if rows.status[row] == Status.RUNNING and rows.started[row] > 0 else np.inf
        return self._priority(rows.node[row]), -started, self._snapshot.key(row)

    def _priority(self, node: int) -> int:
        return max(self._snapshot.graph.nodes[node].priority, self._inherited_priority(node))

    def _target(self, row: int) -> tuple[str, Target]:
        snapshot, attempts = self._snapshot, self._snapshot.instances.attempts(row)
        target = Target(snapshot.key(row), attempts[-1] if attempts else None, snapshot.node(row).workflow)
        return snapshot.graph.source[snapshot.instances.node[row]], target


def period_of_node(snapshot: Snapshot, node: int) -> Period | None:
    """From the schedule, else from the gaps between its runs. An unknown period matches no filter."""
    if schedule := snapshot.graph.nodes[node].schedule:
        return schedule_period(schedule)
    rows = snapshot.instances
    times = sorted({rows.scheduled[row] for row in rows.of_node(node) if rows.type[row] == InstanceType.PERIODIC})
    return period_of(min(later - earlier for earlier, later in pairwise(times))) if len(times) > 1 else None


def notice_of(report: AutomationRun | AutomationDone, now: float) -> Finding:
    run = report if isinstance(report, AutomationRun) else report.run
    names = tuple(target.key.node for _, target in run.targets)
    results = () if isinstance(report, AutomationRun) else report.results
    outcomes = tuple(
        (name, f"{what}: {why}" if why else what) for name, (what, why) in zip(names, results, strict=False)
    )
    facts = Facts(message=run.automation, names=names, mode=run.mode, results=outcomes)
    return Finding(AlertKey(run.rule, "automation", run.group, run.id), run.at, now, facts=facts)
