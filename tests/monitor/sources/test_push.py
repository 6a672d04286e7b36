import asyncio
import gzip
import io
import json
from itertools import permutations
from random import Random
from uuid import uuid4

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openlineage.client import OpenLineageClient
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState
from openlineage.client.facet_v2 import error_message_run, nominal_time_run, ownership_job
from openlineage.client.serde import Serde
from pydantic import ValidationError

from monitor.sources.base import Context, SourceError, SourceRejectedError
from monitor.sources.push import source as push
from monitor.sources.push.batch import read_batch
from rules.model import DAY, HOUR, Attempt, InstanceKey, InstanceType, Node, Status
from tests.support.source_contract import SECRET, Watcher
from tests.support.sources import MIDNIGHT, PushWorld, iso

ONE = MIDNIGHT + HOUR
FAILURE = {"node": "load", "started_at": ONE, "ended_at": ONE + 60, "status": "failed"}
LINEAGE = "/api/v1/lineage"


def state(watcher):
    return {record.key: (record.status, record.attempts) for record in watcher.instances()}


def event(kind, at, run_id, job="load", facets=None, **datasets):
    return RunEvent(eventType=kind, eventTime=iso(at), run=Run(run_id, facets or {}), job=Job("dbt", job), **datasets)


async def emit(world, item):
    assert (await world.post(path=LINEAGE, data=Serde.to_json(item)))[0] == 200


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"token": "short"}, "at least 16"),
        ({"nodes": [{"name": "a", "schedule": "daily"}]}, "is not a schedule"),
        ({"nodes": [{"name": "a"}, {"name": "a"}]}, "declared twice"),
    ],
)
def test_wrong_settings_are_refused(given, cause):
    with pytest.raises(ValidationError, match=cause):
        PushWorld(**given)


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", f"Basic {SECRET}", f"Bearer {SECRET}é"])
async def test_a_push_without_the_token_is_refused(world, watcher, header):
    assert (await world.post({"attempts": [FAILURE]}, headers={"Authorization": header}))[0] == 401
    assert not watcher.instances()


@pytest.mark.parametrize("status", ["upstream_failed", "queued"])
async def test_a_task_that_only_waits_has_no_attempt_whatever_its_times(world, watcher, status):
    assert (await world.post({"attempts": [{**FAILURE, "scheduled_at": ONE, "status": status}]}))[0] == 200
    assert state(watcher)[InstanceKey("load", ONE)][1] == ()


async def test_a_batch_holds_nodes_edges_attempts_and_samples(world, watcher):
    attempt = {**FAILURE, "scheduled_at": "2027-03-01 09:00+08", "run": 7, "instance_type": "backfill", "map_index": 2}
    assert await world.post(
        {
            "nodes": [{"node": "load", "tags": ["core", "daily"], "priority": 3}, {"node": "extract", "owner": "bo"}],
            "edges": [{"upstream": "extract", "downstream": "load"}],
            "attempts": [{**attempt, "attempt": 1, "message": "disk\0 full"}],
            "samples": [{"at": ONE, "resource_group": "etl", "used": 3, "capacity": 4}],
        }
    ) == (200, {"nodes": 2, "edges": 1, "samples": 1, "attempts": 1})
    key = InstanceKey("load", ONE, "7", InstanceType.BACKFILL, 2)
    assert state(watcher) == {key: (Status.FAILED, (Attempt("1", None, ONE, ONE + 60, Status.FAILED, "disk full"),))}
    assert watcher.nodes()["load"] == Node("load", tags=("core", "daily"), priority=3)
    assert watcher.nodes()["extract"].owner == "ana", "the config's word stands"
    assert (watcher.edges(), watcher.snapshot.usage["etl"].used) == ({("extract", "load")}, 3)
    await world.post({"nodes": [{"node": "other"}], "whole_graph": True})
    assert (set(watcher.nodes()), watcher.edges()) == ({"extract", "other"}, set())


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"attempts": [FAILURE, {**FAILURE, "status": "faild"}]}, 'attempts[1]: status "faild"'),
        ({"attempts": [FAILURE, {**FAILURE, "ended_at": ONE - 1}]}, "attempts[1]: ended_at is before"),
        ({"attempts": [{**FAILURE, "started_at": ONE * 1000}]}, "is not a time"),
        ({"attempts": [{**FAILURE, "status": None}]}, "does not say how it ended"),
        ({"attempts": [{**FAILURE, "ended_at": None}]}, '"failed" needs an ended_at'),
        ({"attempts": [{"node": "a", "status": "failed"}]}, "needs a scheduled_at or a started_at"),
        ({"attempts": [{**FAILURE, "node": "a\0"}]}, "NUL"),
        ({"attempts": [{**FAILURE, "state": "x"}]}, "unknown field `state`"),
        ({"attempts": [FAILURE], "nodes": [{"node": "a", "ower": "x"}]}, 'did you mean "owner"'),
        ({"edges": [{"upstream": "a"}]}, "edges[0]: downstream is empty"),
        ({"whole_graph": True}, "would remove every node"),
        ([FAILURE], "Expected `object`"),
    ],
)
async def test_a_wrong_batch_is_refused_whole_with_the_cause(world, watcher, body, cause):
    status, answer = await world.post(body)
    assert (status, watcher.instances()) == (400, [])
    assert cause in answer["error"]


JSON = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=3)
FIELDS = [
    "node",
    "scheduled_at",
    "started_at",
    "ended_at",
    "status",
    "run",
    "map_index",
    "schedule",
    "priority",
    "tags",
]


@settings(max_examples=300)
@given(st.sampled_from(["attempts", "nodes"]), st.dictionaries(st.sampled_from(FIELDS), JSON, max_size=2))
def test_any_batch_is_read_or_refused(table, damage):
    row = {**(FAILURE if table == "attempts" else {"node": "a"}), **damage}
    try:
        changes = read_batch(json.dumps({table: [row]}).encode(), "jobs", PushWorld.zone, {}, {})
        assert len(changes.nodes or changes.columns) == 1
    except SourceRejectedError as error:
        assert str(error)


async def test_a_body_past_the_limit_is_refused_however_it_is_packed(world, watcher, monkeypatch):
    monkeypatch.setattr(push, "LARGEST_BODY", 10_000)
    small, large = (json.dumps({"attempts": [FAILURE] * count}).encode() for count in (2, 200))
    zipped = {"Content-Encoding": "gzip"}
    assert (await world.post(data=io.BytesIO(large)))[0] == 413
    assert (await world.post(data=gzip.compress(large), headers=zipped))[0] == 413
    assert not watcher.instances()
    assert (await world.post(data=b"\xef\xbb\xbf" + small))[0] == 200
    assert (await world.post(data=gzip.compress(small), headers=zipped))[0] == 200


@pytest.mark.parametrize(
    "body", [b"", b'{"attempts": [{"node": "\xff"}]}', b'{"attempts": [{"node": "a"', b"[" * 100_000], ids=range(4)
)
@pytest.mark.parametrize("path", ["", LINEAGE])
async def test_a_body_that_is_no_json_is_refused(world, watcher, body, path):
    assert (await world.post(path=path, data=body))[0] == 400


async def test_a_push_that_is_not_committed_is_not_answered_as_taken(world):
    async def submit(changes):
        raise SourceError("the database is away")

    await world.attach(world.settings.open(Context(world.zone, world.clock, submit=submit)))
    assert await world.post({"attempts": [FAILURE]}) == (503, {"error": "the database is away"})


@pytest.mark.parametrize(("began", "scheduled"), [(ONE + 2, ONE), (ONE - 5, ONE), (ONE - 600, ONE - DAY)])
async def test_a_declared_job_that_names_no_time_takes_its_schedules_latest(world, watcher, began, scheduled):
    await world.post({"attempts": [{"node": "extract", "started_at": began}, {"node": "load", "started_at": began}]})
    assert list(state(watcher)) == [InstanceKey("extract", scheduled), InstanceKey("load", began)]


async def test_a_pushed_node_keeps_its_schedule_and_owner_through_a_restart_and_an_event(world, watcher):
    await world.post({"nodes": [{"node": "dbt.load", "schedule": "0 1 * * *", "owner": "bo"}]})
    await watcher.open()
    await emit(world, event(RunState.START, ONE + 40, str(uuid4())))
    assert (list(state(watcher)), watcher.nodes()["dbt.load"].owner) == ([InstanceKey("dbt.load", ONE)], "bo")


async def test_a_node_that_leaves_the_config_is_no_longer_expected(world, watcher):
    await world.fail()
    world.settings = PushWorld(nodes=[]).settings
    await watcher.open()
    assert (watcher.nodes()["extract"].schedule, watcher.statuses("extract")) == (None, ["failed"])


@pytest.mark.parametrize("seed", range(10))
async def test_repeated_and_reordered_attempts_give_the_same_state(world, watcher, seed):
    told = []
    for start, status in [(ONE, "retrying"), (ONE + 100, "failed"), (ONE + 200, "succeeded")]:
        queued = {"node": "load", "scheduled_at": ONE, "queued_at": start}
        told += [queued, {**queued, "started_at": start + 5}]
        told += [{**queued, "started_at": start + 5, "ended_at": start + 50, "status": status}]
    for attempt in Random(seed).sample(told * 2, 18):
        await world.post({"attempts": [attempt]})
    (record,) = watcher.instances()
    assert [(a.started_at - ONE, str(a.outcome)) for a in record.attempts] == [
        (5, "retrying"),
        (105, "failed"),
        (205, "succeeded"),
    ]


@pytest.mark.parametrize("compression", [{}, {"compression": "gzip"}])
async def test_the_openlineage_client_reports_runs_owners_and_dependencies(world, watcher, compression, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    auth = {"type": "api_key", "apiKey": SECRET}
    client = OpenLineageClient(
        config={"transport": {"type": "http", "url": f"{world.url}/", "auth": auth, **compression}}
    )
    first, second = str(uuid4()), str(uuid4())
    nominal = {"nominalTime": nominal_time_run.NominalTimeRunFacet(iso(MIDNIGHT))}
    error = {"errorMessage": error_message_run.ErrorMessageRunFacet("no such column", "SQL")}
    start = event(RunState.START, ONE, first, "orders", nominal, outputs=[OutputDataset("postgres://db", "orders")])
    start.job.facets = {"ownership": ownership_job.OwnershipJobFacet([ownership_job.Owner("user:ana")])}
    for item in [
        start,
        event(RunState.FAIL, ONE + 60, first, "orders", error),
        event(RunState.START, ONE + 90, second, "report", inputs=[InputDataset("postgres://db", "orders")]),
    ]:
        await asyncio.to_thread(client.emit, item)
    failure = Attempt(first, None, ONE, ONE + 60, Status.FAILED, "no such column")
    assert state(watcher) == {
        InstanceKey("dbt.orders", MIDNIGHT): (Status.FAILED, (failure,)),
        InstanceKey("dbt.report", ONE + 90): (Status.RUNNING, (Attempt(second, None, ONE + 90),)),
    }
    assert watcher.nodes()["dbt.orders"] == Node("dbt.orders", workspace="dbt", owner="ana")
    assert watcher.edges() == {("dbt.orders", "dbt.report")}


@pytest.mark.parametrize("has_nominal_time", [True, False])
@pytest.mark.parametrize("restarts", [True, False])
async def test_a_runs_events_give_the_same_state_in_any_order(world, has_nominal_time, restarts):
    run_id = str(uuid4())
    facets = {"nominalTime": nominal_time_run.NominalTimeRunFacet(iso(MIDNIGHT))} if has_nominal_time else {}
    events = [
        event(RunState.START, ONE, run_id, facets=facets),
        event(RunState.RUNNING, ONE + 30, run_id),
        event(RunState.COMPLETE, ONE + 60, run_id),
    ]
    key = InstanceKey("dbt.load", MIDNIGHT if has_nominal_time else ONE)
    for order in permutations(events):
        watcher = Watcher(world)
        await watcher.open()
        for item in order * 2:
            await emit(world, item)
            if restarts:
                await watcher.open()
        assert state(watcher) == {key: (Status.SUCCEEDED, (Attempt(run_id, None, ONE, ONE + 60, Status.SUCCEEDED),))}


async def test_what_is_no_event_or_goes_to_no_known_path_is_refused(world, watcher):
    assert (await world.post({"job": 3}, LINEAGE))[0] == 400
    assert (await world.post({}, "/api/v2/lineage"))[0] == 404
