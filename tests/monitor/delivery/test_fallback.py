import asyncio

import pytest

from monitor.outcome import Outcome
from notifiers.alerts import Alert
from rules.findings import AlertKey
from tests.support.messages import alert
from tests.support.postgres import fill
from tests.support.receivers import closed_url


async def test_a_refused_message_goes_to_its_fallback_at_once_saying_so(post):
    ops, sms = await post.receiver("ops"), await post.receiver("sms")
    ops.script = [403]
    post.start()
    await post.queue("a", fallback=("sms",), people=("ana",))
    await post.run_for()
    (copy,) = sms.taken
    assert (copy["undelivered_to"], copy["people"], sms.subjects()) == ("ops", ["ana"], [["a"]])
    assert copy["text"].startswith("Sent here because channel ops did not take it.")
    assert await post.results(alert("a")) == [("ops", "refused"), ("sms", "delivered")]
    assert await post.dispatcher.problems() == ["channel ops refuses messages: HTTP 403"]


async def test_an_undelivered_message_falls_back_once_after_two_minutes_and_is_still_retried(post):
    ops, sms = await post.receiver("ops"), await post.receiver("sms")
    ops.refuse = lambda body: 503
    post.start()
    await post.queue("a", fallback=("sms",))
    await post.run_for(119, step=20)
    assert not sms.tried
    await post.run_for(1)
    assert sms.subjects() == [["a"]]
    ops.refuse = None
    await post.run_for(300, step=100)
    assert ops.subjects() == sms.subjects() == [["a"]]


async def test_a_message_falls_back_while_its_send_hangs(post):
    ops, sms = await post.receiver("ops", timeout="10m"), await post.receiver("sms")
    ops.script = ["hang"]
    await post.queue("a", fallback=("sms",))
    running = asyncio.create_task(post.start().run())
    await ops.until(lambda: ops.tried)
    post.now += 120
    post.dispatcher.wake()
    await sms.until(lambda: sms.taken)
    assert sms.subjects() == [["a"]]
    ops.release()
    await post.dispatcher.stop()
    await running


async def test_a_channel_that_has_the_alert_hears_once_of_the_outage_and_not_of_the_alert_again(post):
    ops, sms = await post.receiver("ops"), await post.receiver("sms")
    ops.refuse = lambda body: 404
    post.start()
    for name in "ab":
        await post.queue(name, fallback=("sms",))
        await post.queue(name, channel="sms", fallback=("ops",))
        await post.run_for(1)
    assert sms.subjects() == [["a"], ["ops"], ["b"]]
    assert sms.taken[1]["title"] == "Channel ops is not taking messages"


async def test_when_all_of_a_persons_channels_fail_another_gets_the_page_once(post):
    ops, sms, team = [await post.receiver(name) for name in ("ops", "sms", "team")]
    ops.refuse = sms.refuse = lambda body: 404
    post.start()
    await post.queue("a", fallback=("sms",))
    await post.queue("a", channel="sms", fallback=("ops",))
    await post.run_for(300, step=100)
    assert team.subjects() == [["a"]]


async def test_when_every_channel_refuses_the_copying_ends(post):
    servers = [await post.receiver(name) for name in ("ops", "sms", "team")]
    for server in servers:
        server.refuse = lambda body: 404
    post.start()
    await post.queue("a", fallback=("sms",))
    await post.run_for(300, step=100)
    assert sorted(await post.results(alert("a"))) == [(name, "refused") for name in ("ops", "sms", "team")]


async def test_a_channel_that_got_the_copy_hears_of_the_recovery_too(post):
    ops, sms = await post.receiver("ops"), await post.receiver("sms")
    ops.script = [404]
    post.start()
    for subjects, state in (("a", "firing"), ("b", "firing"), ("ab", "resolved")):
        await post.queue(*subjects, state=state, fallback=("sms",))
        await post.run_for(1)
    assert (sms.subjects(), sms.taken[1]["state"]) == ([["a"], ["a"]], "resolved")


async def test_a_phone_is_no_fallback_for_a_recovery(post):
    ops, phone = await post.receiver("ops"), await post.receiver("phone", method="phone")
    ops.script = [404]
    post.start()
    await post.queue("a", state="resolved", fallback=("phone",))
    await post.run_for()
    assert (len(ops.tried), phone.tried) == (1, [])


async def test_a_message_that_waited_only_for_the_daemon_does_not_fall_back(post):
    ops, sms = await post.receiver("ops"), await post.receiver("sms")
    await post.queue("a", fallback=("sms",))
    post.now += 3600
    post.start()
    await post.run_for(60, step=20)
    assert (ops.subjects(), sms.tried) == ([["a"]], [])


async def test_a_reload_that_mends_a_channel_sends_what_was_queued_at_once(post):
    post.tables["ops"] = {"kind": "webhook", "url": closed_url()}
    post.start()
    queued = await post.queue("a")
    await post.run_for(60, step=20)
    ops = await post.receiver("ops")
    post.dispatcher.reconfigure(post.config())
    await post.run_for()
    assert [body["id"] for body in ops.taken] == [queued.id]


async def test_a_channel_that_a_reload_removes_still_gets_what_was_queued(post):
    ops, team = await post.receiver("ops"), await post.receiver("team")
    ops.script = [500]
    post.start()
    await post.queue("a")
    await post.run_for()
    del post.tables["ops"]
    post.dispatcher.reconfigure(post.config())
    await post.run_for(200, step=50)
    assert (ops.subjects(), team.tried) == ([["a"]], [])


async def test_what_was_queued_for_a_channel_that_is_gone_after_a_restart_is_rerouted(post):
    await post.receiver("phone", method="phone")
    team = await post.receiver("team")
    await post.queue("a", fallback=("gone too",))
    post.start()
    await post.run_for(20)
    assert team.subjects() == [["a"]]
    assert await post.results(alert("a")) == [("ops", "rerouted"), ("team", "delivered")]


@pytest.mark.parametrize(
    ("since", "chat_works", "rings"),
    [
        ({"ended_at": 1}, True, False),
        ({"acknowledged_at": 1}, True, False),
        ({}, True, True),
        ({"ended_at": 1}, False, True),
    ],
)
async def test_a_late_call_rings_unless_its_alert_was_told_elsewhere_and_needs_nobody(post, since, chat_works, rings):
    ops, phone = await post.receiver("ops"), await post.receiver("phone", method="phone")
    phone.refuse, ops.refuse = lambda body: 503, lambda body: None if chat_works else 503
    post.start()
    (told,) = (await post.queue("a", channel="phone", fallback=("ops",))).alerts
    await post.run_for(300, step=30)
    await fill(post.store, Outcome(0, alerts=[Alert(told.id, AlertKey("r", "error", "a"), 0, 0, 0, **since)]))
    phone.refuse = lambda body: None
    await post.run_for(60, step=30)
    assert phone.subjects() == [["a"]] * rings
