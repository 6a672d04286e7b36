"""Merging what sources say of attempts, in whatever order they say it."""

from math import inf

from rules.model import Attempt


def merge_attempt(known: tuple[Attempt, ...], new: Attempt) -> tuple[Attempt, ...]:
    """`known` with `new` folded in, oldest first."""
    if not known:
        return (new,)
    attempts = list(known)
    for position in reversed(range(len(attempts))):
        if _same(attempts[position], new):
            attempts[position] = _combined(attempts[position], new)
            break
    else:
        attempts.append(new)
    return tuple(sorted(attempts, key=_order))


def _same(old: Attempt, new: Attempt) -> bool:
    if old.id and new.id:
        return old.id == new.id
    if old.started_at is not None and new.started_at is not None:
        return old.started_at == new.started_at
    if old.queued_at is not None and old.queued_at == new.queued_at:
        return True
    if old.ended_at is not None and old.ended_at == new.ended_at:
        return True
    return old.began_at is None and new.began_at is None and old.outcome == new.outcome


def _combined(old: Attempt, new: Attempt) -> Attempt:
    return Attempt(
        new.id or old.id,
        old.queued_at if new.queued_at is None else new.queued_at,
        old.started_at if new.started_at is None else new.started_at,
        old.ended_at if new.ended_at is None else new.ended_at,
        new.outcome or old.outcome,
        new.message or old.message,
    )


def _order(attempt: Attempt) -> tuple[float, float]:
    # An attempt with no time at all (frozen from the first) holds only until another comes.
    began = attempt.began_at if attempt.started_at is None else attempt.started_at
    return -inf if began is None else began, inf if attempt.ended_at is None else attempt.ended_at
