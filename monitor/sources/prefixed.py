"""A source whose names carry a prefix, so that two schedulers with the same DAGs can both be watched."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import replace as with_fields
from typing import TYPE_CHECKING

from msgspec.structs import replace

from monitor.sources.base import Action, Context, Past, Source, Target
from rules.columns import Reports, objects
from rules.model import Changes, Edge, InstanceKey, Node, Report

if TYPE_CHECKING:
    from aiohttp import web


class Renaming:
    def __init__(self, rename: Callable[[str], str]) -> None:
        self._rename = rename

    def name(self, name: str) -> str:
        return name and self._rename(name)

    def key(self, key: InstanceKey) -> InstanceKey:
        return replace(key, node=self.name(key.node))

    def target(self, target: Target) -> Target:
        return Target(self.key(target.key), target.attempt, self.name(target.workflow))

    def graph(self, nodes: Sequence[Node], edges: Sequence[Edge]) -> tuple[list[Node], list[Edge]]:
        name = self.name
        return (
            [
                replace(n, name=name(n.name), workflow=name(n.workflow), resource_group=name(n.resource_group))
                for n in nodes
            ],
            [replace(edge, upstream=name(edge.upstream), downstream=name(edge.downstream)) for edge in edges],
        )

    def changes(self, changes: Changes) -> Changes:
        nodes, edges = self.graph(changes.nodes, changes.edges)
        return replace(
            changes,
            nodes=nodes,
            edges=edges,
            reports=list(map(self._report, changes.reports)),
            columns=changes.columns and self._columns(changes.columns),
            removed=list(map(self.key, changes.removed)),
            samples=[replace(sample, group=self.name(sample.group)) for sample in changes.samples],
            broken=changes.broken and {self.name(workflow): error for workflow, error in changes.broken.items()},
        )

    def _columns(self, reports: Reports) -> Reports:
        return with_fields(reports, keys=with_fields(reports.keys, node=objects([*map(self.name, reports.keys.node)])))

    def _report(self, report: Report) -> Report:
        return replace(
            report, key=self.key(report.key), upstream=report.upstream and tuple(map(self.key, report.upstream))
        )


class Prefixed(Source):
    """The source inside never sees the prefix."""

    def __init__(self, prefix: str, open_source: Callable[[Context], Source], context: Context) -> None:
        outward = self._outward = Renaming(lambda name: prefix + name)
        inward = self._inward = Renaming(lambda name: name.removeprefix(prefix))

        async def unfinished() -> list[InstanceKey]:
            return list(map(inward.key, await context.unfinished()))

        async def graph() -> tuple[list[Node], list[Edge]]:
            return inward.graph(*await context.graph())

        async def submit(changes: Changes) -> None:
            await context.submit(outward.changes(changes))

        self._source = open_source(with_fields(context, unfinished=unfinished, graph=graph, submit=submit))

    @property
    def actions(self) -> Mapping[Action, str]:
        return self._source.actions

    async def poll(self) -> Changes:
        return self._outward.changes(await self._source.poll())

    async def history(self, days: float) -> AsyncIterator[Past]:
        async for past in self._source.history(days):
            yield with_fields(past, changes=self._outward.changes(past.changes))

    async def act(self, action: Action, target: Target, value: str = "") -> None:
        value = self._inward.name(value) if action == "set-resource-group" else value
        await self._source.act(action, self._inward.target(target), value)

    async def log_tail(self, target: Target) -> str:
        return await self._source.log_tail(self._inward.target(target))

    async def receive(self, request: web.Request) -> web.StreamResponse:
        return await self._source.receive(request)

    async def close(self) -> None:
        await self._source.close()
