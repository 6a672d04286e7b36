from monitor.outcome import Outcome
from monitor.store import days, pruning
from rules.model import DAY, Instance, InstanceKey, Status
from tests.support.postgres import fill

FIRST, SECOND = (0, DAY), (DAY, 2 * DAY)


def instance(node, at, status=Status.SUCCEEDED):
    return Instance(InstanceKey(node, at), status, (), at, at + 2 * DAY)


async def statuses(store, span):
    keys, columns = await days.read(store, span)
    return dict(zip(keys.node, columns["status"], strict=True))


async def packed(store):
    return [tuple(row) for row in await store.pool.fetch("SELECT since, until FROM days ORDER BY since")]


async def test_a_packed_day_is_read_without_its_instances(store):
    await fill(store, Outcome(0, instances=[instance("a", 0), instance("b", DAY)]))
    await days.pack(store, [FIRST, (5 * DAY, 6 * DAY)])
    await store.pool.execute("DELETE FROM instances")
    assert await statuses(store, FIRST) == {"a": Status.SUCCEEDED}
    assert await statuses(store, (5 * DAY, 6 * DAY)) == {}


async def test_whatever_changes_a_packed_day_shows_at_once_and_leaves_the_other_days_packed(store):
    await fill(store, Outcome(0, instances=[instance("a", 0), instance("b", 1), instance("c", DAY)]))
    for change, expected in (
        (Outcome(0, instances=[instance("a", 0, Status.FAILED)]), {"a": Status.FAILED, "b": Status.SUCCEEDED}),
        (Outcome(0, removed=[InstanceKey("b", 1)]), {"a": Status.FAILED}),
    ):
        await days.pack(store, [FIRST, SECOND])
        await fill(store, change)
        assert (await statuses(store, FIRST), await packed(store)) == (expected, [SECOND])
    await days.pack(store, [FIRST])
    await pruning.prune(store, 91 * DAY, 90 * DAY)
    assert (await statuses(store, FIRST), await packed(store)) == ({}, [SECOND])
