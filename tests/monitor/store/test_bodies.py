import random

import pytest
from msgspec.structs import replace

from monitor.store import bodies, records
from notifiers.wording.objects import encoded
from rules.findings import Delay, Facts
from tests.support.messages import ZONE, alert, cause, message


@pytest.mark.parametrize("seed", range(10))
def test_a_message_comes_back_whole_however_it_is_sliced(seed, monkeypatch):
    monkeypatch.setattr(records, "CHUNK", 4)
    chance = random.Random(seed)

    def rarely(**fields):
        return {name: value for name, value in fields.items() if chance.random() < 0.15}

    facts = Facts("boom", 2, baselines=("fin",), delays=(Delay("a", "slow", 9.0, 3.0),))
    alerts = [alert(f"节点{n}", **rarely(owner="ana", ended_at=0.0, facts=facts)) for n in range(chance.randint(1, 20))]
    causes = [cause(f"c{n}", **rarely(blocks=3, occupants=("x",), never_created=True)) for n in range(seed)]
    sent = message(*alerts, causes=causes, **rarely(people=("ana", "bo"), fallback=("sms",), undelivered_to="ops"))
    back = bodies.unpack(bodies.pack(sent))
    assert (back, encoded(back, ZONE, {})) == (sent, encoded(sent, ZONE, {}))


def test_a_detail_that_cannot_be_read_back_is_all_that_is_left_out(caplog):
    sent = message(alert(facts=Facts(attempt="third"), owner="ana"), causes=[cause(blocks="many", message="boom")])
    back = bodies.unpack(bodies.pack(sent))
    assert (back.alerts[0].facts, back.alerts[0].owner) == (Facts(), "ana")
    assert (back.causes[0].blocks, back.causes[0].message) == (0, "boom")
    assert "goes without its facts" in caplog.text


@pytest.mark.parametrize("wrong", [{"node": 7}, {"reason": None}, {"scheduled_at": "noon"}])
def test_a_page_goes_without_causes_that_cannot_be_read_back(wrong, caplog):
    sent = message(alert(), causes=[replace(cause(), **wrong)])
    back = bodies.unpack(bodies.pack(sent))
    assert (back.alerts, back.causes) == (sent.alerts, [])
    assert "goes without its causes" in caplog.text
