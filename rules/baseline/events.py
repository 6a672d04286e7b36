"""The alerts about instances that a cycle waits for: `event_error`, `event_frozen` and `event_slow`."""

from collections.abc import Callable, Iterable, Mapping
from math import inf

from msgspec.structs import replace

from rules.baseline.cover import Cover
from rules.baseline.cycles import Baseline, Cycle
from rules.baseline.explain import Explainer
from rules.baseline.statements import Statements
from rules.findings import AlertKey, Facts, Finding, instance_scope
from rules.model import DONE, MINUTE, NO_ROW, Attempt, Status
from rules.snapshot import Snapshot

SLOW_RATIO = 1.5
SLOW_EXCESS = 10 * MINUTE


class Events:
    def __init__(
        self,
        snapshot: Snapshot,
        cover: Cover,
        explainer: Explainer,
        statements: Statements,
        outlook: Callable[[Cycle, int], Facts],
    ) -> None:
        self._snapshot, self._cover, self._explainer, self._statements = snapshot, cover, explainer, statements
        self._outlook = outlook
        self._slow_limits: dict[tuple[int, float], tuple[float, float]] = {}

    def forget_usuals(self) -> None:
        self._slow_limits = {}

    def suspects(self, baselines: Mapping[str, Baseline]) -> dict[str, dict[int, Cycle]]:
        """By baseline: the covered instances that are frozen or have failed, each with the first cycle it endangers."""
        instances = self._snapshot.instances
        rerun = [row for row in instances.earlier.keys() & self._cover.rows.keys() if self._failures(row)]
        found: dict[str, dict[int, Cycle]] = {name: {} for name in baselines}
        for row in sorted({*self._cover.stuck, *rerun}):
            for cycle in self._cover.cycles_of([row]):
                found[cycle.baseline.name].setdefault(row, cycle)
        return found

    def mended(self) -> list[int]:
        """The instances that this tick found done after a failure."""
        snapshot, instances = self._snapshot, self._snapshot.instances
        reported = snapshot.delta.reported & instances.earlier.keys()
        return sorted(
            row
            for row in reported
            if instances.status[row] >= DONE and snapshot.is_watched(row) and self._failures(row)
        )

    def judge(self, baseline: Baseline, suspects: Mapping[int, Cycle], mended: Iterable[int]) -> None:
        name, statements, instances = baseline.settings.name, self._statements, self._snapshot.instances
        opened = [finding for key, finding in statements.of(name).items() if key.kind.startswith("event_")]
        if not baseline.settings.events:
            for finding in opened:
                statements.end(finding.key, quietly=True)
            return
        keys: dict[tuple[str, int], AlertKey] = {}
        rows: dict[int, Cycle | None] = dict(suspects)
        for finding in opened:
            row = NO_ROW if finding.instance is None else self._snapshot.find(finding.instance)
            if row == NO_ROW:
                statements.end(finding.key, quietly=True)
            else:
                keys[finding.key.kind, row] = finding.key
                rows.setdefault(row, None)
        for cycle in baseline.cycles.values():
            if cycle.is_open and cycle.forecast and instances.status[cycle.forecast.key_path[0]] == Status.RUNNING:
                row = cycle.forecast.key_path[0]
                self._judge_slow(name, row, cycle, keys.pop(("event_slow", row), None))
        for row in mended:
            if row not in rows and instances.node[row] in baseline.nodes:
                self._tell_mended(baseline, row)
        for row, endangered in rows.items():
            if self._is_current(row):
                self._judge_error(name, row, endangered, keys.get(("event_error", row)))
                self._judge_frozen(name, row, endangered, keys.get(("event_frozen", row)))
                if key := keys.get(("event_slow", row)):
                    self._judge_slow(name, row, None, key)

    def _judge_error(self, name: str, row: int, cycle: Cycle | None, key: AlertKey | None) -> None:
        instances = self._snapshot.instances
        status, failures = instances.status[row], self._failures(row)
        if status >= DONE:
            if key:
                self._statements.end(key)
            return
        if not (key or (cycle and (failures or status == Status.FAILED))):
            return
        # An instance can be marked as failed with no attempt to show for it.
        times = [attempt.ended_at or instances.changed[row] for _, attempt in failures] or [instances.changed[row]]
        if key and not self._statements.is_due(key, (status, times, cycle), self._snapshot.now):
            return
        number, latest = failures[-1] if failures else (instances.tries[row], Attempt())
        facts = replace(self._outlook(cycle, row) if cycle else Facts(), message=latest.message, attempt=number)
        finding = self._finding(name, "event_error", row, key, facts)
        finding.began_at = times[0] if failures or not key else self._statements.began_at(key)
        finding.recurred_at, finding.rerunning = times[-1], status == Status.RUNNING
        self._statements.hold(finding)

    def _judge_frozen(self, name: str, row: int, cycle: Cycle | None, key: AlertKey | None) -> None:
        instances = self._snapshot.instances
        if instances.status[row] != Status.FROZEN:
            if key:
                self._statements.end(key)
        elif cycle and instances.scheduled[row] <= self._snapshot.now:
            finding = self._finding(name, "event_frozen", row, key, self._outlook(cycle, row))
            frozen_at = max(instances.scheduled[row], instances.changed[row])
            finding.began_at = self._statements.began_at(finding.key) or frozen_at
            self._statements.hold(finding)

    def _judge_slow(self, name: str, row: int, cycle: Cycle | None, key: AlertKey | None) -> None:
        snapshot, instances = self._snapshot, self._snapshot.instances
        if not self._is_current(row) or snapshot.node(row).sensor:
            return
        started = instances.started[row]
        if key and (instances.status[row] != Status.RUNNING or started > (self._statements.began_at(key) or inf)):
            self._statements.end(key)
        elif cycle:
            usual, limit = self._slow_limit(row)
            ran = min(snapshot.now, snapshot.source_of(instances.node[row]).read_at) - started
            if ran >= limit:
                facts = self._outlook(cycle, row)
                facts = replace(facts, started_at=started, value=ran // MINUTE * MINUTE, limit=limit, usual=usual)
                finding = self._finding(name, "event_slow", row, key, replace(facts, attempt=instances.tries[row]))
                finding.began_at = self._statements.began_at(finding.key) or started + limit
                self._statements.hold(finding)

    def _slow_limit(self, row: int) -> tuple[float, float]:
        instances = self._snapshot.instances
        key = instances.node[row], instances.scheduled[row]
        if key not in self._slow_limits:
            median, high, *_ = self._explainer.usual(row)
            limit = inf if median is None or high is None else max(SLOW_RATIO * median, median + SLOW_EXCESS, high + 1)
            self._slow_limits[key] = median or 0, limit
        return self._slow_limits[key]

    def _tell_mended(self, baseline: Baseline, row: int) -> None:
        """A failure that came and went between two reads."""
        instances, failures = self._snapshot.instances, self._failures(row)
        first, (number, latest) = failures[0][1].ended_at, failures[-1]
        if first is not None and self._was_covered(baseline, row, first):
            name = baseline.settings.name
            facts = Facts(message=latest.message, attempt=number, baselines=(name,))
            finding = self._finding(name, "event_error", row, None, facts)
            finding.began_at, finding.recurred_at = first, latest.ended_at
            finding.ended_at = instances.done_since(row, first)
            self._statements.came_and_went(finding)

    def _was_covered(self, baseline: Baseline, row: int, moment: float) -> bool:
        instances = self._snapshot.instances
        # A cycle that had been finished once was only being rerun by hand, and is finished again: that is no news.
        cycles = [
            cycle
            for cycle in baseline.cycles.values()
            if cycle.is_open or any((instances.done_since(own, -inf) or inf) > moment for own in cycle.rows)
        ]
        todo = [own for cycle in cycles if (cycle.finished_at or inf) > moment for own in cycle.rows]
        seen = set(todo)
        while todo and row not in seen:
            if (instances.done_since(below := todo.pop(), moment) or inf) > moment:
                above = set(self._cover.upstream(below)) - seen
                seen |= above
                todo += above
        return row in seen

    def _failures(self, row: int) -> list[tuple[int, Attempt]]:
        """The attempts that failed with no automatic rerun left since it was last done, each with its number."""
        instances = self._snapshot.instances
        attempts, cleared = instances.attempts(row), instances.undone.get(row, -inf)
        failures: list[tuple[int, Attempt]] = []
        for number, attempt in enumerate(attempts, 1):
            if attempt.outcome == Status.FAILED and (attempt.ended_at or inf) >= cleared:
                failures.append((number, attempt))
            elif (attempt.outcome or 0) >= DONE and number < len(attempts):
                failures = []
        return failures

    def _is_current(self, row: int) -> bool:
        source = self._snapshot.source_of(self._snapshot.instances.node[row])
        return source.heard and not source.down

    def _finding(self, name: str, kind: str, row: int, key: AlertKey | None, facts: Facts) -> Finding:
        instance = self._snapshot.key(row)
        return Finding(
            key or AlertKey(name, kind, instance.node, instance_scope(instance)), instance=instance, facts=facts
        )
