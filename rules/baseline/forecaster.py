"""Gives each open cycle its forecast, as often as that is worth its cost."""

from collections.abc import Mapping
from math import inf
from typing import NamedTuple

import numpy as np

from rules.baseline.arrays import Floats, Ints, row_quantile
from rules.baseline.cadence import moment_to_play
from rules.baseline.correction import LEVELS, describe
from rules.baseline.cover import Cover
from rules.baseline.cycles import Cycle, Forecast
from rules.baseline.learner import Learner
from rules.baseline.moment import States
from rules.baseline.scenarios import look_ahead
from rules.baseline.stage import Cast, Stage
from rules.model import MINUTE, Status
from rules.snapshot import Snapshot

_PAIRED_IN_A_TICK = 20_000  # by a daemon
_SHOWN = [LEVELS.tolist().index(level) for level in (0.1, 0.5, 0.9)]


class Expected(NamedTuple):
    """The middle scenario of one covered instance."""

    start: float
    end: float
    series: int  # in the profile
    known: bool  # it has a history


class Prediction(NamedTuple):
    at: float
    quantiles: dict[Cycle, Floats]  # at each of LEVELS
    middles: dict[Cycle, float]  # the scenarios' own, uncorrected
    expected: dict[int, Expected]  # by row
    rows: Ints  # all that took part
    states: States


class Forecaster:
    def __init__(self, snapshot: Snapshot, cover: Cover, learner: Learner, *, is_live: bool) -> None:
        self._snapshot, self._cover, self._learner, self._is_live = snapshot, cover, learner, is_live
        self._stage = Stage(snapshot, cover)
        self._minute, self._until, self._slots = -inf, inf, b""
        self._is_revised = False  # by news that came after the scenarios were played
        self.is_behind = False  # it could not finish in the last tick
        none = np.empty(0, np.int64)
        self.latest = Prediction(-inf, {}, {}, {}, none, States(none, np.empty(0)))

    def note_tick(self) -> None:
        self._stage.links.note_tick()
        if self._until < inf and not self._is_revised:
            self._is_revised = self._stage.has_revised(self.latest.rows, self.latest.states, self._until)

    def update(self, cycles: list[Cycle], needed: set[int], *, relearned: bool) -> bool:
        """`cycles` may hold finished ones. True if forecasts may have moved although no covered instance did."""
        cover, minute, before = self._cover, self._snapshot.now // MINUTE, self.latest
        is_new = relearned or cover.jolted or self.is_behind or not before.expected.keys() >= cover.rows.keys()
        is_timely, self._minute = minute != self._minute, minute
        if is_new or is_timely or (cover.touched and self._until == inf):
            self._simulate(cycles, needed, must=is_new or self._is_revised)
        elif not cover.touched:
            return False
        changed, is_timely = self._snapshot.delta.changed, is_timely or self.latest is not before
        for cycle in (cycle for cycle in cycles if cycle.is_open):
            path = cycle.forecast.key_path if cycle.forecast else ()
            if self.is_behind:
                cycle.forecast = cycle.forecast if all(row in cover.rows for row in path) else None
            elif is_timely or not path or not changed.isdisjoint(path):
                cycle.forecast = self.forecast(cycle, self.latest)
        return self.latest is not before

    def suppose(self, cycles: list[Cycle], row: int, delay: float) -> tuple[Prediction, Prediction]:
        """As things are, and with one instance taking so many seconds longer."""
        layout = self._learner.layout
        cast = self._stage.cast(cycles, inf, self._stage.slots(self._learner.profile, layout), layout)
        before, after = self._predict(cast), self._predict(cast, {row: delay})
        # The correction was learned from ordinary nights, so it must not water down a delay that is certain.
        moved = {cycle: before.quantiles[cycle] + after.middles[cycle] - before.middles[cycle] for cycle in cycles}
        return before, after._replace(quantiles=moved)

    def forecast(self, cycle: Cycle, prediction: Prediction) -> Forecast:
        now, path = self._snapshot.now, self._key_path(cycle, prediction.expected)
        quantiles = np.maximum((prediction.quantiles[cycle] + self._overdue(path[0], prediction)).round(), now)
        in_time = np.interp(cycle.alert_time, quantiles, LEVELS, left=0, right=1) if now < cycle.alert_time else 0
        p10, p50, p90 = quantiles[_SHOWN].tolist()
        estimated = not all(prediction.expected[row].known for row in path)
        return Forecast(p10, p50, p90, round(1 - float(in_time), 3), path, estimated)

    def _simulate(self, cycles: list[Cycle], needed: set[int], *, must: bool) -> None:
        stage, layout = self._stage, self._learner.layout
        slots = stage.slots(self._learner.profile, layout)
        until = moment_to_play(self._snapshot, needed, slots, layout)
        if not must and until == self._until < inf and slots.tobytes() == self._slots:
            return
        playing = [cycle for cycle in cycles if cycle.finished_at is None or cycle.finished_at > until]
        cast = stage.cast(playing, until, slots, layout)
        if self._is_live:
            unpaired = stage.links.unpaired(cast.rivals)
            stage.links.into(unpaired[:_PAIRED_IN_A_TICK])
            is_compiling = self._learner.compiler.must_wait(len(cast.covered) + len(cast.rivals))
            self.is_behind = is_compiling or len(unpaired) > _PAIRED_IN_A_TICK / 2
        if not self.is_behind:
            self.latest = self._predict(cast)
            self._until, self._slots, self._is_revised = until, slots.tobytes(), False

    def _predict(self, cast: Cast, extra: Mapping[int, float] | None = None) -> Prediction:
        learner, cycles = self._learner, cast.cycles
        scene, rows, states = self._stage.scene(cast, learner.profile, learner.layout)
        if extra:
            scene.extra = np.array([extra.get(row, 0.0) for row in rows.tolist()])
        outlook = look_ahead(scene, learner.profile, learner.layout, learner.compiler)
        usual = np.array([learner.usual_finish(cycle) for cycle in cycles])
        examples = describe(outlook, scene, np.array([cycle.start for cycle in cycles]), usual)
        shown = np.searchsorted(rows, cast.covered)
        # In a loop, an instance may be left unplayed.
        played = (np.where(times[shown] < inf, times[shown], scene.now) for times in (outlook.starts, outlook.ends))
        starts, ends = (row_quantile(times, 0.5).tolist() for times in played)
        each = map(Expected, starts, ends, outlook.series[shown].tolist(), outlook.known[shown].tolist())
        return Prediction(
            at=scene.now,
            quantiles=dict(zip(cycles, scene.now + learner.correction.quantiles(examples), strict=True)),
            middles=dict(zip(cycles, examples["p50"].tolist(), strict=True)),
            expected=dict(zip(cast.covered.tolist(), each, strict=True)),
            rows=rows,
            states=states,
        )

    def _overdue(self, row: int, prediction: Prediction) -> float:
        """Between simulations, a key instance that is behind its scenarios pushes the finish back by as much."""
        instances, now, expected = self._snapshot.instances, self._snapshot.now, prediction.expected[row]
        if now == prediction.at:
            return 0
        if instances.status[row] == Status.RUNNING:
            return max(0, now - expected.end, instances.started[row] - expected.start)
        return max(0, now - expected.start)

    def _key_path(self, cycle: Cycle, expected: Mapping[int, Expected]) -> tuple[int, ...]:
        snapshot, instances = self._snapshot, self._snapshot.instances
        path: dict[int, None] = {}
        candidates = list(cycle.waiting)
        while candidates:
            end = max(expected[row].end for row in candidates)
            latest = [row for row in candidates if expected[row].end == end]
            row = latest[0] if len(latest) == 1 else min(latest, key=snapshot.key)
            path[row] = None
            if instances.status[row] == Status.RUNNING and not snapshot.node(row).sensor:
                break
            # An ancestor that ends before the instance's own time decides nothing.
            above = (parent for parent in self._cover.holding(row) if parent not in path)
            candidates = [parent for parent in above if expected[parent].end >= instances.scheduled[row]]
        return tuple(reversed(path))
