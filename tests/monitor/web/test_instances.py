import csv
import io
import json
import re

from hypothesis import given
from hypothesis import strategies as st

from monitor.views.catalogue import catalogue_of
from monitor.views.context import Shared
from monitor.views.ids import instance_id, key_of
from monitor.web.warming import prepare_catalogue
from rules.model import DAY, Edge, InstanceKey, InstanceType, Node, Status
from tests.support.console import CHAIN, HOSTILE, MIDNIGHT, NOW


@given(st.text(), st.floats(0, 4e9), st.text(), st.sampled_from(InstanceType), st.integers(0, 2**31 - 1))
def test_an_id_is_safe_in_an_address_and_gives_back_its_key(node, at, run, kind, part):
    key = InstanceKey(node, at, run, kind, part)
    word = instance_id(key)
    assert word.replace("-", "").replace("_", "").isalnum()
    assert key_of(word) == key


async def test_each_filter_picks_its_instances(console):
    for filters, expected in (
        ({"status": "failed"}, [HOSTILE, "raw.extract"]),
        ({"status": ["running", "not_started"], "workspace": "ops"}, ["ops.history", "ops.hourly"]),
        ({"status": "done"}, []),
        ({"workflow": "dw"}, ["dw.clean", "dw.orders"]),
        ({"node": ["*.report", "dw.clean"]}, ["dw.clean", "finance.report"]),
        ({"search": "ORDER"}, ["dw.orders"]),
        ({"owner": "BO"}, ["dw.clean", "dw.orders", "finance.report"]),
        ({"person": "ana"}, ["dw.orders", "raw.extract"]),
        ({"type": "backfill"}, ["ops.history"]),
        ({"period": "hour"}, ["ops.hourly"]),
        ({"priority": 3}, ["ops.hourly"]),
        ({"priority": 7}, sorted(CHAIN)),
        ({"baseline": "finance/daily"}, sorted(CHAIN)),
        ({"tag": "core", "source": "main"}, sorted(CHAIN)),
        ({"resource_group": "e?l", "status": "running"}, ["ops.history"]),
        ({"longer_than": "40m"}, ["ops.history", "raw.extract"]),
        ({"shorter_than": "1m"}, [HOSTILE, "ops.hourly"]),
        ({"min_attempts": 2}, ["raw.extract"]),
        ({"alerted": "true"}, [HOSTILE, "raw.extract"]),
        ({"below": await console.id_of("dw.clean")}, ["dw.orders"]),
        ({"above": await console.id_of("dw.clean")}, ["raw.extract"]),
        ({"day": "yesterday", "status": "succeeded"}, sorted(CHAIN)),
    ):
        assert await console.nodes(**filters) == expected, filters


async def test_pages_of_any_order_cover_every_instance_once(console):
    for order in ("status", "node", "-scheduled", "-duration", "attempts"):
        whole = (await console.get("/api/instances", sort=order, limit=500))["instances"]
        pages = [await console.get("/api/instances", sort=order, limit=7, page=page) for page in range(1, 9)]
        assert [row["id"] for page in pages for row in page["instances"]] == [row["id"] for row in whole]
    assert (await console.get("/api/instances", sort="-duration"))["instances"][0]["node"] == "ops.history"
    assert (await console.get("/api/instances"))["instances"][0]["status"] == "failed"


async def test_a_day_that_only_the_store_holds_is_filtered_shown_and_rerun_like_any_other(console):
    listed = await console.get("/api/instances", day="2027-03-03", workflow="dw", longer_than="29m", sort="node")
    assert [(row["node"], row["status"], row["started_at"], row["duration"]) for row in listed["instances"]] == [
        ("dw.clean", "succeeded", "2027-03-03T00:30:00Z", 1800),
        ("dw.orders", "succeeded", "2027-03-03T01:00:00Z", 1800),
    ]
    assert await console.nodes(day="2020-01-01") == []
    detail = await console.get(f"/api/instances/{listed['instances'][0]['id']}")
    assert (detail["why"], len(detail["history"])) == (None, 2)

    result = await console.run("instances", "rerun", "--day", "2027-03-03", "--node", "dw.clean", "--yes")
    assert (result.exit_code, console.stage.acts) == (0, [("rerun", "dw.clean", "")])


async def test_the_past_instances_of_a_node_that_is_gone_are_still_found_by_name(console):
    console.stage.changes.nodes, console.stage.changes.whole_graph = [Node("dw.orders")], True
    await console.wait()
    assert await console.nodes(day="2027-03-03", search="dw.") == ["dw.clean", "dw.orders"]
    assert await console.nodes(day="2027-03-03", workflow="dw") == []


async def test_an_instance_has_its_diagnosis_attempts_history_and_watchers(console):
    report = await console.get(f"/api/instances/{await console.id_of('finance.report')}")
    assert [step["state"] for step in report["why"]["steps"]] == ["stopped", "ahead", "ahead", "ahead", "ahead"]
    assert [blocker["summary"] for blocker in report["why"]["blockers"]] == ["raw.extract failed at 02:45"]
    assert {watcher["name"]: watcher["state"] for watcher in report["why"]["watchers"]} == {
        "failures": "ok",
        "finance/daily": "at_risk",
    }
    assert [run["duration"] for run in report["history"]] == [1800] * 8

    extract = await console.id_of("raw.extract")
    attempts = (await console.get(f"/api/instances/{extract}"))["attempts"]
    assert [(it["duration"], it["message"]) for it in attempts] == [
        (600, "first: timed out"),
        (2700, "the disk is full"),
    ]
    assert "the whole log of raw.extract &lt;b&gt;" in await console.get(f"/instances/{extract}/log")
    assert (await console.ask("GET", "/instance?node=raw.extract")).headers["Location"] == f"./instances/{extract}"


async def test_5000_children_are_drawn_as_the_few_that_need_a_person_and_one_box(console):
    stage, names = console.stage, [f"child{number:04}" for number in range(5000)]
    stage.changes.edges = [Edge("dw.clean", name) for name in names]
    for name in names[:-1]:
        stage.report(name)
    stage.report(names[-1], NOW - 60)
    await console.wait()
    clean = await console.id_of("dw.clean")

    graph = (await console.get(f"/api/instances/{clean}"))["graph"]
    below = [vertex["node"] for vertex in graph["vertices"] if vertex["layer"] == 1]
    assert (len(below), below[0]) == (8, "child4999")
    assert [crowd["counts"] for crowd in graph["crowds"]] == [{"not_started": 4993}]
    assert [vertex["open_alerts"] for vertex in graph["vertices"] if vertex["layer"] == -1] == [2]

    everything = await console.run("instances", "--search", "child", "--json")
    assert sorted(json.loads(line)["node"] for line in everything.stdout.splitlines()) == names
    refused = await console.run("instances", "pause", "--search", "child", "--yes")
    assert (refused.exit_code, "5,000 instances match" in refused.output, stage.acts) == (2, True, [])


async def test_csv_keeps_names_as_text(console):
    result = await console.run("instances", "--status", "failed", "--csv")
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert sorted((row["node"], row["attempts"]) for row in rows) == [(f"'{HOSTILE}", "1"), ("raw.extract", "2")]
    assert (await console.get("/api/instances.csv", status="failed")).startswith("\ufeffnode,scheduled_at,status")


async def test_a_file_of_names_reads_as_people_save_it_and_never_widens_a_selection(console, tmp_path):
    file = tmp_path / "names.txt"

    async def names_from(content):
        file.write_bytes(content)
        result = await console.run("instances", "--nodes-from", str(file), "--day", "today", "--json")
        return (
            result.output
            if result.exit_code
            else sorted(json.loads(line)["node"] for line in result.stdout.splitlines())
        )

    for content in (b"dw.clean\nraw.extract", b'\xef\xbb\xbf# urgent\r\n"dw.clean",\r\n\r\n raw.extract \r\n'):
        assert await names_from(content) == ["dw.clean", "raw.extract"]
    assert "names no node" in await names_from(b"\n")
    assert "line 2: give one name a line" in await names_from(b"dw.clean\nraw.extract,ana\n")
    assert "save it as UTF-8" in await names_from("dw.clean".encode("utf-16"))


async def test_bad_filters_are_refused_with_the_cause(console):
    gone = instance_id(InstanceKey("dw.clean", MIDNIGHT - 99 * DAY))
    for path, status, cause in (
        ("/api/instances?statuss=failed", 400, 'did you mean "status"'),
        ("/api/instances?status=broken", 400, 'no "broken" among done, failed, frozen'),
        ("/api/instances?day=10/03/2027", 400, "is not a day"),
        ("/api/instances?longer_than=5", 400, "give it a unit"),
        ("/api/instances?page=0", 400, "page"),
        ("/api/instances?baseline=finance", 400, "did you mean"),
        ("/api/instances?mine=true", 400, "sign in"),
        ("/api/instances/nonsense", 400, "not an instance's id"),
        (f"/api/instances/{gone}", 404, "has no instance"),
    ):
        response = await console.ask("GET", path)
        assert (response.status, cause in (await response.json())["error"]) == (status, True), response.body


async def test_an_alert_marks_its_own_instance_and_no_other_at_that_time(console):
    console.stage.report("raw.extract", NOW - 90, NOW - 60, Status.SUCCEEDED, part=1)
    console.stage.report("raw.extract", NOW - 90, NOW - 60, Status.SUCCEEDED, type=InstanceType.BACKFILL)
    await console.wait()
    failed, *others = (await console.get("/api/instances", node="raw.extract", day="today"))["instances"]
    assert failed["open_alerts"] and [row["open_alerts"] for row in others] == [0, 0]
    assert (await console.get("/api/instances", node="raw.extract", alerted="true"))["instances"] == [failed]
    for row in (failed, *others):
        assert len((await console.get(f"/api/instances/{row['id']}"))["alerts"]) == row["open_alerts"]


async def test_an_id_with_an_impossible_time_is_refused(console):
    for at in (-9e10, 1e15, float("nan")):
        word = instance_id(InstanceKey("raw.extract", at))
        for path in (f"/instances/{word}", f"/instances/{word}/log", f"/api/instances?id={word}"):
            assert (await console.ask("GET", path)).status == 400


async def test_the_page_takes_a_long_list_of_names_and_says_which_it_does_not_know(console):
    names = ["dw.clean ", "", "raw.*", *(f"gone.table_{number}" for number in range(2000))]
    page = await console.get("/instances", day="today", node="\r\n".join(names))
    assert re.findall(r'class="name"[^>]*>([^<]+)', page) == ["raw.extract", "dw.clean"]
    assert "There is no node called gone.table_0, gone.table_1" in page and "and 1,990 more" in page


async def test_an_old_day_keeps_every_part_of_its_keys_and_finds_a_node_with_a_very_long_name(console):
    at, name = MIDNIGHT - 6 * DAY + 0.5, "表." + "x" * 900
    console.stage.changes.nodes = [Node(name, owner="cy")]
    console.stage.report(name, at, at + 60, Status.FAILED, at=at, run="a\\b\nc", part=70_000, type=InstanceType.MANUAL)
    await console.wait()
    (row,) = (await console.get("/api/instances", day="2027-03-04", owner="cy"))["instances"]
    fields = "scheduled_at", "run", "part", "instance_type", "status", "attempts", "duration", "owner"
    assert [row[it] for it in fields] == [
        "2027-03-04T00:00:00.500000Z",
        "a\\b\nc",
        70_000,
        "manual",
        "failed",
        1,
        60,
        "cy",
    ]
    assert (await console.get("/api/instances", day="2027-01-01", owner="cy"))["total"] == 0


async def test_a_catalogue_made_ahead_of_time_is_dropped_when_a_node_changes(console):
    shared = Shared()
    await prepare_catalogue(console.daemon, shared)

    def owned(engine):
        catalogue = catalogue_of(engine.snapshot.graph, shared)
        return catalogue.is_prepared, int(catalogue.matching("owners", ["bo"]).sum())

    assert await console.daemon.read(owned) == (True, 3)
    console.stage.changes.nodes = [Node("ops.history", owner="bo")]
    await console.wait()
    assert await console.daemon.read(owned) == (False, 4)
