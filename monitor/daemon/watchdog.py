"""Getting word out when Dawnwatch itself is in trouble, by ways that need no database."""

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

import aiohttp

from monitor.config import Config
from monitor.store.connections import DATABASE_ERRORS
from rules.health import RULE
from rules.model import MINUTE

if TYPE_CHECKING:
    from monitor.daemon.daemon import Daemon

log = logging.getLogger(__name__)

OUTAGE_TOLD_AFTER = 2 * MINUTE


async def beat_forever(daemon: Daemon) -> None:
    """Ping `heartbeat_url` while all is well, so that whatever expects the pings notices a dead or lame Dawnwatch."""
    logged = ""
    while True:
        pause = min(daemon.config.poll_interval, MINUTE)
        if (url := daemon.config.heartbeat_url) and daemon.health.role == "evaluator" and daemon.health.polled:
            trouble = await _trouble(daemon) or await _get(url.get_secret_value())
            if trouble != logged:
                log.warning("%s", f"no heartbeat: {trouble}" if trouble else "the heartbeat is back")
                logged = trouble
            if not trouble:
                pause = min(12 * pause, MINUTE)
        await asyncio.sleep(pause)


async def _trouble(daemon: Daemon) -> str:
    health = daemon.health
    long_ago = daemon.clock() - 2 * daemon.config.poll_interval - MINUTE
    if health.database_error:
        return "the database is failing"
    if health.ticked_at is None or health.ticked_at < long_ago:
        return "evaluation has stalled"
    for name, source in health.sources.items():
        if source.error or source.read_at is None or source.read_at < long_ago:
            return f"source {name} is not being read"
    try:
        return "; ".join(await daemon.dispatcher.problems())
    except DATABASE_ERRORS:
        return "the database is failing"


async def _get(url: str, *, any_answer: bool = False) -> str:
    """Why it failed, in words that leave the URL out, or ""."""
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10), trust_env=not any_answer) as session,
            session.get(url) as response,
        ):
            return "" if response.ok or any_answer else f"heartbeat_url answers {response.status}"
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        return f"heartbeat_url cannot be reached ({type(error).__name__})"


async def tell_of_outages(daemon: Daemon, part: str, cause: Callable[[], str]) -> None:
    """Tell `defaults.notify` once a part has failed for two minutes, and again when it is back."""
    kind, since = f"{part}_down", None
    told: dict[str, tuple[str, ...]] = {}
    while True:
        await asyncio.sleep(min(daemon.config.poll_interval, 5))
        now, error = daemon.clock(), cause()
        since = None if not error else now if since is None else min(since, now)
        if since is None:
            daemon.health.outages.discard(kind)
            if told:
                await daemon.dispatcher.announce(told, kind, part, "", "resolved")
                told = {}
        elif now - since >= OUTAGE_TOLD_AFTER:
            daemon.health.outages.add(kind)
            if not told and not await _evaluator_speaks_for_us(daemon):
                recipients = _default_recipients(daemon.config, now)
                if await daemon.dispatcher.announce(recipients, kind, part, error):
                    told = recipients


def _default_recipients(config: Config, now: float) -> dict[str, tuple[str, ...]]:
    """The people by channel who would hear of a source that is down."""
    found = config.directory().recipients(config.terms()[RULE], "source_down", "firing", "", 1, now)
    return {channel: tuple(person for other, person in found if other == channel and person) for channel, _ in found}


async def _evaluator_speaks_for_us(daemon: Daemon) -> bool:
    """A standby leaves it to an evaluator that is alive, so that one outage is one page."""
    address = daemon.health.evaluator
    if daemon.health.role != "standby" or address in ("", daemon.address):
        return False
    return not await _get(f"{address}/healthz", any_answer=True)
