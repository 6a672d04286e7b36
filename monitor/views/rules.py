"""Rules, baselines and scans: what each says, what it matches, and how often it paged."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from math import inf
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, get_args

from msgspec import Meta, Struct

from monitor.store import outbox_reports
from monitor.views.conditions import built_in, in_words, selection_of
from monitor.views.context import Context
from monitor.views.query import Paged, Search
from rules import health, scans
from rules.model import DAY
from rules.settings import Watch
from rules.triggers.resources import ResourceUsage
from rules.words import format_duration

if TYPE_CHECKING:
    from monitor.config import Config
    from monitor.engine import Engine

Type = Literal["baseline", "rule", "scan", "health"]
_EXAMPLES = 3
_TYPES = get_args(Type)


class RuleView(Struct, kw_only=True):
    type: Type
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


class RuleQuery(Paged, kw_only=True):
    search: Search = ""
    type: tuple[Type, ...] = ()
    sort: Annotated[Literal["config", "pages"], Meta(description="As in the config, or most paged first.")] = "config"
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100


class _Entry(NamedTuple):
    type: Type
    name: str
    watch: Watch | None  # None where it is built in


def rule_names(config: Config) -> list[str]:
    """All that an alert can carry as its rule."""
    return [entry.name for entry in _entries(config)]


async def rules(context: Context, query: RuleQuery) -> list[RuleView]:
    """Every baseline, rule and scan."""
    store = context.daemon.store
    await context.daemon.settle()
    week = await outbox_reports.page_counts(store.pool, store.name, context.now - 7 * DAY)
    month = await outbox_reports.page_counts(store.pool, store.name, context.now - 30 * DAY)

    def look(engine: Engine) -> list[RuleView]:
        text, still_open = query.search.casefold(), Counter(key.rule for key in engine.ledger.open)
        found = [
            it for it in _entries(engine.config) if text in it.name.casefold() and it.type in (query.type or _TYPES)
        ]
        if query.sort == "pages":
            found.sort(key=lambda it: (-week.get(it.name, 0), -month.get(it.name, 0)))
        views = [_view(engine, it) for it in query.cut(found)]
        for view in views:
            view.pages_in_7_days, view.pages_in_30_days = week.get(view.name, 0), month.get(view.name, 0)
            view.open_alerts, lead = still_open[view.name], f'{view.type} "{view.name}"'
            view.problems = [
                it[len(lead) :].lstrip(": ") for it in context.daemon.health.problems if it.startswith(lead)
            ]
        return views

    return await context.daemon.read(look)


def _entries(config: Config) -> Iterator[_Entry]:
    yield from (_Entry("baseline", baseline.name, baseline) for baseline in config.baselines)
    yield from (_Entry("rule", rule.name, rule) for rule in config.rules)
    yield _Entry("scan", scans.RULE, None)
    yield _Entry("health", health.RULE, None)


def _view(engine: Engine, entry: _Entry) -> RuleView:
    config, (kind, name, watch), terms = engine.config, entry, engine.router.terms[entry.name]
    view = RuleView(type=kind, name=name, condition=in_words(watch) if watch else built_in(config, kind))
    if watch and not isinstance(watch, ResourceUsage):
        nodes = engine.rulebook.nodes[name] if kind == "rule" else engine.baselines.by_name[name].own
        view.selects, view.nodes = selection_of(watch), len(nodes)
        view.examples = sorted(engine.snapshot.graph.nodes[node].name for node in islice(nodes, _EXAMPLES))
    view.notify = list(terms.notify or [f"channel:{next(iter(config.channels))}"])
    count = "until acknowledged" if terms.max_alerts == inf else f"{terms.max_alerts:g} times"
    sends = "once" if terms.max_alerts == 1 else f"{count}, {format_duration(terms.min_interval)} apart"
    view.sends = ("at each scan" if terms.once_a_scan else sends) + ("; has quiet hours" if terms.quiet_hours else "")
    return view
