"""What the config matches in the live graph, and what in it comes to nothing."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from rules.baseline.settings import BaselineSettings
from rules.calendar import day_of, last_known_day, times_on, wall_time
from rules.planner import MOST_PLANS_A_DAY
from rules.selectors import SELECTOR_KEYS, NodeIndex, matches
from rules.settings import Selector, Watch, format_clock
from rules.triggers.deadlines import Uncompleted
from rules.triggers.resources import ResourceRule, ResourceUsage
from rules.words import nearest

if TYPE_CHECKING:
    from monitor.engine import Engine

_EXAMPLES = 3
_MOST_SPELLINGS = 5000  # looking for the nearest among more takes too long


class Match(Struct, tag_field="type", tag="match"):
    of: Literal["rule", "baseline", "automation"]
    name: str
    count: int
    nodes: list[str]


def matched(engine: Engine) -> Iterator[Match]:
    graph, config = engine.snapshot.graph, engine.config
    index = NodeIndex(graph)

    def match(of: Literal["rule", "baseline", "automation"], name: str, nodes: set[int]) -> Match:
        return Match(of, name, len(nodes), sorted(graph.nodes[node].name for node in nodes))

    yield from (match("rule", rule.name, engine.rulebook.nodes[rule.name]) for rule in config.rules)
    yield from (match("baseline", each.name, index.select(each)) for each in config.baselines)
    yield from (match("automation", each.name, index.select(each)) for each in config.automations)


def problems(engine: Engine) -> list[str]:
    """Of the config against the graph. Nothing is said until every source has been read."""
    found = engine.snapshot.mishaps.lines()
    found += [f'baseline "{name}" threw {error}' for name, error in engine.baselines.errors.items()]
    if not engine.snapshot.sources or not engine.snapshot.has_read_every_source():
        return found
    config, index = engine.config, NodeIndex(engine.snapshot.graph)
    for rule in config.rules:
        nodes = engine.rulebook.nodes.get(rule.name, set())
        found += (f'rule "{rule.name}": {problem}' for problem in _of_watch(engine, index, rule, nodes))
    for baseline in config.baselines:
        found += (
            f'baseline "{baseline.name}": {text}' for text in _of_watch(engine, index, baseline, index.select(baseline))
        )
    for each in config.automations:
        found += (f'automation "{each.name}": {text}' for text in _of_selector(index, each, index.select(each)))
    return found + list(_of_graph(engine))


def some(names: list[str]) -> str:
    more = f" and {len(names) - _EXAMPLES:,} more" if len(names) > _EXAMPLES else ""
    return ", ".join(names[:_EXAMPLES]) + more


def _of_watch(engine: Engine, index: NodeIndex, watch: Watch, nodes: set[int]) -> Iterator[str]:
    if not isinstance(watch, ResourceUsage):
        yield from _of_selector(index, watch, nodes)
    if isinstance(watch, ResourceRule):
        yield from _of_groups(engine, watch, nodes)
    if "owner" in engine.router.terms[watch.name].notify:
        owners = {engine.snapshot.graph.nodes[node].owner for node in nodes}
        if unknown := sorted(owner or "(none)" for owner in owners if not engine.router.directory.people_named(owner)):
            yield f"these owners are nobody in [people], so their alerts go to the default: {some(unknown)}"
    if isinstance(watch, Uncompleted):
        yield from _of_deadline(engine, watch, watch.by, nodes)
    if isinstance(watch, BaselineSettings) and watch.committed is not None:
        yield from _of_deadline(engine, watch, watch.committed, nodes)
    if isinstance(watch, BaselineSettings) and watch.within is None and "periodic" in watch.instance_types:
        yield from _of_unplanned(engine, nodes)


def _of_selector(index: NodeIndex, selector: Selector, nodes: set[int]) -> Iterator[str]:
    idle = [
        (key, each) for key in SELECTOR_KEYS for each in getattr(selector, key) or () if not index.lookup(key, each)
    ]
    for key, pattern in idle:
        hint = nearest(pattern, index.table(key)) if len(index.table(key)) <= _MOST_SPELLINGS else ""
        yield f'{key} "{pattern}" matches nothing{hint}'
    if not nodes and not idle:
        yield "no node matches all of its selectors"


def _of_groups(engine: Engine, rule: ResourceRule, nodes: set[int]) -> Iterator[str]:
    if isinstance(rule, ResourceUsage):
        groups, lack = set(engine.snapshot.usage), "whose usage is reported"
    else:
        groups, lack = {engine.snapshot.graph.nodes[node].resource_group for node in nodes} - {""}, "of its nodes"
    for pattern in rule.resource_groups:
        if not any(matches(group, [pattern]) for group in groups):
            yield f'"{pattern}" matches no resource group {lack}{nearest(pattern, groups)}'


def _of_deadline(engine: Engine, watch: Watch, clock: int, nodes: set[int]) -> Iterator[str]:
    snapshot, rows = engine.snapshot, engine.snapshot.instances
    zone, today = snapshot.zone, day_of(snapshot.now, snapshot.zone)

    def is_always_later(node: int) -> bool:
        times = [(rows.scheduled[row], rows.day[row]) for row in rows.of_node(node) if rows.type[row] in watch.types]
        if schedule := snapshot.graph.nodes[node].schedule:
            days = range(today, last_known_day(snapshot.now, zone) + 7) if not times else ()
            times += [(time, day) for day in days for time in times_on(schedule, day, zone)[:1]]
        return bool(times) and all(time >= wall_time(day, clock, watch.timezone or zone) for time, day in times)

    if later := sorted(snapshot.graph.nodes[node].name for node in nodes if is_always_later(node)):
        yield f"{format_clock(clock)} comes before every instance of {some(later)}"


def _of_unplanned(engine: Engine, nodes: set[int]) -> Iterator[str]:
    graph, airflows = engine.snapshot.graph, {each.name for each in engine.config.sources if each.kind == "airflow"}
    dags = {graph.nodes[n].workflow for n in nodes if graph.source[n] in airflows and not graph.nodes[n].schedule}
    if dags:
        yield (
            f"{some(sorted(dags))} has no timetable, so no warning can come before it is triggered: "
            "give it a cron in the source's `expected`"
        )


def _of_graph(engine: Engine) -> Iterator[str]:
    graph = engine.snapshot.graph
    named = {name for each in engine.config.dependencies for name in (each.upstream, each.downstream)}
    for name in sorted(name for name in named if graph.find(name) is None):
        yield f'dependencies: there is no node "{name}"'
    for source, names in graph.clashes.items():
        if names:
            yield f'source "{source}": another source has {some(list(names))} too; give one of them a `prefix`'
    if engine.planner.refused:
        yield f"more than {MOST_PLANS_A_DAY:,} runs a day are scheduled; not planned: {some(engine.planner.refused)}"
