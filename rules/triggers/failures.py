"""`error` and `error_after_reruns`."""

from functools import lru_cache
from typing import Annotated, ClassVar

from pydantic import Field

from rules.findings import Facts
from rules.model import DONE, FAILED, FAILURES, RETRYING, RUNNING, Status
from rules.snapshot import Snapshot
from rules.triggers.base import Fault, InstanceRule

_FAILED, _FAILURES = int(FAILED), frozenset(map(int, FAILURES))  # plain numbers compare quickest
_facts = lru_cache(maxsize=64)(Facts)  # in a storm, most failures say the same


class Error(InstanceRule):
    """An attempt fails."""

    watches_realtime = True
    judges_untried = False
    outcomes: ClassVar[frozenset[Status]] = FAILURES

    keywords: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """Only failures whose message or log tail holds one of these, whatever the case."""

    def judge(self, snapshot: Snapshot, row: int, passed: float | None) -> Fault | None:
        rows, fault = snapshot.instances, None
        if rows.tries[row] == 1:  # nearly every instance, so it is spared the walk
            if (outcome := rows.outcome[row]) not in _FAILURES:
                return None
            if outcome == _FAILED == rows.status[row] and (at := rows.ended[row]) > 0.0 and not self.keywords:
                return Fault(at, None, _facts(rows.message.get(row, ""), 1, False), at)
        for number, attempt in enumerate(rows.attempts(row), 1):
            if fault and fault.ended_at is None:
                if snapshot.node(row).kind == "realtime":
                    fault.ended_at = attempt.started_at
                if fault.ended_at is None and (attempt.outcome or 0) >= DONE:
                    fault.ended_at = attempt.ended_at or rows.changed[row]
            if attempt.outcome in self.outcomes and (not self.keywords or self._has_keyword(attempt.message)):
                failed_at = attempt.ended_at or attempt.began_at or rows.scheduled[row]
                began_at = fault.began_at if fault and fault.ended_at is None else failed_at
                fault = Fault(began_at, None, _facts(attempt.message, number, attempt.outcome is RETRYING), failed_at)
        if fault and fault.ended_at is None and (status := rows.status[row]) != FAILED:
            fault.rerunning, fault.ended_at = status == RUNNING, rows.changed[row] if status >= DONE else None
        return fault

    def _has_keyword(self, message: str) -> bool:
        return any(word.casefold() in message.casefold() for word in self.keywords)


class ErrorAfterReruns(Error):
    """An attempt fails, and no automatic rerun is left."""

    outcomes = frozenset({FAILED})
