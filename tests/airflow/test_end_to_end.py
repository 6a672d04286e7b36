"""A real Airflow, the real daemon and a webhook. The scenarios in dags/ run side by side, in one night's story."""

import time
from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from monitor.diagnosis_view import diagnose_node
from monitor.sources.base import MovedOnError, Target
from rules.calendar import next_time
from rules.model import Attempt, Edge
from tests.airflow.server import PASSWORD, until
from tests.support.daemon import Clock, ticks

pytestmark = [pytest.mark.airflow, pytest.mark.timeout(1800)]

CONFIG = """
timezone = "{zone}"

[[sources]]
name = "prod"
kind = "airflow"
url = "{url}"
username = "admin"
password = "{password}"
expected.consumer = "{due:%M %H} * * *"

[defaults]
max_alerts = 1
group_interval = "0"

[scans]
enabled = false

[[rules]]
name = "failures"
trigger = "error_after_reruns"

[[rules]]
name = "network"
trigger = "error"
keywords = ["Connection Reset"]

[[rules]]
name = "a sensor only waits"
trigger = "overtime"
after = "1s"
workflows = ["waiter"]
nodes = ["*.wait"]

[[baselines]]
name = "report"
nodes = ["pooled.report"]
committed = "23:00"
events = false
"""
SHEDDING = """
[[rules]]
name = "full"
trigger = "resource_usage"
resource_groups = ["narrow"]
above = 99

[[automations]]
name = "shed"
rule = "full"
action = "terminate"
mode = "enforce"
resource_groups = ["narrow"]
max_instances = 1
"""
SCENARIOS = "retry failure mapped producer consumer chained waiter pooled limited timeout abandoned deferred fragile"
CATCHING_UP = ("interval", "preset", "elsewhere")
FAILED = "error_after_reruns"


class Night:
    def __init__(self, airflow, site, receiver):
        self.airflow, self.site, self.receiver = airflow, site, receiver
        self.clock, self.expected, self.daemon = Clock(), Counter(), None

    def configure(self, more=""):
        airflow = self.airflow
        due = datetime.fromtimestamp(airflow.due, ZoneInfo(airflow.zone))
        self.site.write(CONFIG.format(zone=airflow.zone, url=airflow.url, password=PASSWORD, due=due) + more, "1s")

    async def records(self, node):
        """Its instances whose time has come, plans too."""

        def look(engine):
            snapshot = engine.snapshot
            rows = snapshot.instances.of_node(snapshot.graph.find(node))
            due = [row for row in rows if snapshot.instances.scheduled[row] <= time.time()]
            return sorted(((snapshot.record(row), str(snapshot.status(row))) for row in due), key=lambda r: r[0].key)

        return await self.daemon.read(look)

    async def latest(self, node, part=0):
        return [record for record, _ in await self.records(node) if record.key.part == part][-1]

    async def reach(self, statuses):
        found = {}

        async def are_there():
            for node in statuses:
                found[node] = " ".join(status for _, status in await self.records(node))
            return found == statuses

        await until(are_there, lambda: {n: (found[n], wanted) for n, wanted in statuses.items() if found[n] != wanted})

    async def diagnose(self, node):
        return await self.daemon.read(lambda engine: diagnose_node(engine, node))

    async def target(self, node, part=0):
        record = await self.latest(node, part)
        return Target(record.key, record.attempts[-1] if record.attempts else None)

    async def act(self, action, node, part=0):
        await self.daemon.sources["prod"].act(action, await self.target(node, part))

    async def polls(self, count=2):
        for _ in range(count):
            before = self.daemon.health.sources["prod"].read_at
            await until(lambda before=before: self.daemon.health.sources["prod"].read_at != before, "a poll")

    async def pass_time(self, seconds):
        """In steps too short for the source to count as down."""
        for _ in range(0, seconds, 35):
            self.clock.step(35)
            await self.polls()

    def told(self):
        told = Counter((m["state"], a["kind"], a["subject"]) for m in self.receiver.messages for a in m["alerts"])
        # A failure that is mended before a poll sees it is one notice rather than two messages.
        if told.pop(("notice", "error", "retry.flaky"), 0):
            told.update([("firing", "error", "retry.flaky"), ("resolved", "error", "retry.flaky")])
        return told

    async def expect(self, *alerts):
        """The webhook gets these, and nothing else."""
        self.expected.update(alerts)
        await until(lambda: self.told() >= self.expected, lambda: self.expected - self.told())
        await self.polls()
        await ticks(self.daemon, 1)
        assert self.told() == self.expected


async def test_a_night_on_a_real_airflow(airflow, site, receiver):
    night = Night(airflow, site, receiver)
    night.configure()
    async with site.daemon(night.clock) as night.daemon:
        await until(lambda: night.daemon.health.sources["prod"].imported == 1, "the first read")
        before = await night.daemon.read(lambda engine: {node.name: node for node in engine.snapshot.graph.nodes})
        assert (before["failure.extract"].tags, before["failure.extract"].priority) == (("finance",), 5)
        await airflow.unpause(*SCENARIOS.split(), *CATCHING_UP)
        await failures_page_and_nothing_else_does(night)
        await runs_are_due_when_they_were_planned(night, before)
        await what_waits_says_for_what(night)
        await an_automation_sheds_one_task_and_spares_the_rest(night)
        await people_act_on_instances(night)
        await a_sensor_and_an_asset_follow_their_producer(night)
        fragile = airflow.home / "dags/fragile.py"
        good = fragile.read_text()
        fragile.write_text(f"{good}import no_such_module\n")
        await night.expect(("firing", "workflow_broken", "fragile"))
        assert "no_such_module" in receiver.messages[-1]["text"]
    async with site.daemon(night.clock) as night.daemon:
        await night.expect()
        await night.reach({"fragile.first": "succeeded", "fragile.second": "succeeded"})
        fragile.write_text(good)
        await night.expect(("resolved", "workflow_broken", "fragile"))
        await a_stopped_scheduler_and_a_deleted_run_are_noticed(night)


async def failures_page_and_nothing_else_does(night):
    await night.reach(
        {
            "retry.flaky": "succeeded",
            "failure.extract": "failed",
            "failure.load": "not_started",
            "failure.cleanup": "succeeded",
            "mapped.shard": "succeeded failed",
            "mapped.nothing": "skipped",
            "timeout.endless": "failed",
            "timeout.after": "not_started",
            "deferred.wait": "running",
            "pooled.hog": "running running",
            "pooled.vital": "running",
        }
    )
    await night.airflow.unpause("starved")
    await night.expect(
        ("firing", "error", "retry.flaky"),
        ("resolved", "error", "retry.flaky"),
        *(("firing", FAILED, node) for node in ("failure.extract", "mapped.shard", "timeout.endless")),
    )
    assert [str(attempt.outcome) for attempt in (await night.latest("retry.flaky")).attempts] == [
        "retrying",
        "succeeded",
    ]

    async def message():
        return (await night.latest("failure.extract")).attempts[-1].message

    assert (await until(message, "the log")).endswith("working on extract\nRuntimeError: disk quota exceeded")
    blockers = (await night.diagnose("failure.publish")).blockers
    assert [(blocker.node, blocker.reason, blocker.owner) for blocker in blockers] == [
        ("failure.extract", "failed", "ana")
    ]


async def runs_are_due_when_they_were_planned(night, nodes):
    for name in ("retry.flaky", *(f"{dag}.tick" for dag in CATCHING_UP)):
        planned = [0]
        while (moment := next_time(nodes[name].schedule, planned[-1], ZoneInfo("UTC"))) <= time.time():
            planned.append(moment)
        # Instances that are too old to be watched leave the engine.
        recent = {moment for moment in planned if moment > time.time() - 47 * 3600}

        async def have_run(name=name, recent=recent):
            records = await night.records(name)
            return recent <= {record.key.scheduled_at for record, status in records if status == "succeeded"}

        await until(have_run, f"the planned runs of {name}")
        assert recent and {record.key.scheduled_at for record, _ in await night.records(name)} <= set(planned)


async def what_waits_says_for_what(night):
    await night.reach({"limited.second": "throttled", "waiter.wait": "not_started", "producer.orders": "running"})
    assert (await night.latest("limited.second")).note == "its DAG is at max_active_tasks (1)"
    for node in ("waiter.after", "consumer.report"):
        assert [blocker.node for blocker in (await night.diagnose(node)).blockers] == ["producer.orders"]

    async def is_held():
        return any('pool "narrow"' in record.note for record, _ in await night.records("starved.held"))

    await until(is_held, "the pool to hold a task")
    held = await night.diagnose("starved.held")
    assert held.reason == "resources"
    assert sorted(occupant.node for occupant in held.occupants) == ["pooled.hog", "pooled.hog", "pooled.vital"]
    await until(lambda: night.airflow.is_working("producer.orders"), "the producer's process")

    async def has_logged():
        return "working on orders" in await night.daemon.sources["prod"].log_tail(await night.target("producer.orders"))

    await until(has_logged, "a running task's log")


async def an_automation_sheds_one_task_and_spares_the_rest(night):
    airflow = night.airflow
    await night.act("pause", "starved.held")
    await night.reach({"starved.held": "frozen"})
    workers = [("pooled.hog", 0), ("pooled.hog", 1), ("pooled.vital", 0)]
    await until(lambda: all(airflow.is_working(*worker) for worker in workers), "the pool's processes")
    starts = [(await night.latest("pooled.hog", part)).attempts[-1].started_at for part in (0, 1)]
    newest = starts.index(max(starts))
    night.configure(SHEDDING)
    night.daemon.reload()
    await night.expect(
        ("firing", "resource_usage", "narrow"),
        ("notice", "automation", "narrow"),
        ("firing", FAILED, "pooled.hog"),
        ("resolved", "resource_usage", "narrow"),
    )
    night.configure()
    night.daemon.reload()
    await until(lambda: not night.daemon.config.automations, "the reload")
    await until(lambda: not airflow.is_working("pooled.hog", newest), "the process to die")
    assert airflow.is_working("pooled.hog", 1 - newest) and airflow.is_working("pooled.vital")
    finished = await night.latest("pooled.quick")
    with pytest.raises(MovedOnError):
        await night.daemon.sources["prod"].act("terminate", Target(finished.key, Attempt("1")))
    await night.polls()
    hogs = "running failed" if newest else "failed running"
    await night.reach({"pooled.hog": hogs, "pooled.vital": "running", "pooled.quick": "succeeded"})


async def people_act_on_instances(night):
    await night.act("resume", "starved.held")
    await night.act("rerun", "failure.extract")
    await night.act("rerun", "mapped.shard", 1)
    await night.act("mark-succeeded", "deferred.wait")
    abandoned = (await night.latest("abandoned.wait")).key.run
    await night.reach({"abandoned.wait": "running"})
    await night.airflow.call("PATCH", f"/dags/abandoned/dagRuns/{abandoned}", state="failed")
    await night.reach(
        {
            "starved.held": "succeeded",
            "failure.publish": "succeeded",
            "mapped.shard": "succeeded succeeded",
            "deferred.after": "succeeded",
            "abandoned.after": "not_started",
        }
    )
    assert [len((await night.latest("mapped.shard", part)).attempts) for part in (0, 1)] == [1, 2]
    await night.expect(
        *(("resolved", FAILED, node) for node in ("failure.extract", "mapped.shard")),
        *(("firing", FAILED, node) for node in ("abandoned.wait", "abandoned.unplaced")),
    )


async def a_sensor_and_an_asset_follow_their_producer(night):
    for gate in ("orders", "limited", "pooled"):
        night.airflow.open_gate(gate)
    await night.reach(
        dict.fromkeys(("waiter.after", "consumer.report", "limited.second", "pooled.report"), "succeeded")
    )
    assert (await night.latest("consumer.report")).upstream == ((await night.latest("producer.orders")).key,)
    await night.reach({"chained.tick": "succeeded"})
    assert str((await night.latest("chained.tick")).key.type) == {3: "periodic", 2: "manual"}[night.airflow.major]
    edges = await night.daemon.read(lambda engine: set(engine.snapshot.graph.edges["prod"]))
    assert {Edge("producer.orders", node, lag=0) for node in ("waiter.wait", "consumer.report")} <= edges


async def a_stopped_scheduler_and_a_deleted_run_are_noticed(night):
    airflow = night.airflow
    airflow.stop("scheduler")
    await until(
        lambda: night.daemon.read(lambda engine: engine.snapshot.source("prod").scheduler_dead_since), "its end"
    )
    await airflow.call("DELETE", f"/dags/timeout/dagRuns/{(await night.latest('timeout.endless')).key.run}")
    await night.pass_time(125)
    await night.expect(("firing", "scheduler_down", "prod"), ("resolved", FAILED, "timeout.endless"))
    airflow.start("scheduler", "--skip-serve-logs")
    await night.expect(("resolved", "scheduler_down", "prod"))
