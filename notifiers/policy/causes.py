"""What holds a message's instances and cycles back, most important first."""

import numpy as np

from notifiers.alerts import Alert
from notifiers.message import Cause
from rules.blockers import Trace, occupants
from rules.columns import Rows
from rules.diagnosis import NEEDS_A_PERSON, URGENCY, standing
from rules.flaws import Flaws
from rules.model import NO_ROW
from rules.snapshot import Snapshot

# Only the first few causes are ever put into words, so only they get what is costly to find.
_WITH_OCCUPANTS = 20
_DESCRIBED = 1000
_MOST_VISITS = 250_000
_OCCUPANTS_SHOWN = 5
_RANKS = {reason: rank for rank, reason in enumerate(URGENCY)}


def causes_of(alerts: list[Alert], snapshot: Snapshot, flaws: Flaws) -> list[Cause]:
    """One for each node and reason: a node's earliest instance stands for its others."""
    own = {alert.row for alert in alerts} - {NO_ROW}
    cycles = [{*map(snapshot.find, alert.waiting_for)} - {NO_ROW} for alert in alerts if alert.waiting_for]
    trace, column = Trace(snapshot, flaws, own.union(*cycles)), snapshot.instances.column
    rows = np.fromiter(trace.causes, np.intp, len(trace.causes))
    ranks = np.fromiter(map(_RANKS.__getitem__, trace.causes.values()), np.intp, len(rows))
    in_time = np.argsort(column("scheduled")[rows], kind="stable")
    rows, ranks = rows[in_time], ranks[in_time]

    _, first, which = np.unique(column("node")[rows] * len(_RANKS) + ranks, return_index=True, return_inverse=True)
    blocks = np.zeros(len(first), np.intp)
    np.maximum.at(blocks, which, _blocks(rows, trace, own, cycles))
    ranked = np.lexsort((first, ranks[first], -blocks, ranks[first] >= len(NEEDS_A_PERSON)))
    rows, ranks, blocks = rows[first[ranked]], ranks[first[ranked]], blocks[ranked]

    nodes = list(map(snapshot.graph.nodes.__getitem__, column("node")[rows].tolist()))
    names, owners = [node.name for node in nodes], [node.owner for node in nodes]
    reasons = map(URGENCY.__getitem__, ranks.tolist())
    causes = list(map(Cause, names, reasons, column("scheduled")[rows].tolist(), blocks.tolist(), owners, strict=True))
    for position, row in enumerate(rows[:_DESCRIBED].tolist()):
        _describe(causes[position], row, snapshot, flaws, with_occupants=position < _WITH_OCCUPANTS)
    return causes


def _blocks(rows: Rows, trace: Trace, own: set[int], cycles: list[set[int]]) -> Rows:
    """How many of the message's instances and cycles, other than itself, wait for each."""
    blocks, visits = np.zeros_like(rows), 0
    for place in np.flatnonzero(np.isin(rows, list(set(trace.awaited).union(*cycles)))).tolist():
        row = int(rows[place])
        held = trace.held_by([row])
        blocks[place] = len(held & own) + sum(row in cycle or not cycle.isdisjoint(held) for cycle in cycles)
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
