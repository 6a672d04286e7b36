"""`overtime`."""

from rules.findings import Facts
from rules.model import RUNNING
from rules.settings import PositiveDuration
from rules.snapshot import Snapshot
from rules.triggers.base import Fault, InstanceRule


class Overtime(InstanceRule):
    """An attempt has run for too long, counted from its real start."""

    judges_untried = False

    after: PositiveDuration

    def deadline(self, snapshot: Snapshot, row: int) -> float | None:
        started = snapshot.instances.started[row]
        return started + self.after if snapshot.instances.status[row] == RUNNING and started > 0 else None

    def judge(self, snapshot: Snapshot, row: int, passed: float | None) -> Fault | None:
        rows = snapshot.instances
        if passed is None and rows.tries[row] <= 1 and not rows.ended[row] - rows.started[row] > self.after:
            return None
        if snapshot.node(row).sensor:
            return None
        if passed is not None:
            return self._fault(rows.tries[row], rows.started[row], None)
        for number, attempt in reversed(list(enumerate(rows.attempts(row), 1))):
            if attempt.started_at and attempt.ended_at and attempt.ended_at - attempt.started_at > self.after:
                return self._fault(number, attempt.started_at, attempt.ended_at)
        return None

    def _fault(self, number: int, started: float, ended: float | None) -> Fault:
        took = None if ended is None else ended - started
        return Fault(
            started + self.after, ended, Facts(attempt=number, started_at=started, value=took, limit=self.after)
        )
