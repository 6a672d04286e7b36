"""What the schedulers look like now."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import repeat
from math import inf
from typing import Protocol
from urllib.parse import quote
from zoneinfo import ZoneInfo

import numpy as np

from rules.arrays import distinct
from rules.columns import NO_RECORDS, STATUSES, TYPES, Keys, Records, Rows, Times, among, blanks, objects
from rules.delta import Delta
from rules.graph import Graph
from rules.instances import Instances
from rules.intake import Intake, in_columns, sound
from rules.mishaps import Mishaps
from rules.model import (
    DONE,
    FROZEN,
    NO_ROW,
    RUNNING,
    WATCH_WINDOW,
    Changes,
    Edge,
    Instance,
    InstanceKey,
    Node,
    Sample,
    Status,
)
from rules.pairing import Pairing
from rules.source_state import SourceState
from rules.table import days_of
from rules.waiting import Waiting

_quoted = lru_cache(maxsize=1024)(partial(quote, safe=""))


class Aside(Protocol):
    """Runs a long job that changes nothing of the engine. Meanwhile a daemon lets pages look at the engine."""

    def __call__[T](self, job: Callable[[], T], /) -> T: ...


class Snapshot:
    """A tick calls `begin`, then `apply` and `plan` any number of times, then `settle`; rules read it afterwards."""

    def __init__(self, zone: ZoneInfo) -> None:
        self.zone = zone
        self.now = -inf
        self.graph = Graph()
        self.instances = Instances()
        self.pairing = Pairing(self.graph, self.instances)
        self.sources: dict[str, SourceState] = {}
        self.usage: dict[str, Sample] = {}  # each resource group's latest sample
        self.sampled_by: dict[str, str] = {}
        self.is_planning = False  # only part of tomorrow is planned so far
        self.mishaps = Mishaps()
        self.delta = Delta()
        self.aside: Aside = lambda job: job()  # only once `settle` has been called
        self._waiting = Waiting(self.graph, self.instances, self.pairing)
        self._restored: list[Rows] = []

    def node(self, row: int) -> Node:
        return self.graph.nodes[self.instances.node[row]]

    def key(self, row: int) -> InstanceKey:
        rows = self.instances
        name = self.graph.nodes[rows.node[row]].name
        return InstanceKey(name, rows.scheduled[row], rows.run[row], TYPES[rows.type[row]], rows.part[row])

    def keys(self, rows: Rows) -> Keys:
        column, runs = self.instances.column, self.instances.run[rows]
        names = self.graph.names[column("node")[rows]]
        return Keys(names, column("scheduled")[rows], runs, column("type")[rows], column("part")[rows])

    def owners(self, rows: Rows) -> list[str]:
        owners: list[str] = self.graph.owners[self.instances.column("node")[rows]].tolist()
        return owners

    def status(self, row: int) -> Status:
        status: Status = STATUSES[self.instances.status[row]]
        return status

    def find(self, key: InstanceKey) -> int:
        """The instance's row, or NO_ROW. A plan's key goes on finding the row that took its place."""
        node, rows = self.graph.ids.get(key.node), self.instances
        if node is None:
            return NO_ROW
        row = rows.find(node, key)
        if row == NO_ROW and not key.run and not key.part:
            return next((other for other in rows.at(node, key.scheduled_at) if rows.type[other] == key.type), NO_ROW)
        return row

    def has(self, key: InstanceKey) -> bool:
        """Under this very key."""
        return (row := self.find(key)) != NO_ROW and self.key(row) == key

    def source_of(self, node: int) -> SourceState:
        return self.source(self.graph.source[node])

    def source(self, name: str) -> SourceState:
        """One that has left the config is as one that was never read."""
        return self.sources.get(name) or SourceState()

    def has_read_every_source(self) -> bool:
        """Until then, part of the graph is missing."""
        return all(source.was_ever_read for source in self.sources.values())

    def known_until(self) -> float:
        """The moment up to which every source that is not down has been read."""
        return min((source.read_at for source in self.sources.values() if not source.down), default=-inf)

    def is_watched(self, row: int) -> bool:
        return self.instances.watched_until[row] > self.now or self.instances.status[row] == RUNNING

    def watch_past(self, row: int, deadline: float) -> None:
        """Keep an instance watched for the whole window after a deadline that is set for it."""
        if deadline + WATCH_WINDOW > self.instances.watched_until[row]:
            self.instances.watched_until[row] = deadline + WATCH_WINDOW

    def log_url(self, row: int) -> str:
        rows = self.instances
        url = self.graph.nodes[rows.node[row]].log_url
        if not url or rows.planned[row]:
            return ""
        url = url.replace("{run}", _quoted(rows.run[row])).replace("{attempt}", _quoted(rows.attempt_id[row]))
        return url.replace("{part}", str(rows.part[row]))

    def log_urls(self, rows: Rows) -> list[str]:
        """Empty for NO_ROW."""
        urls, known = blanks(len(rows)), np.flatnonzero(rows != NO_ROW)
        known = known[self.graph.has_log[self.instances.column("node")[rows[known]]]]
        urls[known] = objects(list(map(self.log_url, rows[known].tolist())))
        listed: list[str] = urls.tolist()
        return listed

    def record(self, row: int) -> Instance:
        return next(iter(self.records([row])))

    def records(self, rows: Collection[int]) -> Records:
        """The instances as they are stored."""
        chosen = np.fromiter(rows, np.intp, len(rows))
        return self.instances.records(chosen, self.keys(chosen)) if rows else NO_RECORDS

    def restore_graph(
        self, graphs: Mapping[str, tuple[Sequence[Node], Sequence[Edge]]], usage: Iterable[Sample]
    ) -> None:
        changes = self.delta.graph
        for source, (nodes, _) in graphs.items():
            self.graph.put_nodes(source, nodes, changes)
        for source, (_, edges) in graphs.items():
            self.graph.put_edges(source, edges, changes)
        changes.restored, changes.added, changes.sources = set(changes.nodes), set(), set()
        self.usage = {sample.group: sample for sample in usage}

    def restore(self, records: Records) -> None:
        """Take back stored instances, but for those of nodes that no longer exist. They show from the next `begin`."""
        nodes = np.fromiter(map(self.graph.ids.get, records.keys.node.tolist(), repeat(-1)), np.intp, len(records))
        exists = np.frombuffer(self.graph.exists + b"\0", np.bool_)[nodes]
        self._restored.append(self.instances.load(nodes[exists], records.where(exists), self.zone))

    def set_zone(self, zone: ZoneInfo) -> None:
        """Another zone cuts the days elsewhere."""
        if zone.key != self.zone.key:
            self.zone = zone
            self.instances.set_days(zone)
            self.delta.graph.rescheduled.update(self.graph)
            nodes = np.fromiter(self.graph, np.intp)
            self.delta.reshape(nodes, np.zeros_like(nodes))
            self.delta.changed.update(self.instances.unfinished())

    def begin(self, now: float) -> None:
        self.now = now
        if self._restored:
            self._take_in_restored()
        for source in self.sources.values():
            source.begin(now)

    def apply(self, changes: Changes) -> None:
        graph, delta = self.graph, self.delta
        source = self.sources[changes.source] = self.source(changes.source)
        if changes.nodes or changes.edges or changes.whole_graph:
            graph.put_nodes(changes.source, changes.nodes, delta.graph, whole=changes.whole_graph)
            graph.put_edges(changes.source, changes.edges, delta.graph, whole=changes.whole_graph)
            self.instances.make_room(len(graph.nodes))
            self._drop_rows_of([node for node in delta.graph.nodes if not graph.exists[node]])
        if changes.reports or changes.columns:
            self._merge(changes)
        if changes.removed:
            known = ((graph.ids[key.node], key) for key in changes.removed if key.node in graph.ids)
            self.remove([row for node, key in known if (row := self.instances.find(node, key)) != NO_ROW])
        for sample in sorted(changes.samples, key=lambda sample: sample.at):
            held = self.usage.get(sample.group, sample)
            if sample.at >= held.at or held.at > self.now:  # the clock may have stepped back
                self.usage[sample.group], self.sampled_by[sample.group] = sample, changes.source
                delta.samples.append(sample)
        if changes.read_at is not None:
            delta.read.add(changes.source)
            delta.recovered |= source.is_stale
        source.take(changes, self.now)

    def plan(self, nodes: Rows, times: Times) -> None:
        """A plan for each node at its time. A paused node's is frozen."""
        days, column = days_of(times, self.zone), self.instances.column
        rows = self.instances.add(nodes, times, days)
        frozen = rows[np.isin(nodes, [node for node in distinct(nodes).tolist() if self.graph.nodes[node].paused])]
        column("status")[frozen], column("derived")[frozen] = FROZEN.value, False
        self.delta.reshape(nodes, days)
        self.delta.changed.update(rows.tolist())

    def lapse(self, row: int, moment: float) -> None:
        """This plan's run will never come."""
        rows = self.instances
        rows.status[row], rows.derived[row], rows.changed[row] = Status.SKIPPED, False, moment
        self.delta.finished.append(row)
        self.delta.changed.add(row)

    def remove(self, rows: list[int]) -> None:
        """These instances do not exist after all."""
        self.delta.removed += [self.key(row) for row in rows]
        self.forget(np.array(list(set(rows)), np.intp), are_gone=True)

    def forget(self, rows: Rows, *, are_gone: bool = False) -> None:
        """Free these rows. Unless they `are_gone`, the instances live on in the store."""
        if not len(rows):
            return
        nodes, days, status = (self.instances.column(name)[rows] for name in ("node", "day", "status"))
        mattered = (status < DONE) | are_gone
        self.delta.reshape(nodes[mattered], days[mattered])
        self.delta.reshape(nodes[~mattered], days[~mattered], unsettles=False)
        self.delta.reported -= among(self.delta.reported, rows)
        self.delta.changed -= among(self.delta.changed, rows)
        self.instances.remove(rows)

    def settle(self) -> None:
        self._waiting.settle(self.delta, self.now)

    def finish(self) -> Delta:
        """End the tick. What is changed from here on belongs to the next."""
        delta, self.delta = self.delta, Delta()
        return delta

    def _take_in_restored(self) -> None:
        """All at once, since each batch holds a row or two of very many nodes."""
        rows, column, self._restored = np.concatenate(self._restored), self.instances.column, []
        self.instances.list_by_node(rows)
        self.delta.changed.update(rows[column("status")[rows] < DONE].tolist())
        nodes = np.flatnonzero(np.bincount(column("node")[rows]))
        self.delta.reshape(nodes, np.zeros_like(nodes), unsettles=False)

    def _drop_rows_of(self, gone: list[int]) -> None:
        """What a node finished before it went is history, and stays in the store."""
        table = self.instances
        rows = [row for node in gone for row in table.of_node(node)]
        history = {row for row in rows if table.status[row] >= DONE and not table.planned[row]}
        self.remove([row for row in rows if row not in history])
        self.forget(np.array(list(history), np.intp))

    def _merge(self, changes: Changes) -> None:
        def refuse(name: str, error: Exception) -> None:
            self.mishaps.note(f'source "{changes.source}": a report on "{name}"', error)

        intake = Intake(self.instances, self.delta, self.now, self.zone)
        for told in filter(None, (*in_columns(changes.reports, refuse), changes.columns)):
            reports = sound(told, refuse)
            nodes = self.graph.declare(changes.source, reports.keys.node.tolist(), self.delta.graph)
            is_own = nodes >= 0  # see `Graph.clashes`
            intake.merge(nodes[is_own], reports.where(is_own))
