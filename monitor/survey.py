"""Reading the sources once, with no daemon and no database."""

import asyncio
import time
from collections.abc import AsyncGenerator
from zoneinfo import ZoneInfo

from monitor.config import Config
from monitor.engine import Engine
from monitor.errors import UnavailableError
from monitor.sources.base import Context, Past, SourceError, SourceSettings
from rules.model import DAY, Changes


async def read_once(settings: SourceSettings, zone: ZoneInfo, history_days: float = 0) -> AsyncGenerator[Past]:
    """A first poll, and then the history. Raises UnavailableError."""
    source = settings.start(Context(zone, time.time))
    try:
        yield Past(await source.poll(), 0)
        if history_days:
            async for past in source.history(history_days):
                yield past
    except SourceError as error:
        raise UnavailableError(f'source "{settings.name}": {error}') from None
    finally:
        await source.close()


async def survey(config: Config) -> Engine:
    """An engine that has matched the config against the sources, and has judged nothing."""

    async def outline(settings: SourceSettings) -> Changes:
        (changes,) = [past.changes async for past in read_once(settings, config.timezone)]
        # Only the times of day at which a node runs matter here, and a large source gives millions of runs.
        by_time = {(it.key.node, it.key.type, it.key.scheduled_at % DAY): it for it in changes.reports}
        changes.reports = list(by_time.values())
        return changes

    engine, changes = Engine(config, rehearsal=True), await asyncio.gather(*map(outline, config.sources))
    engine.take(time.time(), changes)
    return engine
