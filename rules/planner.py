"""Planned instances: the runs that schedules promise, so that one that is never created is still late.

A plan lapses once a later run of its node is done. It stays as a skipped row, so that the day's other instances keep
their numbers and their pairs.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from math import inf
from typing import Protocol

import numpy as np

from rules.arrays import distinct, look_up, repeated
from rules.calendar import NEXT_DAY_KNOWN_AT, day_of, last_known_day, times_on, wall_time
from rules.memory import Memory
from rules.model import DAY, DONE, FROZEN, NO_ROW, PERIODIC, WATCH_WINDOW
from rules.snapshot import Snapshot
from rules.timetable import Timetable

MOST_PLANS_A_DAY = 5_000_000
LONGEST_LOOK_BACK = 35 * DAY
PLANS_AT_ONCE = 25_000
_SECONDS_APART = 10


class Deadlines(Protocol):
    def latest_deadline(self, node: int, scheduled: float, day: int) -> float | None: ...


class Promises(Deadlines, Protocol):
    needed: set[int]

    def holds_plan(self, row: int) -> bool: ...


class Planner:
    def __init__(self, snapshot: Snapshot, memory: Memory, rules: Deadlines, baselines: Promises) -> None:
        self._snapshot, self._memory, self._rules, self._baselines = snapshot, memory, rules, baselines
        self.look_back: float = WATCH_WINDOW  # no deadline is set further than this from its instance
        self.refused: list[str] = []  # nodes left unplanned by the limit
        self._last_day: int | None = None
        self._runs_a_day: dict[int, int] = {}
        self._total_a_day = 0
        self._shares = Timetable[tuple[range, set[int]]]()  # days, and nodes that are yet to be planned for them
        self._needed_paused: set[int] = set()
        self._held: set[int] = set()  # plans that would have lapsed, but for a baseline that must be told `late`

    def plan(self, *, baselines_changed: bool) -> None:
        snapshot, graph, changes = self._snapshot, self._snapshot.graph, self._snapshot.delta.graph
        self._lapse()
        last_day, is_start = last_known_day(snapshot.now, snapshot.zone), self._last_day is None
        todo = set(graph) if is_start else changes.rescheduled | changes.added
        # A run that the scheduler has deleted is still promised.
        todo |= {graph.ids[key.node] for key in snapshot.delta.removed if key.type == PERIODIC}
        self._note_new_schedules()
        if is_start or changes or baselines_changed:
            needed = self._paused_but_needed()
            todo |= needed ^ self._needed_paused
            self._needed_paused = needed
        for node in changes.nodes:
            if not graph.exists[node]:
                self._total_a_day -= self._runs_a_day.pop(node, 0)
        wanted: dict[int, list[float]] = {}
        for node in sorted(todo):
            try:
                wanted[node] = self._replan(node, last_day)
            except Exception as error:
                snapshot.mishaps.note(f'the schedule of "{graph.nodes[node].name}"', error)
        if self._last_day is not None and last_day > self._last_day:
            self._share_out(range(max(self._last_day + 1, last_day - LONGEST_LOOK_BACK // DAY), last_day + 1))
        for days, nodes in self._shares.pop_due(snapshot.now):
            for node in sorted(node for node in nodes - todo if node in self._runs_a_day):
                wanted.setdefault(node, []).extend(time for day in days for time in self._times(node, day))
        if wanted := {node: times for node, times in wanted.items() if times}:
            self._add(wanted)
        self._last_day, snapshot.is_planning = max(last_day, self._last_day or 0), bool(self._shares)

    def _share_out(self, days: range) -> None:
        """A million plans at once would hold every page back for seconds. What baselines need goes first."""
        nodes = sorted(self._runs_a_day, key=lambda node: (node not in self._baselines.needed, node))
        shares = defaultdict[int, set[int]](set)
        for node, before in zip(nodes, accumulate(map(self._runs_a_day.__getitem__, nodes), initial=0), strict=False):
            shares[before // PLANS_AT_ONCE].add(node)
        eve = wall_time(days[0] - 1, NEXT_DAY_KNOWN_AT, self._snapshot.zone)
        for number, share in shares.items():
            self._shares.add(eve + number * _SECONDS_APART, (days, share))

    def _lapse(self) -> None:
        snapshot, rows = self._snapshot, self._snapshot.instances
        finished = {rows.node[row] for row in snapshot.delta.finished} if self._runs_a_day else set()
        held, self._held = self._held, set()
        for node in (finished | {rows.node[row] for row in held}) & self._runs_a_day.keys():
            for row, later in self._overtaken(node):
                if self._baselines.holds_plan(row):
                    self._held.add(row)
                else:
                    snapshot.lapse(row, snapshot.now if row in held else rows.changed[later])

    def _overtaken(self, node: int) -> list[tuple[int, int]]:
        """The node's standing plans that have a later run that is done, each with the first such run."""
        rows, later, found = self._snapshot.instances, NO_ROW, []
        for row in reversed(rows.of_node(node)):
            if rows.planned[row]:
                if later != NO_ROW and rows.status[row] < DONE:
                    found.append((row, later))
            elif rows.status[row] >= DONE and rows.type[row] == PERIODIC:
                later = row
        return found

    def _note_new_schedules(self) -> None:
        """A schedule promises nothing for the time before it existed."""
        snapshot, graph, changes = self._snapshot, self._snapshot.graph, self._snapshot.delta.graph
        if not (changes.added or changes.rescheduled):
            return
        rows, today = snapshot.instances, day_of(snapshot.now, snapshot.zone)
        starts = {name: at for name, at in self._starts().items() if at > snapshot.now - LONGEST_LOOK_BACK}
        for node in changes.added | changes.rescheduled:
            if graph.nodes[node].schedule and snapshot.source_of(node).was_read_before:
                has_run = any(not rows.planned[row] for row in rows.on_day(node, today, PERIODIC))
                from_now = node in changes.added or has_run
                starts[graph.nodes[node].name] = snapshot.now if from_now else wall_time(today, 0, snapshot.zone)
        self._memory.put("plan/starts", starts or None)

    def _starts(self) -> dict[str, float]:
        starts: dict[str, float] = self._memory.get("plan/starts", {})
        return starts

    def _paused_but_needed(self) -> set[int]:
        graph = self._snapshot.graph
        paused = {node for node in graph if graph.nodes[node].paused}
        awaited = (n for n in paused if any(graph.exists[c] and c not in paused for c in graph.children[n]))
        return paused & (graph.with_ancestors(awaited) | self._baselines.needed)

    def _times(self, node: int, day: int) -> tuple[float, ...]:
        spec = self._snapshot.graph.nodes[node]
        if spec.schedule is None or (spec.paused and node not in self._needed_paused):
            return ()
        return times_on(spec.schedule, day, self._snapshot.zone)

    def _replan(self, node: int, last_day: int) -> list[float]:
        """The times that the node promises. Its plans for any others are removed."""
        snapshot, rows, spec = self._snapshot, self._snapshot.instances, self._snapshot.graph.nodes[node]
        if not snapshot.graph.exists[node] or (spec.schedule is None and node not in self._runs_a_day):
            return []
        wanted = self._promised(node, last_day) if self._admit(node, len(self._times(node, last_day))) else []
        own, planned, types, scheduled = rows.of_node(node), rows.planned, rows.type, rows.scheduled
        if plans := list(filter(planned.__getitem__, own)):
            times = {*wanted, *(scheduled[row] for row in own if not planned[row] and types[row] == PERIODIC)}
            flipped = {row for row in plans if rows.status[row] < DONE and (rows.status[row] == FROZEN) != spec.paused}
            snapshot.remove([row for row in plans if scheduled[row] not in times or row in flipped])
        return wanted

    def _admit(self, node: int, runs_a_day: int) -> bool:
        self._total_a_day -= self._runs_a_day.pop(node, 0)
        if self._total_a_day + runs_a_day > MOST_PLANS_A_DAY:
            self.refused.append(self._snapshot.graph.nodes[node].name)
            return False
        self._runs_a_day[node] = runs_a_day
        self._total_a_day += runs_a_day
        return True

    def _promised(self, node: int, last_day: int) -> list[float]:
        """The times of the watched days since watching began, and earlier ones that had a deadline still to come."""
        snapshot, source, zone = self._snapshot, self._snapshot.source_of(node), self._snapshot.zone
        judged_until = max(source.read_before, snapshot.now - LONGEST_LOOK_BACK)
        watched_from = max(source.since, judged_until - WATCH_WINDOW)
        first_whole_day, times = day_of(watched_from, zone), list[float]()
        for day in range(day_of(judged_until - min(self.look_back, LONGEST_LOOK_BACK), zone), last_day + 1):
            times += self._times(node, day) if day >= first_whole_day else self._due_after(watched_from, node, day)
        return times[bisect_left(times, self._starts().get(snapshot.graph.nodes[node].name, -inf)) :]

    def _due_after(self, moment: float, node: int, day: int) -> list[float]:
        """Deadlines are slow to find, so the times that have their instance already are left out."""
        rows, rules, baselines = self._snapshot.instances, self._rules.latest_deadline, self._baselines.latest_deadline
        real = {rows.scheduled[row] for row in rows.on_day(node, day, PERIODIC) if not rows.planned[row]}
        return [
            time
            for time in self._times(node, day)
            if time not in real and max(rules(node, time, day) or 0, baselines(node, time, day) or 0) > moment
        ]

    def _add(self, wanted: Mapping[int, Sequence[float]]) -> None:
        """Plan each of a node's times that has no instance."""
        rows, owners = self._snapshot.instances, np.array(sorted(wanted), np.intp)
        promised = list(map(wanted.__getitem__, owners.tolist()))
        nodes = repeated(owners, np.fromiter(map(len, promised), np.intp))
        times = np.fromiter(chain.from_iterable(promised), float, len(nodes))
        own = rows.of_nodes(owners)
        own = own[rows.column("type")[own] == PERIODIC.value]
        own_nodes, own_times = rows.column("node")[own].astype(np.intp), rows.column("scheduled")[own]

        # A node and a time as one number, which rises as the node's rows do.
        moments = distinct(times)
        places = look_up(moments, own_times)
        taken = (own_nodes * len(moments) + places)[places >= 0]
        is_new = look_up(taken, nodes * len(moments) + moments.searchsorted(times)) < 0
        nodes, times = nodes[is_new], times[is_new]

        latest = np.full(owners[-1] + 1, -inf)
        np.maximum.at(latest, own_nodes, own_times)
        self._snapshot.plan(nodes, times)
        for node in distinct(nodes[times < latest[nodes]]).tolist():
            self._lapse_unless_due(node)

    def _lapse_unless_due(self, node: int) -> None:
        snapshot, rows = self._snapshot, self._snapshot.instances
        judged_until = snapshot.source_of(node).read_before
        for row, later in self._overtaken(node):
            if (self._baselines.latest_deadline(node, rows.scheduled[row], rows.day[row]) or 0) > judged_until:
                self._held.add(row)
            elif row not in self._held:
                snapshot.lapse(row, rows.changed[later])
