"""Checks that span entries: every name that one refers to exists, and none is used twice."""

from collections.abc import Collection, Iterable, Iterator

from monitor.config.model import Config
from rules import health, scans
from rules.selectors import matches
from rules.settings import Routing
from rules.triggers.resources import ResourceRule
from rules.words import nearest

Place = tuple[str | int, ...]
Fault = tuple[Place, str]


def faults(config: Config) -> Iterator[Fault]:
    yield from _unique(config, ("rules", "baselines"), reserved=(scans.RULE, health.RULE))
    yield from _unique(config, ("sources",))
    yield from _unique(config, ("automations",))
    yield from _people(config)
    tables: dict[str, Collection[str]] = {"channel": config.channels, "person": config.people, "shift": config.shifts}
    for place, routing in routings(config):
        for target in routing.notify or ():
            kind, _, name = target.partition(":")
            if kind in tables:
                yield from _exist((*place, "notify"), kind, [name], tables[kind])
    baselines = [baseline.name for baseline in config.baselines]
    for position, rule in enumerate(config.rules):
        unmatched = [each for each in rule.baselines or () if not any(matches(name, [each]) for name in baselines)]
        yield from _exist(("rules", position, "baselines"), "baseline", unmatched, baselines)
    yield from _automations(config)


def routings(config: Config) -> Iterator[tuple[Place, Routing]]:
    yield ("defaults",), config.defaults
    yield ("scans",), config.scans
    for table in ("rules", "baselines"):
        for position, watch in enumerate(getattr(config, table)):
            yield (table, position), watch


def _exist(place: Place, what: str, names: Iterable[str], known: Collection[str]) -> Iterator[Fault]:
    for name in names:
        if name not in known:
            yield place, f'there is no {what} "{name}"{nearest(name, known)}'


def _unique(config: Config, tables: Iterable[str], reserved: Collection[str] = ()) -> Iterator[Fault]:
    seen = set()
    for table in tables:
        for position, entry in enumerate(getattr(config, table)):
            if entry.name in reserved:
                yield (table, position, "name"), f'"{entry.name}" is the name of a built-in rule'
            elif entry.name in seen:
                yield (table, position, "name"), f'the name "{entry.name}" is used twice'
            seen.add(entry.name)


def _people(config: Config) -> Iterator[Fault]:
    spellings: dict[str, str] = {}
    for name, person in config.people.items():
        yield from _exist(("people", name, "channels"), "channel", person.channels, config.channels)
        yield from _exist(("people", name, "mentions"), "channel", person.mentions, config.channels)
        for spelling in (name, *person.aliases):
            if (other := spellings.setdefault(spelling.casefold(), name)) != name:
                yield ("people", name, "aliases"), f'"{spelling}" already means {other}'
    for name, shift in config.shifts.items():
        yield from _exist(("shifts", name, "rotation"), "person", shift.rotation, config.people)
        yield from _exist(("shifts", name, "secondary"), "person", shift.secondary, config.people)
        standing_in = sorted(shift.people - {*shift.rotation, *shift.secondary})
        yield from _exist(("shifts", name, "overrides"), "person", standing_in, config.people)
    for name, token in config.web.tokens.items():
        yield from _exist(("web", "tokens", name, "person"), "person", filter(None, [token.person]), config.people)


def _automations(config: Config) -> Iterator[Fault]:
    rules = {rule.name: rule for rule in config.rules}
    for position, automation in enumerate(config.automations):
        place, rule = ("automations", position), rules.get(automation.rule)
        yield from _exist((*place, "rule"), "rule", [automation.rule], rules)
        if isinstance(rule, ResourceRule):
            for group in automation.resource_groups or () if automation.mode == "enforce" else ():
                if not matches(group, rule.resource_groups):
                    yield (*place, "resource_groups"), f'the rule "{rule.name}" does not watch "{group}"'
        elif rule:
            yield (*place, "rule"), f'"{rule.name}" is not a resource_usage or waiting_count rule'
