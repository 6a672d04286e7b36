"""The snapshot's instances as they stood at an earlier moment, told from their attempts' times."""

from math import nan
from typing import NamedTuple

import numpy as np

from rules.arrays import Flags, Floats, Ints
from rules.instances import Instances
from rules.model import DONE, FAILURES, Attempt, Status

# NumPy is slow to compare an array with a member of an enum.
PENDING, RUNNING, RETRYING = Status.PENDING.value, Status.RUNNING.value, Status.RETRYING.value
FAILED, FROZEN, SUCCEEDED = Status.FAILED.value, Status.FROZEN.value, Status.SUCCEEDED.value


class States(NamedTuple):
    status: Ints  # PENDING for every kind of waiting
    since: Floats  # when it started, ended or was queued for a rerun; NaN if none of these


def states_at(instances: Instances, rows: Ints, moment: float) -> States:
    """What happens after `moment` does not change the answer."""
    status, tries, outcome, changed, queued, started, ended = (
        instances.column(name)[rows] for name in ("status", "tries", "outcome", "changed", "queued", "started", "ended")
    )
    has_moved_on = (changed > moment) & ~(ended <= moment)
    status = np.where(has_moved_on, np.where(started <= moment, RUNNING, PENDING), status)
    status[status < RUNNING] = PENDING
    rerun_at = np.where((tries > 1) & (outcome == 0) & ~has_moved_on, queued, nan)
    since = np.where(status == PENDING, rerun_at, np.where(status == RUNNING, started, ended))
    for at in np.flatnonzero(has_moved_on & (tries > 1) & (status == PENDING)).tolist():
        status[at], since[at] = _between_attempts(instances.attempts(rows[at]), moment)
    return States(status, since)


def maybe_unfinished(instances: Instances, moment: float) -> Flags:
    """By row: a quick first sieve."""
    status = instances.column("status")
    flags: Flags = ((status > 0) & (status < DONE)) | (instances.column("changed") > moment)
    return flags


def _between_attempts(attempts: tuple[Attempt, ...], moment: float) -> tuple[int, float]:
    begun = [attempt for attempt in attempts if attempt.began_at is not None and attempt.began_at <= moment]
    if not begun:
        return PENDING, nan
    last = begun[-1]
    if last.ended_at is not None and last.ended_at <= moment:
        return (last.outcome, last.ended_at) if last.outcome in FAILURES else (PENDING, nan)
    if last.started_at is not None and last.started_at <= moment:
        return RUNNING, last.started_at
    return PENDING, last.queued_at if last.queued_at is not None and len(begun) > 1 else nan
