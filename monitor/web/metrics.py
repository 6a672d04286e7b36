"""`/metrics`, for Prometheus. What cannot be read just now is left out, so the rest is still served in an outage."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING

from aiohttp import web
from prometheus_client import REGISTRY, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from monitor.errors import UnavailableError
from monitor.store.connections import DATABASE_ERRORS
from monitor.store.outbox_reports import ChannelHealth
from monitor.web.requests import SITE

if TYPE_CHECKING:
    from monitor.daemon import Daemon
    from monitor.engine import Engine

_PATIENCE = 3


class _Collected(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


async def metrics(request: web.Request) -> web.Response:
    daemon = request.app[SITE].daemon
    families = list(_of_daemon(daemon))
    with suppress(*DATABASE_ERRORS):
        families += _of_channels(await asyncio.wait_for(daemon.dispatcher.health(), _PATIENCE))
    if daemon.health.role == "evaluator":
        with suppress(UnavailableError, TimeoutError):
            families += await asyncio.wait_for(daemon.read(lambda engine: list(_of_engine(engine))), _PATIENCE)
    body = generate_latest(REGISTRY) + generate_latest(_Collected(families))
    return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})


def _gauge(name: str, meaning: str, label: str, values: dict[str, float]) -> Metric:
    family = GaugeMetricFamily(f"dawnwatch_{name}", meaning, labels=[label])
    for labelled, value in values.items():
        family.add_metric([labelled], value)
    return family


def _of_daemon(daemon: Daemon) -> Iterator[Metric]:
    health, now = daemon.health, daemon.clock()
    yield GaugeMetricFamily("dawnwatch_evaluator", "1 on the daemon that evaluates.", health.role == "evaluator")
    yield GaugeMetricFamily("dawnwatch_database_up", "0 while the database fails.", not health.database_error)
    yield GaugeMetricFamily("dawnwatch_config_ok", "0 while a changed config is refused.", not health.config_error)
    lags = {name: inf if it.read_at is None else max(0, now - it.read_at) for name, it in health.sources.items()}
    yield _gauge("source_lag_seconds", "Time since the last good read; +Inf if there has been none.", "source", lags)


def _of_channels(channels: list[ChannelHealth]) -> Iterator[Metric]:
    yield _gauge("outbox_messages", "Messages not yet delivered.", "channel", {it.name: it.queued for it in channels})
    ages = {it.name: it.oldest_age for it in channels}
    yield _gauge("outbox_age_seconds", "How long the oldest message that is due has waited.", "channel", ages)
    deliveries = CounterMetricFamily("dawnwatch_deliveries", "Tries, by result.", labels=["channel", "result"])
    for channel in channels:
        for result in ("delivered", "failed", "refused"):
            deliveries.add_metric([channel.name, result], getattr(channel, result))
    yield deliveries


def _of_engine(engine: Engine) -> Iterator[Metric]:
    slack: dict[str, float] = {}
    for name, baseline in engine.baselines.by_name.items():
        for cycle in baseline.cycles.values():
            if cycle.is_open and cycle.forecast:
                left = cycle.committed - max(cycle.forecast.p50, engine.snapshot.now)
                slack[name] = min(left, slack.get(name, inf))
    meaning = "The committed time less the median forecast, of the tightest unfinished cycle."
    yield _gauge("baseline_slack_seconds", meaning, "baseline", slack)
    counts = dict.fromkeys(engine.router.terms, 0.0)
    for key in engine.ledger.open:
        counts[key.rule] = counts.get(key.rule, 0) + 1
    yield _gauge("open_alerts", "Alerts that have not ended.", "rule", counts)
