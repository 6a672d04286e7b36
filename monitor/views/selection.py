"""Filtering and ordering instances, a column at a time."""

from collections.abc import Callable, Iterator
from operator import not_
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import NDArray

from monitor.automation import period_of_node
from monitor.errors import UserError
from monitor.store import queries
from monitor.views.catalogue import GONE, Catalogue, catalogue_of
from monitor.views.context import Context, NotFoundError, seconds_in
from monitor.views.filters import InstanceFilter, Order, StatusFilter, StatusName
from monitor.views.ids import key_of
from monitor.views.table import LiveTable, StoredTable, Table, day_named, stored_day
from rules.calendar import schedule_period
from rules.columns import Mask, Rows
from rules.model import DAY, DONE, NO_ROW, InstanceKey, InstanceType, Status
from rules.selectors import matches
from rules.words import nearest

if TYPE_CHECKING:
    from monitor.engine import Engine


BY_URGENCY: list[int] = [Status[name.upper()] for name in get_args(StatusName)]
URGENCY = np.array([BY_URGENCY.index(status) if status in BY_URGENCY else 0 for status in range(max(Status) + 1)])
_SELECTOR_KEYS = ("node", "workflow", "workspace", "owner", "tag", "source")


class Selection:
    """The rows of a table that pass a filter. Good only within the call on the engine that made it."""

    def __init__(
        self,
        engine: Engine,
        context: Context,
        catalogue: Catalogue,
        table: Table,
        wanted: InstanceFilter,
        alerted: set[InstanceKey],
    ) -> None:
        self.engine, self.table = engine, table
        self._context, self._wanted, self._alerted = context, wanted, alerted
        self._catalogue = catalogue
        chosen = table.included & self._by_node()
        for mask in self._by_instance():
            chosen &= mask
        status = table.columns["status"]
        counts = np.bincount(status[chosen], minlength=len(URGENCY))
        self.counts = {str(each): int(counts[each]) for each in BY_URGENCY if counts[each]}
        """By status, whatever the filter says of status."""
        if wanted.status:
            chosen &= np.isin(status, [each.value for name in wanted.status for each in _statuses(name)])
        self.rows = np.flatnonzero(chosen)

    def durations(self) -> NDArray[Any]:
        """Of the latest attempt; NaN where it has not started."""
        columns = self.table.columns
        is_running = columns["status"] == Status.RUNNING.value
        durations: NDArray[Any] = np.where(is_running, self._context.now, columns["ended"]) - columns["started"]
        return durations

    def ordered(self, order: Order, start: int, stop: int) -> Rows:
        rows, columns = self.rows, self.table.columns
        match order.lstrip("-"):
            case "node":
                first = np.append(self._catalogue.name_ranks, -1)[self.table.nodes[rows]]
            case "duration":
                first = self.durations()[rows]
            case "attempts":
                first = columns["tries"][rows]
            case "scheduled":
                first = columns["scheduled"][rows]
            case _:
                # Within a status, nearest to now first: the latest failure, the next to start.
                distance = np.abs(columns["scheduled"][rows] - self._context.now // 60 * 60)
                first = URGENCY[columns["status"][rows]] * 1e11 + distance
        first = np.nan_to_num(first * (-1.0 if order.startswith("-") else 1.0), nan=np.inf)
        if stop < len(rows):
            is_near = first <= np.partition(first, stop)[stop]
            rows, first = rows[is_near], first[is_near]
        return rows[np.lexsort((-columns["scheduled"][rows], first))[start:stop]]

    def _by_node(self) -> Mask:
        if not (masks := list(self._node_masks())):
            return self.table.included
        wanted, nodes = self._wanted, self.table.nodes
        chosen: Mask = np.append(np.logical_and.reduce(masks), False)[nodes]
        # Of a node that is gone only the name is known.
        if len(masks) == bool(wanted.node) + bool(wanted.search):
            gone = np.flatnonzero(nodes == GONE)
            for row, name in zip(gone, self.table.keys(gone).node, strict=True):
                chosen[row] = wanted.search.casefold() in name.casefold() and matches(name, wanted.node or ("*",))
        return chosen

    def _node_masks(self) -> Iterator[Mask]:
        wanted, catalogue = self._wanted, self._catalogue
        for name in _SELECTOR_KEYS:
            if patterns := getattr(wanted, name):
                yield catalogue.matching(f"{name}s", patterns)
        if wanted.search:
            yield catalogue.containing(wanted.search)
        if wanted.resource_group:
            yield catalogue.where("resource_group", lambda group: matches(group, wanted.resource_group))
        if wanted.priority:
            yield self._with_priority(wanted.priority)
        if wanted.period:
            yield self._with_period(wanted.period)
        if wanted.mine and not self._context.person:
            raise UserError("mine: sign in with a person's token, or filter by owner")
        for name in filter(None, (wanted.person, self._context.person if wanted.mine else "")):
            person = self._context.config.people.get(name)
            yield catalogue.matching("owners", [name, *(person.aliases if person else ())])
        if wanted.baseline:
            names = [baseline.name for baseline in self.engine.config.baselines]
            if unknown := [name for name in wanted.baseline if name not in names]:
                raise UserError(f'baseline: there is none called "{unknown[0]}"{nearest(unknown[0], names)}')
            yield catalogue.mask(set().union(*map(self.engine.baselines.nodes_of, wanted.baseline)))

    def _by_instance(self) -> Iterator[Mask]:
        wanted, columns, snapshot = self._wanted, self.table.columns, self.engine.snapshot
        if wanted.type:
            yield np.isin(columns["type"], [InstanceType[name.upper()].value for name in wanted.type])
        if wanted.min_attempts:
            yield columns["tries"] >= wanted.min_attempts
        if wanted.longer_than:
            yield self.durations() > seconds_in(wanted.longer_than, "longer_than")
        if wanted.shorter_than:
            yield self.durations() < seconds_in(wanted.shorter_than, "shorter_than")
        if wanted.alerted:
            yield self._with_keys(self._alerted)
        for word, neighbours in (
            (wanted.above, snapshot.pairing.upstream),
            (wanted.below, snapshot.pairing.downstream),
        ):
            if word:
                if (row := snapshot.find(key_of(word))) == NO_ROW:
                    raise NotFoundError("that instance is no longer watched, so its neighbours are not known")
                yield self._among(list(neighbours(row)))
        if wanted.id:
            yield self._with_keys(set(map(key_of, wanted.id)))

    def _with_priority(self, wanted: tuple[int, ...]) -> Mask:
        baselines = self.engine.baselines
        values, codes, _ = self._catalogue.attribute("priority")
        priorities, needed = np.array(values, np.int64)[codes], list(baselines.needed)
        priorities[needed] = np.maximum(priorities[needed], list(map(baselines.priority, needed)))
        return np.isin(priorities, wanted)

    def _with_period(self, wanted: tuple[str, ...]) -> Mask:
        chosen = self._catalogue.where("schedule", lambda schedule: schedule and schedule_period(schedule) in wanted)
        for node in np.flatnonzero(self._catalogue.where("schedule", not_)).tolist():
            chosen[node] = period_of_node(self.engine.snapshot, node) in wanted
        return chosen

    def _among(self, live_rows: list[int]) -> Mask:
        if not isinstance(self.table, LiveTable):
            raise UserError("above and below name instances that are watched now: leave out day")
        return np.isin(np.arange(len(self.table.included)), live_rows)

    def _with_keys(self, keys: set[InstanceKey]) -> Mask:
        table = self.table
        if isinstance(table, LiveTable):
            return self._among(list(map(self.engine.snapshot.find, keys)))
        graph, chosen = self.engine.snapshot.graph, np.zeros(len(table.included), bool)
        nodes = [GONE, *(graph.ids.get(key.node, GONE) for key in keys)]
        rows = np.flatnonzero(np.isin(table.nodes, nodes))
        chosen[rows] = [key in keys for key in table.keys(rows).each()]
        return chosen


def _statuses(name: StatusFilter) -> list[Status]:
    if name in ("done", "unfinished"):
        return [status for status in Status if (status >= DONE) == (name == "done")]
    return [Status[name.upper()]]


async def select[T](context: Context, wanted: InstanceFilter, use: Callable[[Selection], T]) -> T:
    """Calls `use` in the engine's thread."""
    day = day_named(wanted.day, context)
    stored = await stored_day(context, day)
    alerted: set[InstanceKey] = set()
    if wanted.alerted:
        await context.daemon.settle()
        alerted = await queries.alerted_since(context.daemon.store, context.now - DAY)

    def run(engine: Engine) -> T:
        snapshot, is_named = engine.snapshot, wanted.id or wanted.above or wanted.below
        catalogue = catalogue_of(snapshot.graph, context.shared)
        table = StoredTable(catalogue, stored) if stored else LiveTable(snapshot, day, watched_only=not is_named)
        return use(Selection(engine, context, catalogue, table, wanted, alerted))

    return await context.daemon.read(run)
