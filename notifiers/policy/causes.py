"""What holds a message's instances and cycles back, most important first."""

import numpy as np

from notifiers.alerts import Alert
from notifiers.listing import Listing
from notifiers.message import Cause
from rules.blockers import Trace, occupants
from rules.columns import Rows, objects
from rules.diagnosis import NEEDS_A_PERSON, URGENCY, standing
from rules.flaws import Flaws
from rules.model import FAILED, NO_ROW
from rules.snapshot import Snapshot

# Only the first few causes are ever put into words, so only they get what is costly to find.
_WITH_OCCUPANTS = 20
_DESCRIBED = 1000
_MOST_VISITS = 250_000
_OCCUPANTS_SHOWN = 5
_REASONS = objects(URGENCY)
_RANKS = {reason: rank for rank, reason in enumerate(URGENCY)}


def causes_of(alerts: list[Alert], snapshot: Snapshot, flaws: Flaws) -> Listing[Cause]:
    """One for each node and reason: a node's earliest instance stands for its others."""
    column, own = snapshot.instances.column, np.fromiter([alert.row for alert in alerts], np.intp, len(alerts))
    own = np.sort(own[own != NO_ROW])
    cycles = [{*map(snapshot.find, alert.waiting_for)} - {NO_ROW} for alert in alerts if alert.waiting_for]
    has_failed = column("status")[own] == FAILED.value  # nothing above these is to blame, so they need no walk
    trace = Trace(snapshot, flaws, set(own[~has_failed].tolist()).union(*cycles))
    rows = np.array([*trace.causes], np.intp)
    ranks = np.array([_RANKS[reason] for reason in trace.causes.values()], np.intp)
    rows, ranks = (
        np.append(own[has_failed], rows),
        np.pad(ranks, (has_failed.sum(), 0), constant_values=_RANKS["failed"]),
    )
    in_time = np.argsort(column("scheduled")[rows], kind="stable")
    rows, ranks = rows[in_time], ranks[in_time]

    _, first, which = np.unique(column("node")[rows] * len(_RANKS) + ranks, return_index=True, return_inverse=True)
    blocks = np.zeros(len(first), np.intp)
    np.maximum.at(blocks, which, _blocks(rows, trace, own, cycles))
    ranked = np.lexsort((first, ranks[first], -blocks, ranks[first] >= len(NEEDS_A_PERSON)))
    rows, ranks, blocks = rows[first[ranked]], ranks[first[ranked]], blocks[ranked]

    causes = Listing(
        Cause,
        node=snapshot.graph.names[column("node")[rows]].tolist(),
        reason=_REASONS[ranks].tolist(),
        scheduled_at=column("scheduled")[rows].tolist(),
        blocks=blocks.tolist(),
        owner=snapshot.owners(rows),
    )
    described = list(causes[:_DESCRIBED])
    for position, (cause, row) in enumerate(zip(described, rows[:_DESCRIBED].tolist(), strict=True)):
        _describe(cause, row, snapshot, flaws, with_occupants=position < _WITH_OCCUPANTS)
    causes.rewrite_first(described)
    return causes


def _blocks(rows: Rows, trace: Trace, own: Rows, cycles: list[set[int]]) -> Rows:
    """How many of the message's instances and cycles, other than itself, wait for each."""
    blocks, visits = np.zeros_like(rows), 0
    if not (awaited := set(trace.awaited).union(*cycles)):
        return blocks
    told = set(own.tolist())
    for place in np.flatnonzero(np.isin(rows, list(awaited))).tolist():
        row = int(rows[place])
        held = trace.held_by([row])
        blocks[place] = len(held & told) + sum(row in cycle or not cycle.isdisjoint(held) for cycle in cycles)
        if (visits := visits + len(held) + len(cycles)) >= _MOST_VISITS:
            break
    return blocks


def _describe(cause: Cause, row: int, snapshot: Snapshot, flaws: Flaws, *, with_occupants: bool) -> None:
    it = standing(snapshot, flaws, row)
    cause.since, cause.message, cause.log_url = it.since, it.message, it.log_url
    cause.resource_group, cause.never_created = it.resource_group, it.never_created
    cause.scheduler_down = it.scheduler_down
    if with_occupants and it.reason == "resources" and not it.never_created:
        holders = occupants(snapshot, it.resource_group)[:_OCCUPANTS_SHOWN]
        cause.occupants = tuple(snapshot.node(other).name for other in holders)
