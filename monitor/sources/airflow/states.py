"""Airflow's states, and its often stale times, as statuses and attempts."""

from msgspec.structs import replace

from monitor.sources.airflow.rows import TaskInstance, seconds
from rules.model import DONE, Attempt, Node, Status

_OUTCOMES = {
    "success": Status.SUCCEEDED,
    "skipped": Status.SKIPPED,
    "failed": Status.FAILED,
    "up_for_retry": Status.RETRYING,
    "restarting": Status.FROZEN,  # cleared while it ran: over, but neither done nor failed
}
_BETWEEN_TRIES = (None, "upstream_failed", "removed")
_BEFORE_A_WORKER = ("scheduled", "queued")
_NEEDS_THE_SCHEDULER = (None, "scheduled", "up_for_retry", "up_for_reschedule", "restarting")
_NOTES = {
    "queued": "queued for a worker",
    "deferred": "deferred until its trigger fires",
    "up_for_reschedule": "waiting for its next poke",
    "awaiting_input": "waiting for a person's answer",
    "restarting": "cleared while it ran",
}


def last_past_try(row: TaskInstance) -> int:
    """The latest try that only the instance's history can tell of. A try gets its number when it is scheduled."""
    has_lost_its_times = row.state == "up_for_retry" and row.end_date is None  # from 3.4
    return row.try_number if row.state in _BETWEEN_TRIES or has_lost_its_times else row.try_number - 1


def attempt_of(row: TaskInstance, told: Attempt | None, now: float) -> Attempt | None:
    """The row's own try, or None if it says nothing new of one. `told` is the latest attempt reported."""
    if row.state in _BETWEEN_TRIES:
        return None
    number, outcome = str(row.try_number), _OUTCOMES.get(row.state or "")
    known = told if told and told.id == number else Attempt(number)
    if known.outcome and outcome not in (known.outcome, Status.FAILED):
        return None  # marked by hand: the try itself ended as it did
    queued, started, ended = seconds(row.queued_when), seconds(row.start_date), seconds(row.end_date)
    if row.state in _BEFORE_A_WORKER and (started is None or ended is not None):
        # The times are those of the try before, unless a deferral or a poke is over and this one goes on.
        if row.state == "scheduled" and known.started_at is None:
            return None
        started = None
    if told is known:
        is_earlier_try = (started or 0) < (known.queued_at or 0) and row.state == "failed"  # it never left the queue
    else:
        is_earlier_try = told is not None and started == told.started_at
    if is_earlier_try or row.try_number == 0 or (outcome == Status.SKIPPED and started == ended):
        started = None
    # Each poke and each return from a deferral is queued anew.
    started = known.started_at or started
    queued = known.queued_at or (None if queued and started and queued > started else queued)
    if outcome is None:
        return Attempt(number, queued, started)
    ended = max(filter(None, (ended, started, queued)), default=None) if ended or outcome >= DONE else now
    return Attempt(number, queued, started, known.ended_at or ended, outcome)


def past_attempt(row: TaskInstance, now: float) -> Attempt | None:
    """History calls every try that did not finish `failed`, also one that was retried."""
    attempt = attempt_of(row, None, now)
    if attempt is None or attempt.outcome is None:
        return None
    was_retried = attempt.outcome == Status.FAILED and 0 < row.try_number <= (row.max_tries or 0)
    return replace(attempt, outcome=Status.RETRYING) if was_retried else attempt


def status_of(row: TaskInstance, node: Node, attempt: Attempt | None) -> tuple[Status, str]:
    """With a note. What holds a `scheduled` task back, or a run that is queued, the row does not show."""
    state = row.state
    if state == "upstream_failed":
        return Status.NOT_STARTED, "an upstream task failed"
    if node.paused and state in _NEEDS_THE_SCHEDULER:
        return Status.FROZEN, "its DAG is paused"
    note = _NOTES.get(state or "", "")
    if state in (None, "restarting"):
        return Status.PENDING, note
    if state in _OUTCOMES:
        return _OUTCOMES[state], ""
    if state in _BEFORE_A_WORKER and (attempt is None or attempt.started_at is None):
        return Status.WAITING_RESOURCES, note
    if node.sensor:
        return Status.NOT_STARTED, "it senses another task"
    return Status.RUNNING, note
