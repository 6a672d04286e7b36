"""Judging the instances that a tick changed, or whose deadline has come, by the rules that watch them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, repeat

import numpy as np

from rules.arrays import starts_of
from rules.columns import Rows
from rules.findings import AlertKey, Finding, Onsets, scope_of
from rules.instances import Instances
from rules.model import DONE, FROZEN, RUNNING, InstanceKey
from rules.snapshot import Snapshot
from rules.timetable import Timetable
from rules.triggers.base import Fault, InstanceRule, Rule

_MANY = 32  # rows, from which it pays to look at them as columns


def sees(rule: Rule, rows: Instances, row: int) -> bool:
    """Given that it watches the node."""
    stands_in_for_pause = rows.planned[row] and rows.status[row] == FROZEN
    return not stands_in_for_pause and rows.type[row] in rule.types and rule.watches_day(rows.day[row])


class InstanceJudge:
    def __init__(self, snapshot: Snapshot, rules_of_node: Mapping[int, Sequence[InstanceRule]]) -> None:
        """Nodes with the same rules should share one sequence: their instances are then judged together."""
        self._snapshot, self._rules_of_node = snapshot, rules_of_node
        self.alerted = defaultdict[str, set[int]](set)  # by rule: the rows that may have an open alert
        self._deadlines = defaultdict[str, Timetable[int]](Timetable)  # by source: each has its own clock
        self._on_stale_data: set[int] = set()

    def configure(self, rules: Mapping[str, Rule]) -> None:
        self._rules = rules
        self._any_reads_siblings = any(isinstance(it, InstanceRule) and it.reads_siblings for it in rules.values())
        for name in self.alerted.keys() - rules.keys():
            del self.alerted[name]

    def evaluate(self, edited: Collection[str], reselected: Collection[int]) -> Iterator[Sequence[Finding | Onsets]]:
        """A group at a time. `reselected` are the nodes whose rules have changed."""
        if not (todo := self._rows_to_judge(reselected)):
            return
        rows = self._snapshot.instances
        unwatched = {name: alerted & todo for name, alerted in self.alerted.items() if not alerted.isdisjoint(todo)}
        for alike in self._in_alike_groups(todo):
            first = alike[0]
            for rule in self._rules_of_node.get(rows.node[first], ()):
                if (rows.tries[first] or rule.judges_untried) and sees(rule, rows, first):
                    is_storm = len(alike) >= _MANY and rule.has_evident_faults
                    evident, rest = self._evident(rule, alike) if is_storm else ([], alike)
                    faults, sound = self._judge(rule, rest) if rest else ({}, [])
                    yield evident
                    yield self._state(rule, faults) + self._end(rule, sound, quietly=rule.name in edited)
                    if rule.name in unwatched:
                        unwatched[rule.name].difference_update(alike)
        for name, lost in unwatched.items():  # that a rule no longer watches an instance is no recovery
            yield self._end(self._rules[name], sorted(lost), quietly=True)

    def _rows_to_judge(self, reselected: Collection[int]) -> set[int]:
        snapshot, rows = self._snapshot, self._snapshot.instances
        todo = set(snapshot.delta.changed)
        for name, deadlines in self._deadlines.items():
            todo.update(deadlines.pop_due(snapshot.source(name).read_at))
        # A done instance that has not changed has nothing new to say, whichever rules now watch it.
        reshaped = filter(self._reads_siblings, snapshot.delta.reshaped) if self._any_reads_siblings else ()
        status = rows.status
        todo.update(row for node in reshaped for row in rows.of_node(node) if status[row] < DONE)
        if reselected:
            todo.update(rows.unfinished(reselected), *self.alerted.values())
        # On stale data nothing opens and nothing ends, so those rows wait for their source.
        if snapshot.delta.recovered:
            todo, self._on_stale_data = todo | self._on_stale_data, set()
        if stale := {name for name, source in snapshot.sources.items() if source.is_stale}:
            waiting = {row for row in todo if snapshot.graph.source[rows.node[row]] in stale}
            self._on_stale_data |= waiting
            todo -= waiting
        return todo

    def _reads_siblings(self, node: int) -> bool:
        return any(rule.reads_siblings for rule in self._rules_of_node.get(node, ()))

    def _in_alike_groups(self, chosen: set[int]) -> Iterable[list[int]]:
        """Rows that share their source, and all that decides which rules see them."""
        column, rows = self._snapshot.instances.column, np.sort(np.fromiter(chosen, np.intp, len(chosen)))
        rows = rows[column("status")[rows] > 0]
        nodes, of_row = np.unique(column("node")[rows], return_inverse=True)
        rules = map(self._rules_of_node.get, nodes.tolist())
        sources = map(self._snapshot.graph.source.__getitem__, nodes.tolist())
        traits = np.array(
            [
                np.fromiter(map(id, rules), np.intp, len(nodes))[of_row],
                np.fromiter(map(hash, sources), np.intp, len(nodes))[of_row],
                column("day")[rows] * 4 + column("type")[rows],
                np.where(column("planned")[rows], -column("status")[rows], column("tries")[rows] > 0),
            ]
        )
        in_order = np.lexsort(traits)
        starts, listed = np.flatnonzero(starts_of(*traits[:, in_order])).tolist(), rows[in_order].tolist()
        return sorted(listed[start:end] for start, end in pairwise([*starts, None]))

    def _evident(self, rule: InstanceRule, alike: list[int]) -> tuple[list[Onsets], list[int]]:
        """What needs no look at each instance, and the rows that do."""
        snapshot, rows = self._snapshot, np.array(alike)
        read_before = snapshot.source_of(snapshot.instances.node[alike[0]]).read_before
        watched = rows[snapshot.instances.column("watched_until")[rows] > read_before]
        faulty, began_at, facts = rule.evident_faults(snapshot, watched)
        keys, instances = self._keys(rule, faulty)
        onsets = Onsets(keys, began_at.tolist(), instances, faulty.tolist(), facts, snapshot.owners(faulty))
        self.alerted[rule.name].update(onsets.rows)
        return [onsets] if keys else [], np.setdiff1d(rows, faulty, assume_unique=True).tolist()

    def _judge(self, rule: InstanceRule, alike: list[int]) -> tuple[dict[int, Fault], list[int]]:
        """The rows with a fault, and those that had an alert and have none."""
        snapshot, rows, alerted = self._snapshot, self._snapshot.instances, self.alerted[rule.name]
        source_name = snapshot.graph.source[rows.node[alike[0]]]
        source, deadline, judge = snapshot.sources[source_name], rule.deadline, rule.judge
        faults, sound = {}, []
        for row in alike:
            try:
                if (passed := deadline(snapshot, row)) is not None:
                    snapshot.watch_past(row, passed)
                    if passed > source.read_at:
                        self._deadlines[source_name].add(passed, row)
                        passed = None
                # The window is judged as of the previous read, so that what happened during an outage is told.
                if rows.watched_until[row] > source.read_before or rows.status[row] == RUNNING or row in alerted:
                    if fault := judge(snapshot, row, passed):
                        faults[row] = fault
                    elif row in alerted:
                        sound.append(row)
            except Exception as error:
                snapshot.mishaps.note(f'rule "{rule.name}"', error)
        return faults, sound

    def _state(self, rule: Rule, faults: dict[int, Fault]) -> list[Finding]:
        if not faults:
            return []
        alerted = self.alerted[rule.name]
        alerted.difference_update(faults)
        alerted.update([row for row, fault in faults.items() if fault.ended_at is None])
        rows = np.array(list(faults))
        each = zip(*self._keys(rule, rows), faults, self._snapshot.owners(rows), faults.values(), strict=True)
        return [
            Finding(key, it.began_at, it.ended_at, it.recurred_at, instance, row, it.facts, owner, it.rerunning)
            for key, instance, row, owner, it in each
        ]

    def _end(self, rule: Rule, rows: list[int], *, quietly: bool) -> list[Finding]:
        if not rows:
            return []
        self.alerted[rule.name].difference_update(rows)
        keys = self._keys(rule, np.array([row for row in rows if self._snapshot.instances.status[row]], np.intp))
        return [Finding(key, instance=instance, quietly=quietly) for key, instance in zip(*keys, strict=True)]

    def _keys(self, rule: Rule, rows: Rows) -> tuple[list[AlertKey], list[InstanceKey]]:
        names, *rest = self._snapshot.keys(rows).lists()
        scopes = map(scope_of, *rest, strict=True)
        keys = map(AlertKey, repeat(rule.name), repeat(rule.trigger), names, scopes, strict=False)
        return list(keys), list(map(InstanceKey, names, *rest, strict=True))
