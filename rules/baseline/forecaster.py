"""Gives each open cycle its forecast, as often as that is worth its cost."""

from bisect import bisect_right
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from math import inf
from typing import NamedTuple

import numpy as np

from rules.arrays import Ints, row_quantile
from rules.baseline.aside import in_thread
from rules.baseline.cadence import moment_to_play
from rules.baseline.correction import LEVELS, describe
from rules.baseline.cover import Cover
from rules.baseline.cycles import Cycle, Forecast
from rules.baseline.learner import Learner
from rules.baseline.moment import States
from rules.baseline.prediction import Expectations, Prediction
from rules.baseline.scenarios import Scene, look_ahead
from rules.baseline.stage import Cast, Stage
from rules.model import MINUTE, Status
from rules.snapshot import Snapshot

# What a daemon does within one tick, in instances.
_PAIRED_IN_A_TICK, _PLAYED_IN_A_TICK = 20_000, 20_000
_SHOWN = [LEVELS.tolist().index(level) for level in (0.1, 0.5, 0.9)]


class _Played(NamedTuple):
    """What a large graph's last simulation started from."""

    until: float
    slots: list[int]
    rows: Ints
    states: States


class Forecaster:
    def __init__(self, snapshot: Snapshot, cover: Cover, learner: Learner, *, is_live: bool) -> None:
        self._snapshot, self._cover, self._learner, self._is_live = snapshot, cover, learner, is_live
        self._stage = Stage(snapshot, cover)
        self._minute = -inf
        self._played: _Played | None = None
        self._is_revised = False  # by news that came after it was played
        self._is_due = False
        self._playing: Future[Prediction] | None = None
        self.latest = Prediction(-inf, {}, {}, Expectations(), learner.profile)
        self._compared: tuple[object, int] = None, 0  # the prediction and the cover that `_lacking` is of
        self._lacking: list[int] = []

    @property
    def has_news(self) -> bool:
        return self._playing.done() if self._playing else self._is_due

    def note_tick(self) -> None:
        self._stage.links.note_tick()
        if self._played and not self._is_revised:
            self._is_revised = self._stage.has_revised(self._played.rows, self._played.states, self._played.until)

    def update(self, cycles: list[Cycle], needed: set[int], *, relearned: bool) -> bool:
        """`cycles` may hold finished ones. True if forecasts may have moved although no covered instance did."""
        cover, minute, before = self._cover, self._snapshot.now // MINUTE, self.latest
        is_timely, self._minute = minute != self._minute, minute
        if self._playing and self._playing.done():
            playing, self._playing = self._playing, None
            self.latest = playing.result()
        self._is_due |= relearned or cover.jolted or (cover.touched and not self._played)
        if is_timely and not self._is_due:
            self._is_due = self._is_revised or self._has_moved_on(needed)
        if not self._playing and (self._is_due or self._unforeseen()):
            self._simulate(cycles, needed)
        is_timely |= self.latest is not before
        if is_timely or cover.touched:
            changed, unforeseen = self._snapshot.delta.changed, self._unforeseen()
            for cycle in (cycle for cycle in cycles if cycle.is_open):
                path = cycle.forecast.key_path if cycle.forecast else ()
                if cycle in unforeseen or cycle not in self.latest.quantiles:
                    cycle.forecast = None
                elif is_timely or not path or not changed.isdisjoint(path):
                    cycle.forecast = self.forecast(cycle, self.latest)
        return self.latest is not before

    def suppose(self, cycles: list[Cycle], row: int, delay: float) -> tuple[Prediction, Prediction]:
        """As things are, and with one instance taking so many seconds longer."""
        layout = self._learner.layout
        cast = self._stage.cast(cycles, inf, self._stage.slots(self._learner.profile, layout), layout)
        scene, rows, _ = self._stage.scene(cast, self._learner.profile, layout)
        delayed = replace(scene, extra=delay * (rows == row))
        before, after = (self._snapshot.aside(self._job(cast, each, rows)) for each in (scene, delayed))
        # The correction was learned from ordinary nights, so it must not water down a delay that is certain.
        moved = {cycle: before.quantiles[cycle] + after.middles[cycle] - before.middles[cycle] for cycle in cycles}
        return before, after._replace(quantiles=moved)

    def forecast(self, cycle: Cycle, prediction: Prediction) -> Forecast:
        now, path = self._snapshot.now, self._key_path(cycle, prediction.expected)
        quantiles = np.maximum((prediction.quantiles[cycle] + self._overdue(path[0], prediction)).round(), now).tolist()
        in_time = _chance_by(cycle.alert_time, quantiles) if now < cycle.alert_time else 0.0
        p10, p50, p90 = (quantiles[place] for place in _SHOWN)
        estimated = not all(prediction.expected[row].known for row in path)
        return Forecast(p10, p50, p90, round(1 - in_time, 3), path, estimated)

    def _unforeseen(self) -> set[Cycle]:
        """The cycles that wait for an instance which the latest prediction lacks."""
        cover, expected = self._cover, self.latest.expected
        if self._compared[0] is not expected or self._compared[1] != cover.walks:
            rows = cover.in_order()
            self._compared, self._lacking = (expected, cover.walks), rows[~expected.have(rows)].tolist()
        return set(cover.cycles_of(self._lacking))

    def _has_moved_on(self, needed: set[int]) -> bool:
        if not self._played:
            return True
        layout = self._learner.layout
        slots = self._stage.slots(self._learner.profile, layout)
        return (moment_to_play(self._snapshot, needed, slots, layout), slots.tolist()) != self._played[:2]

    def _simulate(self, cycles: list[Cycle], needed: set[int]) -> None:
        """A daemon may need several ticks for it."""
        stage, profile, layout = self._stage, self._learner.profile, self._learner.layout
        slots, self._is_due = stage.slots(profile, layout), True
        until = moment_to_play(self._snapshot, needed, slots, layout)
        cast = stage.cast(
            [cycle for cycle in cycles if cycle.is_open or (cycle.finished_at or 0) > until], until, slots, layout
        )
        if self._is_live:
            unpaired = stage.links.unpaired(cast.rivals)
            stage.links.into(unpaired[:_PAIRED_IN_A_TICK])
            is_compiling = self._learner.compiler.must_wait(max(len(cast.covered), len(cast.rivals)))
            if is_compiling or len(unpaired) > _PAIRED_IN_A_TICK:
                return
        scene, rows, states = stage.scene(cast, profile, layout)
        self._played = _Played(until, slots.tolist(), rows, states) if until < inf else None
        self._is_due = self._is_revised = False
        if self._is_live and len(rows) > _PLAYED_IN_A_TICK:
            self._playing = in_thread(self._job(cast, scene, rows))
        else:
            self.latest = self._snapshot.aside(self._job(cast, scene, rows))

    def _job(self, cast: Cast, scene: Scene, rows: Ints) -> Callable[[], Prediction]:
        """It touches nothing that a tick changes."""
        learner, cycles = self._learner, cast.cycles
        profile, correction = learner.profile, learner.correction
        play = partial(look_ahead, scene, profile, learner.layout, learner.compiler)
        start, usual = np.array([(cycle.start, learner.usual_finish(cycle)) for cycle in cycles]).T

        def predict() -> Prediction:
            outlook, shown = play(), np.searchsorted(rows, cast.covered)
            examples = describe(outlook, scene, start, usual)
            times = np.vstack([outlook.starts[shown], outlook.ends[shown]])
            times[times == inf] = scene.now  # in a loop, an instance may be left unplayed
            starts, ends = row_quantile(times, 0.5).reshape(2, -1)
            series, known = outlook.series[shown], outlook.known[shown]
            return Prediction(
                at=scene.now,
                quantiles=dict(zip(cycles, scene.now + correction.quantiles(examples), strict=True)),
                middles=dict(zip(cycles, examples["p50"].tolist(), strict=True)),
                expected=Expectations(cast.covered, start=starts, end=ends, series=series, known=known),
                profile=profile,
            )

        return predict

    def _overdue(self, row: int, prediction: Prediction) -> float:
        """Between simulations, a key instance that is behind its scenarios pushes the finish back by as much."""
        instances, now, expected = self._snapshot.instances, self._snapshot.now, prediction.expected[row]
        if now == prediction.at:
            return 0
        if instances.status[row] == Status.RUNNING:
            return max(0, now - expected.end, instances.started[row] - expected.start)
        return max(0, now - expected.start)

    def _key_path(self, cycle: Cycle, expected: Expectations) -> tuple[int, ...]:
        snapshot, instances = self._snapshot, self._snapshot.instances
        path: dict[int, None] = {}
        ends = {row: expected[row].end for row in cycle.waiting}
        while ends:
            last = max(ends.values())
            latest = [row for row, end in ends.items() if end == last]
            row = latest[0] if len(latest) == 1 else min(latest, key=snapshot.key)
            path[row] = None
            if instances.status[row] == Status.RUNNING and not snapshot.node(row).sensor:
                break
            # An ancestor that ends before the instance's own time decides nothing.
            above = (parent for parent in self._cover.holding(row) if parent not in path)
            ends = {parent: end for parent in above if (end := expected[parent].end) >= instances.scheduled[row]}
        return tuple(reversed(path))


def _chance_by(moment: float, quantiles: list[float]) -> float:
    """`np.interp` lets go of the GIL too briefly for a waiting thread to take it, so many calls starve the loop."""
    if not quantiles[0] <= moment < quantiles[-1]:
        return float(LEVELS[-1] if moment == quantiles[-1] else moment > quantiles[-1])
    above = bisect_right(quantiles, moment)
    share = (moment - quantiles[above - 1]) / (quantiles[above] - quantiles[above - 1])
    return float(LEVELS[above - 1] + share * (LEVELS[above] - LEVELS[above - 1]))
