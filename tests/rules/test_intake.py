import random
from itertools import batched
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from msgspec.structs import replace

from monitor.store import records
from rules.columns import Records, Reports
from rules.model import DAY, Attempt, Changes, InstanceKey, InstanceType, Node, Report, Status
from rules.snapshot import Snapshot

NOW = 1_800_000_000
ENDINGS = [None, Status.SUCCEEDED, Status.FAILED, Status.RETRYING]


def any_key(chance):
    scheduled = NOW - chance.randrange(3) * DAY
    return InstanceKey(chance.choice("abc"), scheduled, chance.choice(["", "r"]), InstanceType(chance.randint(1, 2)))


def any_report(chance):
    key, number, outcome = any_key(chance), chance.randrange(3), chance.choice(ENDINGS)
    started = key.scheduled_at - 900 + 100 * number
    message = chance.choice(["", "out of memory", "long" * 3000]) if outcome else ""
    attempt = Attempt(chance.choice(["", str(number)]), None, started, outcome and started + 50, outcome, message)
    return Report(
        replace(key, part=chance.choice([0, 0, 1])),
        chance.choice([None, attempt, attempt]),
        chance.choice([None, None, None, Status.PENDING, Status.FROZEN]),
        chance.choice(["", "", "the pool is full"]),
        chance.choice([None, None, (), (any_key(chance),)]),
    )


def after(*reads):
    snapshot = Snapshot(ZoneInfo("UTC"))
    snapshot.begin(NOW)
    snapshot.apply(Changes(source="main", nodes=list(map(Node, "abc"))))
    snapshot.plan(np.array([0, 1]), np.array([NOW, NOW - DAY], float))
    for read in reads:
        snapshot.apply(Changes(source="main", **read))
    return snapshot


def known(snapshot):
    return sorted(snapshot.records(snapshot.delta.reported), key=lambda record: record.key)


@pytest.mark.parametrize("seed", range(30))
def test_a_read_merges_as_its_reports_would_one_by_one(seed):
    chance = random.Random(seed)
    reports = [any_report(chance) for _ in range(60)]
    one_by_one = known(after(*({"reports": [report]} for report in reports)))
    assert known(after({"reports": reports})) == known(after({"columns": Reports.of(reports)})) == one_by_one


@pytest.mark.parametrize("seed", range(10))
def test_instances_come_back_from_the_journal_and_into_a_new_snapshot_whole(seed):
    chance = random.Random(seed)
    stored = known(after({"reports": [any_report(chance) for _ in range(60)]}))
    assert records.unpack_instances(records.pack(Records.of(stored))) == stored
    restored = after()
    restored.restore(Records.of(stored))
    rows = restored.instances
    assert list(restored.records([row for row in range(len(rows)) if not rows.planned[row]])) == stored


@pytest.mark.parametrize("seed", range(10))
def test_restored_instances_are_found_in_order_of_time_whatever_order_they_came_in(seed):
    chance = random.Random(seed)
    stored = known(after({"reports": [any_report(chance) for _ in range(60)]}))
    chance.shuffle(stored)
    restored = Snapshot(ZoneInfo("UTC"))
    restored.restore_graph({"main": (list(map(Node, "ab")), [])}, [])
    for batch in batched(stored, 7, strict=False):
        restored.restore(Records.of(batch))
    restored.begin(NOW)
    for name, node in restored.graph.ids.items():
        own = sorted((it for it in stored if it.key.node == name), key=lambda it: it.key.scheduled_at)
        assert list(restored.records(restored.instances.of_node(node))) == own
    assert len(restored.instances) == sum(it.key.node != "c" for it in stored)


@pytest.mark.parametrize("key", [InstanceKey("b", "noon"), InstanceKey("b", -1), InstanceKey("b", NOW, part=2**40)])
def test_a_report_that_makes_no_sense_is_named_and_holds_back_no_other(key):
    good = [Report(InstanceKey(name, NOW - 60)) for name in "ac"]
    snapshot = after({"reports": [good[0], Report(key), good[1]]})
    assert [record.key.node for record in known(snapshot)] == ["a", "c"]
    assert [line.split(" threw")[0] for line in snapshot.mishaps.lines()] == ['source "main": a report on "b"']
