"""A daemon with 100,000 instances a day and 30 days of history, in the middle of a bad night that goes on.

Half of the night's instances are done, 500 have failed, and one of those has 5,000 children. There are 200 baselines,
and the store holds 1,000 alerts and 200 messages for each past day.
"""

import asyncio
import json
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import aiohttp
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt

from bench.live import COLUMNS, stored
from bench.rig import Site, webhook
from bench.warehouse import Table, build, rules_for
from monitor.config import load_config
from monitor.store import outbox, tables
from monitor.store.database import open_store
from notifiers.alerts import Alert
from notifiers.listing import Listing
from notifiers.message import Cause, Message, MessageAlert
from rules.findings import AlertKey
from rules.model import DAY, HOUR, InstanceKey, Sample

SIZE, DAYS, FAILURES, CHILDREN, BASELINES, GROUPS = 100_000, 30, 500, 5000, 200, 8
FAILS_EVERY = 20  # seconds
HUB, ERROR = "ingest.hub", "OperationalError: the disk is full"
EXTRAS = """
[[rules]]
name = "pools full"
trigger = "resource_usage"
above = 95
[[automations]]
name = "shed"
rule = "pools full"
action = "terminate"
spare_baselines = false
[people]
ana.channels = ["hook"]
bo.channels = ["hook"]
[shifts.data]
rotation = ["ana", "bo"]
start = 2026-01-05T09:00:00
"""


class Night:
    def __init__(self, start: float) -> None:
        self.start, self.tables = start, build(SIZE - 1)
        self.layer_seconds = 3.6 * HOUR / (1 + max(table.layer for table in self.tables))
        self.tables.append(Table(HUB, 0, 0, 300, []))
        self._unfinished = {number: self.attempt(table, 0) for number, table in enumerate(self.tables)}
        self.baselines = [table.name for table in self.tables[:-1][:: -SIZE // 10 // BASELINES][:BASELINES]]
        self._held: set[int] = set()  # failed, or below a failure

    def attempt(self, table: Table, days_ago: int) -> tuple[str, float, float, float]:
        """The name, scheduled time, start and end."""
        scheduled = self.start - days_ago * DAY
        started = scheduled + table.layer * self.layer_seconds + table.seconds % 60
        share = 0.5 + (table.seconds + 7 * days_ago) % 40 / 100
        return table.name, scheduled, started, started + share * self.layer_seconds

    def graph(self) -> list[dict]:
        schedule = time.strftime("%M %H * * *", time.gmtime(self.start))
        nodes = [
            {
                "node": it.name,
                "workspace": f"team{it.team}",
                "workflow": f"team{it.team}_{it.layer}",
                "schedule": schedule,
            }
            | {"owner": ("ana", "bo")[it.team % 2], "resource_group": f"pool{it.team % GROUPS}"}
            for it in self.tables
        ]
        edges = [(self.tables[parent].name, it.name) for it in self.tables for parent in it.parents]
        edges += [(HUB, it.name) for it in self.tables[-CHILDREN - 1 : -1]]
        return [{"nodes": nodes}, {"edges": [{"upstream": above, "downstream": below} for above, below in edges]}]

    def news(self, since: float, until: float, failures: int) -> list[dict]:
        """What started or ended in the span. The last that are under way fail, and nothing below them starts."""
        begun = [number for number, (_, _, started, _) in self._unfinished.items() if started < until]
        attempts = []
        for number in begun:
            name, scheduled, started, ended = self._unfinished[number]
            attempt = {"node": name, "scheduled_at": scheduled, "started_at": started}
            if any(parent in self._held for parent in self.tables[number].parents):
                self._held.add(number)
            elif failures and number >= begun[-failures:][0]:
                self._held.add(number)
                attempts.append(attempt | {"ended_at": until, "status": "failed", "message": ERROR})
            elif ended < until:
                attempts.append(attempt | {"ended_at": ended, "status": "succeeded"})
            elif started >= since:
                attempts.append(attempt)
            if ended < until or number in self._held:
                del self._unfinished[number]
        return attempts

    def entries(self) -> list[str]:
        due = [f"{250 + 10 * (number % 20)}m" for number in range(BASELINES)]
        promises = [
            f'[[baselines]]\nname = "{name}"\nnodes = ["{name}"]\nwithin = "{due.pop()}"' for name in self.baselines
        ]
        return [*rules_for(SIZE), *promises, EXTRAS]


async def fill(site: Site, night: Night) -> None:
    async with open_store(load_config(site.config)) as store:
        await store.settle()
        connection = await store.connect()
        for days_ago in range(DAYS, 0, -1):
            rows = [stored(*night.attempt(table, days_ago)) for table in night.tables]
            await connection.copy_records_to_table("instances", records=rows, columns=COLUMNS, timeout=600)
            at, alerts, messages = night.start - days_ago * DAY, [], []
            for number, table in enumerate(islice(night.tables, days_ago, None, SIZE // 1000)):
                key, opened = AlertKey("past", "error", table.name, str(at)), at + number
                alerts.append(Alert(f"{days_ago}-{number}", key, opened, opened, opened, InstanceKey(table.name, at)))
                alerts[-1].ended_at, alerts[-1].ending, alerts[-1].closed = opened + HOUR, "recovered", True
                if number % 5 == 0:
                    carried = [MessageAlert(alerts[-1].id, key.rule, key.kind, key.subject, 1, opened)]
                    messages.append(
                        Message(
                            alerts[-1].id,
                            opened,
                            "hook",
                            "firing",
                            (),
                            Listing.of(MessageAlert, carried),
                            Listing.of(Cause),
                        )
                    )
            await tables.put_alerts(connection, store.name, alerts)
            await outbox.enqueue(connection, store.name, messages, {})
            times = range(int(at + 2 * HOUR - 60), int(at + DAY + 2 * HOUR - 60), 60)
            usage = [Sample(t, f"pool{pool}", t // 600 * (pool + 3) % 90, 100) for t in times for pool in range(GROUPS)]
            await tables.put_samples(connection, store.name, usage)
        await connection.execute("UPDATE outbox SET result = 'delivered', finished_at = at")
        await connection.execute("VACUUM ANALYZE", timeout=600)
        await connection.execute("DELETE FROM days")  # they were packed before these rows came
        await connection.close()


class Running(NamedTuple):
    site: Site
    night: Night
    page: dict  # the message with the most alerts


async def prepare(folder: Path, hook: str, session: aiohttp.ClientSession) -> tuple[Site, Night]:
    """Each run starts from a copy of the filled store, which is made again once its night is nearly over."""
    note, data, filled = folder / "start", folder / "data", folder / "filled"
    is_kept = note.exists() and time.time() - float(note.read_text()) < 3 * HOUR
    night = Night(float(note.read_text()) if is_kept else (time.time() - 2 * HOUR) // 60 * 60)
    site = Site(folder, hook, night.entries())
    shutil.rmtree(data, ignore_errors=True)
    if not is_kept:
        async with site.running():
            for part in night.graph():
                await site.push(session, part)
        await fill(site, night)
        shutil.rmtree(filled, ignore_errors=True)
        data.rename(filled)
        note.write_text(str(night.start))
    await (await asyncio.create_subprocess_exec("cp", "-a", filled, data)).wait()
    return site, night


async def go_on(site: Site, night: Night, session: aiohttp.ClientSession, since: float) -> None:
    for second in count(1):
        await asyncio.sleep(1)
        since, attempts = (now := time.time()), night.news(since, now, second % FAILS_EVERY == 0)
        await site.push(session, {"attempts": attempts})


@asynccontextmanager
async def bad_night(folder: Path) -> AsyncIterator[Running]:
    page: dict = {"alerts": []}

    def take(body: bytes) -> None:
        message = json.loads(body)
        if "ack_url" in message and len(message["alerts"]) > len(page["alerts"]):
            page.update(message)

    async with webhook(take) as hook, aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(900)) as session:
        site, night = await prepare(folder, hook, session)
        async with site.running():
            attempts = [{"node": table.name, "scheduled_at": night.start} for table in night.tables]
            attempts += night.news(0, now := time.time(), FAILURES)
            # A push that is not committed in 30 seconds is refused, and the first forecast may take that long.
            patiently = AsyncRetrying(
                retry=retry_if_exception_type(SystemExit), stop=stop_after_attempt(4), reraise=True
            )
            for first in range(0, len(attempts), 10_000):
                await patiently(site.push, session, {"attempts": attempts[first : first + 10_000]})
            await site.push(
                session, {"samples": [{"at": now, "resource_group": "pool0", "used": 100, "capacity": 100}]}
            )
            going = asyncio.create_task(go_on(site, night, session, now))
            try:
                await asyncio.sleep(30)  # for the store to catch up with two hours that came at once
                yield Running(site, night, page)
            finally:
                going.cancel()
