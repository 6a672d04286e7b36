import asyncio
import os
import signal
import subprocess
import sys

import pytest

from notifiers.wording.text import excerpt
from rules.model import Status
from tests.support.source_contract import SECRET


@pytest.fixture
def start(world, tmp_path):
    async def start(*arguments, python=(), **variables):
        usual = {"DAWNWATCH_PUSH_URL": world.url, "DAWNWATCH_PUSH_TOKEN": SECRET, "HOME": str(tmp_path)}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [sys.executable, *python, "-m", "monitor", "exec", *arguments]
        return await asyncio.create_subprocess_exec(*command, env={"PATH": os.defpath, **usual, **variables}, **pipes)

    return start


@pytest.fixture
def run(start):
    async def run(*arguments, given=b"", **options):
        process = await start(*arguments, **options)
        out, error = await process.communicate(given)
        return process.returncode, out, error.decode()

    return run


async def test_input_output_and_success_pass_through_with_nothing_added(run, watcher):
    data = bytes(range(256)) * 4000
    assert await run("--node", "extract", "--", "cat", given=data) == (0, data, "")
    (record,) = watcher.instances("extract", Status.SUCCEEDED)
    assert (len(record.attempts), record.key.scheduled_at % 86400) == (1, 3600)


async def test_a_failure_is_reported_with_the_tail_of_its_output(run, watcher):
    code, _, error = await run("--node", "load", "sh", "-c", "seq 9000 >&2; exit 3")
    (record,) = watcher.instances("load", Status.FAILED)
    assert (code, len(error.split())) == (3, 9000)
    assert record.attempts[0].message.endswith("8999\n9000 [exit code 3]")
    assert excerpt(record.attempts[0].message) == "9000 [exit code 3]", "a page quotes the job's last words"
    assert len(record.attempts[0].message) < 4100


@pytest.mark.parametrize("mistyped", [("--scheduled-at", "03/01/2027"), ("--run", "x" * 2000)])
async def test_a_mistyped_option_does_not_hide_the_failure(run, watcher, mistyped):
    code, _, error = await run("--node", "load", *mistyped, "false")
    assert (code, "it was reported without" in error, watcher.statuses("load")) == (1, True, ["failed"])


async def test_a_command_that_does_not_exist_is_a_failure(run, watcher):
    assert (await run("--node", "load", "--", "no-such-program"))[0] == 127
    assert "no-such-program" in watcher.instances("load", Status.FAILED)[0].attempts[0].message


async def test_the_start_is_reported_and_a_signal_reaches_the_job(start, watcher):
    process = await start("--node", "load", "--", "sh", "-c", "echo ready; exec sleep 600")
    await process.stdout.readline()
    while not watcher.instances("load", Status.RUNNING):  # noqa: ASYNC110 - it is another process
        await asyncio.sleep(0.01)
    process.terminate()
    assert await process.wait() == 128 + signal.SIGTERM
    assert "signal 15" in watcher.instances("load", Status.FAILED)[0].attempts[0].message


async def test_a_process_that_the_job_leaves_behind_is_not_waited_for_and_keeps_its_output(start, watcher):
    process = await start("--node", "load", "--", "sh", "-c", "exec 3<&0; (read word <&3; echo $word) &")
    while not watcher.instances("load", Status.SUCCEEDED):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    assert (await process.communicate(b"later\n"))[0] == b"later\n"


async def test_a_report_that_is_not_taken_is_kept_and_sent_later(run, watcher):
    code, _, error = await run("--node", "load", "--", "false", DAWNWATCH_PUSH_TOKEN="not the token")
    assert (code, "401" in error, "is kept" in error, watcher.instances()) == (1, True, True, [])
    await run("--node", "extract", "--", "true")
    assert watcher.statuses("load") == ["failed"]


async def test_the_job_runs_when_the_daemon_is_down(run, world):
    await world.client.close()
    code, out, error = await run("--node", "load", "--", "echo", "ran")
    assert (code, out, "did not answer" in error) == (0, b"ran\n", True)
    assert (await run("--flush"))[0] == 3


async def test_the_job_runs_when_nothing_says_where_to_report(run, tmp_path):
    arguments = ["--config", str(tmp_path / "none.toml"), "--node", "load", "--", "echo", "ran"]
    code, out, error = await run(*arguments, DAWNWATCH_PUSH_URL="")
    assert (code, out, "is not reported" in error) == (0, b"ran\n", True)


async def test_the_config_gives_the_address_and_token_and_nothing_heavy_is_imported(run, world, watcher, tmp_path):
    config = tmp_path / "dawnwatch.toml"
    config.write_text(
        f'database = "${{UNSET}}"\nweb.listen = "127.0.0.1:{world.client.port}"\n'
        'sources = [{ name = "demo", kind = "demo" }, { name = "jobs", kind = "push", token = "${TOKEN}" }]'
    )
    (tmp_path / "dawnwatch.env").write_text(f"TOKEN={SECRET}")
    unset = {"DAWNWATCH_PUSH_URL": "", "DAWNWATCH_PUSH_TOKEN": ""}
    _, inherited, imports = await run("-c", str(config), "--node", "load", "env", python=["-X", "importtime"], **unset)
    assert watcher.statuses("load") == ["succeeded"]
    assert SECRET.encode() not in inherited
    assert not [heavy for heavy in ("pydantic", "numpy", "aiohttp") if heavy in imports]
