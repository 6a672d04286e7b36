import json
from math import inf, nan

import pytest
from hypothesis import given
from hypothesis import strategies as st

from notifiers.channels.log import LogSettings
from notifiers.wording import payload, word
from rules.findings import Delay, Facts
from tests.support.messages import ZONE, alert, at, cause, message

ACK = "https://dw.test/ack/abc"


def page(sent, language="en", **options):
    return word(sent, LogSettings(language=language), ZONE, **options)


def blocked_report():
    forecast = Facts(
        deadline=at("08:00"),
        p10=at("08:05"),
        p50=at("08:20"),
        p90=at("08:50"),
        chance=0.9,
        act_by=at("03:20"),
        key_path=("ingest.orders", "dw.orders", "ads.finance"),
        delays=(Delay("ingest.orders", "failed", 0, 0),),
        baselines=("finance",),
    )
    error = "Traceback (most recent call last):\n  File x\n    connect()\nOSError: connection refused\nTask exited"
    return message(
        alert("ingest.orders", "event_error", rule="finance", facts=Facts(message=error)),
        alert("finance", "at_risk", rule="finance", scheduled_at=None, facts=forecast, runbook="https://wiki.test/fin"),
        causes=[
            cause("ingest.orders", blocks=1, owner="bo", since=at("02:50"), message=error, log_url="https://af.test/1")
        ],
        people=("ana",),
        ack_url=ACK,
    )


def test_a_page_gives_the_cause_then_when_to_act_then_what_is_wrong():
    worded = page(blocked_report())
    assert worded.title == "ingest.orders failed at 02:50, putting finance at risk"
    assert worded.text.splitlines() == [
        "Cause: ingest.orders (01:00 run) failed at 02:50",
        "“OSError: connection refused”",
        "Owner: bo",
        "",
        "Act by 03:20: 20 min left",
        "",
        "finance is at risk: due 08:00, expected 08:20",
        "Likely to finish between 08:05 and 08:50 (risk 90%)",
        "Key path: ingest.orders → dw.orders → ads.finance",
        "",
        "Dawnwatch · for ana · rule finance · times in Asia/Shanghai",
        "",
        "Runbook: https://wiki.test/fin",
        "Log: https://af.test/1",
        f"Acknowledge: {ACK}",
    ]


def test_the_same_page_in_chinese():
    worded = page(blocked_report(), "zh")
    assert worded.title == "ingest.orders 于 02:50 失败，危及基线 finance"
    assert worded.text.startswith("原因：ingest.orders（01:00 批次）于 02:50 失败\n")
    assert "请在 03:20 前处理，还剩 20 分钟" in worded.text


def test_five_thousand_instances_behind_one_failure_read_as_that_failure():
    late = [alert(f"dw.t{n}", "uncompleted", facts=Facts(deadline=at("03:00"))) for n in range(5000)]
    worded = page(message(*late, causes=[cause("ingest.orders", blocks=5000)]))
    assert worded.title == "ingest.orders failed, blocking dw.t0 and 4,999 more"
    assert worded.body.startswith("Cause: ingest.orders (01:00 run) failed, blocking 5,000 more")
    assert "\n• dw.t9 (01:00 run) missed its deadline of 03:00\nand 4,990 more\n" in worded.body


@pytest.mark.parametrize(
    ("sent", "title"),
    [
        (message(*"abcde"), "5 failures: a, b and 3 more"),
        (message(*"abc"), "3 failures: a, b and c"),
        (
            message(alert(), alert(kind="event_error", facts=Facts(baselines=("fin",)))),
            "etl.load failed, endangering fin",
        ),
        (message(alert(send=3)), "etl.load failed [reminder 2]"),
        (message(alert("a", send=3), alert("b")), "2 failures: a and b"),
        (message(*"abcd", state="resolved"), "Resolved: 4 alerts, for a, b and 2 more"),
        (message(alert("a", "overtime"), alert("b")), "b failed (+1 more)"),
        (
            message(
                alert("a", "uncompleted"), alert("prod", "scheduler_down"), causes=[cause("x", "resources", blocks=1)]
            ),
            "The scheduler of prod is down, so nothing new starts (+1 more)",
        ),
        (
            message(alert("a", "uncompleted"), alert("b"), causes=[cause("b"), cause("x", "running", blocks=1)]),
            "b failed (+1 more)",
        ),
        (
            message(alert("fin", "late"), causes=[cause("x", blocks=1), cause("y", "frozen", blocks=1)]),
            "x failed (+1 more cause), making fin late",
        ),
    ],
)
def test_the_title_leads_with_what_matters_most(sent, title):
    assert page(sent).title == title


def test_an_instance_that_nothing_upstream_holds_says_why_it_waits():
    waiting = cause(reason="resources", since=at("01:20"), resource_group="etl", occupants=("fill.a", "fill.b"))
    assert page(message(alert(kind="uncompleted", owner="bo"), causes=[waiting])).body.splitlines()[:4] == [
        "etl.load, run of 01:00",
        "Cause: etl.load has waited 1 h 40 min for a slot in etl",
        "Slots held by fill.a and fill.b",
        "Owner: bo",
    ]


@pytest.mark.parametrize("url", ["javascript:alert(1)", "file:///etc/passwd", f"https://af.test/{'x' * 5000}"])
def test_a_link_that_is_no_usable_web_address_is_left_out(url):
    assert page(message(alert(log_url=url))).links == ()


@pytest.mark.parametrize("value", [inf, nan, 1e18])
def test_a_value_that_cannot_be_worded_does_not_lose_the_page(value):
    content = json.loads(
        payload(message(alert("fin", "late", facts=Facts(p50=value)), ack_url=ACK), LogSettings(), ZONE)
    )
    assert (content["title"], content["alerts"][0]["facts"]) == ("fin: late (firing)", {"p50": None})
    assert ACK in content["text"]


def test_the_message_object_has_the_public_fields_for_every_alert_and_cause():
    names = [f"n{n}" for n in range(1500)]
    content = json.loads(
        payload(message(*names, id="m", people=("ana",), causes=list(map(cause, names))), LogSettings(), ZONE)
    )
    assert {key: content[key] for key in ("type", "at", "id", "channel", "people", "state")} == {
        "type": "message",
        "at": "2027-03-01T03:00:00+08:00",
        "id": "m",
        "channel": "ops",
        "people": ["ana"],
        "state": "firing",
    }
    for place in (0, -1):
        name = names[place]
        identity = {"id": f"nightly/error/{name}", "rule": "nightly", "kind": "error", "subject": name, "send": 1}
        assert content["alerts"][place].items() >= (identity | {"scheduled_at": "2027-03-01T01:00:00+08:00"}).items()
        assert content["causes"][place].items() >= {"node": name, "reason": "failed"}.items()


def test_the_text_of_the_message_object_names_its_subject():
    content = json.loads(payload(message(alert("prod", "source_down", scheduled_at=None)), LogSettings(), ZONE))
    assert content["text"].startswith("Source prod cannot be read")


@given(st.text(), st.integers(20, 1200), st.sampled_from(["en", "zh"]))
def test_any_text_stays_on_its_line_and_a_page_fits_any_room(text, room, language):
    def worded(name, **options):
        failure = alert(name, rule=name, owner=name, facts=Facts(message=name, baselines=(name,)))
        return page(message(failure, alert("b"), ack_url=ACK), language, **options)

    whole = worded(f"x{text}x")
    assert len(whole.title.splitlines()) == 1
    assert len(whole.text.splitlines()) == len(worded("x").text.splitlines())
    short = worded(text, fits=lambda page: len(page.title + page.text) <= room)
    assert len(short.title + short.text) <= room
    assert ACK in short.text or room < len(short.title) + len(ACK) + 20 or short.title.endswith("…")
