"""Gathering history, from the store or from the sources themselves, into a recording."""

import time
from collections.abc import Callable, Sequence
from math import inf
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from monitor.recording.writer import Writer
from monitor.sources.base import SourceSettings
from monitor.store import history, records
from monitor.store.database import Store
from monitor.survey import read_once
from rules.calendar import day_of, wall_time
from rules.model import DAY, Edge, Instance, Node, Sample, Status
from rules.snapshot import Snapshot

Progress = Callable[[float], None]  # from 0 to 1

_OLD_BUT_ACTIVE = f"""
    SELECT record FROM instances
    WHERE config = $1 AND scheduled_at < $2 AND (changed_at >= $2 OR status = {Status.RUNNING.value})
"""
_ACKNOWLEDGED = (
    "SELECT DISTINCT acknowledged_at, rule FROM alerts WHERE config = $1 AND acknowledged_at >= $2 ORDER BY 1"
)


class Export:
    def __init__(self, writer: Writer, zone: ZoneInfo, now: float, days: int) -> None:
        self._writer, self._zone, self._now = writer, zone, now
        self.since = wall_time(day_of(now, zone) - days, 0, zone)  # whole days, as instances pair within their day
        self._spans: dict[str, tuple[float, float]] = {}  # each node's first and last scheduled time

    async def has_history(self, store: Store) -> bool:
        await store.settle()
        return bool(await store.pool.fetchval("SELECT EXISTS (SELECT FROM instances WHERE config = $1)", store.name))

    async def from_store(self, store: Store, progress: Progress) -> None:
        await store.settle()
        async for rows in store.batches(_OLD_BUT_ACTIVE, store.name, self.since):
            self._instances(records.INSTANCES.many(row[0] for row in rows))
        async for batch in history.instances(store, self.since):
            self._instances(batch)
            progress(min(1, (batch[-1].key.scheduled_at - self.since) / max(1, self._now - self.since)))
        self._samples([sample async for batch in history.samples(store, self.since - 7 * DAY) for sample in batch])
        async for rows in store.batches(_ACKNOWLEDGED, store.name, self.since):
            self._writer.acknowledgements((at, rule) for at, rule in rows)
        current = {node.name for nodes, _ in (await history.graphs(store)).values() for node in nodes}
        graphs = await history.graphs(store, with_removed=True)
        for nodes, _ in graphs.values():
            removed = [self._ended(node) for node in nodes if node.name not in current and node.name in self._spans]
            nodes[:] = [node for node in nodes if node.name in current] + removed
        self._graphs(graphs)

    async def from_sources(self, sources: Sequence[SourceSettings], progress: Progress) -> None:
        """A snapshot merges what they say, as the daemon's does."""
        snapshot, samples = Snapshot(self._zone), list[Sample]()
        for done, settings in enumerate(sources):
            async for past in read_once(settings, self._zone, (self._now - self.since) / DAY):
                snapshot.begin(time.time())
                snapshot.apply(past.changes)
                snapshot.finish()
                samples += past.changes.samples
                progress((done + past.progress) / len(sources))
        rows = [row for node in snapshot.graph for row in snapshot.instances.of_node(node)]
        for some in records.chunks(rows):
            self._instances(list(filter(self._is_recent, snapshot.records(some))))
        self._samples(sorted(set(samples), key=lambda sample: (sample.at, sample.group)))
        graph = snapshot.graph
        self._graphs(
            {
                name: (
                    [graph.nodes[node] for node in graph if graph.source[node] == name],
                    list(graph.edges.get(name, ())),
                )
                for name in snapshot.sources
            }
        )

    def _is_recent(self, instance: Instance) -> bool:
        return max(instance.key.scheduled_at, instance.changed_at) >= self.since or instance.status == Status.RUNNING

    def _instances(self, instances: list[Instance]) -> None:
        for instance in instances:
            node, scheduled = instance.key.node, instance.key.scheduled_at
            first, last = self._spans.get(node, (inf, -inf))
            self._spans[node] = min(first, scheduled), max(last, scheduled)
        self._writer.instances(instances, self.since)

    def _samples(self, samples: list[Sample]) -> None:
        """A sample holds until the next, so each group's last one before the export's start opens it."""
        opening = {sample.group: replace(sample, at=self.since) for sample in samples if sample.at <= self.since}
        self._writer.samples([*opening.values(), *(sample for sample in samples if sample.at > self.since)])

    def _graphs(self, graphs: dict[str, tuple[list[Node], list[Edge]]]) -> None:
        for source, (nodes, _) in sorted(graphs.items()):
            self._writer.nodes(
                sorted(map(self._begun, nodes), key=lambda node: node.name), source if len(graphs) > 1 else ""
            )
        self._writer.edges({edge for _, edges in graphs.values() for edge in edges})

    def _begun(self, node: Node) -> Node:
        """Today's schedule must not plan, in a replay, the days before the node first ran."""
        if not node.schedule:
            return node
        # One that never ran may be a job that died long ago, so its plans stand.
        first = self._spans[node.name][0] if node.name in self._spans else self.since
        start = wall_time(day_of(min(first, self._now), self._zone), 0, self._zone)
        return replace(node, schedule=replace(node.schedule, start=max(start, self.since, node.schedule.start or 0)))

    def _ended(self, node: Node) -> Node:
        return replace(node, schedule=node.schedule and replace(node.schedule, end=self._spans[node.name][1]))
