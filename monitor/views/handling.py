"""Acknowledging and silencing."""

import secrets
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from monitor.errors import UserError
from monitor.store import queries
from monitor.store.queries import AlertFilter
from monitor.views.alerts import AlertView, open_first
from monitor.views.catalogue import catalogue_of
from monitor.views.context import Context, NotFoundError, seconds_in
from monitor.views.query import Patterns, Query
from monitor.views.rules import rule_names
from notifiers.alerts import Acknowledge, EndSilence, Silence
from notifiers.message import Message
from rules.selectors import SELECTOR_KEYS, matches
from rules.words import nearest

if TYPE_CHECKING:
    from monitor.engine import Engine

_SHOWN_BY_A_LINK = 10


class AckRequest(Query, kw_only=True):
    alerts: Annotated[tuple[str, ...], Meta(description="Alerts' ids.")] = ()
    rules: Annotated[tuple[str, ...], Meta(description='Every open alert of these; "*" is all rules.')] = ()


class Acknowledged(Struct):
    acknowledged: int
    already: int  # acknowledged before, or ended


class SilenceRequest(Query, kw_only=True):
    """It holds the alerts that match all that it names."""

    duration: Annotated[str, Meta(description='Such as "2h".')]
    reason: Annotated[str, Meta(max_length=1000)] = ""
    alerts: tuple[str, ...] = ()
    rules: Patterns = ()
    nodes: Patterns = ()
    workflows: Patterns = ()
    workspaces: Patterns = ()
    owners: Patterns = ()
    tags: Patterns = ()
    sources: Patterns = ()


class SilenceView(Struct):
    id: str
    until: datetime
    covers: str
    reason: str
    by: str


class OneSilence(Query, kw_only=True):
    id: str


class LinkView(Struct):
    """What an acknowledgement link shows: its own message's alerts, and nothing else."""

    sent_at: datetime
    total: int
    open: int
    unacknowledged: int
    alerts: list[AlertView]  # the first few


async def acknowledge(context: Context, request: AckRequest) -> Acknowledged:
    """Stop alerts' reminders. An alert that ends and comes back pages again."""
    if not (request.alerts or request.rules):
        raise UserError("name the alerts to acknowledge, or their rules")
    _check_rules(context, request.rules)
    await _check_alerts(context, request.alerts)

    def choose(engine: Engine) -> tuple[list[str], int]:
        named = set(request.alerts)
        chosen = [
            each for each in engine.ledger.open.values() if each.id in named or matches(each.key.rule, request.rules)
        ]
        return [each.id for each in chosen if each.acknowledged_at is None], len(named | {each.id for each in chosen})

    ids, total = await context.daemon.read(choose)
    if ids:
        await context.daemon.command(Acknowledge(tuple(ids), by=context.who))
    return Acknowledged(len(ids), total - len(ids))


async def silences(context: Context, query: Query) -> list[SilenceView]:
    """The silences in force, soonest to end first."""
    active = await context.daemon.read(lambda engine: list(engine.silences))
    return [_view(context, each) for each in sorted(active, key=lambda each: each.until) if each.until > context.now]


async def silence(context: Context, request: SilenceRequest) -> SilenceView:
    """Hold firing messages for a time, and drop notices."""
    selector = {key: patterns for key in SELECTOR_KEYS if (patterns := getattr(request, key))}
    if not (request.alerts or request.rules or selector):
        raise UserError('name what to silence: alerts, rules or nodes. The rule "*" silences everything')
    if (seconds := seconds_in(request.duration, "duration")) <= 0:
        raise UserError("duration: must be longer than zero")
    _check_rules(context, request.rules)
    await _check_alerts(context, request.alerts)

    def check_selector(engine: Engine) -> None:
        catalogue = catalogue_of(engine.snapshot.graph, context.shared)
        for key, pattern in ((key, pattern) for key, patterns in selector.items() for pattern in patterns):
            if not catalogue.matching(key, [pattern]).any():
                raise UserError(f'{key}: "{pattern}" matches nothing, so nothing would be silenced')

    await context.daemon.read(check_selector)
    new = Silence(
        secrets.token_hex(4),
        context.now + seconds,
        request.rules,
        selector,
        request.alerts,
        request.reason,
        context.who,
    )
    await context.daemon.command(new)
    return _view(context, new)


async def end_silence(context: Context, request: OneSilence) -> SilenceView:
    """End a silence now. What it held goes out."""
    for active in await silences(context, Query()):
        if active.id == request.id:
            await context.daemon.command(EndSilence(active.id))
            return active
    raise NotFoundError(f'no silence "{request.id}" is in force')


async def link_view(context: Context, message: Message) -> LinkView:
    store, ids = context.daemon.store, [each.id for each in message.alerts]
    await context.daemon.settle()
    still_open, _ = await queries.count_alerts(store, AlertFilter("open", ids=ids))
    waiting, _ = await queries.count_alerts(store, AlertFilter("unacknowledged", ids=ids))
    shown = await open_first(context, ids, _SHOWN_BY_A_LINK)
    return LinkView(context.when(message.at), len(ids), still_open, waiting, shown)


async def acknowledge_by_link(context: Context, message: Message) -> None:
    # Anyone in the channel may have pressed it, so unless they are signed in the record says whose message it was.
    whose = f"the link sent to {context.voice.names(message.people) or message.channel}"
    who = context.who if context.person else whose
    await context.daemon.command(Acknowledge(tuple(each.id for each in message.alerts), by=who))


def _check_rules(context: Context, patterns: tuple[str, ...]) -> None:
    names = rule_names(context.config)
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in names):
            raise UserError(f'there is no rule or baseline "{pattern}"{nearest(pattern, names)}')


async def _check_alerts(context: Context, ids: tuple[str, ...]) -> None:
    unclosed = await context.daemon.read(lambda engine: engine.ledger.unclosed.keys() & set(ids))
    if others := sorted(set(ids) - unclosed):
        await context.daemon.settle()
        stored = await queries.alerts(context.daemon.store, AlertFilter(ids=others), len(others))
        if unknown := set(others).difference(each.id for each in stored):
            raise NotFoundError(f'there is no alert "{min(unknown)}"')


def _view(context: Context, it: Silence) -> SilenceView:
    named = {"alerts": it.alert_ids, "rules": it.rules, **it.selector}
    covers = (
        f"{key if len(names) > 1 else key[:-1]} {context.voice.names(names)}" for key, names in named.items() if names
    )
    return SilenceView(it.id, context.when(it.until), "; ".join(covers), it.reason, it.by)
