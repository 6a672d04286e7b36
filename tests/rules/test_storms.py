"""Many instances at once take shorter ways, which must lead where the long ones do."""

import random
from math import inf

import pytest
from msgspec.structs import replace

from rules import judging, waiting
from rules.model import Edge, Node, Schedule
from tests.support.night import Night

RULES = """
rules = [
  { name = "any", trigger = "error", notify = ["owner"] },
  { name = "final", trigger = "error_after_reruns", notify = ["channel:ops"] },
  { name = "memory", trigger = "error", keywords = ["memory"], notify = ["channel:ops"] },
]
"""


def told_in_a_storm(seed):
    chance, night = random.Random(seed), Night(RULES, start="01:00", step=300)
    for name in map("n{}".format, range(80)):
        kind, log_url = chance.choice(["batch"] * 9 + ["realtime"]), chance.choice(["", f"http://logs/{name}/{{run}}"])
        night.nodes(Node(name, owner=chance.choice(["ana", "bo"]), kind=kind, log_url=log_url))
        for scheduled in chance.sample(["00:00-4", "00:30", "01:00"], chance.randint(1, 3)):
            times = ("00:01-4", "00:02-4") if "-" in scheduled else ("01:01", "01:04")
            outcome = chance.choice(["failed"] * 5 + ["retrying", "succeeded"])
            night.attempt(name, scheduled, *times, outcome, chance.choice(["", "out of memory"]), run=scheduled)
            if chance.random() < 0.3:
                night.attempt(name, scheduled, "01:11", "01:14", chance.choice(["failed", "succeeded"]), run=scheduled)
    night.until("01:20")
    night.restart()
    night.until("02:00")
    return [
        (it.at, it.channel, it.state, sorted(repr(replace(alert, id="")) for alert in it.alerts), list(it.causes))
        for it in night.messages
    ]


@pytest.mark.parametrize("seed", range(5))
def test_failures_judged_as_columns_are_told_as_those_judged_one_by_one(seed, monkeypatch):
    monkeypatch.setattr(judging, "_MANY", 1)
    as_columns = told_in_a_storm(seed)
    monkeypatch.setattr(judging, "_MANY", inf)
    assert as_columns == told_in_a_storm(seed)
    assert sum(len(alerts) for *_, alerts, _ in as_columns) > 200


def waits_through_a_morning(seed):
    chance, night = random.Random(seed), Night(start="00:00", step=1800)
    hours = {f"n{n}": chance.choice(["2", "3", "1,4", "2,3", "1,2,5"]) for n in range(30)}
    for name, own in hours.items():
        flags = {flag: chance.random() < 0.15 for flag in ("paused", "runs_after_failure")}
        night.nodes(Node(name, schedule=Schedule(cron=f"0 {own} * * *"), **flags))
        for parent in chance.sample([*hours, "absent"], chance.randint(0, 2)):
            night.happens(edges=[Edge(parent, name, **chance.choice([{}] * 5 + [{"offset": -1}, {"lag": 3600}]))])
        for hour in chance.sample(range(6), 2):
            key = chance.choice([{}, {"run": "r"}, {"part": 1}, {"kind": "manual"}])
            outcome = chance.choice(["failed", "succeeded"])
            night.attempt(name, f"0{hour}:00", f"0{hour}:05", f"0{hour}:40", outcome, **key)
            if "part" in key:
                night.status("00:00", name, f"0{hour}:00", "pending", part=1)
                night.status("00:00", name, f"0{hour}:00", "pending", part=2)
    for hour in range(6):
        night.until(f"0{hour}:30")
        rows, key = night.engine.snapshot.instances, night.engine.snapshot.key
        yield {key(row): (rows.status[row], rows.waits_on[row]) for row in rows.unfinished()}
        if chance.random() < 0.5:
            night.restart()


@pytest.mark.parametrize("seed", range(20))
def test_plans_paired_as_columns_wait_as_those_paired_one_by_one(seed, monkeypatch):
    one_by_one = list(waits_through_a_morning(seed))
    monkeypatch.setattr(waiting, "MANY_PLANS", 1)
    assert list(waits_through_a_morning(seed)) == one_by_one
    assert sum(holder >= 0 for waits in one_by_one for _, holder in waits.values()) > 20


def test_an_alert_follows_its_node_to_a_new_owner_and_a_new_log():
    night = Night('rules = [{ name = "any", trigger = "error", notify = ["owner"] }]', start="01:00")
    night.nodes(Node("a", owner="ana"))
    night.fails("a", "01:05")
    night.nodes(Node("a", owner="bo", log_url="http://logs/a"), when="01:10")
    night.until("01:40")
    told = [(it.channel, it.alerts[0].owner, it.causes[0].owner, it.alerts[0].log_url) for it in night.messages]
    assert told == [("ana", "ana", "ana", ""), ("bo", "bo", "bo", "http://logs/a")]
