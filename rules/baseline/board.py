"""All the baselines of a config: what the engine calls."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import inf
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from msgspec.structs import replace

from rules.baseline.aside import Background
from rules.baseline.cover import Cover
from rules.baseline.cycles import Baseline, Cycle
from rules.baseline.events import Events
from rules.baseline.explain import Explainer
from rules.baseline.forecaster import Forecaster
from rules.baseline.history import History
from rules.baseline.landings import Landings, Promise, find_landings, first_done
from rules.baseline.learner import Learner
from rules.baseline.settings import BaselineSettings
from rules.baseline.statements import Statements
from rules.baseline.status import Judge, alert_key
from rules.calendar import day_of, iso
from rules.findings import Facts, Finding
from rules.memory import Memory
from rules.model import HOUR, MINUTE, Instance
from rules.selectors import NodeIndex
from rules.snapshot import Snapshot

log = logging.getLogger(__name__)
MOST_ON_A_PATH = 50  # names of a key path, in an alert


class Baselines:
    def __init__(self, snapshot: Snapshot, memory: Memory, background: Background | None = None) -> None:
        self._snapshot = snapshot
        self.by_name: dict[str, Baseline] = {}
        self.needed: set[int] = set()  # the baselines' nodes and all their ancestors
        self.version = 0  # changes with those
        self._cycles: list[Cycle] = []
        self.open_cycles: list[Cycle] = []
        self.errors: dict[str, str] = {}  # what threw when it was last tried, by baseline
        self.history = History(snapshot)
        self.cover = Cover(snapshot)
        self.learner = Learner(snapshot, memory, self.history, background)
        self.forecaster = Forecaster(snapshot, self.cover, self.learner, is_live=background is not None)
        self.explainer = Explainer(snapshot, self.cover, self.learner, self.forecaster)
        self._statements = Statements(memory)
        self._judge = Judge(snapshot, memory, self._statements, self.facts)
        self._events = Events(snapshot, self.cover, self.explainer, self._statements, self._outlook)
        self._below: dict[int, list[Baseline]] = {}  # by needed node, the highest priority first
        self._logged: set[tuple[str, type]] = set()
        self._unmatched = self._lacked_past = False
        self._ungrouped: set[str] = set()
        self._health: object = None
        self._minute = self._next_deadline = -inf

    def configure(self, settings: Iterable[BaselineSettings]) -> None:
        known, self.by_name = self.by_name, {}
        for entry in settings:
            kept = known.get(entry.name)
            self.by_name[entry.name] = kept if kept and kept.settings == entry else Baseline(entry, self._snapshot)
        self._statements.keep_only(set(self.by_name))
        self._judge.keep_only(set(self.by_name))
        if self.by_name != known:
            self._unmatched, self.errors = True, {}
            self.cover.forget_pairs()

    def rematch(self) -> None:
        """Match the selectors again, if the graph or the config has changed."""
        graph, delta = self._snapshot.graph, self._snapshot.delta.graph
        if delta:
            self.learner.note_graph(delta)
        if not (self._unmatched or (delta and self.by_name)):
            return
        index, changed = NodeIndex(graph), self._unmatched
        for name, baseline in self.by_name.items():
            own = {node for node in index.select(baseline.settings) if graph.nodes[node].kind == "batch"}
            nodes = graph.with_ancestors(own)
            if self._unmatched or (own, nodes) != (baseline.own, baseline.nodes) or not own.isdisjoint(delta.nodes):
                self._ungrouped.add(name)
            changed |= (own, nodes) != (baseline.own, baseline.nodes)
            baseline.own, baseline.nodes = own, nodes
            baseline.sources = {graph.source[node] for node in own}
            baseline.all_sources = {graph.source[node] for node in nodes}
        if changed:
            self._below = {}
            for baseline in sorted(self.by_name.values(), key=lambda baseline: -baseline.settings.priority):
                for node in baseline.nodes:
                    self._below.setdefault(node, []).append(baseline)
            self.needed, self.version = set(self._below), self.version + 1
            self.learner.note_baselines(self.by_name.values(), self.needed)
            self._minute = -inf
        self._unmatched = False

    def nodes_of(self, name: str) -> set[int]:
        """A baseline's own nodes and all their ancestors."""
        return self.by_name[name].nodes

    def priority(self, node: int) -> int:
        """The highest priority of the baselines that need the node; 0 if none does."""
        return self._below[node][0].settings.priority if node in self._below else 0

    def latest_deadline(self, node: int, scheduled: float, day: int) -> float | None:
        """The last committed time that an instance like this could serve."""
        if (below := self._below.get(node)) is None:
            return None
        return max(filter(None, (baseline.latest_deadline(scheduled, day) for baseline in below)), default=None)

    def covering(self, row: int) -> list[Cycle]:
        """The unfinished cycles that wait for an instance."""
        return self.cover.cycles_of([row])

    def holds_plan(self, row: int) -> bool:
        """Whether a cycle needs this planned row, and has not yet been told `late`."""
        return any(self._statements.began_at(alert_key(cycle, "late")) is None for cycle in self.covering(row))

    def evaluate(self) -> list[Finding]:
        snapshot = self._snapshot
        self.history.learn(snapshot.delta.reported)
        self.forecaster.note_tick()
        if not (self.by_name or self.open_cycles):
            return []
        # Nothing that follows can change but with an instance, a source's health, a deadline or the clock.
        health = [(source.heard, source.down) for source in snapshot.sources.values()]
        minute, delta = snapshot.now // (MINUTE if self.open_cycles else HOUR), snapshot.delta
        is_timely = minute != self._minute or snapshot.now >= self._next_deadline or health != self._health
        is_timely |= (self.learner.has_news or self._lacked_past != self.history.is_awaited) and bool(self._cycles)
        is_timely |= self.forecaster.has_news and bool(self.open_cycles)
        if not (is_timely or delta.changed or delta.repaired or delta.reshaped or self._ungrouped):
            return []
        self._minute, self._health, self._lacked_past = minute, health, self.history.is_awaited
        regrouped = self._follow_cycles()
        self._cycles = [cycle for baseline in self.by_name.values() for cycle in baseline.cycles.values()]
        self.open_cycles = [cycle for cycle in self._cycles if cycle.is_open]
        self.cover.update(self.open_cycles, regrouped=regrouped)
        is_timely |= self._forecast()
        mended = self._events.mended()
        if (
            is_timely
            or regrouped
            or mended
            or self.cover.touched
            or self.cover.jolted
            or self._has_events_on(delta.changed)
        ):
            self._judge_all(mended)
        return self._statements.take()

    def facts(self, cycle: Cycle) -> Facts:
        """What a warning says of a cycle."""
        if cycle.forecast is None:
            return Facts(deadline=cycle.committed, baselines=(cycle.baseline.name,), stale=cycle.stale)
        facts = self._outlook(cycle, cycle.forecast.key_path[0])
        return replace(facts, baselines=(cycle.baseline.name,), delays=self.explainer.delays(cycle))

    def landings(self, settings: BaselineSettings, own: set[int], stored: Iterable[Instance] = ()) -> Landings:
        """The finished cycles that history holds, for a baseline that need not be in the config."""
        promise = Promise(settings, np.array(sorted(own), np.int64), self._snapshot.zone)
        return find_landings(first_done(self.history.attempts_of(promise.own, stored)), promise)

    def is_intact(self, cycle: Cycle) -> bool:
        """Rows are freed after a tick, so until the next one a cycle may name some that are gone."""
        status, path = self._snapshot.instances.status, cycle.forecast.key_path if cycle.forecast else ()
        return not self._snapshot.delta.reshaped or all(status[row] for row in (*cycle.rows, *path))

    def latest_start(self, row: int) -> float | None:
        return self.explainer.latest_start(row, self.open_cycles)

    def forecast_lines(self, zone: ZoneInfo) -> list[dict[str, Any]]:
        name_of, now = self._snapshot.node, self._snapshot.now
        return [
            {
                "type": "forecast",
                "at": iso(now, zone),
                "baseline": cycle.baseline.name,
                "committed": iso(cycle.committed, zone),
                "status": cycle.status,
                "p10": iso(max(forecast.p10, now), zone),
                "p50": iso(max(forecast.p50, now), zone),
                "p90": iso(max(forecast.p90, now), zone),
                "chance": forecast.chance,
                "key_path": [name_of(row).name for row in forecast.key_path],
                "estimated": forecast.estimated,
                "stale": cycle.stale,
            }
            for cycle in self.open_cycles
            if (forecast := cycle.forecast) and self.is_intact(cycle)
        ]

    def _follow_cycles(self) -> bool:
        """Bring each cycle's instances and finish up to date. True if any cycle may have gained one."""
        delta, instances = self._snapshot.delta, self._snapshot.instances
        reshaped, regrouped = delta.repaired | delta.reshaped.keys(), bool(self._ungrouped)
        changed = set(map(instances.node.__getitem__, delta.changed))
        for name, baseline in self.by_name.items():
            with self._apart(baseline):
                regroup = name in self._ungrouped or name in self.errors or not baseline.own.isdisjoint(reshaped)
                if regroup:
                    regrouped = True
                    baseline.regroup({key.scope for key in self._statements.of(name) if key.kind == "late"})
                clock, touched = baseline.clock(), regroup or not baseline.own.isdisjoint(changed)
                for cycle in baseline.cycles.values():
                    is_changed = touched and (
                        cycle.status == "empty" or cycle.is_open or not delta.changed.isdisjoint(cycle.rows)
                    )
                    if is_changed or (cycle.is_open and cycle.status != "late" and clock >= cycle.committed):
                        waited, finished_at = cycle.waiting, cycle.finished_at
                        self._judge.note_finish(cycle, clock)
                        regrouped |= not cycle.waiting <= waited or (cycle.finished_at != finished_at and not waited)
                self.errors.pop(name, None)
        self._ungrouped = set()
        return regrouped

    def _forecast(self) -> bool:
        """True if forecasts may have moved although no covered instance did."""
        if not self._cycles or self.history.is_awaited:
            return False
        try:
            relearned = self.learner.refresh()  # also with no cycle open, since a finished one shows usual times
            if relearned:
                self._events.forget_usuals()
            can_forecast = self.learner.knows_past and bool(self.open_cycles)
            has_moved = can_forecast and self.forecaster.update(self._cycles, self.needed, relearned=relearned)
        except Exception as error:
            # Without a forecast, a cycle is still at risk at its alert time and late at its committed time.
            self._report("the forecast", error)
            for cycle in self.open_cycles:
                cycle.forecast = None
            return True
        self.errors.pop("the forecast", None)
        return has_moved

    def _judge_all(self, mended: list[int]) -> None:
        blocked, suspects = set(self.cover.cycles_of(self.cover.stuck)), self._events.suspects(self.by_name)
        deadlines = [self._snapshot.instances.scheduled[row] for row in self.cover.stuck]
        deadlines = [moment for moment in deadlines if moment > self._snapshot.now]
        today = day_of(self._snapshot.now, self._snapshot.zone)
        for name, baseline in self.by_name.items():
            with self._apart(baseline):
                self._judge.judge(baseline, blocked)
                baseline.empty = self._judge.judge_emptiness(baseline)
                self._events.judge(baseline, suspects[name], mended)
                clock = baseline.clock()
                for cycle in (*baseline.cycles.values(), *baseline.blanks_around(today)):
                    if cycle.finished_at is None:
                        cycle.note_trail(self._snapshot.now)
                        deadlines += [moment for moment in (cycle.alert_time, cycle.committed) if moment > clock]
        self._next_deadline = min(deadlines, default=inf)

    def _has_events_on(self, changed: set[int]) -> bool:
        """An event outlives the cycle that it endangered, so its instance may not be covered."""
        nodes, node_of = self._snapshot.graph.nodes, self._snapshot.instances.node
        subjects = {key.subject for name in self.by_name for key in self._statements.of(name)}
        return bool(subjects) and any(nodes[node_of[row]].name in subjects for row in changed)

    def _outlook(self, cycle: Cycle, row: int) -> Facts:
        """A cycle's forecast, for an alert about one of the instances that it waits for."""
        names = tuple(dict.fromkeys(other.baseline.name for other in self.covering(row)))
        facts = Facts(deadline=cycle.committed, baselines=names, stale=cycle.stale)
        if (forecast := cycle.forecast) is None:
            return facts
        act_by = self.latest_start(row)
        return replace(
            facts,
            p10=_to_minute(forecast.p10),
            p50=_to_minute(forecast.p50),
            p90=_to_minute(forecast.p90),
            chance=round(forecast.chance, 2),
            act_by=None if act_by is None else act_by // MINUTE * MINUTE,
            key_path=tuple(self._snapshot.node(step).name for step in forecast.key_path[:MOST_ON_A_PATH]),
            estimated=forecast.estimated,
        )

    @contextmanager
    def _apart(self, baseline: Baseline) -> Iterator[None]:
        """One baseline that throws must not stop the others."""
        try:
            yield
        except Exception as error:
            self._report(baseline.settings.name, error)

    def _report(self, name: str, error: Exception) -> None:
        if (name, type(error)) not in self._logged:
            self._logged.add((name, type(error)))
            log.error("Baselines: %s could not be evaluated", name, exc_info=error)
        self.errors[name] = f"{type(error).__name__}: {error}"


def _to_minute(moment: float) -> float:
    """An alert is stored again whenever its facts change, so they carry no more detail than a message shows."""
    return float(round(moment / MINUTE) * MINUTE)
