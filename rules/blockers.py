"""Why an instance is not done, and which instances above it are to blame."""

from collections.abc import Collection, Iterable
from typing import Literal

import numpy as np

from rules.flaws import Flaws
from rules.model import Status
from rules.snapshot import Snapshot

Reason = Literal[
    "done",
    "running",
    "failed",
    "retrying",
    "frozen",
    "loop",
    "isolated",
    "ancestors",
    "schedule",
    "throttled",
    "resources",
]

_SETTLED: dict[int, Reason] = {
    Status.SUCCEEDED: "done",
    Status.SKIPPED: "done",
    Status.RUNNING: "running",
    Status.FAILED: "failed",
    Status.RETRYING: "retrying",
    Status.FROZEN: "frozen",
}
_WAITING: dict[int, Reason] = {
    Status.WAITING_TIME: "schedule",
    Status.THROTTLED: "throttled",
    Status.WAITING_RESOURCES: "resources",
}


def reason_of(snapshot: Snapshot, flaws: Flaws, row: int) -> Reason:
    status, node = snapshot.instances.status[row], snapshot.instances.node[row]
    settled = _SETTLED.get(status)
    if settled and not (settled == "running" and snapshot.graph.nodes[node].sensor):
        return settled
    if flaws.loop(node):
        return "loop"
    if flaws.isolation(node):
        return "isolated"
    return _WAITING.get(status, "ancestors")


class Trace:
    """One walk up from some instances, through those that only wait for their ancestors."""

    def __init__(self, snapshot: Snapshot, flaws: Flaws, starts: Iterable[int]) -> None:
        self.causes: dict[int, Reason] = {}  # the blockers, and each unfinished start that has none
        self._waiters: dict[int, list[int]] = {}
        todo = list(dict.fromkeys(starts))
        seen = set(todo)
        for row in todo:
            reason = reason_of(snapshot, flaws, row)
            above = snapshot.pairing.unfinished_upstream(row) if reason == "ancestors" else ()
            # A sensor whose target is unknown waits for ancestors, yet is the furthest that can be named.
            if not above and reason != "done":
                self.causes[row] = reason
            for other in above:
                self._waiters.setdefault(other, []).append(row)
                if other not in seen:
                    seen.add(other)
                    todo.append(other)

    @property
    def awaited(self) -> Collection[int]:
        """The instances on the walk that another waits for."""
        return self._waiters.keys()

    def held_by(self, causes: Iterable[int]) -> set[int]:
        """The instances on the walk that wait for any of these."""
        held: set[int] = set()
        todo = list(causes)
        while todo:
            for row in self._waiters.get(todo.pop(), ()):
                if row not in held:
                    held.add(row)
                    todo.append(row)
        return held


def occupants(snapshot: Snapshot, group: str) -> list[int]:
    """The instances running in a resource group, longest first."""
    rows, nodes = snapshot.instances, snapshot.graph.nodes
    running = np.flatnonzero(rows.column("status") == Status.RUNNING.value)
    running = running[np.argsort(rows.column("started")[running], kind="stable")]
    return [row for row in running.tolist() if group and nodes[rows.node[row]].resource_group == group]


def ready_at(snapshot: Snapshot, row: int) -> float:
    """When its time had come and its finished ancestors had ended."""
    rows = snapshot.instances
    return max(
        [rows.scheduled[row], *(ended for other in snapshot.pairing.upstream(row) if (ended := rows.ended[other]) > 0)]
    )


def since(snapshot: Snapshot, row: int, reason: Reason) -> float | None:
    """When it came to be as it is."""
    rows = snapshot.instances
    if reason == "running":
        moment = rows.started[row]
    elif reason in ("done", "failed", "retrying"):
        moment = rows.ended[row]
    elif reason in ("resources", "throttled"):
        moment = rows.queued[row] if rows.queued[row] > 0 and not rows.outcome[row] else ready_at(snapshot, row)
    else:
        moment = rows.scheduled[row]
    return moment if moment <= snapshot.now else None
