import time

import pytest

from monitor.daemon import reloading
from monitor.environment import env_file_of
from tests.support.daemon import free_port, ticks, until
from tests.support.scripted import FAILURES, SOURCE

OTHER = SOURCE.replace("main", "other")


@pytest.fixture(autouse=True)
def _look_often(monkeypatch):
    monkeypatch.setattr(reloading, "LOOK_EVERY", 0.02)
    monkeypatch.setattr(reloading, "SETTLE_FOR", 0.02)


async def reloaded(daemon, site, text):
    before = daemon.config
    site.write(text)
    await until(lambda: daemon.config is not before)
    await ticks(daemon)


async def test_a_new_rule_alerts_and_an_unchanged_one_sends_nothing_anew(site, receiver, script):
    script.fail("load", time.time())
    async with site.write(SOURCE + FAILURES).daemon() as daemon:
        await receiver.wait_for(1)
        await reloaded(daemon, site, SOURCE + FAILURES + '[[rules]]\nname = "final"\ntrigger = "error_after_reruns"\n')
    assert receiver.alerts() == [("error", "load"), ("error_after_reruns", "load")]
    assert script.cursors == [None]


async def test_a_changed_env_file_is_reloaded(site, script):
    secrets = env_file_of(site.write(SOURCE).path)
    secrets.write_text("BOOK=https://wiki.example.com/old")
    async with site.write(SOURCE + FAILURES + 'runbook = "${BOOK}"').daemon() as daemon:
        secrets.write_text("BOOK=https://wiki.example.com/newer")
        await until(lambda: daemon.config.rules[0].runbook.endswith("newer"))


async def test_a_bad_file_is_told_once_and_the_last_good_config_stays(site, receiver, script):
    async with site.write(SOURCE + FAILURES).daemon() as daemon:
        site.write(SOURCE + FAILURES.replace('"error"', '"eror"'))
        (notice,) = await receiver.wait_for(1)
        daemon.reload()
        script.fail("load", time.time())
        await receiver.wait_for(2)
        await reloaded(daemon, site, SOURCE + FAILURES)
        assert daemon.health.config_error == ""
    assert "eror" in notice["text"]
    assert [kind for kind, _ in receiver.alerts()] == ["config_rejected", "error"]


async def test_a_change_that_needs_a_restart_is_refused_whole(site, receiver):
    async with site.write(FAILURES).daemon() as daemon:
        site.port = free_port()
        site.write("")
        (notice,) = await receiver.wait_for(1)
        assert len(daemon.config.rules) == 1
    assert "`web.listen` needs a restart" in notice["text"]


async def test_sources_come_change_and_go(site, receiver, scripts):
    scripts["main"].report("load", time.time())
    scripts["other"].fail("ledger", time.time())
    async with site.write(SOURCE + FAILURES).daemon() as daemon:
        await reloaded(daemon, site, SOURCE + "version = 2\n" + OTHER + FAILURES)
        await receiver.wait_for(1)
        await reloaded(daemon, site, OTHER + FAILURES)
        assert list(daemon.sources) == list(daemon.health.sources) == ["other"]
        assert await daemon.store.pool.fetchval("SELECT array_agg(name) FROM sources") == ["other"]
    assert (scripts["main"].cursors, scripts["other"].cursors) == ([None, "1"], [None])
