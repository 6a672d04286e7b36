from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from aiohttp import web
from hypothesis import example, given, settings
from hypothesis import strategies as st

from monitor.sources.airflow import schedules
from monitor.sources.airflow.rows import Dag
from monitor.sources.airflow.sensors import Passage, infer_lag
from rules.calendar import next_time
from rules.model import DAY, HOUR, Edge
from tests.monitor.sources.airflow.stand_in import MIDNIGHT, iso

DUE = MIDNIGHT + 2 * HOUR
SENSOR = {"template_fields": ["external_dag_id", "external_task_ids"]}


def planned(watch, node, count=3):
    schedule, times = watch.nodes()[node].schedule, [0]
    while schedule and len(times) <= count and (moment := next_time(schedule, times[-1], ZoneInfo("UTC"))):
        times.append(moment)
    return times[1:]


def break_file(airflow, dag):
    airflow.dags[dag] |= {"is_stale": True, "has_import_errors": True}
    airflow.errors.append({"filename": f"/dags/{dag}.py", "stack_trace": "SyntaxError: oops\n"})
    return airflow.tasks.pop(dag)


async def later(airflow, watch, seconds):
    airflow.now += seconds
    return await watch.poll()


async def test_a_task_is_a_node_with_all_that_selects_it(airflow, watch):
    task = {"owner": "ana", "pool": "etl", "priority_weight": 7.0, "trigger_rule": "all_done", "depends_on_past": True}
    airflow.dag("my.dag", "a>group.b", tasks={"group.b": task}, tags=[{"name": "z"}, {"name": "finance"}])
    await watch.open()
    node = watch.nodes()["my.dag.group.b"]
    assert (node.workflow, node.owner, node.tags, node.resource_group) == ("my.dag", "ana", ("finance", "z"), "etl")
    assert (node.priority, node.runs_after_failure, watch.nodes()["my.dag.a"].runs_after_failure) == (7, True, False)
    assert node.log_url.startswith(f"{airflow.url}/dags/my.dag/") and "{run}" in node.log_url
    assert watch.all_edges() == {Edge("my.dag.a", node.name), Edge(node.name, node.name, offset=-1)}


async def test_the_trigger_rules_that_run_after_a_failure_are_known(airflow, watch):
    tolerant = {"all_done", "all_done_min_one_success", "all_failed", "always", "none_skipped", "one_failed"}
    rules = {*tolerant, "all_success", "all_skipped", "none_failed", "none_failed_min_one_success"}
    airflow.dag("d", *rules, tasks={rule: {"trigger_rule": rule} for rule in rules})
    await watch.open()
    assert {name[2:] for name, node in watch.nodes().items() if node.runs_after_failure} == tolerant


@pytest.mark.parametrize(
    ("summary", "hours"),
    [
        ("0 2 * * *", [26, 50, 74]),
        ("@daily", [24, 48, 72]),
        ("0 10 * * *", [26, 50, 74]),  # in a zone that Airflow does not give
        ("0 8 * * *", [26.5, 50.5, 74.5]),
        ("0 7 * * 3", [47, 215, 383]),  # its Wednesday starts on UTC's Tuesday
        ("Asset or 0 2 * * *", [26, 50, 74]),
        ("6:00:00", [3.25, 9.25, 15.25]),
        ("2 days, 1:00:00", [5, 54, 103]),
        ("0 1 * * *, 30 7 * * *", [7.5]),
        ("after each workday", [31]),
    ],
)
async def test_a_schedule_plans_the_times_at_which_runs_are_due(airflow, watch, summary, hours):
    times = [MIDNIGHT + hour * HOUR for hour in hours]
    airflow.dag("d", "a", summary=summary, next_due=times[0])
    await watch.open()
    assert planned(watch, "d.a") == times
    assert not (await watch.poll()).nodes
    before = watch.nodes()
    await watch.open()
    assert watch.nodes() == before


@pytest.mark.parametrize(("summary", "due"), [("@once", DUE), ("@continuous", DUE), ("Asset", None), ("@daily", None)])
async def test_a_dag_with_no_timed_run_ahead_plans_nothing(airflow, watch, summary, due):
    airflow.dag("d", "a", summary=summary, next_due=due)
    await watch.open()
    assert planned(watch, "d.a") == []


@settings(max_examples=40)
@given(
    st.lists(st.text("0123*/,-L#?", min_size=1, max_size=3), min_size=4, max_size=6).map(" ".join)
    | st.integers(0, 400 * DAY).map(lambda seconds: str(timedelta(seconds=seconds)))
    | st.text()
)
@example("0:00:00")
@example("0 2 31 2 *")
def test_whatever_the_timetable_is_called_its_next_run_is_planned_first(summary):
    dag = Dag(dag_id="d", timetable_summary=summary, next_dagrun_run_after=datetime.fromisoformat(iso(DUE)))
    schedule = schedules.fit(dag, ZoneInfo("UTC"))
    assert (next_time(schedule, 0, ZoneInfo("UTC")), schedules.still_holds(schedule, dag)) == (DUE, True)


async def test_past_runs_settle_a_zone_that_the_next_run_leaves_open(airflow, watch):
    airflow.dag("d", "a", summary="0 9-11 * * *", next_due=MIDNIGHT + 10 * HOUR)  # 09:00 an hour behind UTC
    for hour in (10, 11, 12):
        airflow.run("d", MIDNIGHT - DAY + hour * HOUR, state="success")
    await watch.open()
    assert planned(watch, "d.a") == [MIDNIGHT + hour * HOUR for hour in (10, 11, 12)]


async def test_plans_follow_airflow_through_a_change_of_the_clocks(airflow, watch):
    # Airflow runs a skipped 02:30 at 03:30, where cron would at 03:00.
    times = [datetime.fromisoformat(f"2027-03-{t}").timestamp() for t in ("13T07:30Z", "14T07:30Z", "15T06:30Z")]
    for due in times:
        airflow.dag("d", "a", summary="30 2 * * *", next_due=due, timezone="America/New_York")
        await (watch.poll() if watch.source else watch.open())
        assert planned(watch, "d.a", 1) == [due]


@pytest.mark.parametrize(("logical", "days"), [(DUE + DAY, [2, 3]), (DUE, [3, 4])])
async def test_a_tasks_dates_bound_its_logical_dates(airflow, watch, logical, days):
    dates = {"start_date": iso(DUE + 2 * DAY - HOUR), "end_date": iso(DUE + 3 * DAY + HOUR)}
    airflow.dag("d", "a", tasks={"a": dates}, next_dagrun=iso(logical))
    await watch.open()
    assert planned(watch, "d.a") == [DUE + day * DAY for day in days]


async def test_the_runs_that_fell_into_a_pause_are_not_planned_afterwards(airflow, watch):
    airflow.dag("d", "a", summary="0 * * * *", next_due=DUE, is_paused=True)
    await watch.open()
    airflow.dag("d", "a", summary="0 * * * *", next_due=DUE + 9 * HOUR)
    await watch.poll()
    assert planned(watch, "d.a", 1) == [DUE + 9 * HOUR]


async def test_an_asset_joins_its_producer_to_the_first_tasks_of_its_consumers(airflow, watch):
    airflow.dag("source", "make")
    airflow.dag("report", "first>second", summary="Asset", next_due=None)
    airflow.dag("timed", "first", summary="Asset or 0 2 * * *")
    consumers = {"scheduled_dags" if airflow.major == 3 else "consuming_dags": [{"dag_id": d} for d in airflow.dags]}
    airflow.assets = [{"id": 1, "producing_tasks": [{"dag_id": "source", "task_id": "make"}], **consumers}]
    await watch.open()
    assert watch.all_edges() == {
        Edge("source.make", "report.first", lag=0),
        Edge("source.make", "source.make", offset=-1),
        Edge("report.first", "report.second"),
    }
    old, _ = airflow.run("source", DUE - DAY), airflow.run("source")
    run = airflow.run("report", DUE + 60, "asset_triggered" if airflow.major == 3 else "dataset_triggered")
    airflow.events[run] = [{"source_dag_id": "source", "source_run_id": old[1], "source_task_id": "make"}, {}]
    await watch.poll()
    assert watch.latest("report.first").upstream == (watch.instances("source.make")[0].key,)


@pytest.mark.parametrize(
    ("fields", "upstream"),
    [
        ({"external_task_id": "a"}, {"up.a"}),
        ({"external_task_ids": ["a", "g.b"]}, {"up.a", "up.g.b"}),
        ({"external_task_group_id": "g"}, {"up.g.c"}),
        ({}, {"up.z"}),
        ({"external_dag_id": "misspelt"}, {"misspelt"}),
    ],
)
async def test_a_sensors_edge_appears_once_it_has_run_and_survives_a_restart(airflow, watch, fields, upstream):
    airflow.dag("up", "a>g.b>g.c>z")
    airflow.dag("down", "wait", tasks={"wait": SENSOR})
    await watch.open()
    run = airflow.run("down")
    airflow.start(run, "wait", rendered_fields={"external_dag_id": "up"} | fields)
    await watch.poll()
    expected = {Edge(node, "down.wait", lag=0) for node in upstream}
    assert {edge for edge in watch.all_edges() if edge.downstream == "down.wait"} == expected
    airflow.delete(run)
    await watch.open()
    assert {edge for edge in watch.all_edges() if edge.downstream == "down.wait"} == expected


async def test_a_sensors_delta_is_learned_from_its_past_runs(airflow, watch):
    airflow.dag("up", "a")
    airflow.dag("down", "wait", tasks={"wait": SENSOR})
    for days in range(9, 4, -1):
        airflow.now = DUE - days * DAY
        up, down = airflow.run("up", airflow.now), airflow.run("down", airflow.now)
        airflow.attempt(down, "wait", "success", rendered_fields={"external_dag_id": "up", "external_task_id": "a"})
        airflow.attempt(up, "a", "success")
    await watch.open()
    assert watch.all_edges() == {Edge("up.a", "down.wait", lag=DAY)}


@pytest.mark.parametrize(
    ("upstream_due", "passes_after", "lag"),
    [
        (-1, [2] * 5, 0),
        (-1, [2, 2, 0.1, 2, 2], 0),  # once marked by hand
        (-1, [0.1] * 5, 25),
        (3, [5.1] * 5, -3),
        (3, [0.1, 0.1, 5.1, 0.1, 0.1], 0),  # once late itself
    ],
)
def test_a_lag_is_inferred_only_from_repeated_evidence(upstream_due, passes_after, lag):
    upstream = [Passage(due := day * DAY + upstream_due * HOUR, due, due + 2 * HOUR) for day in range(-1, 5)]
    sensor = [Passage(day * DAY, day * DAY, day * DAY + hours * HOUR) for day, hours in enumerate(passes_after)]
    assert infer_lag(sensor, upstream) == lag * HOUR


@pytest.mark.parametrize("while_down", [False, True])
async def test_a_broken_file_keeps_its_last_good_graph_across_a_restart(airflow, watch, while_down):
    airflow.dag("d", "a>b")
    await watch.open()
    graph, tasks = (watch.nodes(), watch.all_edges()), break_file(airflow, "d")
    if not while_down:
        assert (await watch.poll()).broken == {"d": "SyntaxError: oops"}
    await watch.open()
    await later(airflow, watch, 3600)
    assert (await later(airflow, watch, 3600)).broken == {"d": "SyntaxError: oops"}
    assert (watch.nodes(), watch.all_edges()) == graph
    airflow.dags["d"] |= {"is_stale": False, "has_import_errors": False}
    airflow.tasks["d"], airflow.errors = tasks, []
    assert (await watch.poll()).broken == {}


async def test_a_file_that_never_loaded_is_named_itself_and_revives_no_old_dag(airflow, watch):
    airflow.dag("d", "a")
    airflow.dag("old", "a", fileloc="/dags/d.py", is_stale=True, last_parsed_time=iso(DUE - 99 * DAY))
    airflow.tasks["d"] = break_file(airflow, "d")
    airflow.errors.append({"filename": "/dags/new.py", "stack_trace": "ImportError"})
    assert (await watch.open()).broken == {"d": "SyntaxError: oops", "/dags/new.py": "ImportError"}
    assert set(watch.nodes()) == {"d.a"}


@pytest.mark.parametrize("how", [{"is_stale": True}, {"is_active": False, "has_import_errors": True}, None])
async def test_a_deleted_dag_goes_but_not_for_a_moments_absence(airflow, watch, how):
    airflow.dag("d", "a")
    airflow.run("d")
    await watch.open()
    airflow.dags["d"].update(how) if how else airflow.dags.pop("d")
    await watch.poll()
    assert set(watch.nodes()) == {"d.a"}
    await later(airflow, watch, 61)
    await later(airflow, watch, 61)
    assert (watch.nodes(), watch.instances()) == ({}, [])


async def test_one_dag_that_cannot_be_read_stops_nothing_else_and_is_told(airflow, watch):
    async def interfere(request):
        return web.Response(status=500) if request.path.endswith("/bad/tasks") else None

    airflow.dag("bad", "a")
    airflow.dag("good", "a")
    airflow.attempt(airflow.run("bad"), "a", "failed")
    airflow.interfere = interfere
    assert (await watch.open()).broken == {}
    assert (set(watch.nodes()), watch.instances()) == ({"good.a"}, [])
    assert "HTTP 500" in (await later(airflow, watch, 121)).broken["bad"]
    airflow.interfere = None
    assert (await later(airflow, watch, 11)).broken == {}
    assert watch.statuses("bad.a") == ["failed"]


async def test_a_new_run_shows_at_once_that_tasks_came_or_went(airflow, watch):
    airflow.dag("d", "a>b", next_due=DUE)
    await watch.open()
    airflow.dag("d", "a>c")
    airflow.attempt(airflow.run("d"), "c", "failed")
    await watch.poll()
    assert (watch.edges(), watch.statuses("d.c")) == ({("d.a", "d.c")}, ["failed"])


@pytest.mark.parametrize("airflow", [(3, True)], indirect=True)
async def test_a_large_airflow_costs_few_requests_a_poll_yet_every_change_is_found(airflow, watch):
    for number in range(210):
        airflow.dag(f"dag{number:03}", "a")
    await watch.open()
    airflow.tasks["dag209"][0]["owner"] = "bo"
    airflow.now += 300
    for _ in range(42):
        airflow.requests.clear()
        await later(airflow, watch, 1)
        assert len(airflow.requests) <= 20
    assert watch.nodes()["dag209.a"].owner == "bo"
    airflow.dags["dag205"]["is_paused"] = True
    assert [node.paused for node in (await watch.poll()).nodes] == [True]
    airflow.requests.clear()
    await watch.open()
    assert len(airflow.requests) < 30, "a restart starts from the stored graph"
