"""What automations did, and how busy the resource groups were."""

from collections import Counter
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import numpy as np
from msgspec import Meta, Struct

from monitor.outcome import AutomationRun
from monitor.store import queries
from monitor.views.catalogue import catalogue_of
from monitor.views.context import Context, Shared
from monitor.views.ids import instance_id
from monitor.views.query import Paged, Query
from rules.model import HOUR, MINUTE, Status

if TYPE_CHECKING:
    from monitor.engine import Engine

_AROUND_A_RUN = 30 * MINUTE
_RECENT = 6 * HOUR


class Load(Struct):
    """A resource group over time. Each value holds until the next."""

    group: str
    since: datetime
    until: datetime
    usage: list[tuple[datetime, float]]  # percent
    waiting: list[tuple[datetime, float]]


class Group(Struct):
    name: str
    used: float | None
    capacity: float | None
    waiting: int
    load: Load


class RunTarget(Struct):
    instance: str
    node: str
    scheduled_at: datetime
    result: str  # terminated, skipped, refused, unknown or pending; in a dry run, would_terminate
    reason: str


class Run(Struct):
    id: str
    at: datetime
    automation: str
    rule: str
    group: str
    mode: str
    counts: dict[str, int]  # of its targets, by result
    targets: list[RunTarget]
    load: Load


class AutomationView(Struct):
    name: str
    rule: str
    mode: str
    max_instances: int


class Automations(Struct):
    automations: list[AutomationView]
    runs: list[Run]


class RunQuery(Paged, kw_only=True):
    automation: tuple[str, ...] = ()
    targets: Annotated[int, Meta(ge=0, le=2000, description="How many of each run's targets to list.")] = 2000
    limit: Annotated[int, Meta(ge=1, le=500)] = 10


class GroupQuery(Query, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=500)] = 6


async def automations(context: Context, query: RunQuery) -> Automations:
    """The automations, and their runs, newest first, each with its targets and its group's load at the time."""
    store = context.daemon.store
    await context.daemon.settle()
    runs = await queries.automation_runs(store, query.automation, query.limit, query.offset)
    results = await queries.automation_results(store, [run.id for run in runs])
    return Automations(
        [AutomationView(each.name, each.rule, each.mode, each.max_instances) for each in context.config.automations],
        [await _run(context, run, results, query.targets) for run in runs],
    )


async def resource_groups(context: Context, query: GroupQuery) -> list[Group]:
    """The busiest resource groups, with their last six hours."""
    await context.daemon.settle()
    usage, waiting = await context.daemon.read(
        lambda engine: (dict(engine.snapshot.usage), waiting_counts(engine, context.shared))
    )
    percent = {name: sample.percent for name, sample in usage.items()}
    names = sorted(usage.keys() | waiting)
    names.sort(key=lambda name: (not waiting.get(name), -percent.get(name, 100 * bool(waiting.get(name)))))

    async def group(name: str) -> Group:
        used, capacity = (usage[name].used, usage[name].capacity) if name in usage else (None, None)
        load = await _load(context, name, context.now - _RECENT, context.now)
        return Group(name, used, capacity, waiting.get(name, 0), load)

    return [await group(name) for name in sorted(names[: query.limit])]


def waiting_counts(engine: Engine, shared: Shared) -> dict[str, int]:
    """By resource group, counted as the `waiting_count` trigger counts."""
    snapshot, column = engine.snapshot, engine.snapshot.instances.column
    names, codes, _ = catalogue_of(snapshot.graph, shared).attribute("resource_group")
    waits = (column("status") == Status.WAITING_RESOURCES.value) & (column("planned") == 0)
    counts = np.bincount(codes[column("node")[waits & (column("watched_until") > snapshot.now)]], minlength=len(names))
    return {name: count for name, count in zip(names, counts.tolist(), strict=True) if name}


async def _run(context: Context, run: AutomationRun, results: dict[tuple[str, int], tuple[str, str]], most: int) -> Run:
    untried = "would_terminate" if run.mode == "dry_run" else "pending", ""
    outcomes = [results.get((run.id, position), untried) for position in range(len(run.targets))]
    targets = [
        RunTarget(instance_id(target.key), target.key.node, context.when(target.key.scheduled_at), *outcome)
        for (_, target), outcome in zip(run.targets[:most], outcomes, strict=False)
    ]
    load = await _load(
        context, run.group, run.at - _AROUND_A_RUN, max(run.at, min(context.now, run.at + _AROUND_A_RUN))
    )
    counts = dict(Counter(result for result, _ in outcomes))
    return Run(run.id, context.when(run.at), run.automation, run.rule, run.group, run.mode, counts, targets, load)


async def _load(context: Context, group: str, since: float, until: float) -> Load:
    usage = await queries.group_series(context.daemon.store, "usage", group, since, until)
    waiting = await queries.group_series(context.daemon.store, "waiting", group, since, until)
    timed = ([(context.when(at), value) for at, value in points] for points in (usage, waiting))
    return Load(group, context.when(since), context.when(until), *timed)
