"""The turn of the day with a million instances a day: planning tomorrow at 23:00, and forgetting an old day."""

import gc
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice, pairwise

from bench.live import SIZE, attempts_between, cron_of, edges_of, entries_for
from bench.warehouse import FIRST_NIGHT, build
from monitor.config import parse_config
from monitor.daemon import garbage
from monitor.engine import Engine
from rules.baseline.aside import in_thread
from rules.calendar import parse_schedule
from rules.model import DAY, HOUR, MINUTE, Attempt, Changes, Edge, InstanceKey, Node, Report, Status


def measure(job: Callable[[], object]) -> tuple[float, float]:
    """How long it takes in a thread, as in the daemon, and the longest that it holds up this one, the event loop's."""
    with ThreadPoolExecutor(1) as thread:
        moments = [time.perf_counter()]
        running = thread.submit(job)
        while not running.done():
            moments.append(time.perf_counter())
            time.sleep(0.001)
        moments.append(time.perf_counter())
        running.result()
    return moments[-1] - moments[0], max(later - earlier for earlier, later in pairwise(moments))


def report(what: str, *measures: tuple[float, float]) -> None:
    took, held = (1000 * max(column) for column in zip(*measures, strict=True))
    print(f"{what}: {took:.0f} ms at worst, holding up another thread for {held:.0f} ms", flush=True)


def main() -> None:
    garbage.collect_in_small_steps()
    sys.setswitchinterval(0.001)  # both as `dawnwatch run` does
    tables, eve = build(SIZE), FIRST_NIGHT + 23 * HOUR
    engine = Engine(parse_config("\n".join(entries_for(tables))), background=in_thread)
    nodes = [
        Node(it.name, f"team{it.team}", resource_group=f"pool{it.team}", schedule=parse_schedule(cron_of(it)))
        for it in tables
    ]

    def tick(now: float, **changes: object) -> None:
        engine.tick(now, [Changes(source="bench", read_at=now, **changes)])

    def catch_up(since: float, until: float) -> None:
        reports = (
            Report(InstanceKey(name, scheduled), Attempt("", None, started, ended, Status.SUCCEEDED))
            for name, scheduled, started, ended in attempts_between(tables, since, until - 400)
        )
        while batch := list(islice(reports, 500_000)):
            tick(until, reports=batch)

    engine.take(eve - MINUTE, [Changes(source="bench", nodes=nodes, edges=[Edge(*ends) for ends in edges_of(tables)])])
    catch_up(eve - 3 * DAY, eve - MINUTE)
    while threading.active_count() > 1:  # the forecast studies its history
        time.sleep(1)
        tick(eve - MINUTE)
    garbage.overlook_what_exists()
    report("the ticks that plan tomorrow", *(measure(partial(tick, eve + after)) for after in range(0, 420, 5)))
    catch_up(eve - 500, eve + HOUR - MINUTE)
    report("the tick that forgets a day", measure(partial(tick, eve + 2 * HOUR)))
    report("a full garbage collection", measure(gc.collect))


if __name__ == "__main__":
    main()
