import asyncio
import os
import sys
import time
import tomllib

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from monitor.config.starter import channel_kind, front_page
from notifiers.channels.apprise import AppriseSettings
from rules.model import DAY, HOUR
from tests.monitor.sources.airflow.stand_in import StandIn
from tests.support.source_contract import SECRET


@pytest.fixture
async def airflow(request):
    """A pipeline that has landed at about 03:10 on each of the last five days."""
    stand_in, today = StandIn(3), time.time() // DAY * DAY
    stand_in.dag(
        "sales", "extract>report", next_due=today + DAY + 2 * HOUR, tasks={"report": {"depends_on_past": True}}
    )
    stand_in.dag("mailing", "send", summary="Asset", next_due=None)
    producer = {"dag_id": "sales", "task_id": "report"}
    stand_in.assets = [{"id": 1, "producing_tasks": [producer], "scheduled_dags": [{"dag_id": "mailing"}]}]
    for days_ago in range(getattr(request, "param", 5), 0, -1):
        stand_in.now = due = today - days_ago * DAY + 2 * HOUR
        run = stand_in.run("sales", due)
        for task in ("extract", "report"):
            stand_in.start(run, task)
            stand_in.now += 34 * 60
            stand_in.finish(run, task, "success")
        stand_in.end(run, "success")
    stand_in.now = time.time()
    async with TestServer(stand_in.app) as server:
        yield str(server.make_url(""))


async def dawnwatch(folder, *args, answers="", **env):
    pipe = asyncio.subprocess.PIPE
    command = sys.executable, "-m", "monitor", *args
    process = await asyncio.create_subprocess_exec(
        *command, cwd=folder, env=os.environ | env, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
    )
    output, errors = await process.communicate(answers.encode())
    return process.returncode, (output + errors).decode()


async def test_it_tries_both_and_writes_a_config_that_works_and_holds_no_secret(airflow, receiver, tmp_path):
    answers = f"{airflow}/dags/sales/grid?tab=logs\nviewer\n{SECRET}\n{receiver.url}\n"
    status, output = await dawnwatch(tmp_path, "init", answers=answers)
    assert status == 0, output
    assert (tmp_path / "dawnwatch.env").stat().st_mode & 0o777 == 0o600
    assert receiver.alerts() == [("test", "chat")]
    text = (tmp_path / "dawnwatch.toml").read_text()
    assert SECRET not in text + output
    assert receiver.url not in text + output
    (baseline,) = tomllib.loads(text)["baselines"]
    assert (baseline["nodes"], baseline["committed"]) == (["sales.report"], "03:10")

    status, output = await dawnwatch(tmp_path, "check", "--live")
    assert status == 0, output
    status, output = await dawnwatch(tmp_path, "init", "--airflow-url", airflow)
    assert (status, "--force" in output) == (2, True)


async def test_a_wrong_password_or_a_refusing_webhook_is_one_message_and_writes_nothing(airflow, receiver, tmp_path):
    async def refuse(request):
        return web.Response(status=404)

    receiver.misbehave = refuse
    flags = "init", "--airflow-url", airflow, "--username", "viewer", "--webhook", receiver.url
    for password, cause in (("wrong", "password"), (SECRET, "did not take a test message")):
        status, output = await dawnwatch(tmp_path, *flags, AIRFLOW_PASSWORD=password)
        assert (status, len(output.splitlines())) == (3, 1), output
        assert cause in output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "page",
    [
        *("/", "/home?tags=a", "/dags", "/dags/home/grid?dag_run_id=x#y", "/dags/a/runs/b/tasks/dags"),
        *("/auth/login?next=http://elsewhere/dags", "/login/?next=x", "/dagrun/list/", "/assets/3", "?a=b"),
    ],
)
@pytest.mark.parametrize("front", ["http://dags:8080", "https://example.com/teams/dagster"])
def test_any_of_airflows_pages_leads_to_its_front_page(front, page):
    assert front_page(f" {front}{page} ") == front


def test_the_kind_of_channel_follows_from_its_url():
    urls = (
        "https://hooks.slack.com/services/x",
        "https://oapi.dingtalk.com/robot/send",
        "https://a.example/",
        "mailto://a",
    )
    assert list(map(channel_kind, urls)) == ["slack", "dingtalk", "webhook", "apprise"]


@pytest.mark.parametrize(
    "url",
    [
        "https://discord.com/api/webhooks/123456789/abc-DEF_123",
        "https://chat.googleapis.com/v1/spaces/AAAA/messages?key=abc&token=def",
        "https://prod-1.westeurope.logic.azure.com:443/workflows/abc123/triggers/manual/paths/invoke?sig=abc",
        "https://a.b.environment.api.powerplatform.com/powerautomate/automations/direct/workflows/abc123"
        "/triggers/manual/paths/invoke?sig=abc",
    ],
)
def test_other_chats_webhooks_go_to_apprise_which_understands_them(url):
    assert channel_kind(url) == AppriseSettings(url=url).kind


@pytest.mark.parametrize(
    ("url", "webhook", "cause"),
    [
        ("localhost:8080", "http://127.0.0.1/hook", "error: Airflow's URL must be"),
        ("http://localhost:8080", "hooks.slack.com/x", "error: the webhook's URL must"),
        ("http://localhost:8080", "http://[oops", "error: the webhook's URL must"),
    ],
)
async def test_a_mistyped_answer_is_named_rather_than_a_line_of_the_unwritten_file(tmp_path, url, webhook, cause):
    flags = "--airflow-url", url, "--username", "viewer", "--password", "x", "--webhook", webhook
    status, output = await dawnwatch(tmp_path, "init", *flags)
    assert (status, output[: len(cause)]) == (2, cause)


async def test_a_script_that_leaves_an_answer_out_is_told_the_option(tmp_path):
    status, output = await dawnwatch(tmp_path, "init", "--json")
    assert (status, output.splitlines()[-1]) == (2, "error: there is no answer to read: give --airflow-url")


@pytest.mark.parametrize("airflow", [2], indirect=True)
async def test_little_history_suggests_no_baseline_and_the_environment_is_not_copied(airflow, receiver, tmp_path):
    status, output = await dawnwatch(
        tmp_path, "init", answers=f"{airflow}\nviewer\n{receiver.url}\n", AIRFLOW_PASSWORD=SECRET
    )
    assert (status, "no baseline is suggested" in output) == (0, True)
    assert "baselines" not in tomllib.loads((tmp_path / "dawnwatch.toml").read_text())
    assert (tmp_path / "dawnwatch.env").read_text() == f"CHAT_WEBHOOK_URL='{receiver.url}'\n"
