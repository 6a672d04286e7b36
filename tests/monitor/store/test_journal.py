import random

import numpy as np
import pytest
from msgspec.structs import replace

from monitor.outcome import Outcome
from monitor.store import history, journal, records, saved
from monitor.store.database import Store
from notifiers.alerts import Alert, AlertEvent
from rules.columns import Records
from rules.findings import AlertKey
from rules.model import Attempt, Instance, InstanceKey, Node, Status
from tests.support.postgres import fill

KEY = InstanceKey("load", 100)
FAILED = Attempt("", None, 100, 110, Status.FAILED, "out of memory")
SUCCEEDED = Attempt("", None, 200, 210, Status.SUCCEEDED)


def instance(*attempts, key=KEY, status=None):
    return Instance(key, status or (attempts[-1].outcome if attempts else Status.PENDING), attempts, 0, 0)


async def stored(store):
    return [each async for batch in history.instances(store) for each in batch]


@pytest.mark.parametrize("seed", range(3))
async def test_the_tables_end_up_the_same_however_the_folds_fall(store, seed, monkeypatch):
    monkeypatch.setattr(records, "CHUNK", 7)
    chance, instances, memory, nodes = random.Random(seed), {}, {}, {}
    keys = [InstanceKey(f"node{number % 4}", number // 4, part=number % 2) for number in range(16)]
    for tick in range(60):
        outcome = Outcome(tick, removed=chance.sample(keys, 2), removed_nodes=[chance.choice(keys).node])
        outcome.instances = Records.of(
            [Instance(key, Status.RUNNING, (), tick, tick) for key in chance.sample(keys, 3)]
        )
        outcome.memory = {chance.choice("abc"): chance.choice([None, [tick]])}
        outcome.nodes = [("main", Node(chance.choice(keys).node, priority=tick))]
        instances = {key: each for key, each in instances.items() if key not in outcome.removed}
        instances |= {each.key: each for each in outcome.instances}
        nodes.pop(outcome.removed_nodes[0], None)
        nodes |= {node.name: node for _, node in outcome.nodes}
        memory |= outcome.memory
        await journal.append(store.pool, store.name, journal.entries_of(outcome))
        if chance.random() < 0.2:
            await store.settle()
    await store.settle()
    state = await saved.state(store, 0)
    assert {each.key: each for each in await stored(store)} == instances
    assert state.memory == {key: value for key, value in memory.items() if value}
    assert state.graphs["main"][0] == [nodes[name] for name in sorted(nodes)]
    assert await store.pool.fetchval("SELECT count(*) FROM journal") == 0


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (instance(FAILED), instance(SUCCEEDED)),
        (instance(SUCCEEDED), instance(FAILED)),
        (instance(FAILED, SUCCEEDED), instance(FAILED)),
        (instance(FAILED, SUCCEEDED), instance()),
    ],
)
async def test_an_instance_that_is_reported_in_part_keeps_every_attempt_and_its_latest_status(store, first, second):
    await fill(store, Outcome(0, instances=[first]))
    await fill(store, Outcome(0, instances=[second]))
    assert await stored(store) == [instance(FAILED, SUCCEEDED)]


async def test_a_forgotten_instance_can_be_marked_by_hand(store):
    await fill(store, Outcome(0, instances=[instance(FAILED), instance(status=Status.SUCCEEDED)]))
    assert await stored(store) == [instance(FAILED, status=Status.SUCCEEDED)]


async def test_text_that_postgresql_cannot_index_or_hold_comes_back_whole(store):
    long = "".join(random.Random(0).choices("数据仓库abcdef", k=9000))
    names = ["a\0b", "a\0c", long + "1", long + "2"]
    outcome = Outcome(
        0,
        memory=dict.fromkeys(names, 1),
        nodes=[("main", Node(name, owner=name)) for name in names],
        instances=[instance(key=InstanceKey(name, at, name)) for at, name in enumerate(names)],
        alerts=[Alert(str(at), AlertKey(name, "error", name), 0, at, 0) for at, name in enumerate(names)],
        events=[AlertEvent("0", 0, "acknowledged", names[0])],
    )
    await fill(store, outcome)
    state = await saved.state(store, 0)
    assert (await stored(store), state.alerts, state.memory) == (outcome.instances, outcome.alerts, outcome.memory)
    assert {node.name for node in state.graphs["main"][0]} == set(names)


async def test_half_a_character_and_numpy_numbers_are_stored(store):
    attempt = Attempt("", None, np.float64(1), 2, Status.FAILED, "cut \ud83d")
    await fill(store, Outcome(0, instances=[instance(attempt)]))
    assert await stored(store) == [instance(Attempt("", None, 1, 2, Status.FAILED, "cut ?"))]


async def test_a_record_that_cannot_be_stored_is_logged_and_holds_back_no_other(store, caplog):
    good = Alert("1", AlertKey("rule", "error", "load"), 0, 0, 0)
    bad = [replace(good, id="2", sends=2**40), replace(good, id="3", opened_at="noon")]
    await fill(store, Outcome(0, instances=[instance(FAILED)], alerts=[*bad, good]))
    assert (await stored(store), (await saved.state(store, 0)).alerts) == ([instance(FAILED)], [good])
    assert caplog.text.count("left out of the history") == 2


async def test_a_config_folds_and_reads_only_its_own(store, database_url):
    async with Store(database_url, "other") as other:
        await fill(other, Outcome(0, instances=[instance(FAILED)]))
        await fill(store, Outcome(0, removed=[KEY]))
        assert (await stored(store), await stored(other)) == ([], [instance(FAILED)])
