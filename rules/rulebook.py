"""The rules in force: which nodes each watches, and judging what a tick changed."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from rules.census import Census
from rules.findings import AlertKey, Finding, instance_alert_keys
from rules.instances import NO_ROW
from rules.memory import Memory
from rules.model import DONE, FROZEN, RUNNING, InstanceKey
from rules.selectors import NodeIndex
from rules.settings import Patterns
from rules.snapshot import Snapshot
from rules.timetable import Timetable
from rules.triggers.base import Fault, InstanceRule, Rule, Scope, SelectionRule


class Rulebook:
    def __init__(self, snapshot: Snapshot, memory: Memory, baseline_nodes: Callable[[Patterns], set[int]]) -> None:
        self._snapshot, self._memory, self._baseline_nodes = snapshot, memory, baseline_nodes
        self.census = Census(snapshot)
        self.rules: dict[str, Rule] = {}
        self.nodes: dict[str, set[int]] = {}  # by rule
        self._instance_rules: dict[int, tuple[InstanceRule, ...]] = {}  # by node
        self._selections: dict[str, tuple[SelectionRule, NDArray[np.intp]]] = {}
        self._deadlines: defaultdict[str, Timetable[int]] = defaultdict(Timetable)  # by source: each has its own clock
        self._alerted = defaultdict[str, set[int]](set)  # by rule: the rows that may have an open alert
        self._on_stale_data: set[int] = set()
        self._edited: set[str] = set()
        self._rematched: set[str] = set()
        self._reselected: set[int] = set()

    def configure(self, rules: Sequence[Rule]) -> None:
        new = {rule.name: rule for rule in rules}
        self._edited |= {name for name in new.keys() | self.rules.keys() if new.get(name) != self.rules.get(name)}
        self.rules = new
        for name in self._alerted.keys() - new.keys():
            del self._alerted[name]
        kept = {rule.memory_key for rule in rules if isinstance(rule, SelectionRule)}
        for key in {f"rule/{rest}" for rest in self._memory.under("rule/")} - kept:
            self._memory.put(key, None)

    def resume(self, alerts: Iterable[tuple[str, InstanceKey]]) -> None:
        """These rules have open alerts on these instances, perhaps from before a restart."""
        for rule, instance in alerts:
            if rule in self.rules and (row := self._snapshot.find(instance)) != NO_ROW:
                self._alerted[rule].add(row)

    def rematch(self, *, baselines_changed: bool) -> None:
        """Match edited rules against every node, and the others against the nodes that changed."""
        graph, changed = self._snapshot.graph, self._snapshot.delta.graph.nodes
        whole = self._edited | {name for name, rule in self.rules.items() if rule.baselines and baselines_changed}
        if not (whole or changed):
            return
        everything, some = NodeIndex(graph, None if whole else ()), NodeIndex(graph, changed)
        for name in self._edited - self.rules.keys():
            self._assign(name, set(), self.nodes.get(name, set()))
            self.nodes.pop(name, None)
        for name, rule in self.rules.items():
            old = self.nodes.setdefault(name, set())
            chosen = self._select(rule, everything if name in whole else some)
            lost = (old if name in whole else old & changed) - chosen
            self._assign(name, chosen if name in self._edited else chosen - old, lost)

    def watching(self, row: int) -> list[Rule]:
        rows = self._snapshot.instances
        return [
            rule for name, rule in self.rules.items() if rows.node[row] in self.nodes[name] and self._sees(rule, row)
        ]

    def latest_deadline(self, node: int, scheduled: float, day: int) -> float | None:
        spec, zone = self._snapshot.graph.nodes[node], self._snapshot.zone
        rules = (rule for rule in self._instance_rules.get(node, ()) if rule.watches_day(day))
        return max(filter(None, (rule.latest_deadline(spec, scheduled, day, zone) for rule in rules)), default=None)

    def evaluate(self) -> list[Finding]:
        findings = self._judge_instances()
        if self._selections:
            self.census.begin()
        for name, (rule, nodes) in self._selections.items():
            try:
                findings += rule.evaluate(
                    Scope(self._snapshot, self.census, self._memory, nodes, name in self._rematched)
                )
            except Exception as error:
                self._snapshot.mishaps.note(f'rule "{rule.name}"', error)
        self._edited, self._rematched, self._reselected = set(), set(), set()
        return findings

    def _select(self, rule: Rule, index: NodeIndex) -> set[int]:
        chosen = index.select(rule)
        if rule.baselines:
            chosen &= self._baseline_nodes(rule.baselines)
        return chosen if rule.watches_realtime else chosen - index.realtime

    def _assign(self, name: str, gained: set[int], lost: set[int]) -> None:
        if not (gained or lost or name in self._edited):
            return
        rule, moved = self.rules.get(name), gained | lost
        self.nodes[name] = self.nodes.get(name, set()) - lost | gained
        self._rematched.add(name)
        self._reselected |= moved
        if isinstance(rule, SelectionRule):
            self._selections[name] = rule, np.fromiter(self.nodes[name], np.intp)
        else:
            self._selections.pop(name, None)
        # Nodes with the same rules share one tuple, and so one rebuilding of it.
        rebuilt: dict[tuple[int, bool], tuple[tuple[InstanceRule, ...], ...]] = {}
        for node in moved:
            old, is_gained = self._instance_rules.get(node, ()), node in gained
            if (id(old), is_gained) not in rebuilt:
                others = tuple(other for other in old if other.name != name)
                new = (*others, rule) if is_gained and isinstance(rule, InstanceRule) else others
                rebuilt[id(old), is_gained] = new, old  # holding `old` keeps its id from being reused
            self._instance_rules[node] = rebuilt[id(old), is_gained][0]

    def _rows_to_judge(self) -> set[int]:
        snapshot, rows = self._snapshot, self._snapshot.instances
        todo = set(snapshot.delta.changed)
        for name, deadlines in self._deadlines.items():
            todo.update(deadlines.pop_due(snapshot.source(name).read_at))
        # A done instance that has not changed has nothing new to say, whichever rules now watch it.
        nodes: Iterable[int] = self._reselected
        if any(isinstance(rule, InstanceRule) and rule.reads_siblings for rule in self.rules.values()):
            nodes = [*nodes, *(node for node in snapshot.delta.reshaped if self._reads_siblings(node))]
        status = rows.status
        todo.update(row for node in nodes for row in rows.of_node(node) if status[row] < DONE)
        if self._reselected:
            todo.update(*self._alerted.values())
        # On stale data nothing opens and nothing ends, so those rows wait for their source.
        if snapshot.delta.recovered:
            todo, self._on_stale_data = todo | self._on_stale_data, set()
        if stale := {name for name, source in snapshot.sources.items() if source.is_stale}:
            waiting = {row for row in todo if snapshot.graph.source[rows.node[row]] in stale}
            self._on_stale_data |= waiting
            todo -= waiting
        return todo

    def _reads_siblings(self, node: int) -> bool:
        return any(rule.reads_siblings for rule in self._instance_rules.get(node, ()))

    def _sees(self, rule: Rule, row: int) -> bool:
        rows = self._snapshot.instances
        if rows.planned[row] and rows.status[row] == FROZEN:
            return False
        return rows.type[row] in rule.types and rule.watches_day(rows.day[row])

    def _judge_instances(self) -> list[Finding]:
        if not (rows := self._rows_to_judge()):
            return []
        findings = []
        # An alerted row that no rule states anything about any longer has an alert to end.
        unconfirmed = {name: lost for name, alerted in self._alerted.items() if (lost := alerted & rows)}
        tries, graph = self._snapshot.instances.tries, self._snapshot.graph
        for alike in self._in_alike_groups(rows):
            first = alike[0]
            node = self._snapshot.instances.node[first]
            for rule in self._instance_rules.get(node, ()):
                if (tries[first] or rule.judges_untried) and self._sees(rule, first):
                    findings += self._judge(rule, alike, graph.source[node])
                    if rule.name in unconfirmed:
                        unconfirmed[rule.name].difference_update(alike)
        for name, unwatched in unconfirmed.items():  # which is no recovery
            findings += self._end(self.rules[name], sorted(unwatched), quietly=True)
        return findings

    def _in_alike_groups(self, chosen: set[int]) -> Iterable[list[int]]:
        """Rows that share their source, and all that decides which rules see them."""
        column, rows = self._snapshot.instances.column, np.sort(np.fromiter(chosen, np.intp, len(chosen)))
        rows = rows[column("status")[rows] > 0]
        stands_in_for_pause = (column("planned")[rows] > 0) & (column("status")[rows] == FROZEN.value)
        sorts = (
            (column("day")[rows] * 4 + column("type")[rows]) * 4 + stands_in_for_pause * 2 + (column("tries")[rows] > 0)
        )
        nodes = column("node")[rows].tolist()
        rules, sources = (
            map(id, map(self._instance_rules.get, nodes)),
            map(self._snapshot.graph.source.__getitem__, nodes),
        )
        groups = defaultdict[tuple[int, str, int], list[int]](list)
        for row, group in zip(rows.tolist(), zip(rules, sources, sorts.tolist(), strict=True), strict=True):
            groups[group].append(row)
        return groups.values()

    def _judge(self, rule: InstanceRule, rows: list[int], source_name: str) -> list[Finding]:
        snapshot, source, alerted = self._snapshot, self._snapshot.sources[source_name], self._alerted[rule.name]
        watched_until, status, deadline, judge = (
            snapshot.instances.watched_until,
            snapshot.instances.status,
            rule.deadline,
            rule.judge,
        )
        faults: dict[int, Fault] = {}
        sound = []
        for row in rows:
            try:
                if (passed := deadline(snapshot, row)) is not None:
                    snapshot.watch_past(row, passed)
                    if passed > source.read_at:
                        self._deadlines[source_name].add(passed, row)
                        passed = None
                # The window is judged as of the previous read, so that what happened during an outage is told.
                if watched_until[row] > source.read_before or status[row] == RUNNING or row in alerted:
                    if fault := judge(snapshot, row, passed):
                        faults[row] = fault
                    elif row in alerted:
                        sound.append(row)
            except Exception as error:
                snapshot.mishaps.note(f'rule "{rule.name}"', error)
        return self._state(rule, faults) + self._end(rule, sound, quietly=rule.name in self._edited)

    def _state(self, rule: Rule, faults: dict[int, Fault]) -> list[Finding]:
        if not faults:
            return []
        alerted = self._alerted[rule.name]
        alerted.difference_update(faults)
        alerted.update([row for row, fault in faults.items() if fault.ended_at is None])
        return [
            Finding(key, it.began_at, it.ended_at, it.recurred_at, instance, row, it.facts, it.rerunning)
            for key, instance, row, it in zip(*self._name(rule, faults), faults, faults.values(), strict=True)
        ]

    def _end(self, rule: Rule, rows: list[int], *, quietly: bool) -> list[Finding]:
        if not rows:
            return []
        self._alerted[rule.name].difference_update(rows)
        names = self._name(rule, [row for row in rows if self._snapshot.instances.status[row]])
        return [Finding(key, instance=instance, quietly=quietly) for key, instance in zip(*names, strict=True)]

    def _name(self, rule: Rule, rows: Collection[int]) -> tuple[list[AlertKey], list[InstanceKey]]:
        instances = self._snapshot.keys(np.fromiter(rows, np.intp, len(rows))).each()
        return instance_alert_keys(rule.name, rule.trigger, instances), instances
