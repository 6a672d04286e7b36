import asyncio
import json

import pytest
from click.testing import CliRunner

from monitor.cli import main
from tests.support.receivers import SECRET, TOKEN, DingTalk, Receiver, closed_url


@pytest.fixture
async def servers():
    async with DingTalk() as ops, Receiver() as phone:
        yield ops, phone


@pytest.fixture
def notify(servers, tmp_path):
    async def run(*words, secret=SECRET, phone_url=servers[1].url):
        (tmp_path / "c.toml").write_text(f"""
            channels.ops = {{ kind = "dingtalk", url = "{servers[0].url}", secret = "{secret}" }}
            channels.phone = {{ kind = "webhook", url = "{phone_url}", method = "phone" }}
            people.bo = {{ channels = ["ops", "phone"], mentions = {{ ops = "13800000000" }} }}
            shifts.data.rotation = ["bo"]
        """)
        return await asyncio.to_thread(
            CliRunner().invoke, main, ["test-notify", "-c", str(tmp_path / "c.toml"), *words]
        )

    return run


async def test_with_no_target_it_tries_every_channel_but_phones(servers, notify):
    (ops, phone), result = servers, await notify()
    assert (result.exit_code, phone.tried) == (0, [])
    assert "Test message from Dawnwatch to ops" in ops.text(ops.taken[0])
    assert ops.mentioned(ops.taken[0]) == set()
    assert "Not rung: phone" in result.stderr


async def test_a_shift_is_tried_on_all_its_peoples_channels_with_their_mentions(servers, notify):
    (ops, phone), result = servers, await notify("shift:data", "ops", "--json")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["channel"], line["result"]) for line in lines] == [("ops", "delivered"), ("phone", "delivered")]
    assert (ops.mentioned(ops.taken[0]), phone.taken[0]["state"]) == ({"13800000000"}, "firing")


async def test_a_dry_run_sends_nothing(servers, notify):
    assert "phone (webhook) for bo" in (await notify("person:bo", "--dry-run")).stdout
    assert [server.tried for server in servers] == [[], []]


def test_check_finds_an_apprise_url_that_can_never_work(tmp_path):
    (tmp_path / "c.toml").write_text(f'channels.call = {{ kind = "apprise", url = "twillio://{TOKEN}" }}')
    result = CliRunner().invoke(main, ["check", "-c", str(tmp_path / "c.toml")])
    assert result.exit_code == 2
    assert "line 1: channels.call.url: is not one twillio:// URL" in result.stderr
    assert TOKEN not in result.output


async def test_a_refusal_exits_with_1_and_silence_with_3_and_neither_shows_a_secret(notify):
    refused, silent = await notify(secret="SECwrong"), await notify("person:bo", phone_url=closed_url())
    assert (refused.exit_code, silent.exit_code) == (1, 3)
    assert "error 310000" in refused.stdout
    assert "cannot connect" in silent.stdout
    assert TOKEN not in refused.output + silent.output


async def test_an_unknown_target_is_refused_before_anything_is_sent(servers, notify):
    result = await notify("ops", "person:boo")
    assert (result.exit_code, servers[0].tried) == (2, [])
    assert 'did you mean "person:bo"' in result.stderr
