"""A batch: the tables of a recording, as JSON. Attempts come by the hundred thousand, so they take a short way."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from types import NoneType
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from monitor.recording import cells, tables
from monitor.recording.rows import RowError, Rows, Table
from monitor.sources.base import SourceRejectedError
from monitor.sources.push.slots import slot_of
from rules.columns import STATUSES, Attempts, Keys, Mask, Objects, Reports, Small, Times, blanks, objects, small, times
from rules.model import FAILURES, Changes, Node, Status
from rules.words import nearest

Nodes = Mapping[str, Node]
Time = str | float | None
Label = Annotated[str, msgspec.Meta(max_length=cells.LONGEST_NAME)]
Row = dict[str, str | float | int | bool | list[str] | None]


class _Attempt(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    node: Annotated[str, msgspec.Meta(min_length=1, max_length=cells.LONGEST_NAME)]
    scheduled_at: Time = None
    queued_at: Time = None
    started_at: Time = None
    ended_at: Time = None
    status: str | None = None
    message: str | None = None
    run: Label | int | None = None
    instance_type: str | None = None
    map_index: Annotated[int, msgspec.Meta(ge=-1, lt=2**31)] | None = None
    attempt: Label | int | None = None


class _Batch(msgspec.Struct, forbid_unknown_fields=True):
    attempts: list[_Attempt] = []
    nodes: list[Row] = []
    edges: list[Row] = []
    samples: list[Row] = []
    whole_graph: bool = False


_TIMED = [*FAILURES, Status.SUCCEEDED]
_UNDATED_EDGES = Table("edges", tables.EDGES.required, ("offset", "lag"))
_decode = msgspec.json.Decoder(_Batch).decode


def read_batch(body: bytes, source: str, zone: ZoneInfo, declared: Nodes, known: Nodes) -> Changes:
    """All of it, or SourceRejectedError. What the config declares of a node stands, whatever the batch says."""
    try:
        batch = _decode(body)
        if b"\\u0000" in body:
            _drop_nuls(batch.attempts)
        if batch.whole_graph and not batch.nodes:
            raise SourceRejectedError("whole_graph without nodes would remove every node, with its instances")
        pushed = tables.read_nodes(_rows("nodes", tables.NODES, batch.nodes, zone))
        nodes = {node.name: declared.get(node.name, node) for node in pushed}
        if batch.whole_graph:
            nodes.update(declared)
        return Changes(
            source=source,
            nodes=list(nodes.values()),
            edges=[dated.edge for dated in tables.read_edges(_rows("edges", _UNDATED_EDGES, batch.edges, zone))],
            whole_graph=batch.whole_graph,
            samples=tables.read_samples(_rows("samples", tables.RESOURCES, batch.samples, zone)),
            columns=_reports(batch.attempts, zone, lambda name: nodes.get(name) or known.get(name)),
        )
    except (msgspec.DecodeError, UnicodeDecodeError, RowError) as error:
        raise SourceRejectedError(str(error)[:500]) from None


def _drop_nuls(attempts: list[_Attempt]) -> None:
    for index, item in enumerate(attempts):
        item.message = cells.text(item.message or "")
        if "\0" in f"{item.node}{item.run}{item.attempt}":
            raise SourceRejectedError(f"attempts[{index}]: a name holds a NUL character")


def _rows(field: str, table: Table, items: list[Row], zone: ZoneInfo) -> Rows:
    used = {name for item in items for name in item}
    if (name := min(used - set(table.columns), default=None)) is not None:
        raise SourceRejectedError(f"{field}: there is no field {cells.quoted(name)}{nearest(name[:60], table.columns)}")
    columns = {
        name: [";".join(cell) if isinstance(cell := item.get(name), list) else cell for item in items]
        for name in used.union(table.required)
    }
    return Rows(columns, len(items), zone, lambda index: f"{field}[{index}]", str.strip)


def _reports(items: list[_Attempt], zone: ZoneInfo, node_named: Callable[[str], Node | None]) -> Reports:
    texts = {"status": [it.status for it in items], "instance_type": [it.instance_type for it in items]}
    rows = Rows(texts, len(items), zone, lambda index: f"attempts[{index}]", str.strip)
    scheduled = _times(rows, "scheduled_at", [it.scheduled_at for it in items])
    queued = _times(rows, "queued_at", [it.queued_at for it in items])
    started = _times(rows, "started_at", [it.started_at for it in items])
    ended = _times(rows, "ended_at", [it.ended_at for it in items])
    outcome, never_ran, between_tries = _statuses(rows)
    for index in np.flatnonzero(np.isnan(scheduled) & ~np.isnan(started)).tolist():
        scheduled[index] = slot_of(node_named(items[index].node), float(started[index]), zone)
    is_stale = never_ran | (between_tries & ~np.isnan(ended))
    queued[is_stale] = started[is_stale] = ended[is_stale] = np.nan

    for is_wrong, cause in (
        (np.isnan(scheduled), "it needs a scheduled_at or a started_at"),
        # Only its time says whether it came before or after the other attempts.
        (np.isnan(ended) & np.isin(outcome, _TIMED), 'the status "{status}" needs an ended_at'),
        (ended < started, "ended_at is before started_at"),
        (~np.isnan(ended) & (outcome == 0), "it has an ended_at, but its status does not say how it ended"),
    ):
        if is_wrong.any():
            raise rows.error(cause.format(status=STATUSES[outcome[is_wrong][0]]), int(is_wrong.argmax()))

    parts = [item.map_index for item in items]
    part = np.array([each or 0 for each in parts], np.int32).clip(0) if any(parts) else np.zeros(len(items), np.int32)
    runs, types = _labels([item.run for item in items]), small(rows.read("instance_type", cells.instance_type))
    ids, messages = _labels([item.attempt for item in items]), _labels([item.message for item in items])
    return Reports.plain(
        Keys(objects([item.node for item in items]), scheduled, runs, types, part),
        (outcome > 0) | ~np.isnan(np.fmin(queued, started)),
        Attempts(ids, queued, started, ended, outcome, messages),
    )


def _statuses(rows: Rows) -> tuple[Small, Mask, Mask]:
    """The outcome, whether it never ran, and whether it is between two tries."""
    meanings = small(rows.read("status", _status_bits))
    return meanings >> 2, meanings & 2 > 0, meanings & 1 > 0


def _status_bits(cell: str) -> int:
    return (cells.outcome(cell) or 0) << 2 | cells.never_ran(cell) << 1 | cells.between_tries(cell)


def _times(rows: Rows, name: str, values: list[Any]) -> Times:
    """Numbers that are plainly seconds since the epoch are taken as they are, and anything else is read as a cell."""
    kinds = set(map(type, values))
    if kinds == {NoneType}:
        return np.full(len(values), np.nan)
    if str not in kinds:
        moments = times(values)
        if not ((moments < cells.EARLIEST_EPOCH) | (moments >= cells.LATEST_TIME)).any():
            return moments
    return times(replace(rows, columns={name: values}).times(name))


def _labels(values: list[Any]) -> Objects:
    if values.count(None) == len(values):
        return blanks(len(values))
    return objects(["" if value is None else str(value) for value in values])
