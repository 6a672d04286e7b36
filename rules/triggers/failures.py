"""`error` and `error_after_reruns`."""

from typing import Annotated, ClassVar

from pydantic import Field

from rules.columns import Rows, Times
from rules.findings import Facts
from rules.model import DONE, FAILED, FAILURES, RETRYING, RUNNING, Status
from rules.snapshot import Snapshot
from rules.triggers.base import Fault, InstanceRule


class Error(InstanceRule):
    """An attempt fails."""

    watches_realtime = True
    judges_untried = False
    outcomes: ClassVar[frozenset[Status]] = FAILURES

    keywords: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """Only failures whose message or log tail holds one of these, whatever the case."""

    @property
    def has_evident_faults(self) -> bool:
        return not self.keywords

    def evident_faults(self, snapshot: Snapshot, rows: Rows) -> tuple[Rows, Times, list[Facts]]:
        column, messages = snapshot.instances.column, snapshot.instances.message
        has_failed = (column("status")[rows] == FAILED.value) & (column("outcome")[rows] == FAILED.value)
        rows = rows[has_failed & (column("tries")[rows] == 1) & (column("ended")[rows] > 0)]
        told = list(map(messages.get, rows.tolist()))
        facts = {message: Facts(message or "", 1) for message in set(told)}  # in a storm, most say the same
        return rows, column("ended")[rows], list(map(facts.__getitem__, told))

    def judge(self, snapshot: Snapshot, row: int, passed: float | None) -> Fault | None:
        rows, fault = snapshot.instances, None
        if rows.tries[row] == 1 and rows.outcome[row] not in FAILURES:  # nearly every instance: it is spared the walk
            return None
        for number, attempt in enumerate(rows.attempts(row), 1):
            if fault and fault.ended_at is None:
                if snapshot.node(row).kind == "realtime":
                    fault.ended_at = attempt.started_at
                if fault.ended_at is None and (attempt.outcome or 0) >= DONE:
                    fault.ended_at = attempt.ended_at or rows.changed[row]
            if attempt.outcome in self.outcomes and (not self.keywords or self._has_keyword(attempt.message)):
                failed_at = attempt.ended_at or attempt.began_at or rows.scheduled[row]
                began_at = fault.began_at if fault and fault.ended_at is None else failed_at
                fault = Fault(began_at, None, Facts(attempt.message, number, attempt.outcome is RETRYING), failed_at)
        if fault and fault.ended_at is None and (status := rows.status[row]) != FAILED:
            fault.rerunning, fault.ended_at = status == RUNNING, rows.changed[row] if status >= DONE else None
        return fault

    def _has_keyword(self, message: str) -> bool:
        return any(word.casefold() in message.casefold() for word in self.keywords)


class ErrorAfterReruns(Error):
    """An attempt fails, and no automatic rerun is left."""

    outcomes = frozenset({FAILED})
