import random

import pytest

from monitor.outcome import Outcome
from monitor.store import saved
from notifiers.alerts import Alert
from rules.findings import AlertKey
from rules.model import DAY, PERIODIC, Attempt, Instance, InstanceKey, InstanceType, Sample, Status
from tests.support.postgres import fill

NOW = 1000 * DAY
FIRST = Attempt("first", None, 1, 2, Status.RETRYING)


def instance(node, days_ago, status=Status.SUCCEEDED):
    at = NOW - days_ago * DAY
    return Instance(InstanceKey(node, at), status, (Attempt("", at),), at, at + 2 * DAY)


def alert(name, ended_days_ago=None, closed=False):
    ended_at = None if ended_days_ago is None else NOW - ended_days_ago * DAY
    return Alert(name, AlertKey("rule", "error", name), 0, 0, 0, ended_at=ended_at, closed=closed)


async def keys(batches):
    return sorted([each.key async for batch in batches for each in batch()])


async def test_a_restart_gets_the_instances_that_are_watched_or_unfinished(store):
    kept = [instance("a", 2.9), instance("b", 1, Status.FAILED), instance("c", 29, Status.FAILED)]
    kept.append(instance("stream", 200, Status.RUNNING))
    await fill(store, Outcome(0, instances=[*kept, instance("d", 3.1), instance("e", 31, Status.FAILED)]))
    async with saved.watched_instances(store, NOW) as batches:
        assert await keys(batches) == [each.key for each in kept]


@pytest.mark.parametrize("seed", range(3))
async def test_instances_come_back_whole_whether_or_not_their_columns_say_everything(store, seed):
    chance, stored = random.Random(seed), []
    for number in range(300):
        at, rare = NOW - chance.uniform(0, 2.9 * DAY), lambda usual, *others: chance.choice([usual] * 15 + [*others])
        key = InstanceKey(
            f"{rare('节点', 'long' * 99)}{number}",
            at,
            rare("", "run", "a\0b"),
            rare(PERIODIC, InstanceType.MANUAL),
            rare(0, 2**31 - 1),
        )
        attempt = Attempt(
            rare("", "7", "\0"),
            rare(None, at),
            rare(at + 1, None),
            at + 2,
            rare(Status.SUCCEEDED, Status.FAILED),
            rare("", "boom"),
        )
        attempts, status = rare((attempt,), (), (FIRST, attempt)), rare(attempt.outcome, Status.PENDING)
        watched_until = at + rare(2, 30) * DAY
        stored.append(
            Instance(key, status, attempts, at, watched_until, rare(None, at), rare("", "why"), rare(None, ()))
        )
    await fill(store, Outcome(0, instances=stored))
    async with saved.watched_instances(store, NOW) as batches:
        restored = [each async for batch in batches for each in batch()]
    assert sorted(restored, key=lambda each: each.key) == sorted(stored, key=lambda each: each.key)
    assert 0 < await store.pool.fetchval("SELECT count(attempt_id) FROM instances") < len(stored)


async def test_the_forecast_gets_each_nodes_latest_instances_however_old(store):
    await fill(store, Outcome(0, instances=[instance(node, days) for node in "abc" for days in (1, 50, 80)]))
    expected = [instance(node, days).key for node in "ac" for days in (50, 1)]
    assert await keys(saved.latest_instances(store, ["a", "c", "new"], 2)) == expected


async def test_a_restart_gets_the_alerts_that_are_not_closed_or_closed_lately(store):
    alerts = [alert("open"), alert("held", 9), alert("lately", 4, closed=True), alert("old", 6, closed=True)]
    await fill(store, Outcome(0, alerts=alerts))
    assert {each.id for each in (await saved.state(store, NOW)).alerts} == {"open", "held", "lately"}


async def test_a_restart_gets_each_groups_latest_sample(store):
    await fill(store, Outcome(0, samples=[Sample(at, group, at, 9) for at in (1, 3, 2) for group in "abc"]))
    assert set((await saved.state(store, NOW)).samples) == {Sample(3, group, 3, 9) for group in "abc"}
