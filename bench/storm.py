"""Failures over 100 rules, from the first HTTP byte to the last alert delivered, beside Alertmanager.

Each side is tried at several settings on a fresh server. The quickest then take turns. Dawnwatch's best median
counts, and the median of Alertmanager's best time in each turn, since its best wait depends on how busy the host is.
Dawnwatch commits everything to PostgreSQL first; Alertmanager holds alerts in memory.
"""

import asyncio
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from itertools import product
from math import inf
from pathlib import Path
from statistics import median

import aiohttp
import msgspec

from bench.rig import Site, failure, free_port, post, serving, until_quiet, webhook

RULES, TURNS = 100, 7
ALERTMANAGER = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")


class Delivery(msgspec.Struct):
    alerts: list[msgspec.Raw]
    groupKey: str = ""


class Tally:
    """Alertmanager sends a whole group each time that it grows; Dawnwatch sends each alert once."""

    def __init__(self, wanted: int) -> None:
        self._wanted, self._counts = wanted, {}
        self.done = asyncio.get_running_loop().create_future()

    def take(self, body: bytes) -> None:
        arrived, delivery = time.perf_counter(), msgspec.json.decode(body, type=Delivery)
        self._counts[delivery.groupKey or len(self._counts)] = len(delivery.alerts)
        if sum(self._counts.values()) >= self._wanted and not self.done.done():
            self.done.set_result(arrived)

    async def time(self, send, bodies: list[bytes], patience: float) -> float:
        async def sender() -> None:
            while bodies:
                await send(bodies.pop())

        started = time.perf_counter()
        with suppress(TimeoutError):
            async with asyncio.timeout(patience), asyncio.TaskGroup() as senders:
                senders.create_task(sender())
                senders.create_task(sender())
                return await self.done - started
        return inf


def batches(items: list, size: int) -> list[list]:
    return [items[at : at + size] for at in range(0, len(items), size)]


async def dawnwatch(folder: Path, count: int, patience: float, batch: int) -> float:
    tally = Tally(count)
    rules = [f'[[rules]]\nname = "r{n}"\ntrigger = "error"\nworkspaces = ["w{n}"]' for n in range(RULES)]
    async with webhook(tally.take) as hook, aiohttp.ClientSession() as session:
        site = Site(folder, hook, rules)
        async with site.running() as process:
            await site.push(
                session, {"nodes": [{"node": f"n{n}", "workspace": f"w{n * RULES // count}"} for n in range(count)]}
            )
            await until_quiet(process)
            now = time.time()
            failures = [failure(f"n{n}", now // 60 * 60 - 60, now) for n in range(count)]
            bodies = [msgspec.json.encode({"attempts": part}) for part in batches(failures, batch)]
            return await tally.time(lambda body: site.push(session, body), bodies, patience)


async def alertmanager(folder: Path, count: int, patience: float, batch: int, wait: str) -> float:
    tally, url = Tally(count), f"http://127.0.0.1:{free_port()}"
    async with webhook(tally.take) as hook, aiohttp.ClientSession() as session:
        route = {"receiver": "hook", "group_by": ["alertname"], "group_wait": wait, "group_interval": wait}
        config = {"route": route, "receivers": [{"name": "hook", "webhook_configs": [{"url": hook}]}]}
        await asyncio.to_thread((folder / "config.yml").write_bytes, msgspec.json.encode(config))
        flags = [f"--config.file={folder}/config.yml", f"--storage.path={folder}", "--cluster.listen-address="]
        command = [ALERTMANAGER, *flags, f"--web.listen-address={url.removeprefix('http://')}"]
        async with serving(command, folder / "log", f"{url}/-/ready"):
            alerts = [{"labels": {"alertname": f"r{n * RULES // count}", "node": f"n{n}"}} for n in range(count)]
            bodies = list(map(msgspec.json.encode, batches(alerts, batch)))
            return await tally.time(lambda body: post(session, f"{url}/api/v2/alerts", body), bodies, patience)


async def timed(contender, count: int, setting: tuple, patience: float = 60) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return await contender(Path(folder), count, patience, *setting)


async def finalists(contender, count: int, settings: list[tuple], how_many: int) -> dict[tuple, list[float]]:
    """The quickest settings, by one run each. Several go on, since one run may mislead."""
    times = {}
    for setting in settings:  # one that takes half as long again as the best so far is given up
        times[setting] = await timed(contender, count, setting, 1.5 * min([40, *times.values()]))
    finished = (f"{setting} {took:.2f} s" for setting, took in times.items() if took < inf)
    print(f"  {contender.__name__}: {', '.join(finished)}", flush=True)
    return {setting: [] for setting in sorted(times, key=times.get)[:how_many]}


def summary(times: list[float]) -> str:
    return f"{median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"


async def main() -> None:
    if not ALERTMANAGER:
        print("skipped: it needs prometheus-alertmanager, to compare with")
        return
    for count in map(int, sys.argv[1:] or (10_000, 100_000)):
        waits = [f"{count * share // 1000}ms" for share in (20, 15, 30, 10, 5)]  # about as long as taking them in
        sides = {
            dawnwatch: await finalists(dawnwatch, count, [(count // parts,) for parts in (1, 2, 4, 10)], 2),
            alertmanager: await finalists(alertmanager, count, list(product((1000, 100, count // 2), waits)), 3),
        }
        for _ in range(TURNS):
            for contender, results in sides.items():
                for setting, times in results.items():
                    times.append(await timed(contender, count, setting))
        us = min(sides[dawnwatch].values(), key=median)
        them = list(map(min, *sides[alertmanager].values(), strict=True))
        ratio = median(them) / median(us)
        print(f"{count:,} failures: Dawnwatch {summary(us)}, Alertmanager {summary(them)}: {ratio:.2f} x as fast")


if __name__ == "__main__":
    asyncio.run(main())
