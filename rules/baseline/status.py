"""Each cycle's status, and the alerts that are about a baseline itself: `at_risk`, `late` and `empty`."""

from collections.abc import Callable
from itertools import islice

from rules.baseline.cover import STUCK
from rules.baseline.cycles import Baseline, Cycle, CycleStatus
from rules.baseline.statements import Statements
from rules.calendar import NEXT_DAY_KNOWN_AT, day_of, wall_time
from rules.findings import AlertKey, Facts, Finding
from rules.memory import Memory
from rules.model import DAY, DONE, MINUTE, WATCH_WINDOW, Status
from rules.snapshot import Snapshot

CALM_FOR = 10 * MINUTE
_NOTABLE_MOVE = 10 * MINUTE
MOST_NAMED = 1000  # of a cycle's unfinished instances, in one finding
_CALM, _WATCHED = "baseline/calm/", "baseline/watched/"


def alert_key(cycle: Cycle, kind: str) -> AlertKey:
    return AlertKey(cycle.baseline.name, kind, cycle.baseline.name, cycle.scope)


class Judge:
    def __init__(
        self, snapshot: Snapshot, memory: Memory, statements: Statements, facts: Callable[[Cycle], Facts]
    ) -> None:
        self._snapshot, self._memory, self._statements, self._facts = snapshot, memory, statements, facts

    def note_finish(self, cycle: Cycle, clock: float) -> None:
        """Work out whether, and when, its own instances were all done."""
        instances = self._snapshot.instances
        cycle.waiting = {row for row in cycle.rows if instances.status[row] < DONE}
        cycle.finished_at = None
        if cycle.waiting and clock < cycle.committed:
            return
        finish = 0.0
        for row in cycle.rows:
            if (done := instances.done_since(row, cycle.committed)) is None:
                return
            finish = max(finish, done)
        # A cycle that was met, or has been missed and finished, stays so whatever is rerun afterwards.
        if finish <= cycle.committed or all(instances.changed[row] >= finish for row in cycle.waiting):
            cycle.finished_at = finish

    def judge(self, baseline: Baseline, blocked: set[Cycle]) -> None:
        clock, stale, heard = baseline.clock(), baseline.is_stale(), baseline.is_heard()
        for cycle in baseline.cycles.values():
            cycle.stale = stale
            if cycle.finished_at is not None:
                self._close(cycle, cycle.finished_at)
            elif clock >= cycle.committed or self._statements.began_at(alert_key(cycle, "late")) is not None:
                cycle.status = "late"
                self._end_risk(cycle, quietly=True)
                self._hold(cycle, "late", cycle.committed)
            elif (since := self._at_risk_since(cycle, clock, trusted=heard and not stale)) is not None:
                cycle.status = "at_risk"
                self._hold(cycle, "at_risk", since)
            else:
                cycle.status = "blocked" if cycle in blocked else "safe"
                self._end_risk(cycle)
        if heard:
            for key in list(self._statements.of(baseline.settings.name)):
                if key.kind in ("at_risk", "late") and key.scope not in baseline.cycles:
                    self._statements.end(key, quietly=True)
                    self._memory.put(_calm_name(key), None)

    def judge_emptiness(self, baseline: Baseline) -> list[Cycle]:
        """Gives the cycles of today that should have instances and have none."""
        snapshot, settings, statements = self._snapshot, baseline.settings, self._statements
        now, clock, today = snapshot.now, baseline.clock(), day_of(snapshot.now, snapshot.zone)
        if not snapshot.sources or not all(state.heard or state.down for state in snapshot.sources.values()):
            return []
        opened = [key for key in statements.of(settings.name) if key.kind == "empty"]
        if settings.within is not None:
            blanks = [] if baseline.own else [Cycle(settings, "", today, 0, now)]
            due = dict.fromkeys(blanks, now)
        else:
            blanks = baseline.blanks_around(today)
            since = max(self._watched_since(settings.name, wall_time(today, 0, snapshot.zone)), now - DAY)
            known = (blank for blank in blanks if clock >= wall_time(blank.day - 1, NEXT_DAY_KNOWN_AT, snapshot.zone))
            due = {blank: blank.alert_time for blank in known if since <= blank.alert_time <= clock}
        for blank, began_at in due.items():
            key = alert_key(blank, "empty")
            if key not in opened and self._is_latest(baseline, blank):
                facts = Facts(deadline=blank.committed if blank.scope else None, stale=baseline.is_stale())
                expires_at = blank.committed + WATCH_WINDOW if blank.scope else None
                statements.hold(Finding(key, began_at, facts=facts, expires_at=expires_at))
        still_empty = {blank.scope: blank for blank in blanks}
        for key in opened:
            empty = still_empty.get(key.scope)
            if empty is None:
                statements.end(key, quietly=bool(key.scope) and key.scope not in baseline.cycles)
            elif not self._is_latest(baseline, empty):
                statements.end(key)
            elif any(other.number == empty.number and other.day > empty.day for other in due):
                statements.end(key, quietly=True)  # the next day's alert takes over
        return [blank for blank in blanks if blank.day == today or blank in due]

    def keep_only(self, baselines: set[str]) -> None:
        for name in self._memory.under(_WATCHED).keys() - baselines:
            self._memory.put(_WATCHED + name, None)
        for name in self._memory.under(_CALM):
            if name.partition(" ")[2] not in baselines:
                self._memory.put(_CALM + name, None)

    @staticmethod
    def _is_latest(baseline: Baseline, blank: Cycle) -> bool:
        """Once a later day's cycle has instances, the baseline is no longer empty."""
        return not any(cycle.day > blank.day and cycle.number == blank.number for cycle in baseline.cycles.values())

    def _watched_since(self, name: str, midnight: float) -> float:
        if self._memory.get(_WATCHED + name) is None:
            self._memory.put(_WATCHED + name, midnight)
        return float(self._memory.get(_WATCHED + name))

    def _at_risk_since(self, cycle: Cycle, clock: float, *, trusted: bool) -> float | None:
        now, key, forecast = self._snapshot.now, alert_key(cycle, "at_risk"), cycle.forecast
        since = self._statements.began_at(key)
        if clock >= cycle.alert_time:
            return since or cycle.alert_time
        # On old data everything looks overdue; and an alert time that has only just come waits for the next read.
        if forecast is None or not trusted or now >= cycle.alert_time:
            return since
        if since is None:
            return now if forecast.chance >= cycle.baseline.confidence else None
        if forecast.p50 > cycle.alert_time or forecast.chance >= cycle.baseline.confidence:
            self._memory.put(_calm_name(key), None)
            return since
        calm_since = self._memory.get(_calm_name(key), now)
        self._memory.put(_calm_name(key), calm_since)
        return since if now - calm_since < CALM_FOR else None

    def _close(self, cycle: Cycle, finish: float) -> None:
        status: CycleStatus = "met" if finish <= cycle.committed else "missed"
        if cycle.status == status:
            return
        cycle.status, cycle.forecast = status, None
        self._end_risk(cycle, quietly=status == "missed")
        key = alert_key(cycle, "late")
        if status == "met":
            self._statements.end(key)  # it was called late on stale data
        else:
            facts = Facts(deadline=cycle.committed, baselines=(key.rule,), p50=finish)
            self._statements.came_and_went(Finding(key, cycle.committed, finish, facts=facts))

    def _end_risk(self, cycle: Cycle, *, quietly: bool = False) -> None:
        key = alert_key(cycle, "at_risk")
        if self._statements.began_at(key) is not None:
            self._statements.end(key, quietly=quietly)
            self._memory.put(_calm_name(key), None)

    def _hold(self, cycle: Cycle, kind: str, began_at: float) -> None:
        snapshot = self._snapshot
        is_running = any(snapshot.instances.status[row] == Status.RUNNING for row in cycle.waiting)
        gist: tuple[object, ...] = (cycle.stale, is_running, len(cycle.waiting), began_at)
        if forecast := cycle.forecast:
            key_status = snapshot.instances.status[forecast.key_path[0]]
            gist += (forecast.p50 // _NOTABLE_MOVE, key_status in STUCK and forecast.key_path[0])
        if not self._statements.is_due(alert_key(cycle, kind), gist, snapshot.now):
            return
        waiting = list(islice((row for row in cycle.rows if row in cycle.waiting), MOST_NAMED))
        key_instance = cycle.forecast.key_path[0] if cycle.forecast else waiting[0]
        self._statements.hold(
            Finding(
                alert_key(cycle, kind),
                began_at,
                waiting_for=tuple(map(snapshot.key, waiting)),
                owner=snapshot.node(key_instance).owner or snapshot.node(waiting[0]).owner,
                facts=self._facts(cycle),
                expires_at=None if is_running else max(snapshot.instances.watched_until[row] for row in cycle.rows),
            )
        )


def _calm_name(key: AlertKey) -> str:
    return f"{_CALM}{key.scope.replace(' ', '_')} {key.rule}"
