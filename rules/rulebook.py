"""The rules in force: which nodes each watches, and what they find."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from rules.census import Census
from rules.findings import Finding, Onsets
from rules.judging import InstanceJudge, sees
from rules.memory import Memory
from rules.model import NO_ROW, InstanceKey
from rules.selectors import NodeIndex
from rules.settings import Patterns
from rules.snapshot import Snapshot
from rules.triggers.base import InstanceRule, Rule, Scope, SelectionRule


class Rulebook:
    def __init__(self, snapshot: Snapshot, memory: Memory, baseline_nodes: Callable[[Patterns], set[int]]) -> None:
        self._snapshot, self._memory, self._baseline_nodes = snapshot, memory, baseline_nodes
        self.census = Census(snapshot)
        self.rules: dict[str, Rule] = {}
        self.nodes: dict[str, set[int]] = {}  # by rule
        self._instance_rules: dict[int, tuple[InstanceRule, ...]] = {}  # by node
        self._selections: dict[str, tuple[SelectionRule, NDArray[np.intp]]] = {}
        self._judge = InstanceJudge(snapshot, self._instance_rules)
        self._edited: set[str] = set()
        self._rematched: set[str] = set()
        self._reselected: set[int] = set()

    def configure(self, rules: Sequence[Rule]) -> None:
        new = {rule.name: rule for rule in rules}
        self._edited |= {name for name in new.keys() | self.rules.keys() if new.get(name) != self.rules.get(name)}
        self.rules = new
        self._judge.configure(new)
        kept = {rule.memory_key for rule in rules if isinstance(rule, SelectionRule)}
        for key in {f"rule/{rest}" for rest in self._memory.under("rule/")} - kept:
            self._memory.put(key, None)

    def resume(self, alerts: Iterable[tuple[str, InstanceKey]]) -> None:
        """These rules have open alerts on these instances, perhaps from before a restart."""
        for rule, instance in alerts:
            if rule in self.rules and (row := self._snapshot.find(instance)) != NO_ROW:
                self._judge.alerted[rule].add(row)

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
            rule for name, rule in self.rules.items() if rows.node[row] in self.nodes[name] and sees(rule, rows, row)
        ]

    def latest_deadline(self, node: int, scheduled: float, day: int) -> float | None:
        spec, zone = self._snapshot.graph.nodes[node], self._snapshot.zone
        rules = (rule for rule in self._instance_rules.get(node, ()) if rule.watches_day(day))
        return max(filter(None, (rule.latest_deadline(spec, scheduled, day, zone) for rule in rules)), default=None)

    def evaluate(self) -> Iterator[Finding | Onsets]:
        """They are judged as they are taken, so that a storm's findings never all exist at once. Take them all."""
        return chain.from_iterable(self._judge_all())

    def _judge_all(self) -> Iterator[Sequence[Finding | Onsets]]:
        yield from self._judge.evaluate(self._edited, self._reselected)
        findings: list[Finding] = []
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
        yield findings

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
