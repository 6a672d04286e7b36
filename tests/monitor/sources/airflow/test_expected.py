"""A DAG that events trigger, from the stand-in through the engine to the page."""

import pytest

from monitor.config import parse_config
from monitor.engine import Engine
from monitor.sources.airflow import AirflowSettings
from rules.model import DAY, HOUR, InstanceType
from tests.monitor.sources.airflow.stand_in import MIDNIGHT
from tests.support.source_contract import SECRET

DUE = MIDNIGHT + 2 * HOUR
CONFIG = """
sources = [{ name = "prod", kind = "airflow", url = "http://unused" }]
baselines = [{ name = "morning", nodes = ["report.write"], committed = "08:00" }]
"""


@pytest.fixture
def trigger(airflow, watch):
    airflow.dag("source", "make")
    airflow.dag("report", "write", summary="Asset", next_due=None)
    consumers = {"scheduled_dags" if airflow.major == 3 else "consuming_dags": [{"dag_id": "report"}]}
    airflow.assets = [{"id": 1, "producing_tasks": [{"dag_id": "source", "task_id": "make"}], **consumers}]
    expect(airflow, watch, report="0 2 * * *")
    return lambda due: airflow.run("report", due, "asset_triggered" if airflow.major == 3 else "dataset_triggered")


def expect(airflow, watch, **expected):
    account = {"username": "viewer", "password": SECRET}
    watch.world.settings = AirflowSettings(name="prod", url=airflow.url, expected=expected, **account)


def told(engine, changes):
    messages = engine.tick(changes.read_at, [changes]).messages
    return [(message.state, alert.kind, alert.subject) for message in messages for alert in message.alerts]


async def test_its_producers_failure_is_paged_hours_ahead_and_its_run_meets_the_baseline(airflow, watch, trigger):
    engine, run = Engine(parse_config(CONFIG), rehearsal=True), airflow.run("source")
    assert (told(engine, await watch.open()), engine.problems()) == ([], [])
    airflow.attempt(run, "make", "failed")
    assert told(engine, await watch.poll()) == [("firing", "event_error", "source.make")]
    airflow.clear(run, "make")
    airflow.attempt(run, "make", "success")
    airflow.attempt(trigger(airflow.now), "write", "success")
    assert told(engine, await watch.poll()) == [("resolved", "event_error", "source.make")]
    airflow.now += 6 * HOUR
    assert told(engine, await watch.poll()) == []
    assert engine.diagnose(engine.snapshot.find(watch.latest("report.write").key)).instance.reason == "done"


async def test_a_baseline_on_one_that_is_not_expected_is_reported_until_it_is(airflow, watch, trigger):
    engine = Engine(parse_config(CONFIG), rehearsal=True)
    expect(airflow, watch)
    told(engine, await watch.open())
    assert "report has no timetable" in engine.problems()[0]
    expect(airflow, watch, report="@daily")
    told(engine, await watch.open())
    assert engine.problems() == []
    expect(airflow, watch)
    await watch.open()
    assert watch.nodes()["report.write"].schedule is None


async def test_one_that_is_given_that_very_timetable_is_still_planned(airflow, watch, trigger):
    await watch.open()
    airflow.dag("report", "write", summary="0 2 * * *")
    expect(airflow, watch)
    await watch.open()
    assert watch.nodes()["report.write"].schedule.start == DUE + DAY


async def test_only_the_first_run_is_dated_back_also_after_a_restart_and_in_history(airflow, watch, trigger):
    airflow.now -= 5 * DAY
    airflow.end(airflow.run("report", DUE - 5 * DAY + 900, "manual"), "success")
    airflow.now += 5 * DAY
    airflow.run("report", DUE + 300, "backfill")
    trigger(DUE + 600)
    await watch.open()
    airflow.now += HOUR
    await watch.poll()
    trigger(DUE + HOUR)
    await watch.open()
    async for past in watch.source.history(30):
        await watch.submit(past.changes)
    periodic = [each.key for each in watch.instances("report.write") if each.key.type == InstanceType.PERIODIC]
    assert [key.scheduled_at for key in periodic] == [DUE - 5 * DAY, DUE, DUE + HOUR]


async def test_one_that_airflow_does_not_have_is_told(airflow, watch, trigger):
    expect(airflow, watch, reprot="@daily")
    assert "no such DAG" in (await watch.open()).broken["reprot"]
