"""The attempts that have ended, in columns: all that the forecast learns from."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from math import inf
from threading import Lock
from typing import Any
from zlib import crc32
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from rules.arrays import Ints, Table, join, pick, rank_from_end, spans, starts_of
from rules.calendar import NEXT_DAY_KNOWN_AT, last_known_day, wall_time
from rules.model import Attempt, Instance, Status
from rules.snapshot import Snapshot
from rules.table import days_of

ATTEMPT = np.dtype(
    [
        ("scheduled", "f8"),
        ("started", "f8"),
        ("ended", "f8"),
        ("node", "i4"),
        ("day", "i4"),
        ("run", "u4"),
        ("part", "i4"),
        ("type", "i1"),
        ("outcome", "i1"),
    ],
    align=True,
)
ROOM = 1_500_000  # attempts, shared evenly between the nodes
FEWEST_PER_NODE, MOST_PER_NODE = 16, 1000
_LOOSE_CHUNKS = 256


def depth_for(nodes: int) -> int:
    """How many of each node's latest attempts are kept from before the day's learning time."""
    return min(max(ROOM // max(nodes, 1), FEWEST_PER_NODE), MOST_PER_NODE)


def learning_time(day: int, zone: ZoneInfo) -> float:
    """What is forecast on a day is learned from what ended before this, when that day's instances become known."""
    return wall_time(day - 1, NEXT_DAY_KNOWN_AT, zone)


@lru_cache(maxsize=65536)
def run_number(run: str) -> int:
    """A number that is the same in every process; 0 for no run."""
    return (crc32(run.encode(errors="replace")) or 1) if run else 0


def latest_attempts(snapshot: Snapshot, rows: Ints) -> Table:
    instances = snapshot.instances
    table = np.empty(len(rows), ATTEMPT)
    for name in ("scheduled", "started", "ended", "node", "day", "part", "type", "outcome"):
        table[name] = instances.column(name)[rows]
    runs = instances.run[rows]
    table["run"] = np.fromiter(map(run_number, runs.tolist()), np.uint32) if runs.any() else 0
    return table


def of_nodes(table: Table, nodes: Ints) -> Ints:
    """Where these nodes' entries are, in a table that is sorted by node."""
    column = table["node"].data  # np.searchsorted would copy all of it first
    first, last = (np.array([bisect_left(column, at) for at in (nodes + step).tolist()], np.int64) for step in (0, 1))
    return spans(first, last - first)


class Edition:
    """History as it stood at one time. Whichever thread first asks for its attempts sorts them."""

    def __init__(
        self, earlier: Edition | None = None, fresh: Sequence[Table] = (), depth: int = 0, before: float = 0
    ) -> None:
        self._earlier, self._fresh, self.cut = earlier, fresh, (depth, before)
        self._table, self._lock = np.empty(0, ATTEMPT), Lock()
        self.size: int = sum(map(len, fresh)) + (earlier.size if earlier else 0)  # at most

    def attempts(self) -> Table:
        """By node, then by instance in order of scheduled time, then by start. The array is never changed."""
        with self._lock:
            if self._earlier:
                table, (depth, before) = _merge(self._earlier.attempts(), self._fresh), self.cut
                # Today's attempts push none out, or what is learned would depend on the time of a restart.
                is_kept = table["ended"] >= before
                is_kept[~is_kept] = rank_from_end(table["node"][~is_kept]) < depth
                self._table = pick(table, is_kept)
                self._earlier, self._fresh, self.size = None, (), len(self._table)
        return self._table

    def parts(self) -> tuple[Table, list[Table]]:
        """What is sorted already, and the rest. It waits for no thread that is sorting."""
        fresh, earlier = self._fresh, self._earlier  # in this order: a sort that ends drops `_earlier` first
        if earlier is None:
            return self._table, []
        table, rest = earlier.parts()
        return table, [*rest, *fresh]


class History:
    """Attempts may come in any order, and more than once."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._edition = Edition()
        self._fresh: list[Table] = []
        self._fresh_count = 0
        self._held: list[Table] | None = None
        self.oldest_news = inf  # the earliest end among the attempts added since a reader reset this

    @property
    def depth(self) -> int:
        return depth_for(self._snapshot.graph.exists.count(1))

    @property
    def is_awaited(self) -> bool:
        return self._held is not None

    def await_past(self) -> None:
        """The stored past comes in between ticks. None of it counts, and nothing is forecast, until `take_past`."""
        self._held = []

    def wanted(self) -> dict[int, list[str]]:
        """The nodes' names, by how many of their latest instances the stored past should bring."""
        graph, column = self._snapshot.graph, self._snapshot.instances.column
        before = self._learning_time(float(np.fmax.reduce(column("changed"), initial=-inf)))
        since = np.bincount(
            column("node")[(column("tries") > 0) & ~(column("ended") < before)], minlength=len(graph.nodes)
        )
        counts, names = (since + self.depth + 1).tolist(), defaultdict(list)  # one more may start while they load
        for node in graph:
            names[counts[node]].append(graph.nodes[node].name)
        return names

    def take_past(self) -> None:
        held, self._held = self._held or [], None
        self.oldest_news = min([self.oldest_news, *(float(table["ended"].min()) for table in held if len(table))])
        # What has been learned meanwhile is the later word, so it goes last.
        self._edition, self._fresh = Edition(), [*held, self._edition.attempts(), *self._fresh]

    def learn(self, reported: Collection[int]) -> None:
        """Take the ended attempts of these rows of the snapshot."""
        if not reported:
            return
        instances = self._snapshot.instances
        rows = np.fromiter(reported, np.int64, len(reported))
        self._add(latest_attempts(self._snapshot, rows[instances.column("outcome")[rows] > 0]))
        if retried := rows[instances.column("tries")[rows] > 1].tolist():
            earlier = [(row, attempt) for row in retried for attempt in instances.earlier[row]]
            table = latest_attempts(self._snapshot, np.array([row for row, _ in earlier]))
            table["started"], table["ended"], table["outcome"] = _columns([attempt for _, attempt in earlier])
            self._add(table)

    def restore(self, records: Iterable[Instance]) -> None:
        """Take stored instances."""
        if self._held is None:
            self._add(self._table_of(records))
        else:
            self._held.append(self._table_of(records))

    def edition(self) -> Edition:
        """It is cut as of the day's learning time, so each day has an edition of its own."""
        before = self._learning_time(self._snapshot.now)
        if self._fresh or (self.depth, before) != self._edition.cut:
            self._edition, self._fresh, self._fresh_count = (
                Edition(self._edition, self._fresh, self.depth, before),
                [],
                0,
            )
        return self._edition

    def attempts(self) -> Table:
        return self.edition().attempts()

    def attempts_of(self, nodes: Ints, stored: Iterable[Instance] = ()) -> Table:
        """Those of some nodes, without sorting all the others'. `stored` may reach further back than is kept here."""
        if len(self._fresh) > 1:
            self._fresh = [join(self._fresh)]
        table, unsorted = self._edition.parts()
        fresh = [pick(each, np.isin(each["node"], nodes)) for each in (*unsorted, *self._fresh)]
        return _merge(table[:0], [self._table_of(stored), pick(table, of_nodes(table, nodes)), *fresh])

    def _learning_time(self, moment: float) -> float:
        zone = self._snapshot.zone
        return learning_time(last_known_day(moment, zone), zone) if moment > -inf else -inf

    def _table_of(self, records: Iterable[Instance]) -> Table:
        """Their ended attempts. Those of nodes that the graph lacks are left out."""
        ids, zone = self._snapshot.graph.ids, self._snapshot.zone
        pairs = [(record.key, attempt) for record in records if record.key.node in ids for attempt in record.attempts]
        table = np.empty(len(pairs), ATTEMPT)
        table["node"] = [ids[key.node] for key, _ in pairs]
        table["scheduled"] = [key.scheduled_at for key, _ in pairs]
        table["run"] = [run_number(key.run) for key, _ in pairs]
        table["type"] = np.frombuffer(bytes([key.type for key, _ in pairs]), np.int8)
        table["part"] = [key.part for key, _ in pairs]
        table["started"], table["ended"], table["outcome"] = _columns([attempt for _, attempt in pairs])
        table["day"] = days_of(table["scheduled"], zone)
        return _ended(table)

    def _add(self, table: Table) -> None:
        table = _ended(table)
        if not len(table):
            return
        self.oldest_news = min(self.oldest_news, float(table["ended"].min()))
        self._fresh.append(table)
        self._fresh_count += len(table)
        if self._fresh_count > ROOM:
            self.attempts()
        elif len(self._fresh) > _LOOSE_CHUNKS:
            self._fresh = [join(self._fresh)]


def _merge(table: Table, fresh: Sequence[Table]) -> Table:
    # Sorting is what costs, so the nodes with nothing new are left out of it.
    news = join([table[:0], *fresh])
    has_news = np.isin(table["node"], news["node"], kind="table")
    news, names = join([pick(table, has_news), news]), ("started", "part", "type", "run", "scheduled", "node")
    news = pick(news, np.lexsort([np.ascontiguousarray(news[name]) for name in names]))
    # The sort is stable, so the last of equals is the latest word on that attempt.
    is_last = np.roll(starts_of(*(news[name] for name in names)), -1)
    table = join([pick(table, ~has_news), pick(news, is_last)])
    return pick(table, np.argsort(table["node"], kind="stable"))


def _ended(table: Table) -> Table:
    skipped = table["outcome"] == Status.SKIPPED
    table["ended"] = np.where(skipped & np.isnan(table["ended"]), table["scheduled"], table["ended"])
    table["started"] = np.where(skipped & np.isnan(table["started"]), table["ended"], table["started"])
    return pick(table, (table["ended"] >= table["started"]) & (table["outcome"] > 0))


def _columns(attempts: list[Attempt]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    return (
        np.array([attempt.started_at for attempt in attempts], np.float64),
        np.array([attempt.ended_at for attempt in attempts], np.float64),
        np.frombuffer(bytes([attempt.outcome or 0 for attempt in attempts]), np.int8),
    )
