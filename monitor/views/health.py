"""Whether what the console shows can be trusted, and whether pages get through."""

from datetime import datetime
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from monitor.views.context import Context
from monitor.views.query import Query
from rules.model import MINUTE

if TYPE_CHECKING:
    from monitor.engine import Engine


class SourceView(Struct):
    name: str
    kind: str
    state: Literal["ok", "starting", "importing", "failing", "down", "scheduler_down"]
    read_at: datetime | None
    error: str
    imported: float  # how much of its history is in, from 0 to 1
    broken_workflows: list[str]


class ChannelView(Struct):
    name: str
    kind: str
    state: Literal["ok", "unused", "failing"]
    queued: int
    delivered_at: datetime | None
    error: str


class HealthView(Struct):
    sources: list[SourceView]
    channels: list[ChannelView]
    warnings: list[str]  # what makes every page doubtful
    problems: list[str]  # what in the config comes to nothing


def warnings(context: Context) -> list[str]:
    """Needs neither the engine nor the database, since it may be about them."""
    health, voice, found = context.daemon.health, context.voice, []
    patience = max(MINUTE, 3 * context.config.poll_interval)
    for name, source in health.sources.items():
        cause = f": {source.error}" if source.error else ""
        if source.read_at is None and source.error:
            found.append(f"Source {name} cannot be read{cause}")
        elif source.read_at is not None and (age := context.now - source.read_at) > patience:
            found.append(f"The data of source {name} is stale. It was last read {voice.duration(age)} ago{cause}")
    if health.ticked_at is not None and not found and (age := context.now - health.ticked_at) > patience:
        found.append(f"This data is stale: nothing has been evaluated for {voice.duration(age)}")
    if health.database_error:
        found.append(f"The database is failing, so no alert is being sent: {health.database_error}")
    if health.config_error:
        found.append(f"The changed config was refused, and the last good one is in force: {health.config_error}")
    return found


async def health(context: Context, query: Query) -> HealthView:
    """The state of every source and channel."""
    channels = [
        ChannelView(
            each.name,
            each.kind,
            "failing" if not each.healthy else "ok" if each.delivered_at else "unused",
            each.queued,
            context.when(each.delivered_at),
            "" if each.healthy else each.error,
        )
        for each in await context.daemon.dispatcher.health()
    ]
    sources = await context.daemon.read(lambda engine: _sources(engine, context))
    return HealthView(sources, channels, warnings(context), context.daemon.health.problems)


def _sources(engine: Engine, context: Context) -> list[SourceView]:
    views = []
    for settings in context.config.sources:
        view = SourceView(settings.name, settings.kind, "starting", None, "", 1, [])
        views.append(view)
        state, feed = engine.snapshot.sources.get(settings.name), context.daemon.health.sources.get(settings.name)
        if state is None or feed is None:
            continue
        view.read_at, view.error, view.imported = context.when(feed.read_at), feed.error, feed.imported
        view.broken_workflows = sorted(state.broken)
        if state.down or feed.error:
            view.state = "down" if state.down else "failing"
        elif state.is_scheduler_down:
            view.state = "scheduler_down"
        elif state.heard:
            view.state = "importing" if feed.imported < 1 else "ok"
    return views
