from concurrent.futures import Future

import numpy as np
import pytest

from rules.baseline import slots
from tests.support.usual import join_threads

NOW = 1.8e9


def scene(seed, size=30):
    random = np.random.default_rng(seed)
    edges = np.sort(random.integers(size, size=(2, 2 * size)), axis=0)
    upstream, downstream = edges[:, edges[0] != edges[1]]
    return {
        "upstream": upstream,
        "downstream": downstream,
        "wanted": np.arange(size),
        "order": random.permutation(size),
        "ready": NOW + random.integers(-3, 4, size) * 100.0,
        "running": np.zeros(size, bool),
        "now": NOW,
        "waits": random.integers(0, 2, (size, 3)) * 50.0,
        "work": random.integers(1, 6, (size, 3)) * 100.0,
        "pool": random.integers(-1, 2, size),
        "slots": np.array([1, 3]),
        "priority": random.integers(1, 4, size).astype(float),
        "handover": np.zeros(size),
    }


@pytest.mark.parametrize("seed", range(25))
def test_each_instance_starts_once_it_is_allowed_to_and_its_pool_has_a_slot(seed):
    given = scene(seed)
    starts, ends = slots.play(**given, compiled=False)
    assert (ends == starts + given["work"]).all()
    allowed = np.tile(given["ready"][:, None], 3)
    np.maximum.at(allowed, given["downstream"], ends[given["upstream"]])
    allowed = np.maximum(allowed + given["waits"], NOW)
    assert (starts[:, 0] == allowed[:, 0]).all()
    for scenario in (1, 2):
        start, end = starts[:, scenario], ends[:, scenario]
        for item, pool in enumerate(given["pool"]):
            mates, earliest = given["pool"] == pool, allowed[item, scenario]
            if pool < 0:
                assert start[item] == earliest
                continue
            busy = [(mates & (start <= at) & (at < end)).sum() for at in np.arange(earliest, start[item] + 1, 50)]
            assert busy[:-1] == [given["slots"][pool]] * (len(busy) - 1)
            assert 1 <= busy[-1] <= given["slots"][pool]


def test_a_queue_goes_by_priority_and_then_by_arrival():
    given = scene(0, size=4) | {"upstream": np.arange(0), "downstream": np.arange(0), "pool": np.zeros(4, int)}
    given |= {"ready": NOW - np.array([50.0, 40, 30, 20]), "priority": np.array([1.0, 1, 2, 2])}
    starts, _ = slots.play(**given | {"waits": np.zeros((4, 3))}, compiled=False)
    assert np.argsort(starts[:, 1]).tolist() == [2, 3, 0, 1]


@pytest.mark.parametrize("seed", range(5))
def test_the_compiled_loop_gives_exactly_what_the_interpreted_one_does(seed):
    assert np.array_equal(slots.play(**scene(seed), compiled=True), slots.play(**scene(seed), compiled=False))


def test_a_daemon_leaves_compiling_to_the_background_and_never_compiles_for_a_small_graph():
    job, submitted = Future(), []
    compiler = slots.Compiler(lambda run: submitted.append(run) or job)
    assert not any(compiler.is_worth_it(5_000) or compiler.must_wait(100) for _ in range(1000))
    assert not submitted
    assert not any(compiler.is_worth_it(50_000) for _ in range(2))
    assert compiler.must_wait(100_000)
    job.set_result(None)
    join_threads()
    assert len(submitted) == 1
    assert compiler.is_worth_it(50_000)
    assert not compiler.must_wait(100_000)
