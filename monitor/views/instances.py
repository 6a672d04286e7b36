"""Lists of instances."""

import asyncio
import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from math import isnan
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from monitor.recording.cells import guarded
from monitor.views.context import Context
from monitor.views.filters import InstanceQuery
from monitor.views.ids import instance_id
from monitor.views.selection import Selection, select
from rules.columns import Keys
from rules.model import RUNNING, InstanceKey, InstanceType, Node, Status
from rules.selectors import is_pattern

if TYPE_CHECKING:
    from monitor.engine import Engine

_STATUSES, _TYPES = ({member.value: str(member) for member in kind} for kind in (Status, InstanceType))
_PART = 1000


class State(NamedTuple):
    """Named as a table's columns are. A time that it lacks is NaN."""

    status: int
    tries: int
    started: float
    ended: float
    planned: bool


class InstanceRow(Struct, kw_only=True, gc=False):
    node: str
    scheduled_at: datetime
    status: str
    instance_type: str
    run: str
    part: int
    started_at: datetime | None
    ended_at: datetime | None
    duration: float | None  # of the latest attempt, in seconds
    attempts: int
    owner: str
    workflow: str
    workspace: str
    resource_group: str
    priority: int
    source: str
    planned: bool  # the scheduler has not created it yet
    open_alerts: int
    id: str


_IS_TEXT = [field.type is str for field in msgspec.structs.fields(InstanceRow)]


class InstanceList(Struct):
    total: int
    page: int
    limit: int
    counts: dict[str, int]  # by status, whatever the filter says of status
    unknown_nodes: list[str]  # names in the `node` filter that the graph lacks
    instances: list[InstanceRow]


async def instances(context: Context, query: InstanceQuery) -> InstanceList:
    """The instances that pass the filters."""
    start = (query.page - 1) * query.limit

    def choose(selection: Selection) -> tuple[InstanceList, Iterator[InstanceRow]]:
        table, rows = selection.table, selection.ordered(query.sort, start, start + query.limit)
        states = zip(*(table.columns[name][rows].tolist() for name in State._fields), strict=True)
        graph = selection.engine.snapshot.graph
        unknown = [name for name in query.node if not is_pattern(name) and graph.find(name) is None]
        listed = InstanceList(len(selection.rows), query.page, query.limit, selection.counts, unknown, [])
        return listed, rows_of(selection.engine, context, table.keys(rows), states)

    listed, rows = await select(context, query, choose)
    listed.instances = await asyncio.to_thread(list, rows)
    return listed


def rows_of(engine: Engine, context: Context, keys: Keys, states: Iterable[tuple[Any, ...]]) -> Iterator[InstanceRow]:
    """The engine is read at once, and the rows are made as they are taken, so a large export holds up no tick."""
    graph, alerts, now, zone = engine.snapshot.graph, open_alerts(engine), context.now, context.zone
    nodes = list(map(graph.find, keys.node))
    specs = [Node("") if node is None else graph.nodes[node] for node in nodes]
    sources = ["" if node is None else graph.source[node] for node in nodes]
    inherited = [0 if node is None else engine.baselines.priority(node) for node in nodes]

    def made() -> Iterator[InstanceRow]:
        each = zip(keys.each(), states, specs, sources, inherited, strict=True)
        for key, (status, tries, started, ended, planned), spec, source, priority in each:
            duration = (now if status == RUNNING else ended) - started
            yield InstanceRow(
                node=key.node,
                scheduled_at=datetime.fromtimestamp(key.scheduled_at, zone),
                status=_STATUSES[status],
                instance_type=_TYPES[key.type],
                run=key.run,
                part=key.part,
                started_at=None if isnan(started) else datetime.fromtimestamp(started, zone),
                ended_at=None if isnan(ended) else datetime.fromtimestamp(ended, zone),
                duration=None if isnan(duration) else round(max(0, duration), 3),
                attempts=tries,
                owner=spec.owner,
                workflow=spec.workflow,
                workspace=spec.workspace,
                resource_group=spec.resource_group,
                priority=max(spec.priority, priority),
                source=source,
                planned=bool(planned),
                open_alerts=alerts.get(key, 0),
                id=instance_id(key),
            )

    return made()


def open_alerts(engine: Engine) -> Counter[InstanceKey | None]:
    return Counter(alert.instance for alert in engine.ledger.open.values())


async def instances_csv(context: Context, query: InstanceQuery) -> str:
    """The instances that pass the filters, as CSV."""
    return await asyncio.to_thread(_as_csv, (await instances(context, query)).instances)


def _as_csv(rows: Sequence[InstanceRow]) -> str:
    text, guard = io.StringIO(), cache(guarded)  # most cells repeat
    writer = csv.writer(text)
    writer.writerow(InstanceRow.__struct_fields__)
    # In parts, since a call into a library keeps the event loop waiting until it returns.
    for first in range(0, len(rows), _PART):
        columns = zip(*msgspec.to_builtins(list(map(astuple, rows[first : first + _PART]))), strict=True)
        cells = (map(guard, column) if is_text else column for column, is_text in zip(columns, _IS_TEXT, strict=True))
        writer.writerows(zip(*cells, strict=True))
    return text.getvalue()
