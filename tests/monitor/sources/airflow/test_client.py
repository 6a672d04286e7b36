import asyncio
import socket

import pytest
from aiohttp import web
from pydantic import ValidationError

from monitor.sources.airflow import AirflowSettings
from monitor.sources.base import SourceError, SourceRejectedError
from tests.support.source_contract import SECRET

only_3 = pytest.mark.parametrize("airflow", [(3, True)], indirect=True)


def answering(airflow, ending, make, times=1_000):
    """Answer the paths that end so with `make(request)`, a number of times."""

    async def interfere(request):
        nonlocal times
        if request.path.endswith(ending) and (times := times - 1) >= 0:
            return await made if asyncio.iscoroutine(made := make(request)) else made
        return None

    airflow.interfere = interfere


async def half_a_page(request):
    response = web.StreamResponse(headers={"Content-Length": "5000"})
    await response.prepare(request)
    await response.write(b'{"task_instances": [{"dag_id": "sal')
    request.transport.close()
    return response


@pytest.fixture
def run(airflow):
    airflow.dag("sales", "extract")
    return airflow.run("sales")


async def test_a_wrong_password_gives_one_message_that_says_so(airflow, watch):
    airflow.password = "another"
    with pytest.raises(SourceRejectedError, match='refused "viewer": the name or password is wrong') as raised:
        await watch.open()
    assert SECRET not in str(raised.value)
    assert airflow.tokens_issued <= 1


@only_3
async def test_an_expired_token_is_renewed_once_though_it_gives_403(airflow, watch, run):
    await watch.open()
    airflow.token, airflow.now = "token-1", airflow.now + 86400
    airflow.attempt(run, "extract", "failed")
    await watch.poll()
    assert (watch.statuses("sales.extract"), airflow.tokens_issued) == (["failed"], 2)


async def test_a_missing_permission_is_named(airflow, watch, run):
    answering(airflow, "/taskInstances", lambda _: web.Response(status=403))
    with pytest.raises(SourceRejectedError, match=r'does not let "viewer" GET .*taskInstances'):
        await watch.open()
    assert airflow.tokens_issued <= 1


@pytest.mark.parametrize("ending", ["/pools", "/importErrors", "sets", "/health"])
@pytest.mark.parametrize("status", [403, 500])
async def test_a_failure_is_told_though_a_side_read_fails(airflow, watch, run, ending, status, caplog):
    answering(airflow, ending, lambda _: web.Response(status=status))
    await watch.open()
    airflow.attempt(run, "extract", "failed")
    await watch.poll()
    assert watch.statuses("sales.extract") == ["failed"]
    assert caplog.text.count("going on without") == 1


def refusing(airflow, part, status):
    async def interfere(request):
        return web.Response(status=status) if part in f"{request.path}/" else None

    airflow.interfere = interfere


async def test_a_dag_that_leaves_the_accounts_sight_is_gone_and_blinds_nothing_else(airflow, watch, run):
    airflow.dag("theirs", "task")
    theirs = airflow.run("theirs")
    await watch.open()
    airflow.delete(theirs)
    del airflow.dags["theirs"]
    refusing(airflow, "/dags/theirs/", 403)
    airflow.attempt(run, "extract", "failed")
    for _ in range(3):
        airflow.now += 70
        await watch.poll()
    assert (list(watch.nodes()), watch.statuses("sales.extract")) == (["sales.extract"], ["failed"])


async def test_a_run_that_a_hidden_dag_triggered_is_watched(airflow, watch, run):
    await watch.open()
    triggered = airflow.run("sales", airflow.now, "asset_triggered")
    airflow.events[triggered] = [{"source_dag_id": "theirs", "source_run_id": "a", "source_task_id": "b"}]
    refusing(airflow, "/dags/theirs/", 403)
    airflow.attempt(triggered, "extract", "failed")
    await watch.poll()
    assert watch.statuses("sales.extract")[-1] == "failed"


async def test_a_dag_that_is_deleted_as_it_is_first_read_blinds_nothing_else(airflow, watch, run):
    await watch.open()
    airflow.dag("brief", "task")
    answering(airflow, "/brief/dagRuns/~/taskInstances", lambda _: web.json_response({"detail": "no"}, status=404))
    airflow.attempt(run, "extract", "failed")
    await watch.poll()
    assert watch.statuses("sales.extract") == ["failed"]


@pytest.mark.parametrize("status", [404, 500])
async def test_a_proxys_error_during_the_sweep_neither_ends_a_failure_nor_stops_the_poll(airflow, watch, run, status):
    airflow.attempt(run, "extract", "failed")
    await watch.open()
    refusing(airflow, "/dagRuns/scheduled", status)
    airflow.now += 70
    await watch.poll()
    assert watch.statuses("sales.extract") == ["failed"]


async def test_a_first_poll_that_fails_does_not_read_its_dags_again(airflow, watch):
    for number in range(20):
        airflow.dag(f"d{number}", "task")
    answering(airflow, "/tasks", lambda _: web.Response(status=503) if len(airflow.requests) > 30 else None)
    with pytest.raises(SourceError):
        await watch.open()
    airflow.interfere, airflow.requests = None, []
    assert len((await watch.poll()).nodes) == 20
    assert sum(path.endswith("/tasks") for path in airflow.requests) < 15


async def test_a_token_file_is_read_again_when_something_renews_it(airflow, watch, run, tmp_path):
    (tmp_path / "token").write_text("\ufefftoken-0\r\n")
    entry = {"name": "prod", "url": airflow.url, "token_file": "token"}
    watch.world.settings = AirflowSettings.model_validate(entry, context={"folder": tmp_path})
    await watch.open()
    airflow.token = "token-1"
    with pytest.raises(SourceRejectedError, match="refused the token"):
        await watch.poll()
    (tmp_path / "token").write_text("token-1")
    assert (await watch.poll()).read_at
    assert airflow.tokens_issued == 0


async def test_with_no_account_it_says_that_one_is_wanted(airflow, watch):
    watch.world.settings = AirflowSettings(name="prod", url=airflow.url)
    with pytest.raises(SourceRejectedError, match="wants an account"):
        await watch.open()


async def test_half_a_page_is_read_again(airflow, watch, run):
    answering(airflow, "/taskInstances", half_a_page, times=2)
    await watch.open()
    assert len(watch.instances()) == 1


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (half_a_page, "broke off its answer"),
        (lambda _: web.Response(text="<html>Sign in</html>"), "with JSON"),
        (lambda _: web.Response(body=b"\xff\xfe\x00rubbish"), "with JSON"),
        (lambda _: web.json_response([1, 2]), "has no `task_instances`"),
        (lambda _: {"task_instances": [{"dag_id": 7}], "total_entries": 1}, "not understood"),
        (lambda _: {"task_instances": [], "total_entries": 9}, "counts 9 rows"),
        (lambda _: web.json_response({"detail": "database is gone"}, status=500), "HTTP 500: database is gone"),
        (lambda _: web.Response(status=302, headers={"Location": f"/sso?key={SECRET}"}), "redirects to /sso:"),
    ],
)
async def test_a_bad_answer_fails_the_poll_with_its_cause_and_loses_nothing(airflow, watch, run, make, words):
    await watch.open()
    airflow.attempt(run, "extract", "failed")
    answering(airflow, "/taskInstances", make)
    with pytest.raises(SourceError, match=words) as raised:
        await watch.poll()
    assert SECRET not in str(raised.value)
    airflow.interfere, airflow.now = None, airflow.now + 3600
    await watch.poll()
    assert watch.statuses("sales.extract") == ["failed"]


@only_3
async def test_a_server_that_is_down_or_is_not_airflow_is_named(airflow, watch):
    answering(airflow, "/version", lambda _: web.Response(text="It works!"))
    with pytest.raises(SourceError, match="is not Airflow's front page"):
        await watch.open()
    answering(airflow, "/version", lambda _: {"version": "2.4.3"})
    with pytest.raises(SourceRejectedError, match=r"is Airflow 2\.4\.3; 2\.11 or later"):
        await watch.poll()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        watch.world.settings = AirflowSettings(name="prod", url=f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(SourceError, match="cannot reach Airflow at"):
            await watch.open()


@pytest.mark.parametrize("airflow", [(2,)], indirect=True)
async def test_an_upgrade_from_2_to_3_is_found_without_a_restart(airflow, watch, run):
    await watch.open()
    airflow.major = 3
    airflow.attempt(run, "extract", "failed")
    await watch.poll()
    assert watch.statuses("sales.extract") == ["failed"]


@pytest.mark.parametrize("has_cursors", [True, False])
async def test_pages_that_are_capped_in_silence_are_all_read(airflow, watch, has_cursors):
    airflow.page_cap, airflow.has_cursors = 7, has_cursors and airflow.major == 3
    for number in range(20):
        airflow.dag(f"dag{number}", "a>b>c")
        airflow.run(f"dag{number}")
    await watch.open()
    assert (len(watch.nodes()), len(watch.instances())) == (60, 60)


@pytest.mark.parametrize("airflow", [(2,)], indirect=True)
async def test_no_row_slips_between_pages_while_others_move(airflow, watch):
    airflow.page_cap = 5
    airflow.dag("wide", *(f"t{number}" for number in range(30)))
    run = airflow.run("wide")
    await watch.open()
    for number in range(30):
        airflow.start(run, f"t{number}") if number % 3 == 0 else airflow.attempt(run, f"t{number}", "success")
    beats = iter(range(0, 30, 3))

    async def heartbeat(request):
        if "offset" in request.query and (number := next(beats, None)) is not None:
            airflow.now += 1
            airflow.set(run, f"t{number}", "running")

    airflow.interfere = heartbeat
    await watch.poll()
    assert sum(watch.statuses(node) == ["succeeded"] for node in watch.nodes()) == 20


async def test_changes_are_asked_for_by_airflows_clock_and_late_commits_are_caught(airflow, watch, run):
    watch.world.clock = lambda: airflow.now + 7200
    await watch.open()
    airflow.attempt(run, "extract", "failed")
    airflow.rows[*run, "extract", -1]["updated_at"] -= 25
    await watch.poll()
    assert watch.statuses("sales.extract") == ["failed"]
    assert len(watch.cursor) < 20


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"url": "localhost:8080"}, "front page"),
        ({"url": f"http://ana:{SECRET}@localhost"}, "must not hold an account"),
        ({"username": "ana"}, "go together"),
        ({"username": "ana", "password": SECRET, "token": SECRET}, "give one of"),
    ],
)
def test_wrong_settings_are_refused_without_their_secrets(entry, words):
    with pytest.raises(ValidationError, match=words) as raised:
        AirflowSettings(**{"name": "prod", "url": "http://localhost"} | entry)
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize("ending", ["", "/", "/api/v2", "/api/v1/", "/home"])
def test_an_address_as_people_paste_it_is_understood(ending):
    assert AirflowSettings(name="prod", url=f"https://example.com/air{ending}").url == "https://example.com/air"
