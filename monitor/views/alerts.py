"""Alerts: what is wrong, why, and who was told."""

from collections.abc import Sequence
from datetime import datetime
from math import inf
from time import thread_time
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from monitor.errors import UserError
from monitor.store import outbox_reports, queries
from monitor.store.queries import AlertFilter, AlertState
from monitor.views.causes import TRACING_TIME, CauseView, causes_of
from monitor.views.conditions import condition_of
from monitor.views.context import Context, NotFoundError, seconds_in
from monitor.views.ids import instance_id
from monitor.views.query import Paged, Query
from monitor.views.rules import rule_names
from notifiers.alerts import Alert
from notifiers.wording import alert_details, alert_line
from rules.model import NO_ROW
from rules.words import nearest

if TYPE_CHECKING:
    from monitor.engine import Engine

State = Literal["firing", "acknowledged", "silenced", "held", "resolved", "expired", "superseded", "notice"]

WHY_HELD = {
    "acknowledged": "it is acknowledged",
    "silenced": "a silence covers it",
    "quiet_hours": "its rule is in quiet hours",
    "repeat": "the node's previous instance has the same alert, and that was sent",
    "consequence": "it follows from a failure that is already acknowledged",
    "rerunning": "the instance is being rerun",
    "grouped": "it will go with others of its kind",
    "spent": "all of its sends are used",
}
_CAUSES_SHOWN = 3


class AlertView(Struct, kw_only=True):
    id: str
    rule: str
    kind: str
    subject: str
    state: State
    summary: str
    details: list[str]
    began_at: datetime
    opened_at: datetime
    ended_at: datetime | None
    owner: str
    instance: str | None
    scheduled_at: datetime | None
    cycle: str | None  # of a baseline's own alert
    sends: int
    held: str  # why the next send has not gone
    acknowledged_by: str
    acknowledged_at: datetime | None
    act_by: datetime | None
    endangers: tuple[str, ...]
    silenced_until: datetime | None = None
    runbook: str = ""
    log_url: str = ""
    causes: list[CauseView] = []
    cause_count: int = 0
    alike: list[str] = []  # in a grouped list: the ids of other baselines' alerts of the same event


class AlertQuery(Paged, kw_only=True):
    state: AlertState = "open"
    rule: tuple[str, ...] = ()
    kind: tuple[str, ...] = ()
    search: Annotated[str, Meta(description="Part of the subject, whatever the case.")] = ""
    since: Annotated[str, Meta(description='Opened within this long, such as "24h".')] = ""
    grouped: Annotated[bool, Meta(description="One entry for an event, however many baselines it endangers.")] = False
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 25


class AlertList(Struct):
    total: int
    entries: int  # on all pages; fewer than `total` only if grouped
    page: int
    limit: int
    alerts: list[AlertView]


class OneAlert(Query, kw_only=True):
    id: str


class Moment(Struct):
    """A line of an alert's timeline."""

    at: datetime
    what: str  # opened, sent, held, acknowledged, recurred or ended
    text: str
    channel: str = ""
    people: list[str] = []
    result: str = ""  # of a message: queued, retrying, held, delivered, refused, withdrawn, rerouted or abandoned
    error: str = ""


class AlertDetail(Struct):
    alert: AlertView
    condition: str
    message: str  # the failure's whole message
    timeline: list[Moment]


async def alerts(context: Context, query: AlertQuery) -> AlertList:
    """Alerts, newest first. Of open ones, those that most need a person come first."""
    since = context.now - seconds_in(query.since, "since") if query.since else -inf
    store = context.daemon.store
    wanted = AlertFilter(query.state, query.rule, query.kind, text=query.search, since=since)
    await context.daemon.settle()
    # A misspelt rule must not read as a quiet night. One that has left the config still has its past alerts.
    for name in set(query.rule).difference(names := rule_names(context.config)):
        if not await queries.alerts(store, AlertFilter(rules=[name]), 1):
            raise UserError(f'there is no rule or baseline "{name}"{nearest(name, names)}')
    total, entries = await queries.count_alerts(store, wanted)
    if query.grouped:
        views = await _grouped(context, wanted, query.limit, query.offset)
    else:
        views = await views_of(context, await queries.alerts(store, wanted, query.limit, query.offset))
    return AlertList(total, entries if query.grouped else total, query.page, query.limit, views)


async def alert(context: Context, query: OneAlert) -> AlertDetail:
    """One alert, with who was told, by which channel and with what result, or why it was held."""
    store = context.daemon.store
    await context.daemon.settle()
    if not (found := await queries.alerts(store, AlertFilter(ids=[query.id]), 1)):
        raise NotFoundError(f'there is no alert "{query.id}"')
    (record,), (view,) = found, await views_of(context, found, most_causes=10)
    timeline = [Moment(view.opened_at, "opened", "Opened")]
    for at, what, detail in await queries.alert_events(store, record.id):
        if detail not in ("acknowledged", "spent") or what != "held":
            timeline.append(Moment(context.when(at), what, _event_text(what, detail)))
    if view.ended_at and view.state != "notice":
        timeline.append(Moment(view.ended_at, "ended", view.state.capitalize()))
    for told in await outbox_reports.told(store.pool, store.name, record.id, record.opened_at):
        label = f"{told.state.capitalize()} message"
        if told.state == "firing":
            label = "Page" if told.send <= 1 else f"Reminder {told.send - 1}"
        text = f"{label} to {context.voice.names(told.people, 6) or 'the channel'}, by {told.channel}"
        text += f", since {told.undelivered_to} did not take it" if told.undelivered_to else ""
        timeline.append(Moment(context.when(told.at), "sent", text, told.channel, told.people, told.result, told.error))
    timeline.sort(key=lambda moment: (moment.what != "opened", moment.at))
    condition = condition_of(context.config, record.key.rule, record.key.kind)
    return AlertDetail(view, condition, record.facts.message, timeline)


async def _grouped(
    context: Context, wanted: AlertFilter, limit: int, offset: int = 0, most_causes: int = _CAUSES_SHOWN
) -> list[AlertView]:
    groups = await queries.alert_groups(context.daemon.store, wanted, limit, offset)
    views = await views_of(context, [first for first, _ in groups], most_causes)
    return [replace(view, alike=alike) for view, (_, alike) in zip(views, groups, strict=True)]


async def open_first(context: Context, ids: list[str], limit: int, most_causes: int = _CAUSES_SHOWN) -> list[AlertView]:
    views = await _grouped(context, AlertFilter("open", ids=ids), limit, 0, most_causes)
    return views + await _grouped(context, AlertFilter("ended", ids=ids), limit - len(views))


async def views_of(context: Context, found: Sequence[Alert], most_causes: int = _CAUSES_SHOWN) -> list[AlertView]:
    views = [_view(context, each) for each in found]
    still_open = [(each, view) for each, view in zip(found, views, strict=True) if each.ended_at is None]

    def add_what_is_so_now(engine: Engine) -> None:
        snapshot, give_up_at = engine.snapshot, thread_time() + TRACING_TIME
        for record, view in still_open:
            own = snapshot.find(record.instance) if record.instance else NO_ROW
            view.log_url = "" if own == NO_ROW else snapshot.log_url(own)
            if terms := engine.router.terms.get(record.key.rule):
                view.runbook = terms.runbook
            view.silenced_until = context.when(engine.silences.until(record))
            if view.silenced_until and view.state != "acknowledged":
                view.state = "silenced"
            if thread_time() < give_up_at:
                live = engine.ledger.unclosed.get(record.id, record)
                rows = {own, *map(snapshot.find, live.waiting_for)} - {NO_ROW}
                view.causes, view.cause_count = causes_of(engine, context, rows, most_causes)
                if own != NO_ROW and not view.endangers:
                    view.endangers = tuple({cycle.baseline.name: None for cycle in engine.baselines.covering(own)})

    if still_open:
        await context.daemon.read(add_what_is_so_now)
    return views


def _view(context: Context, record: Alert) -> AlertView:
    key, is_open = record.key, record.ended_at is None
    return AlertView(
        id=record.id,
        rule=key.rule,
        kind=key.kind,
        subject=key.subject,
        state=_state(record),
        summary=alert_line(record, context.voice),
        details=alert_details(record, context.voice),
        began_at=context.when(record.began_at),
        opened_at=context.when(record.opened_at),
        ended_at=context.when(record.ended_at),
        owner=record.owner,
        instance=instance_id(record.instance) if record.instance else None,
        scheduled_at=context.when(record.instance.scheduled_at) if record.instance else None,
        cycle=key.scope if key.kind in ("at_risk", "late", "empty") else None,
        sends=record.sends,
        held=record.held if is_open else "",
        acknowledged_by=record.acknowledged_by,
        acknowledged_at=context.when(record.acknowledged_at),
        act_by=context.when(record.facts.act_by) if is_open else None,
        endangers=record.facts.baselines if is_open else (),
    )


def _state(record: Alert) -> State:
    if record.ended_at is None:
        if record.acknowledged_at is not None:
            return "acknowledged"
        return "held" if record.held and not record.sends else "firing"
    if record.ending in ("expired", "superseded"):
        return record.ending
    return "notice" if record.ended_at <= record.began_at else "resolved"


def _event_text(what: str, detail: str) -> str:
    if what == "held":
        return f"Held: {WHY_HELD.get(detail, detail)}"
    return f"Acknowledged by {detail or 'someone'}" if what == "acknowledged" else "Failed again"
