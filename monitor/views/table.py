"""Instances as columns, whether the engine holds them or only the store does."""

from dataclasses import replace
from datetime import date
from functools import cached_property

import numpy as np

from monitor.errors import UserError
from monitor.store import days
from monitor.store.days import StoredDay
from monitor.views.catalogue import Catalogue
from monitor.views.context import Context
from rules.calendar import day_of, span_of
from rules.columns import Keys, Rows
from rules.model import Instance, Status
from rules.snapshot import Snapshot

_COLUMNS = ("scheduled", "type", "status", "planned", "tries", "started", "ended")
_NAMED_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_KEPT_DAYS = 3
_KEPT_FOR = 30


class LiveTable:
    """Its rows are the snapshot's, and change with it."""

    def __init__(self, snapshot: Snapshot, day: int | None, *, watched_only: bool) -> None:
        self._snapshot, column = snapshot, snapshot.instances.column
        self.columns, self.included = {name: column(name) for name in _COLUMNS}, column("status") > 0
        if day is not None:
            self.included &= column("day") == day
        elif watched_only:
            self.included &= (column("watched_until") > snapshot.now) | (column("status") == Status.RUNNING.value)
        self.nodes = column("node")

    def keys(self, rows: Rows) -> Keys:
        return self._snapshot.keys(rows)


class StoredTable:
    def __init__(self, catalogue: Catalogue, stored: StoredDay) -> None:
        self._catalogue, self._keys = catalogue, stored.keys
        status, self.included = stored.columns["status"], np.ones(len(stored.keys), bool)
        status = np.where(status == Status.PENDING.value, Status.NOT_STARTED.value, status)
        self.columns = stored.columns | {"status": status, "planned": ~self.included}

    @cached_property
    def nodes(self) -> Rows:
        return self._catalogue.numbers(self._keys.node)

    def keys(self, rows: Rows) -> Keys:
        keys = self._keys[rows]
        return replace(keys, node=self._catalogue.in_full(keys.node))


Table = LiveTable | StoredTable


def stored_status(record: Instance) -> Status:
    """The store does not know what an instance that never started was waiting for."""
    return Status.NOT_STARTED if record.status == Status.PENDING else record.status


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
    span, kept = span_of(day, context.zone), context.shared.days
    if span in kept and 0 <= context.now - kept[span][0] < _KEPT_FOR:
        return kept[span][1]
    await context.daemon.settle()
    found = await days.read(context.daemon.store, span)
    kept[span] = context.now, found
    if len(kept) > _KEPT_DAYS:
        del kept[min(kept, key=lambda other: kept[other][0])]
    return found
