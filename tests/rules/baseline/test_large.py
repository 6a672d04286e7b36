"""A large graph is not simulated at every tick. The limits are lowered here, so that a small one counts as large."""

import random
from concurrent.futures import Future

import pytest

from monitor.engine import Engine
from rules.baseline import cadence, forecaster, learner
from rules.model import Node
from tests.support.night import Night
from tests.support.usual import baseline, join_threads, open_cycle, usually

JOBS = [f"job{number:02}" for number in range(30)]


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(cadence, "SMALL", 2)


def clock(minutes):
    return f"{1 + minutes // 60:02}:{minutes % 60:02}"


def eventful_night(seed, start="00:50"):
    """Two baselines over two full pools, with retries, failures, reruns, a backfill and news that comes late."""
    rng = random.Random(seed)
    config = baseline('committed = "09:00"', nodes=JOBS[-3:]) + baseline('committed = "08:00"', "early", [JOBS[12]])
    night = Night(config, start=start)
    night.nodes(*(Node(job, resource_group=f"pool{number % 2}") for number, job in enumerate(JOBS)))
    ends, free, retold = {}, [[0, 0, 0], [0, 0, 0]], []
    for number, job in enumerate(JOBS):
        parents, slots, length = rng.sample(JOBS[:number], 2 * (number > 5)), free[number % 2], rng.randint(3, 12)
        night.edges(*(f"{parent}>{job}" for parent in parents))
        usually(night, f"{job} 01:00 {clock(number * 2)} {clock(number * 2 + length)}", days=5)
        night.attempt(job, "01:00")
        started = max([slots.pop(slots.index(min(slots))), *map(ends.get, parents)])
        if rng.random() < 0.25:
            night.attempt(job, "01:00", clock(started), clock(started + 2), rng.choice(["retrying", "failed"]))
            started += rng.randint(3, 9)
        ends[job] = started + length + rng.randint(0, 4)
        retold.append(len(night._future))
        night.attempt(job, "01:00", clock(started), clock(ends[job]))
        slots.append(ends[job])
    for first in rng.sample(retold, 4):
        night._future[first + 1 : first + 3] = [(at + 170, what) for at, what in night._future[first + 1 : first + 3]]
    night.attempt(JOBS[0], "01:22", "01:22", "01:50", kind="backfill", run="again")
    for pool in ("pool0", "pool1"):
        night.usage("00:00", pool, 0, capacity=3)
    night.usage("01:38", "pool0", 0, capacity=2)
    return night


def forecasts(night):
    assert not night.engine.baselines.errors
    lines = night.engine.baselines.forecast_lines(night.zone)
    return [{name: value for name, value in line.items() if name != "status"} for line in lines]


@pytest.mark.parametrize("seed", range(2))
def test_a_restart_at_any_minute_gives_the_forecast_of_an_engine_that_never_stopped(seed):
    steady, restarted, skipped = eventful_night(seed), eventful_night(seed), 0
    steady.step = 20
    for minute in range(seed, 70, 4):
        steady.until(clock(minute))
        restarted.restart(at=clock(minute))
        restarted.until(clock(minute))
        assert forecasts(restarted) == forecasts(steady) != [], clock(minute)
        skipped += steady.engine.baselines.forecaster.latest.at < steady.at(clock(minute))
    assert skipped > 5


def test_a_replay_that_starts_between_two_simulations_agrees_with_one_that_started_earlier():
    steady = eventful_night(2)
    for time in ("01:07", "01:26", "01:41"):
        fresh = eventful_night(2, start=time)
        steady.until(time)
        fresh.until(time)
        assert forecasts(fresh) == forecasts(steady) != []


def busy_chain():
    night = Night(baseline('committed = "09:00"', nodes=["mart", *JOBS]), start="01:00")
    night.edges("load>mart")
    usually(night, "load 01:00 01:00 01:20", "mart 01:00 01:20 01:50", *(f"{job} 01:30 01:30 01:31" for job in JOBS))
    for node, scheduled in (("load", "01:00"), ("mart", "01:00"), *((job, "01:30") for job in JOBS)):
        night.attempt(node, scheduled)
    return night


def middle(night, time):
    night.until(time)
    return night.clock(open_cycle(night).forecast.p50 + 30)


def test_a_failure_moves_the_forecast_at_once_and_so_does_the_wait_for_its_rerun():
    night = busy_chain()
    night.fails("load", "01:04")
    night.attempt("load", "01:00", "01:09")
    assert [middle(night, time) for time in ("01:03", "01:04", "01:08", "01:12")] == [
        "01:50",
        "01:54",
        "01:58",
        "01:59",
    ]


def test_between_simulations_a_late_start_pushes_the_finish_back():
    night = busy_chain()
    night.attempt("load", "01:00", "01:06")
    assert [middle(night, time) for time in ("01:00", "01:05", "01:10")] == ["01:50", "01:55", "01:56"]
    assert night.engine.baselines.forecaster.latest.at == night.at("01:00")


def test_a_daemon_spreads_its_first_forecast_over_several_ticks_and_comes_to_the_same(monkeypatch):
    monkeypatch.setattr(learner, "LONG_HISTORY", 0)
    monkeypatch.setattr(forecaster, "_PAIRED_IN_A_TICK", 2)
    monkeypatch.setattr(forecaster, "_PLAYED_IN_A_TICK", 2)
    replayed, live, seen = eventful_night(0, start="01:05"), eventful_night(0, start="01:05"), []

    def elsewhere(job):
        done = Future()
        done.set_result(job())
        return done

    live.engine = Engine(live.config, background=elsewhere)
    replayed.until("01:05")
    for _ in range(15):
        live.tick(live.at("01:05"))
        seen.append(forecasts(live))
        join_threads()
    assert seen[:2] == [[], []]
    assert seen[-1] == forecasts(replayed) != []
