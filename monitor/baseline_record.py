"""Each baseline's record over a replay: how often it was met, and how good its forecasts and warnings were."""

from dataclasses import dataclass, field
from math import inf
from statistics import fmean, median
from typing import Any

from rich.table import Table
from rich.text import Text

from monitor.engine import Engine
from rules.baseline.cycles import Cycle
from rules.baseline.profile import NO_HISTORY
from rules.model import MINUTE, Status
from rules.words import format_duration

_SAMPLE_EVERY = 10 * MINUTE


@dataclass(slots=True)
class _Watch:
    """What was said of one cycle while it was unfinished."""

    warned_at: float = inf
    samples: list[tuple[float, float, float, float]] = field(default_factory=list)  # p10, p50, p90, average path


@dataclass(slots=True)
class _Tally:
    met: int = 0
    missed: int = 0
    unwarned: int = 0  # missed with no warning before the committed time
    false_warnings: int = 0  # warned of, and finished by the alert time
    leads: list[float] = field(default_factory=list)
    errors: list[tuple[float, float, float]] = field(default_factory=list)  # ours, the average path's, coverage

    def count(self, cycle: Cycle, watch: _Watch) -> None:
        finish = inf if cycle.finished_at is None else cycle.finished_at
        if finish <= cycle.committed:
            self.met += 1
            self.false_warnings += watch.warned_at < inf and finish <= cycle.alert_time
        else:
            self.missed += 1
            self.unwarned += watch.warned_at >= cycle.committed
            self.leads.append(max(cycle.committed - watch.warned_at, 0))
        if watch.samples and finish < inf:
            each = [
                (abs(p50 - finish), abs(average - finish), p10 <= finish <= p90)
                for p10, p50, p90, average in watch.samples
            ]
            ours, theirs, covered = map(fmean, zip(*each, strict=True))
            self.errors.append((ours, theirs, covered))


class BaselineRecord:
    def __init__(self) -> None:
        self._tallies: dict[str, _Tally] = {}
        self._watches: dict[Cycle, _Watch] = {}
        self._sampled_at = -inf

    def observe(self, engine: Engine) -> None:
        """Call it after each tick."""
        board, now = engine.baselines, engine.snapshot.now
        if not self._tallies:
            self._tallies = {name: _Tally() for name in board.by_name}
        current = set(board.open_cycles)
        for cycle in [cycle for cycle in self._watches if cycle not in current]:
            watch = self._watches.pop(cycle)
            if cycle.finished_at is not None or cycle.status == "late":
                self._tallies[cycle.baseline.name].count(cycle, watch)
        for cycle in board.open_cycles:
            if cycle not in self._watches and now < cycle.committed:
                self._watches[cycle] = _Watch()
            if cycle.status == "at_risk":
                self._watches[cycle].warned_at = min(self._watches[cycle].warned_at, now)
        begun = [cycle for cycle in self._watches if cycle.start <= now and cycle.forecast]
        if begun and now - self._sampled_at >= _SAMPLE_EVERY:
            self._sampled_at, ends = now, _average_path(engine)
            for cycle in begun:
                if forecast := cycle.forecast:
                    average = max(ends[row] for row in cycle.waiting)
                    self._watches[cycle].samples.append((forecast.p10, forecast.p50, forecast.p90, average))

    def report(self) -> list[dict[str, Any]]:
        """Times are seconds. A cycle that is late and unfinished at the end counts as missed."""
        for cycle in [cycle for cycle in self._watches if cycle.status == "late"]:
            self._tallies[cycle.baseline.name].count(cycle, self._watches.pop(cycle))
        report = []
        for name, tally in self._tallies.items():
            ours, theirs, coverage = map(fmean, zip(*tally.errors, strict=True)) if tally.errors else [None] * 3
            report.append(
                {
                    "baseline": name,
                    "cycles": tally.met + tally.missed,
                    "met": tally.met,
                    "error": ours and round(ours),
                    "average_path_error": theirs and round(theirs),
                    "coverage": coverage and round(coverage, 2),
                    "missed_warnings": tally.unwarned,
                    "false_warnings": tally.false_warnings,
                    "median_lead": median(tally.leads) if tally.leads else None,
                }
            )
        return report

    def table(self) -> Table:
        table = Table("Baseline", box=None, pad_edge=False, header_style="bold")
        for heading in ("Met", "Forecast error", "Average path's", "Missed warnings", "False warnings", "Median lead"):
            table.add_column(heading, justify="right")
        for row in self.report():
            error, theirs, lead = (
                "-" if row[name] is None else format_duration(row[name])
                for name in ("error", "average_path_error", "median_lead")
            )
            met, missed, false = f"{row['met']} of {row['cycles']}", row["missed_warnings"], row["false_warnings"]
            table.add_row(Text(row["baseline"]), met, error, theirs, str(missed), str(false), lead)
        return table


def _average_path(engine: Engine) -> dict[int, float]:
    """The usual method, to compare with: each node's mean of its last ten runs, along the longest path."""
    board, now, instances = engine.baselines, engine.snapshot.now, engine.snapshot.instances
    rows, expected = board.cover.in_order(), board.forecaster.latest.expected
    means = board.forecaster.latest.profile.mean[expected.of(rows)["series"]].tolist()
    ends: dict[int, float] = {}
    for row, mean in zip(rows.tolist(), means, strict=True):
        start = instances.started[row]
        if instances.status[row] != Status.RUNNING or start != start:
            start = max(now, instances.scheduled[row], *(ends.get(above, now) for above in board.cover.upstream(row)))
        ends[row] = max(now, start + (mean if mean == mean else NO_HISTORY))
    return ends
