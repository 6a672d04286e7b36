"""Rules, baselines and scans: what each says, what it matches, and how often it paged."""

from collections import Counter
from itertools import islice
from math import inf
from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta, Struct

from monitor.store import outbox_reports
from monitor.views.context import Context, PageNumber, Query
from rules import health, scans
from rules.baseline.settings import BaselineSettings
from rules.model import DAY
from rules.selectors import SELECTOR_KEYS
from rules.settings import WEEKDAYS, Watch, format_clock
from rules.triggers.resources import ResourceUsage
from rules.words import format_duration

if TYPE_CHECKING:
    from monitor.config import Config
    from monitor.engine import Engine

_EXAMPLES = 3
_CONDITIONS = {
    "error": "An attempt fails{keywords}",
    "error_after_reruns": "An attempt fails{keywords}, and no automatic rerun is left",
    "overtime": "An attempt has run for {after}",
    "uncompleted": "An instance is not done by {by}",
    "uncompleted_in_cycle": "An instance is not done {due}",
    "completed": "All of a day's instances are done",
    "instances_generated": "The next day's instances are planned",
    "instance_count_change": "The next day's count of instances {moves} by more than {percent:g}%",
    "error_count": "More than {above:g} of a day's instances have failed",
    "error_percent": "More than {above:g}% of a day's instances have failed",
    "resource_usage": "Usage of {groups} stays above {above:g}%{lasting}",
    "waiting_count": "More than {above:g} instances wait for {groups}{lasting}",
}
_OWN_CONDITIONS = {
    "event_error": "An instance that the baseline waits for fails, and no automatic rerun is left",
    "event_frozen": "An instance that the baseline waits for is frozen",
    "event_slow": "An attempt on the key path runs much longer than usual",
    "isolated": "A node depends on one that does not exist, or has no ancestor and is not a root",
    "loop": "Nodes depend on each other",
    "source_down": "A source has given no good read for two minutes",
    "scheduler_down": "A source has reported its scheduler dead for two minutes",
    "workflow_broken": "A workflow's definition no longer loads",
    "config_rejected": "A changed config is refused",
    "automation": "An automation ran",
}


class RuleView(Struct, kw_only=True):
    type: Literal["baseline", "rule", "scan", "health"]
    name: str
    condition: str
    selects: str = ""
    nodes: int | None = None  # how many it matches; None where it watches no nodes
    examples: list[str] = []
    notify: list[str] = []
    sends: str = ""
    pages_in_7_days: int = 0
    pages_in_30_days: int = 0
    open_alerts: int = 0
    problems: list[str] = []


class RuleQuery(Query, kw_only=True):
    search: Annotated[str, Meta(description="Part of the name, whatever the case.")] = ""
    page: PageNumber = 1
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100


def condition_of(config: "Config", name: str, kind: str = "") -> str:
    """When an alert of this rule and kind opens, in words."""
    if kind in _OWN_CONDITIONS:
        return _OWN_CONDITIONS[kind]
    for watch in (*config.rules, *config.baselines):
        if watch.name == name:
            return _in_words(watch)
    return "Its rule is no longer in the config"


def rule_names(config: "Config") -> list[str]:
    """All that an alert can carry as its rule."""
    return [*(watch.name for watch in (*config.baselines, *config.rules)), scans.RULE, health.RULE]


async def rules(context: Context, query: RuleQuery) -> list[RuleView]:
    """Every baseline, rule and scan."""
    store = context.daemon.store
    await context.daemon.settle()
    views = await context.daemon.read(lambda engine: _views(engine, context, query))
    week = await outbox_reports.page_counts(store.pool, store.name, context.now - 7 * DAY)
    month = await outbox_reports.page_counts(store.pool, store.name, context.now - 30 * DAY)
    for view in views:
        view.pages_in_7_days, view.pages_in_30_days = week.get(view.name, 0), month.get(view.name, 0)
        lead = f'{view.type} "{view.name}"'
        view.problems = [
            text[len(lead) :].lstrip(": ") for text in context.daemon.health.problems if text.startswith(lead)
        ]
    return views


def _views(engine: "Engine", context: Context, query: RuleQuery) -> list[RuleView]:
    config, graph = engine.config, engine.snapshot.graph
    names = [name for name in rule_names(config) if query.search.casefold() in name.casefold()]
    shown = set(names[(query.page - 1) * query.limit :][: query.limit])
    views = []
    for watch in (watch for watch in (*config.baselines, *config.rules) if watch.name in shown):
        kind: Literal["baseline", "rule"] = "baseline" if isinstance(watch, BaselineSettings) else "rule"
        view = RuleView(type=kind, name=watch.name, condition=_in_words(watch))
        if not isinstance(watch, ResourceUsage):
            nodes = engine.rulebook.nodes[watch.name] if kind == "rule" else engine.baselines.by_name[watch.name].own
            view.selects, view.nodes = _selection(watch), len(nodes)
            view.examples = sorted(graph.nodes[node].name for node in islice(nodes, _EXAMPLES))
        views.append(view)
    times = ", ".join(map(format_clock, config.scans.times))
    scan = f"Isolated nodes and loops, looked for at {times}" if config.scans.enabled else "Turned off"
    views.append(RuleView(type="scan", name=scans.RULE, condition=scan))
    views.append(
        RuleView(type="health", name=health.RULE, condition="A source or scheduler is down, or a workflow is broken")
    )
    views = [view for view in views if view.name in shown]
    still_open = Counter(key.rule for key in engine.ledger.open)
    for view in views:
        view.open_alerts = still_open[view.name]
        terms = engine.router.terms[view.name]
        view.notify = list(terms.notify or [f"channel:{next(iter(config.channels))}"])
        count = "until acknowledged" if terms.max_alerts == inf else f"{terms.max_alerts:g} times"
        view.sends = "once" if terms.max_alerts == 1 else f"{count}, {format_duration(terms.min_interval)} apart"
        view.sends = ("at each scan" if terms.once_a_scan else view.sends) + "; has quiet hours" * bool(
            terms.quiet_hours
        )
    return views


def _in_words(watch: Watch) -> str:
    return _promise(watch) if isinstance(watch, BaselineSettings) else _condition(dict(watch))


def _selection(watch: Watch) -> str:
    keys = (*SELECTOR_KEYS, "baselines", "exclude")
    parts = [f"{key} {_some(patterns)}" for key in keys if (patterns := getattr(watch, key, None))] or ["every node"]
    if watch.instance_types != ("periodic",):
        parts.append(f"{' and '.join(watch.instance_types)} instances")
    if set(watch.days) != set(WEEKDAYS):
        parts.append(f"on {', '.join(watch.days)}")
    return "; ".join(parts)


def _some(names: tuple[str, ...]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def _promise(baseline: BaselineSettings) -> str:
    margin = f", with a margin of {format_duration(baseline.margin)}" if baseline.margin else ""
    due = _due(dict(baseline)) if baseline.committed is None else f"by {format_clock(baseline.committed)}"
    return f"Must be done {due}{margin}"


def _due(settings: dict[str, Any]) -> str:
    if settings.get("within"):
        return f"within {format_duration(settings['within'])} of its scheduled time"
    if cycles := settings.get("cycles"):
        return "by " + _some(tuple(f"{format_clock(clock)} (run {number})" for number, clock in cycles.items()))
    return "by its next scheduled time"


def _condition(given: dict[str, Any]) -> str:
    groups = given.get("resource_groups", ("*",))
    words = {
        "keywords": f" with {' or '.join(f'“{word}”' for word in given['keywords'])}" if given.get("keywords") else "",
        "after": format_duration(given.get("after", 0)),
        "by": format_clock(given.get("by", 0)),
        "due": _due(given),
        "moves": {"up": "rises", "down": "falls"}.get(given.get("direction", ""), "changes"),
        "groups": "any resource group" if groups == ("*",) else _some(groups),
        "lasting": f" for {format_duration(given['duration'])}" if given.get("duration") else "",
    }
    return _CONDITIONS.get(given["trigger"], "{trigger}").format_map(given | words)
