"""The live daemon with a million instances a day and 14 days of history: 100,000 nodes that each run ten times a day.

Filling the store takes several minutes and about 6 GB of disk. With a folder as the argument it is kept there, and
the next run only brings it up to date.
"""

import asyncio
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import aiohttp
import psutil

from bench.rig import Site, failure, spread, webhook
from bench.warehouse import Table, build, rules_for
from monitor.config import load_config
from monitor.store import records
from monitor.store.database import open_store
from rules.model import DAY, WATCH_WINDOW, Attempt, Instance, InstanceKey, Status

SIZE, RUNS_A_DAY, DAYS, SECONDS = 100_000, 10, 14, 240
LAYER_SECONDS = 420
COLUMNS = (
    *("config", "node", "scheduled_at", "run", "type", "part", "status", "tries"),
    *("started_at", "ended_at", "changed_at", "watched_until", "attempt_id", "record"),
)


def minute_and_hours(table: Table) -> tuple[int, range]:
    """Teams are spread over the clock, so that the work is steady."""
    return table.team * 7 % 60, range(table.team % 6, table.team % 6 + 2 * RUNS_A_DAY, 2)[:RUNS_A_DAY]


def attempts_between(tables: list[Table], since: float, until: float) -> Iterator[tuple[str, float, float, float]]:
    """The name, scheduled time, start and end of those that start in the span."""
    for day in range(int(since // DAY) - 1, int(until // DAY) + 1):
        for table in tables:
            minute, hours = minute_and_hours(table)
            for hour in hours:
                scheduled = float(day * DAY + hour % 24 * 3600 + minute * 60)
                started = scheduled + table.layer * LAYER_SECONDS + table.seconds % 60
                if since <= started < until:
                    yield table.name, scheduled, started, started + 30 + table.seconds % 280 + (day + hour) % 7 * 5


def stored(name: str, scheduled: float, started: float, ended: float) -> tuple:
    attempts, watched = (Attempt("", None, started, ended, Status.SUCCEEDED),), ended + WATCH_WINDOW
    record = records.pack(Instance(InstanceKey(name, scheduled), Status.SUCCEEDED, attempts, ended, watched))
    return "default", name, scheduled, "", 1, 0, Status.SUCCEEDED, 1, started, ended, ended, watched, "", record


def cron_of(table: Table) -> str:
    minute, hours = minute_and_hours(table)
    return f"{minute} {','.join(str(hour % 24) for hour in hours)} * * *"


def edges_of(tables: list[Table]) -> list[tuple[str, str]]:
    return [(tables[up].name, table.name) for table in tables for up in table.parents if tables[up].team == table.team]


def zone_at_midnight() -> str:
    """Where the day has just begun. A restart is slowest then, with a whole day to plan."""
    hours_behind = time.gmtime().tm_hour
    return f"Etc/GMT{(hours_behind + 12) % 24 - 12:+}"


def entries_for(tables: list[Table]) -> list[str]:
    ends = [table.name for table in tables[-200:]]
    return rules_for(SIZE) + [f'[[baselines]]\nname = "{name}"\nnodes = ["{name}"]\nwithin = "90m"' for name in ends]


async def declare(site: Site, session: aiohttp.ClientSession, tables: list[Table]) -> None:
    def node(table: Table) -> dict[str, str]:
        return {
            "node": table.name,
            "workspace": f"team{table.team}",
            "resource_group": f"pool{table.team}",
            "schedule": cron_of(table),
            "schedule_timezone": "UTC",
        }

    edges = [{"upstream": upstream, "downstream": downstream} for upstream, downstream in edges_of(tables)]
    async with site.running():
        await site.push(session, {"nodes": list(map(node, tables))})
        await site.push(session, {"edges": edges})


async def fill(site: Site, tables: list[Table]) -> float:
    """Returns the moment up to which the store is filled."""
    async with open_store(load_config(site.config)) as store:
        await store.settle()
        connection = await store.connect()
        await connection.execute("SET statement_timeout = 0")
        latest = await connection.fetchval(
            "SELECT max(started_at) FROM instances WHERE watched_until > $1", time.time()
        )
        since = latest - 400 if latest else time.time() - DAYS * DAY
        await connection.execute(
            "DELETE FROM instances WHERE scheduled_at > $1::float8 - 7200 AND (started_at >= $1 OR status < 10)", since
        )
        while since < time.time() - 420:
            until = time.time() - 400  # what started before this has ended
            rows = (stored(*attempt) for attempt in attempts_between(tables, since, until))
            while batch := list(islice(rows, 100_000)):
                await connection.copy_records_to_table("instances", records=batch, columns=COLUMNS)
            since = until
        await connection.execute("DELETE FROM days")  # they were packed before these rows came
        await connection.execute("UPDATE configs SET ticked_at = $1", time.time())
        await connection.execute("VACUUM ANALYZE instances" if not latest else "SELECT")
        await connection.close()
    return since


def peak_megabytes(pid: int) -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def megabytes_with_helpers(daemon: psutil.Process) -> float:
    """Just now, with the processes that train the forecast."""
    total = 0
    for process in (daemon, *daemon.children()):
        with suppress(psutil.Error):  # it has ended
            total += 0 if "postgres" in process.name() else process.memory_info().rss
    return total / 2**20


async def probe(session: aiohttp.ClientSession, url: str, lags: list[float]) -> None:
    while True:
        started = time.perf_counter()
        async with session.get(url) as response:
            await response.read()
        lags.append(1000 * (time.perf_counter() - started))
        await asyncio.sleep(0.02)


async def main(folder: Path) -> None:
    tables, paged, is_new = build(SIZE), asyncio.Event(), not (folder / "data").exists()
    entries = entries_for(tables)
    canary = f"canary{time.time():.0f}"
    entries.append('[[rules]]\nname = "canary"\ntrigger = "error"\nnodes = ["canary*"]')
    async with (
        webhook(lambda body: paged.set() if canary.encode() in body else None) as hook,
        aiohttp.ClientSession() as session,
    ):
        site = Site(folder, hook, entries)
        if is_new:
            await declare(site, session, tables)
        since = await fill(site, tables)
        site = Site(folder, hook, [f'timezone = "{zone_at_midnight()}"', *entries])
        events = []
        for name, scheduled, started, ended in attempts_between(tables, since, time.time() + SECONDS + 200):
            start = {"node": name, "scheduled_at": scheduled, "started_at": started}
            events += [(started, start), (ended, start | {"ended_at": ended, "status": "succeeded"})]
        events.sort(key=lambda event: -event[0])

        async def push_what_is_due(*more: dict) -> None:
            due = list(more)
            while events and events[-1][0] <= time.time():
                due.append(events.pop()[1])
            await site.push(session, {"attempts": due})

        began = time.perf_counter()
        async with site.running() as process:
            await push_what_is_due(failure(canary, time.time() - 5, time.time()))
            await paged.wait()
            print(f"from a restart to the next page: {time.perf_counter() - began:.1f} s", flush=True)
            logged, lags, sizes = site.log.stat().st_size, [], []
            prober, end = asyncio.create_task(probe(session, f"{site.url}/healthz", lags)), time.monotonic() + SECONDS
            while time.monotonic() < end:
                await asyncio.gather(push_what_is_due(), asyncio.sleep(1))
                sizes.append(megabytes_with_helpers(process))
            prober.cancel()
            peak = peak_megabytes(process.pid)
    ticks = [float(ms) for ms in re.findall(rb"tick: .* (\d+) ms", site.log.read_bytes()[logged:])]
    print(f"{len(ticks)} ticks, with their commits: {spread(ticks)}")
    print(f"/healthz, as the event loop's lag: {spread(lags)}")
    print(f"the daemon's peak memory: {peak:.0f} MB; with its helpers, sampled each second: {max(sizes):.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        kept = Path(sys.argv[1] if len(sys.argv) > 1 else scratch)
        kept.mkdir(exist_ok=True)
        asyncio.run(main(kept))
