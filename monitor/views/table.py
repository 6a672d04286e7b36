"""Instances as columns, whether the engine holds them or only the store does."""

from abc import ABC, abstractmethod
from datetime import date
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.errors import UserError
from monitor.store import queries
from monitor.store.queries import StoredDay
from monitor.views.context import Context
from rules.calendar import day_of, wall_time
from rules.model import InstanceKey, InstanceType, Status
from rules.snapshot import Snapshot

GONE = -1
"""The node of a stored instance whose node the graph no longer has."""
_COLUMNS = ("scheduled", "type", "part", "status", "planned", "tries", "started", "ended")
_NAMED_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_TYPES = {each.value: each for each in InstanceType}
_KEPT_DAYS = 3
_KEPT_FOR = 30


class Table(ABC):
    columns: dict[str, NDArray[Any]]
    included: NDArray[np.bool_]
    runs: list[str]

    @property
    @abstractmethod
    def nodes(self) -> NDArray[Any]:
        """Each row's number in the graph."""

    @abstractmethod
    def names(self, rows: list[int]) -> list[str]: ...

    def keys(self, rows: list[int]) -> list[InstanceKey]:
        scheduled, types, parts = (self.columns[name][rows].tolist() for name in ("scheduled", "type", "part"))
        runs, kinds = map(self.runs.__getitem__, rows), map(_TYPES.__getitem__, types)
        return list(map(InstanceKey._make, zip(self.names(rows), scheduled, runs, kinds, parts, strict=True)))


class LiveTable(Table):
    """Its rows are the snapshot's, and change with it."""

    def __init__(self, snapshot: Snapshot, day: int | None, *, watched_only: bool) -> None:
        column = snapshot.instances.column
        self._snapshot, self.runs = snapshot, snapshot.instances.run
        self.columns, self.included = {name: column(name) for name in _COLUMNS}, column("status") > 0
        if day is not None:
            self.included &= column("day") == day
        elif watched_only:
            self.included &= (column("watched_until") > snapshot.now) | (column("status") == Status.RUNNING.value)

    @property
    def nodes(self) -> NDArray[Any]:
        return self._snapshot.instances.column("node")

    def names(self, rows: list[int]) -> list[str]:
        specs = self._snapshot.graph.nodes
        return [specs[node].name for node in self.nodes[rows].tolist()]


class StoredTable(Table):
    def __init__(self, snapshot: Snapshot, stored: StoredDay) -> None:
        self._graph, self._names, self.runs = snapshot.graph, stored.nodes, stored.runs
        status, self.included = stored.columns["status"], np.ones(len(stored.nodes), bool)
        status = np.where(status == Status.PENDING.value, Status.NOT_STARTED.value, status)
        self.columns = stored.columns | {"status": status, "planned": ~self.included}

    @cached_property
    def nodes(self) -> NDArray[Any]:
        nodes = np.fromiter(map(self._graph.ids.get, self._names, repeat(GONE)), np.intp, len(self._names))
        exists = np.frombuffer(bytes(self._graph.exists) + b"\0", bool)
        return np.where(exists[nodes], nodes, GONE)

    def names(self, rows: list[int]) -> list[str]:
        return [self._names[row] for row in rows]


def day_named(text: str, context: Context) -> int | None:
    if not text:
        return None
    if text.lower() in _NAMED_DAYS:
        return day_of(context.now, context.zone) + _NAMED_DAYS[text.lower()]
    try:
        day = date.fromisoformat(text)
        if 1970 <= day.year < 9999:
            return day.toordinal()
    except ValueError:
        pass
    raise UserError(f'day: "{text}" is not a day: write 2027-03-01, today, yesterday or tomorrow')


async def stored_day(context: Context, day: int | None) -> StoredDay | None:
    """None for a day that the engine holds whole."""
    if day is None or day >= day_of(context.now, context.zone) - 1:
        return None
    span, kept = (wall_time(day, 0, context.zone), wall_time(day + 1, 0, context.zone)), context.shared.days
    if span in kept and 0 <= context.now - kept[span][0] < _KEPT_FOR:
        return kept[span][1]
    await context.daemon.settle()
    found = await queries.instances_between(context.daemon.store, *span)
    kept[span] = context.now, found
    if len(kept) > _KEPT_DAYS:
        del kept[min(kept, key=lambda other: kept[other][0])]
    return found
