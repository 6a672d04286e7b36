"""Past nights for a `Night`, and a look at its baselines."""

import threading

from tests.support.night import Night


def baseline(more, name="report", nodes=("mart",)):
    once = "" if "max_alerts" in more else "max_alerts = 1"
    return f'[[baselines]]\nname = "{name}"\nnodes = {list(nodes)}\n{once}\n' + more.replace("; ", "\n") + "\n"


def usually(night, *attempts, days=12, ago=0):
    """Each attempt is "node scheduled started ended", and happened on each of the days before."""
    for back in range(ago + days, ago, -1):
        for attempt in attempts:
            node, *times = attempt.split()
            night.attempt(node, *(f"{time}-{back}" for time in times))


def chain(more, **options):
    """load (01:00 to 02:00), then mart (to 02:30). Tonight's attempts are left to the test."""
    night = Night(baseline(more), **options)
    night.edges("load>mart")
    usually(night, "load 01:00 01:00 02:00", "mart 01:00 02:00 02:30")
    night.attempt("load", "01:00")
    night.attempt("mart", "01:00")
    return night


def outlook(night, until=None, name="report"):
    """The status, middle forecast and key path of the baseline's first unfinished cycle."""
    if until:
        night.until(until)
    assert not night.engine.baselines.errors
    cycle = open_cycle(night, name)
    path = ">".join(night.engine.snapshot.node(row).name for row in cycle.forecast.key_path)
    return f"{cycle.status} {night.clock(cycle.forecast.p50 + 30)} {path}"


def open_cycle(night, name="report"):
    return next(cycle for cycle in night.engine.baselines.open_cycles if cycle.baseline.name == name)


def statuses(night, name="report"):
    cycles = night.engine.baselines.by_name[name].cycles.values()
    return {night.clock(cycle.committed): cycle.status for cycle in cycles if cycle.committed >= night.at("00:00")}


def join_threads():
    """Wait for what a daemon's forecast does beside its ticks."""
    for thread in threading.enumerate():
        if thread.name == "forecast":
            thread.join()


def facts(night, kind):
    return next(alert.facts for key, alert in night.engine.ledger.open.items() if key.kind == kind)
