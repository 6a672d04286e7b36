import random

import pytest

from monitor.sources.airflow import source
from monitor.sources.airflow.failed_runs import REASON
from monitor.sources.base import Context
from rules.model import DAY, InstanceType, Status
from tests.monitor.sources.airflow.stand_in import MIDNIGHT, iso

DUE = MIDNIGHT + 7200
SENSOR = {"class_ref": {"class_name": "ExternalTaskSensor"}}


@pytest.fixture
async def run(airflow, watch):
    airflow.dag("d", "a>b>c", "sense", tasks={"sense": SENSOR})
    run = airflow.run("d")
    await watch.open()
    return run


def statuses(watch, *tasks):
    return [status for task in tasks for status in watch.statuses(f"d.{task}")]


@pytest.mark.parametrize(
    ("state", "task", "sensor", "paused"),
    [
        ("running", "running", "not_started", "running"),
        ("deferred", "running", "not_started", "running"),
        ("up_for_reschedule", "running", "not_started", "frozen"),
        ("awaiting_input", "running", "not_started", "running"),
        ("a_state_of_the_future", "running", "not_started", "running"),
        ("queued", "running", "not_started", "running"),
        ("scheduled", "running", "not_started", "frozen"),
        ("restarting", "waiting_resources", "waiting_resources", "frozen"),
        ("up_for_retry", "retrying", "retrying", "frozen"),
        ("failed", "failed", "failed", "failed"),
        ("success", "succeeded", "succeeded", "succeeded"),
        ("skipped", "skipped", "skipped", "skipped"),
    ],
)
async def test_each_state_that_follows_a_start_has_its_status(airflow, watch, run, state, task, sensor, paused):
    for name in ("a", "sense"):
        airflow.start(run, name)
        await watch.poll()
        airflow.set(run, name, state)
    await watch.poll()
    assert statuses(watch, "a", "sense") == [task, sensor]
    airflow.dags["d"]["is_paused"] = True
    await watch.poll()
    assert statuses(watch, "a", "b") == [paused, "frozen"]
    airflow.dags["d"]["is_paused"] = False
    await watch.poll()
    assert statuses(watch, "a", "c") == [task, "not_started"]
    assert len(watch.latest("d.a").attempts) == 1


async def test_upstream_failed_is_no_failure_though_it_has_times(airflow, watch, run):
    airflow.attempt(run, "a", "failed")
    for task in "bc":
        airflow.set(run, task, "upstream_failed", start_date=iso(airflow.now), end_date=iso(airflow.now))
    airflow.end(run, "failed")
    await watch.poll()
    assert statuses(watch, *"abc") == ["failed", "not_started", "not_started"]
    assert watch.latest("d.b").attempts == ()


async def test_tasks_that_a_rerun_left_upstream_failed_are_a_failure_until_they_run(airflow, watch, run):
    airflow.attempt(run, "a", "failed")
    for task in ("b", "c"):
        airflow.set(run, task, "upstream_failed")
    airflow.end(run, "failed")
    await watch.poll()
    assert statuses(watch, "a", "b", "c") == ["failed", "not_started", "not_started"]
    airflow.clear(run, "a")
    await watch.poll()
    assert "failed" not in statuses(watch, "a", "b", "c")
    airflow.attempt(run, "a", "success")
    airflow.end(run, "failed")
    await watch.poll()
    assert statuses(watch, "a", "b", "c") == ["succeeded", "failed", "not_started"]
    assert "until it is cleared" in watch.latest("d.b").attempts[-1].message
    airflow.clear(run, "b")
    airflow.attempt(run, "b", "success")
    await watch.poll()
    assert (statuses(watch, "b"), watch.outcomes("d.b")) == (["succeeded"], ["failed", "succeeded"])


async def test_a_cleared_instances_old_times_are_not_a_new_attempt(airflow, watch, run):
    airflow.attempt(run, "a", "success")
    await watch.poll()
    airflow.clear(run, "a")
    for state, tries in ((None, 1), ("scheduled", 2), ("queued", 2)):
        airflow.set(run, "a", state, try_number=tries, queued_when=iso(airflow.now + 1))
        await watch.poll()
        assert statuses(watch, "a") == ["waiting_resources"]
    airflow.set(run, "a", "failed", end_date=iso(airflow.now + 9))  # no worker ever took it
    await watch.poll()
    assert [(a.id, a.started_at is None) for a in watch.latest("d.a").attempts] == [("1", False), ("2", True)]


async def test_a_sensor_that_is_rescheduled_keeps_one_attempt_and_its_first_start(airflow, watch, run):
    first = airflow.start(run, "a")["start_date"]
    for _ in range(3):
        await watch.poll()
        airflow.finish(run, "a", "up_for_reschedule")
        await watch.poll()
        airflow.set(run, "a", "running", queued_when=iso(airflow.now), start_date=iso(airflow.now + 1), end_date=None)
    await watch.poll()
    assert [(iso(a.started_at), a.ended_at) for a in watch.latest("d.a").attempts] == [(first, None)]


@pytest.mark.parametrize("seed", range(6))
async def test_however_rarely_it_polls_or_restarts_every_try_is_told_once(airflow, watch, run, seed):
    chance, expected = random.Random(seed), []

    async def maybe_poll():
        if chance.random() < 0.35:
            await (watch.open() if chance.random() < 0.3 else watch.poll())

    for round_number in range(3):
        retries, end = chance.randrange(3), chance.choice(["success", "failed"])
        allowed = len(expected) + retries
        for state in [*["up_for_retry"] * retries, end]:
            airflow.start(run, "a", max_tries=allowed)
            await maybe_poll()
            airflow.finish(run, "a", state, error=f"try {len(expected) + 1}")
            outcome = {"up_for_retry": "retrying", "success": "succeeded"}.get(state, state)
            expected.append((outcome, "" if state == "success" else f"OSError: try {len(expected) + 1}"))
            await maybe_poll()
        if round_number < 2:
            airflow.clear(run, "a")
            await maybe_poll()
    await watch.poll()
    assert [(str(a.outcome), a.message) for a in watch.latest("d.a").attempts] == expected
    assert statuses(watch, "a") == [expected[-1][0]]


async def test_a_try_that_was_cleared_while_it_ran_did_not_fail(airflow, watch, run):
    airflow.start(run, "a")
    await watch.poll()
    airflow.clear(run, "a")
    airflow.logs[*run, "a", -1, 1] = airflow.log("Received SIGTERM")
    airflow.start(run, "a")
    await watch.poll()
    assert watch.outcomes("d.a") == ["frozen", None]


async def test_a_retry_that_a_clear_brought_about_is_no_failure(airflow, watch, run):
    airflow.attempt(run, "a", "up_for_retry", error="State of this instance has been externally set to restarting.")
    await watch.poll()
    airflow.now += 61
    await watch.poll()
    assert watch.outcomes("d.a") == ["frozen"]


async def test_rerunning_last_weeks_failure_does_not_tell_it_again(airflow, watch):
    airflow.dag("d", "a")
    airflow.attempt(run := airflow.run("d"), "a", "failed")
    airflow.end(run, "failed")
    airflow.now += 7 * DAY
    await watch.open()
    airflow.clear(run, "a")
    airflow.start(run, "a")
    await watch.poll()
    assert watch.outcomes("d.a") == [None]


async def test_a_failure_marked_as_a_success_is_done_from_then_on(airflow, watch, run):
    airflow.attempt(run, "a", "failed")
    await watch.poll()
    airflow.set(run, "a", "success")
    await watch.poll()
    assert (statuses(watch, "a"), watch.outcomes("d.a")) == (["succeeded"], ["failed"])


async def test_a_mapped_tasks_placeholder_becomes_its_first_part_and_a_removed_part_goes(airflow, watch, run):
    for index in range(3):
        airflow.attempt(run, "a", "failed" if index == 2 else "success", index)
    await watch.poll()
    assert [record.key.part for record in watch.instances("d.a")] == [0, 1, 2]
    airflow.set(run, "a", "removed", 2)
    await watch.poll()
    assert statuses(watch, "a") == ["succeeded", "succeeded"]


@pytest.mark.parametrize("kind", ["operator_triggered", "manual"])
async def test_a_run_that_another_dag_triggers_is_periodic_so_that_rules_watch_it(airflow, watch, run, kind):
    airflow.runs[airflow.run("d", DUE + 60, "manual")] |= {"run_type": kind, "triggered_by": "operator"}
    await watch.poll()
    assert [record.key.type for record in watch.instances("d.a")] == [InstanceType.PERIODIC] * 2


async def test_a_run_is_scheduled_when_it_is_due_and_keeps_its_type_under_a_backfill(airflow, watch, run):
    airflow.run("d", DUE + 60.25, "manual")
    airflow.runs[airflow.run("d", DUE - DAY)]["run_type"] = "backfill"
    await watch.poll()
    assert [(record.key.scheduled_at, record.key.type) for record in watch.instances("d.a")] == [
        (DUE - DAY, InstanceType.PERIODIC),
        (DUE, InstanceType.PERIODIC),
        (DUE + 60, InstanceType.MANUAL),
    ]


@pytest.mark.parametrize("restart", [False, True])
async def test_a_deleted_run_is_noticed(airflow, watch, run, restart):
    airflow.attempt(run, "a", "failed")
    airflow.end(run, "failed")
    await watch.poll()
    airflow.delete(run)
    airflow.now += 61
    await (watch.open() if restart else watch.poll())
    assert watch.instances() == []


async def test_a_run_that_is_deleted_and_made_again_starts_afresh(airflow, watch, run):
    airflow.attempt(run, "a", "failed")
    await watch.poll()
    airflow.delete(run)
    airflow.run("d")
    await watch.poll()
    await watch.poll()
    assert (statuses(watch, "a"), watch.outcomes("d.a")) == (["waiting_resources"], [])


async def test_a_change_stamped_by_a_slow_clock_is_found_by_the_sweep(airflow, watch, run):
    airflow.attempt(run, "a", "failed")
    airflow.rows[*run, "a", -1]["updated_at"] -= 3600
    airflow.now += 61
    await watch.poll()
    assert statuses(watch, "a") == ["failed"]


@pytest.mark.parametrize("seen_running", [True, False])
@pytest.mark.parametrize("state", ["running", "up_for_reschedule", "up_for_retry", "scheduled"])
@pytest.mark.parametrize("last", [False, True])
async def test_a_run_that_times_out_fails_the_task_that_it_was_at(airflow, watch, run, state, seen_running, last):
    airflow.attempt(run, "sense", "success")
    for task in "ab" if last else "a":
        airflow.attempt(run, task, "success")
    task = "c" if last else "b"
    if state == "scheduled":
        airflow.set(run, task, state, try_number=1)
    else:
        airflow.start(run, task) if state == "running" else airflow.attempt(run, task, state)
    if seen_running:
        await watch.poll()
    airflow.now += 600
    airflow.set(run, task, "skipped")
    if not last:
        airflow.set(run, "c", "skipped" if airflow.major == 3 else None)
    airflow.end(run, "failed")
    await watch.poll()
    assert statuses(watch, "b", "c") == (["succeeded", "failed"] if last else ["failed", "not_started"])
    assert watch.latest(f"d.{task}").attempts[-1].message == REASON


async def test_tasks_of_a_run_that_is_marked_failed_are_not_done(airflow, watch, run):
    airflow.attempt(run, "a", "failed")
    for task in ("b", "c", "sense"):
        airflow.set(run, task, "skipped", start_date=iso(airflow.now), end_date=iso(airflow.now))
    airflow.end(run, "failed")
    await watch.poll()
    assert statuses(watch, "a", "b", "c", "sense") == ["failed", "not_started", "not_started", "failed"]


@pytest.mark.parametrize("other", ["failed", "success"])
async def test_a_branch_not_taken_stays_skipped_in_a_run_that_fails(airflow, watch, run, other):
    airflow.attempt(run, "sense", "failed")
    airflow.attempt(run, "a", "success")
    for task in "bc":
        airflow.set(run, task, "skipped", start_date=iso(airflow.now), end_date=iso(airflow.now))
    airflow.end(run, "failed")
    airflow.set(run, "sense", other)  # marking the last task leaves the run failed
    await watch.poll()
    assert statuses(watch, *"abc") == ["succeeded", "skipped", "skipped"]


async def test_what_holds_a_scheduled_task_back_is_named(airflow, watch, run):
    async def held():
        await watch.poll()
        return watch.latest("d.a", 1).status, watch.latest("d.a", 1).note

    airflow.start(run, "a", 0)
    airflow.set(run, "a", "scheduled", 1, try_number=1)
    assert await held() == (Status.WAITING_RESOURCES, "scheduled, and waiting for the executor to take it")
    airflow.pools["default_pool"] = 1
    assert await held() == (Status.WAITING_RESOURCES, 'pool "default_pool" has too few free slots')
    assert watch.snapshot.usage["default_pool"].percent == 100
    airflow.dags["d"]["has_task_concurrency_limits"] = True
    airflow.obstacles = [{"name": "Task Concurrency", "reason": "The max task concurrency has been reached."}]
    assert await held() == (Status.THROTTLED, "the task is at max_active_tis_per_dag or max_active_tis_per_dagrun")
    airflow.dags["d"]["max_active_tasks"] = 1
    assert await held() == (Status.THROTTLED, "its DAG is at max_active_tasks (1)")


async def test_a_run_beyond_max_active_runs_is_throttled(airflow, watch, run):
    airflow.dags["d"]["max_active_runs"] = 1
    airflow.run("d", DUE + 60, "manual", "queued")
    await watch.poll()
    assert watch.latest("d.a").note == "its DAG is at max_active_runs (1)"
    assert statuses(watch, "a", "b")[1::2] == ["throttled", "not_started"]


async def test_a_pool_that_is_deleted_or_unlimited_is_no_longer_full(airflow, watch, run):
    airflow.pools = {"default_pool": 1, "endless": -1}
    airflow.start(run, "a")
    await watch.poll()
    assert (await watch.poll()).samples == []
    airflow.pools["default_pool"] = -1
    await watch.poll()
    assert {group: sample.percent for group, sample in watch.snapshot.usage.items()} == {"default_pool": 0}


async def test_a_failure_comes_with_its_log(airflow, watch, run):
    airflow.attempt(run, "a", "failed", error="disk full")
    (report,) = (await watch.poll()).reports
    assert report.attempt.message == "OSError: disk full"


async def test_500_failures_do_not_wait_for_a_log_server_that_hangs(airflow, watch, run, monkeypatch):
    monkeypatch.setattr(source, "PATIENCE", 0.05)
    airflow.logs_flow.clear()
    for index in range(500):
        airflow.attempt(run, "a", "failed", index)
    await watch.poll()
    assert statuses(watch, "a") == ["failed"] * 500
    assert sum("/logs/" in path for path in airflow.requests) <= 4
    airflow.logs_flow.set()
    airflow.now += 60
    while not all(record.attempts[-1].message for record in watch.instances("d.a")):
        await watch.poll()
    assert statuses(watch, "a") == ["failed"] * 500


async def test_a_new_failures_log_goes_ahead_of_a_backlog(airflow, watch, run, monkeypatch):
    monkeypatch.setattr(source, "PATIENCE", 0)
    airflow.logs_flow.clear()
    for index in range(50):
        airflow.attempt(run, "a", "failed", index)
    await watch.poll()
    airflow.attempt(run, "b", "failed")
    await watch.poll()
    airflow.logs_flow.set()
    while not watch.latest("d.b").attempts[-1].message:
        await watch.poll()
    assert any("/b/logs/" in path for path in [path for path in airflow.requests if "/logs/" in path][:12])


async def test_a_log_that_is_uploaded_late_is_fetched_again(airflow, watch, run):
    airflow.attempt(run, "a", "failed")
    logs, airflow.logs = airflow.logs, {}
    await watch.poll()
    assert statuses(watch, "a") == ["failed"]
    airflow.logs, airflow.now = logs, airflow.now + 11
    while not watch.latest("d.a").attempts[-1].message:
        await watch.poll()
    assert watch.outcomes("d.a") == ["failed"]


async def test_an_import_that_is_cut_short_goes_on_where_it_was(airflow, watch):
    await watch.open()
    whole = [past async for past in watch.source.history(30)]
    context = Context(watch.world.zone, watch.world.clock, history_cursor=whole[5].cursor)
    watch.source, first = watch.world.settings.open(context), watch.source
    await first.close()
    await watch.poll()
    progress = [past.progress async for past in watch.source.history(30)]
    assert whole[5].progress < progress[0] < progress[-1] == 1


async def test_history_brings_the_month_with_its_tries_and_progress(airflow, watch):
    airflow.dag("d", "a")
    now = airflow.now
    for days in range(40, 0, -1):
        airflow.now = DUE - days * DAY
        run = airflow.run("d", airflow.now)
        airflow.attempt(run, "a", "up_for_retry", max_tries=1)
        airflow.attempt(run, "a", "success")
        airflow.set(run, "since_deleted", "failed")
        airflow.end(run, "success")
    airflow.now = now
    await watch.open()
    assert len(watch.instances()) == 1
    progress = []
    async for past in watch.source.history(30):
        progress.append(past.progress)
        await watch.submit(past.changes)
    assert progress == sorted(progress) and progress[-1] == 1
    assert len(watch.instances()) == (29 if airflow.major == 3 else 28)  # Airflow 2 dates a run a day earlier
    assert {tuple(str(a.outcome) for a in r.attempts) for r in watch.instances()} == {("retrying", "succeeded")}
