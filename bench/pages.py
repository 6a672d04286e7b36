"""Every page and API call, from its first request on, while a bad night with 100,000 instances goes on.

Filling the store takes minutes and about 4 GB of disk. With a folder as the argument it is kept there, and serves the
runs of the next hour.
"""

import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from itertools import count
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import aiohttp

from bench.bad_night import DAYS, HUB, SIZE, Running, bad_night
from bench.rig import Site, spread
from monitor.views.ids import instance_id
from rules.model import DAY, InstanceKey

SECONDS, PAUSE, AIM = 180, 0.05, 200


def requests(running: Running, turn: int) -> dict[str, tuple[str, dict | None]]:
    """Each one's path, and its body if it is a post. Every turn asks for other days and nodes, so none is warm."""
    night, page = running.night, running.page

    def day(number: int) -> str:
        return time.strftime("%Y-%m-%d", time.gmtime(night.start - (2 + (3 * turn + number) % (DAYS - 2)) * DAY))

    def instance(node: str, days_ago: int = 0) -> str:
        return instance_id(InstanceKey(node, night.start - days_ago * DAY))

    baseline, alert = night.baselines[turn % len(night.baselines)], page["alerts"][turn % len(page["alerts"])]["id"]

    def shared(number: int) -> dict[str, str]:
        return {
            "a baseline": f"/baselines/{baseline}",
            "baselines": "/baselines",
            "open alerts": "/alerts",
            "all alerts, searched": f"/alerts?state=all&search=team{turn}",
            "an alert": f"/alerts/{alert}",
            "instances": "/instances",
            "instances, page 1,000 by name": "/instances?sort=node&page=1000",
            "instances, searched": f"/instances?search=team{turn}&status=unfinished",
            "instances, by pattern": f"/instances?node=*.l{turn % 8}_*",
            "instances, by owner and duration": "/instances?owner=ana&longer_than=5m&sort=-duration",
            "instances, by period and priority": "/instances?period=day&priority=1",
            "instances, alerted": "/instances?alerted=true",
            "instances of an old day": f"/instances?day={day(number)}",
            "the same, by owner and duration": f"/instances?day={day(number + 9)}&owner=ana&sort=-duration",
            "the 5,000 children, listed": f"/instances?below={instance(HUB)}",
            "an instance with 5,000 children": f"/instances/{instance(HUB)}",
            "an instance far below failures": f"/instances/{instance(baseline)}",
            "an instance 29 days old": f"/instances/{instance(baseline, 29)}",
            "a log": f"/instances/{instance(HUB)}/log",
            "operations": "/operations",
            "rules": "/rules",
            "on call": "/on-call",
            "automations": "/automations",
        }

    pages = {"today": "/", "an acknowledgement link": urlsplit(page["ack_url"]).path} | shared(0)
    pages |= {"a preview": f"/preview?action=rerun&id={instance(HUB)}", "sign in": "/login"}
    pages |= {"the calendar feed": "/on-call.ics", "metrics": "/metrics"}
    calls = shared(1) | {
        name: f"/{name}" for name in ("overview", "outlooks", "health", "silences", "scan", "resource-groups")
    }
    calls |= {"diagnosis": f"/diagnosis?node={baseline}", "suggest": f"/suggest?nodes={baseline}"}
    calls |= {"openapi.json": "/openapi.json", "what-if": f"/what-if?node={baseline}&delay=2400"}
    posts = {
        "previews": {"action": "rerun", "select": {"status": ["failed"]}},
        "acknowledgements": {"alerts": [alert]},
        "silences": {"alerts": [alert], "duration": "1m"},
    }
    return (
        {name: (path, None) for name, path in pages.items()}
        | {f"API: {name}": (f"/api{path}", None) for name, path in calls.items()}
        | {f"API: a post to {name}": (f"/api/{name}", body) for name, body in posts.items()}
    )


async def measure(running: Running) -> dict[str, list[float]]:
    times, until = defaultdict[str, list[float]](list), time.monotonic() + SECONDS
    async with aiohttp.ClientSession(running.site.url) as session:
        for turn in count():
            for name, (path, body) in requests(running, turn).items():
                await asyncio.sleep(PAUSE)
                started = time.perf_counter()
                async with session.request("POST" if body else "GET", path, json=body) as response:
                    answer = await response.read()
                if "/api/instances?day=" in path and json.loads(answer)["total"] == 0:
                    raise SystemExit(f"{path} found nothing, so its time would say nothing")
                if response.status == 200:
                    times[name].append(1000 * (time.perf_counter() - started))
                elif b"no forecast" not in answer:  # what-if, until the first one is made
                    raise SystemExit(f"{path} answered {response.status}: {answer[-1000:]!r}")
            if time.monotonic() > until:
                break
    return times


def report(times: dict[str, list[float]], log: str) -> None:
    print(f"{'in ms':42}  first  median  worst")
    for name, took in times.items():
        print(f"{name:42}{took[0]:7.0f}{median(took):8.0f}{max(took):7.0f}{'  over' * (max(took) >= AIM)}")
    for group, is_api in (("pages", False), ("API calls", True)):
        took = [each for name, listed in times.items() if name.startswith("API") == is_api for each in listed]
        print(f"{len(took):,} {group}: {spread(took)}; {sum(each >= AIM for each in took)} took {AIM} ms or more")
    ticks = list(map(float, re.findall(r"tick: .* (\d+) ms", log)))
    print(f"{len(ticks):,} ticks meanwhile: {spread(ticks)}", flush=True)


async def export(site: Site, form: str) -> float:
    started, arguments = time.perf_counter(), ("instances", form, "--day", "yesterday", "--config", site.config)
    command = await asyncio.create_subprocess_exec(sys.executable, "-m", "monitor", *arguments, stdout=subprocess.PIPE)
    if (await command.communicate())[0].count(b"\n") < SIZE:
        raise SystemExit(f"dawnwatch instances {form} left some out")
    return time.perf_counter() - started


async def main(folder: Path) -> None:
    async with bad_night(folder) as running:
        logged = len(running.site.log.read_text())
        times = await measure(running)
        report(times, running.site.log.read_text()[logged:])
        for form in ("--csv", "--json"):
            print(f"dawnwatch instances {form}, of a day: {await export(running.site, form):.1f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        kept = Path(sys.argv[1] if len(sys.argv) > 1 else scratch)
        kept.mkdir(exist_ok=True)
        asyncio.run(main(kept))
