import asyncio
import socket
import time
import weakref

import aiohttp
import pytest

from monitor.daemon import worker
from monitor.engine import Engine
from monitor.errors import UnavailableError, UserError
from monitor.sources.base import SourceError, SourceRejectedError
from monitor.store import history, saved
from notifiers.alerts import Acknowledge
from rules.model import DAY, HOUR, MINUTE, Attempt, InstanceKey, Report, Status
from tests.support.daemon import Clock, ticks, until
from tests.support.scripted import FAILURES, SOURCE, hang

OTHER = SOURCE.replace("main", "other")
TOKEN = "0123456789abcdef"
PUSH = f'[[sources]]\nname = "jobs"\nkind = "push"\ntoken = "{TOKEN}"\n'


def raising(error):
    async def fail(*_):
        raise error

    return fail


def past_run(node, days_ago):
    at = time.time() // 1 - days_ago * DAY
    return Report(InstanceKey(node, at), Attempt("", None, at, at + 60, Status.SUCCEEDED))


async def stored(daemon):
    await daemon.store.settle()
    return [instance async for batch in history.instances(daemon.store) for instance in batch]


async def test_a_failure_is_paged_and_its_recovery_is_told(site, receiver, script):
    async with site.write(SOURCE + FAILURES).daemon():
        key = script.fail("load", time.time())
        await receiver.wait_for(1)
        script.report("load", time.time() + 2, Status.SUCCEEDED, scheduled_at=key.scheduled_at)
        messages = await receiver.wait_for(2)
    assert [(message["state"], message["alerts"][0]["subject"]) for message in messages] == [
        ("firing", "load"),
        ("resolved", "load"),
    ]


async def test_a_restart_sends_nothing_anew_and_tells_what_happened_meanwhile(site, receiver, script):
    site.write(SOURCE + FAILURES)
    script.fail("before", time.time())
    async with site.daemon() as daemon:
        await ticks(daemon)
    script.fail("between", time.time())
    async with site.daemon() as daemon:
        await ticks(daemon)
    assert script.cursors == [None, "1"]
    assert receiver.alerts() == [("error", "before"), ("error", "between")]
    assert len(receiver.posts) == 2


async def test_an_acknowledgement_survives_a_restart(site, receiver, script):
    site.write(SOURCE + FAILURES)
    clock = Clock()
    script.fail("load", clock())
    async with site.daemon(clock) as daemon:
        await receiver.wait_for(1)
        await daemon.command(Acknowledge(rules=("failures",), by="ana"))
    clock.step(HOUR)
    async with site.daemon(clock) as daemon:
        await ticks(daemon)
        assert await daemon.read(lambda engine: [a.acknowledged_by for a in engine.ledger.open.values()]) == ["ana"]
    assert len(receiver.posts) == 1


async def test_a_push_is_paged_without_waiting_for_a_poll(site, receiver):
    async with site.write(PUSH + FAILURES, poll_interval="1h").daemon() as daemon:
        batch = {
            "attempts": [{"node": "backup", "started_at": time.time(), "ended_at": time.time(), "status": "failed"}]
        }
        headers = {"Authorization": f"Bearer {TOKEN}"}
        async with aiohttp.request("POST", f"{site.url}/push/jobs", json=batch, headers=headers) as response:
            assert response.status == 200
        assert [instance.key.node for instance in await stored(daemon)] == ["backup"]
        await receiver.wait_for(1)


async def test_a_stalled_source_delays_no_other_and_is_told_as_down(site, receiver, scripts):
    clock = Clock()
    async with site.write(SOURCE + OTHER + FAILURES).daemon(clock) as daemon:
        scripts["other"].before_poll = hang
        scripts["main"].fail("load", clock())
        await receiver.wait_for(1)
        for _ in range(3):
            clock.step(50)
            await ticks(daemon)
    assert receiver.alerts() == [("error", "load"), ("source_down", "other")]


async def test_an_unreachable_source_is_logged_once_and_retried(site, receiver, script, caplog):
    working, script.before_poll = script.before_poll, raising(SourceError("connection refused"))
    script.fail("load", time.time())
    async with site.write(SOURCE + FAILURES).daemon() as daemon:
        await ticks(daemon)
        assert daemon.health.sources["main"].error == "connection refused"
        script.before_poll = working
        await receiver.wait_for(1)
    assert caplog.text.count("connection refused") == 1


async def test_a_wrong_password_ends_the_very_first_start_with_its_cause(site, script, caplog):
    script.before_poll = raising(SourceRejectedError("the password is wrong"))
    with pytest.raises(UserError, match='source "main": the password is wrong'):
        async with site.write(SOURCE).daemon():
            pass
    assert "password" not in caplog.text


async def test_a_password_that_expires_later_does_not_stop_the_watch_on_other_sources(site, receiver, scripts):
    async with site.write(SOURCE + OTHER + FAILURES).daemon():
        pass
    scripts["other"].before_poll = raising(SourceRejectedError("the password is wrong"))
    scripts["main"].fail("load", time.time())
    async with site.daemon():
        await receiver.wait_for(1)


async def test_a_port_in_use_is_named(site):
    with socket.create_server(("127.0.0.1", site.port)), pytest.raises(UnavailableError, match="already in use"):
        async with site.write("").daemon():
            pass


async def test_it_is_not_ready_before_it_has_polled(site, script):
    answer = asyncio.Event()
    script.before_poll = answer.wait
    async with site.write(SOURCE).daemon(wait=False) as daemon:
        await until(lambda: script.cursors)
        async with aiohttp.request("GET", f"{site.url}/healthz") as response:
            assert response.status == 503
        answer.set()
        await until(lambda: daemon.health.ready)
        async with aiohttp.request("GET", f"{site.url}/healthz") as response:
            assert response.status == 200


async def test_an_import_holds_up_no_alert_and_goes_on_where_it_was_cut_short(site, receiver, script):
    script.past = [[past_run("load", days)] for days in (10, 20)]
    working = script.before_batch
    script.before_batch = lambda number: hang() if number else working()
    async with site.write(SOURCE + FAILURES).daemon() as daemon:
        await until(lambda: daemon.health.sources["main"].imported == 0.5)
        script.fail("load", time.time())
        await receiver.wait_for(1)
    script.before_batch = working
    for _ in range(2):
        async with site.daemon() as daemon:
            await until(lambda daemon=daemon: daemon.health.sources["main"].imported == 1)
            assert len(await stored(daemon)) == 3
    assert script.batches == [0, 1]


async def test_the_forecast_gets_its_history_back_after_a_restart(site, script):
    script.past = [[past_run("load", days) for days in range(1, 29)]]
    for _ in range(2):
        async with site.write(SOURCE).daemon() as daemon:
            await until(lambda daemon=daemon: daemon.health.sources["main"].imported == 1)
            assert await daemon.read(lambda engine: len(engine.baselines.history.attempts())) == 28


async def test_a_large_restart_pages_before_the_forecast_has_its_history(site, script, receiver, monkeypatch):
    script.past = [[past_run("load", days) for days in range(1, 29)]]
    async with site.write(SOURCE + FAILURES).daemon() as daemon:
        await until(lambda: daemon.health.sources["main"].imported == 1)

    latest_instances, paged = saved.latest_instances, asyncio.Event()

    async def only_after_the_page(*arguments):
        await paged.wait()
        async for batch in latest_instances(*arguments):
            yield batch

    monkeypatch.setattr(saved, "latest_instances", only_after_the_page)
    monkeypatch.setattr(worker, "MANY_INSTANCES", 0)
    script.fail("load", time.time())
    async with site.daemon() as daemon:
        await receiver.wait_for(1)
        past = await daemon.read(lambda engine: engine.baselines.history)
        assert past.is_awaited
        paged.set()
        await until(lambda: not past.is_awaited)
        assert await daemon.read(lambda _: len(past.attempts())) == 29


async def test_a_rerun_of_a_forgotten_instance_keeps_its_earlier_attempts(site, script):
    old = past_run("load", 20)
    script.past = [[old]]
    async with site.write(SOURCE).daemon() as daemon:
        await until(lambda: daemon.health.sources["main"].imported == 1)
    async with site.daemon() as daemon:
        script.fail("load", time.time(), scheduled_at=old.key.scheduled_at)
        await ticks(daemon)
        (instance,) = await stored(daemon)
    assert instance.status == Status.FAILED
    assert [attempt.outcome for attempt in instance.attempts] == [Status.SUCCEEDED, Status.FAILED]


async def test_an_engine_that_throws_is_rebuilt_from_the_store_and_loses_nothing(site, receiver, script, monkeypatch):
    monkeypatch.setattr("monitor.daemon.daemon.log.disabled", True)  # pytest would keep the traceback, and the engine
    tick, thrown = Engine.tick, []

    def throw_once_it_has_decided(engine, *arguments):
        outcome = tick(engine, *arguments)
        if outcome.messages and not thrown:
            thrown.append(weakref.ref(engine.snapshot))
            raise RuntimeError("a bug")
        return outcome

    monkeypatch.setattr(Engine, "tick", throw_once_it_has_decided)
    async with site.write(SOURCE + FAILURES).daemon() as daemon:
        script.fail("load", time.time())
        await receiver.wait_for(1)
        await ticks(daemon)
        assert [snapshot() for snapshot in thrown] == [None], "the broken engine's memory is freed"
    assert receiver.alerts() == [("error", "load")]


async def test_waking_from_a_long_sleep_does_not_take_the_sources_for_down(site, receiver, scripts):
    clock = Clock()
    scripts["other"].before_poll = lambda: asyncio.sleep(0.15)
    async with site.write(SOURCE + OTHER).daemon(clock) as daemon:
        clock.step(30 * MINUTE)
        await ticks(daemon, 6)
    assert receiver.alerts() == []


async def test_a_selector_that_matches_nothing_is_logged_once(site, script, caplog):
    script.report("load", time.time())
    async with site.write(SOURCE + FAILURES + 'nodes = ["laod"]\n').daemon() as daemon:
        await until(lambda: daemon.health.problems)
        await ticks(daemon)
    assert sum("laod" in line for line in caplog.messages) == 1


async def test_named_configs_share_a_database_and_nothing_else(site, receiver, scripts):
    site.write(SOURCE + FAILURES)
    second = site.twin().write('name = "finance"\n' + OTHER + FAILURES)
    scripts["main"].fail("load", time.time())
    scripts["other"].fail("ledger", time.time())
    async with site.daemon() as one, second.daemon() as other:
        await receiver.wait_for(2)
        assert (one.health.role, other.health.role) == ("evaluator", "evaluator")
        assert [instance.key.node for instance in await stored(other)] == ["ledger"]


async def test_a_source_that_cannot_even_be_opened_stops_no_other(site, receiver, scripts):
    del scripts["other"]
    scripts["main"].fail("load", time.time())
    async with site.write(SOURCE + OTHER + FAILURES).daemon() as daemon:
        await receiver.wait_for(1)
        assert daemon.health.sources["other"].error == "unexpected KeyError"
