"""The columns of each table, and how its rows become the model. Files, queries and pushes all come through here."""

from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from monitor.recording import cells
from monitor.recording.rows import Rows, Table
from notifiers.alerts import Acknowledge, Handling, Silence
from rules.calendar import parse_schedule
from rules.model import Edge, Node, Sample, Schedule
from rules.settings import parse_zone
from rules.words import parse_duration

RUNS = Table(
    "runs",
    ("node", "scheduled_at", "started_at", "ended_at", "status"),
    ("run", "queued_at", "instance_type", "message", "map_index", "waits_for", "known_at"),
)
EDGES = Table("edges", ("upstream", "downstream"), ("offset", "since", "until", "lag"))
NODES = Table(
    "nodes",
    ("node",),
    (
        *("workspace", "workflow", "owner", "tags", "schedule", "resource_group", "priority", "kind"),
        *("schedule_timezone", "schedule_anchor", "schedule_start", "schedule_end"),
        *("paused", "sensor", "runs_after_failure", "log_url", "source_name"),
    ),
)
RESOURCES = Table("resources", ("at", "resource_group", "used", "capacity"))
HANDLING = Table("handling", ("at", "action", "rule"), ("until",))
TABLES = (RUNS, EDGES, NODES, RESOURCES, HANDLING)

EVERY = "@every "


class DatedEdge(NamedTuple):
    edge: Edge
    since: float
    until: float


def edges_at(edges: list[DatedEdge], moment: float) -> list[Edge]:
    return [edge for edge, since, until in edges if since <= moment < until]


def read_nodes(rows: Rows) -> list[Node]:
    return list(
        map(
            Node,
            rows.read("node", cells.name),
            rows.read("workspace", cells.label),
            rows.read("workflow", cells.label),
            rows.read("owner", cells.label),
            rows.read("tags", cells.tags),
            _read_schedules(rows),
            rows.read("resource_group", cells.label),
            rows.read("priority", cells.priority),
            rows.read("kind", cells.kind),
            rows.read("paused", cells.flag),
            rows.read("sensor", cells.flag),
            rows.read("runs_after_failure", cells.flag),
            rows.read("log_url", _link),
            strict=True,
        )
    )


def _link(cell: str) -> str:
    if cell and not cell.lower().startswith(("http://", "https://")):
        raise ValueError(f"{cells.quoted(cell)} does not start with http:// or https://")
    return cells.text(cell)


def read_schedule(cell: str) -> Schedule | None:
    if not cell.lower().startswith(EVERY):
        return None if cell.lower() == "none" else parse_schedule(cells.label(cell))
    if (every := parse_duration(cell[len(EVERY) :])) < 1:
        raise ValueError(f"{cells.quoted(cell)} is more often than once a second")
    return Schedule(every=every)


def _read_schedules(rows: Rows) -> list[Schedule | None]:
    schedules = rows.read("schedule", read_schedule)
    details = zip(
        rows.read("schedule_timezone", lambda cell: cell and parse_zone(cell).key),
        rows.times("schedule_anchor"),
        rows.times("schedule_start"),
        rows.times("schedule_end"),
        strict=True,
    )
    for index, (zone, anchor, start, end) in enumerate(details):
        if (schedule := schedules[index]) and (zone or anchor or start or end):
            schedules[index] = replace(schedule, timezone=zone, anchor=anchor or 0, start=start, end=end)
    return schedules


def _lag(cell: str) -> float | None:
    if not cell:
        return None
    return -parse_duration(cell[1:]) if cell.startswith("-") else parse_duration(cell)


def read_edges(rows: Rows) -> list[DatedEdge]:
    edges = map(
        Edge,
        rows.read("upstream", cells.name),
        rows.read("downstream", cells.name),
        rows.read("offset", cells.offset),
        rows.read("lag", _lag),
        strict=True,
    )
    since = [-inf if moment is None else moment for moment in rows.times("since")]
    until = [inf if moment is None else moment for moment in rows.times("until")]
    dated = list(map(DatedEdge, edges, since, until, strict=True))
    for index, edge in enumerate(dated):
        if edge.until < edge.since:
            raise rows.error("until is before since", index)
    return dated


def read_samples(rows: Rows) -> list[Sample]:
    return list(
        map(
            Sample,
            rows.required_times("at"),
            rows.read("resource_group", cells.name),
            rows.read("used", cells.amount),
            rows.read("capacity", cells.amount),
            strict=True,
        )
    )


def read_handling(rows: Rows) -> list[tuple[float, Handling]]:
    handling: list[tuple[float, Handling]] = []
    columns = zip(
        rows.required_times("at"),
        rows.read("action", lambda cell: cells.choice({"ack": False, "silence": True}, "ack or silence", cell)),
        rows.read("rule", cells.name),
        rows.times("until"),
        strict=True,
    )
    for index, (at, silences, rule, until) in enumerate(columns):
        if not silences:
            handling.append((at, Acknowledge(rules=(rule,), by="recording")))
        elif until is None or until < at:
            raise rows.error("a silence needs an until, no earlier than its at", index)
        else:
            handling.append((at, Silence(f"{rule}@{at:.0f}-{until:.0f}", until, rules=(rule,), by="recording")))
    return handling
