"""Why a cycle is behind, and by when each instance must start."""

from math import inf, isnan
from typing import NamedTuple

import numpy as np

from rules.baseline.cover import Cover
from rules.baseline.cycles import Cycle
from rules.baseline.forecaster import Forecaster
from rules.baseline.history import latest_attempts
from rules.baseline.learner import Learner
from rules.baseline.levels import from_log
from rules.baseline.prediction import Prediction
from rules.baseline.profile import NO_HISTORY
from rules.findings import Delay
from rules.model import DAY, DONE, FAILURES, MINUTE, Status
from rules.snapshot import Snapshot

_NOTABLE = 3 * MINUTE
_MOST_DELAYS = 4
_LONGEST_TRACE = 200


class Usual(NamedTuple):
    duration: float | None  # the median of its recent runs
    high: float | None  # 9 in 10 of them were no longer
    wait: float
    time_of_day: float | None  # in UTC


class Explainer:
    def __init__(self, snapshot: Snapshot, cover: Cover, learner: Learner, forecaster: Forecaster) -> None:
        self._snapshot, self._cover, self._learner, self._forecaster = snapshot, cover, learner, forecaster
        self._latest_starts: dict[int, float] = {}
        self._worked_from: object = None

    def usual(self, row: int) -> Usual:
        return self.usuals([row])[0]

    def usuals(self, rows: list[int]) -> list[Usual]:
        profile = self._learner.profile
        series = profile.series_of(latest_attempts(self._snapshot, np.array(rows, np.int64)))
        columns = (profile.median, profile.high, profile.usual_wait, profile.usual_time)
        return [
            Usual(_known(median), _known(high), wait, _known(time))
            for median, high, wait, time in zip(*(column[series].tolist() for column in columns), strict=True)
        ]

    def latest_start(self, row: int, cycles: list[Cycle]) -> float | None:
        """The last moment at which a covered instance can start, and leave every cycle below it in time."""
        prediction = self._forecaster.latest
        if self._worked_from is not prediction.middles:  # to hold all of it would keep an old profile alive
            self._worked_from, self._latest_starts = prediction.middles, self._work_back(cycles, prediction)
        start = self._latest_starts.get(row, inf)
        return None if start == inf else float(round(start))

    def ready_at(self, row: int) -> float | None:
        """When its time had come and its ancestors were done; None while one is not."""
        instances, parents = self._snapshot.instances, self._cover.upstream(row)
        if any(instances.status[parent] < DONE for parent in parents):
            return None
        return max([instances.scheduled[row], *(end for row in parents if (end := instances.ended[row]) == end)])

    def lead_up(self, row: int) -> list[int]:
        """The chain of finished instances that decided when this one could start, upstream first."""
        instances = self._snapshot.instances
        chain: dict[int, None] = {}
        while len(chain) < _LONGEST_TRACE:
            parents = [
                parent
                for parent in self._cover.upstream(row)
                if instances.status[parent] >= DONE and instances.ended[parent] >= instances.scheduled[row]
            ]
            if not parents or (row := max(parents, key=instances.ended.__getitem__)) in chain:
                break
            chain[row] = None
        return list(reversed(chain))

    def delays(self, cycle: Cycle) -> tuple[Delay, ...]:
        """What has cost the cycle most, against its usual."""
        path = cycle.forecast.key_path if cycle.forecast else ()
        if not path:
            return ()
        rows = [*self.lead_up(path[0]), *path[:_LONGEST_TRACE]]
        found = [
            delay for row, usual in zip(rows, self.usuals(rows), strict=True) for delay in self._delays(row, usual)
        ]
        found.sort(key=lambda delay: (delay.what not in ("failed", "frozen"), delay.usual - delay.seconds))
        return tuple(found[:_MOST_DELAYS])

    def _delays(self, row: int, usual: Usual) -> list[Delay]:
        snapshot, instances = self._snapshot, self._snapshot.instances
        now, status, attempts = snapshot.now // MINUTE * MINUTE, instances.status[row], instances.attempts(row)
        name, scheduled = snapshot.node(row).name, instances.scheduled[row]
        if status == Status.FROZEN:
            return [Delay(name, "frozen", max(now - scheduled, 0), 0)]
        first_start = next((attempt.started_at for attempt in attempts if attempt.started_at is not None), None)
        measured = []
        if any(attempt.outcome in FAILURES for attempt in attempts):
            resumed = instances.started[row] if status == Status.RUNNING or status >= DONE else now
            lost = max(resumed - (first_start or resumed), 0)
            if status in FAILURES:
                return [Delay(name, "failed", round(lost), 0)]
            measured.append(("failed", lost, 0.0))
        if usual.time_of_day is not None:
            measured.append(("scheduled", (scheduled - usual.time_of_day + DAY / 2) % DAY - DAY / 2, 0.0))
        if (ready := self.ready_at(row)) is not None:
            measured.append(("queued", (first_start or now) - ready, usual.wait))
        if usual.duration is not None and not snapshot.node(row).sensor:
            end = now if status == Status.RUNNING else instances.ended[row]
            measured.append(("slow", end - instances.started[row], usual.duration))
        if instances.run[row] and snapshot.node(row).schedule is None:  # it is triggered, at no usual time
            measured = [item for item in measured if item[0] != "scheduled"]
        return [Delay(name, what, round(took), round(norm)) for what, took, norm in measured if took - norm >= _NOTABLE]

    def _work_back(self, cycles: list[Cycle], prediction: Prediction) -> dict[int, float]:
        cover, profile, instances = self._cover, prediction.profile, self._snapshot.instances
        ends: dict[int, float] = {}
        for cycle in cycles:
            for row in cycle.waiting:
                ends[row] = min(ends.get(row, inf), cycle.alert_time)
        rows = cover.in_order()[::-1]
        rows = rows[prediction.expected.have(rows)]
        expected = prediction.expected.of(rows)
        series, is_running = expected["series"], instances.column("status")[rows] == Status.RUNNING.value
        durations = np.where(profile.levels.runs[series] > 0, from_log(profile.levels.level[series]), NO_HISTORY)
        lengths, starts = np.where(is_running, durations, expected["end"] - expected["start"]), {}
        for row, length, wait in zip(rows.tolist(), lengths.tolist(), profile.usual_wait[series].tolist(), strict=True):
            starts[row] = ends.get(row, inf) - length
            for parent in cover.holding(row):
                ends[parent] = min(ends.get(parent, inf), starts[row] - wait)
        return starts


def _known(value: float) -> float | None:
    return None if isnan(value) else value
