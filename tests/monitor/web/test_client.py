import asyncio
import os
import subprocess
import sys
import tomllib

import pytest
from click.testing import CliRunner

from monitor.address import locate
from monitor.cli import main
from monitor.config import parse_config
from monitor.store.database import data_dir_of
from tests.support.console import OPERATOR, READER
from tests.support.daemon import free_port


@pytest.mark.parametrize("command", [["alerts"], ["ack", "1"], ["silence"], ["instances"], ["automations"]])
def test_with_no_daemon_a_command_says_how_to_start_one_and_needs_no_secrets(command, tmp_path):
    path = tmp_path / "dawnwatch.toml"
    path.write_text(f'database = "${{UNSET}}"\n[web]\nlisten = "0.0.0.0:{free_port()}"\ntokens.a.token = "${{UNSET}}"')
    result = CliRunner().invoke(main, [*command, "--config", str(path)])
    assert result.exit_code == 3
    assert "no daemon is running at http://127.0.0.1" in result.output and "dawnwatch run" in result.output


async def test_a_command_from_elsewhere_uses_its_token_and_never_the_local_key(locked_console, monkeypatch):
    assert (await locked_console.run("alerts")).exit_code == 0

    monkeypatch.setenv("DAWNWATCH_URL", locked_console.url)
    refused = await locked_console.run("alerts")
    assert (refused.exit_code, "DAWNWATCH_TOKEN" in refused.output) == (3, True)

    monkeypatch.setenv("DAWNWATCH_TOKEN", READER)
    assert (await locked_console.run("alerts")).exit_code == 0
    assert '"wall" is read-only' in (await locked_console.run("ack", "--all")).output

    monkeypatch.setenv("DAWNWATCH_TOKEN", OPERATOR)
    assert (await locked_console.run("ack", "--all")).exit_code == 0
    assert (await locked_console.alert("failures", "raw.extract"))["acknowledged_by"] == "lead"


async def test_another_program_at_the_address_is_named_as_such(site, receiver, monkeypatch):
    monkeypatch.setenv("DAWNWATCH_URL", receiver.url)
    result = await asyncio.to_thread(CliRunner().invoke, main, ["alerts"])
    assert (result.exit_code, "is not Dawnwatch" in result.output) == (3, True)


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        ("", {}),
        ('name = "${TEAM}"\nweb.listen = "[::1]:${PORT}"', {"TEAM": "财务", "PORT": "9000"}),
        ('data_dir = "state/$${KEPT}"', {}),
        ('data_dir = "~/state"\nname = "a"', {"DAWNWATCH_WEB__LISTEN": "localhost:9001"}),
        ('name = "a"', {"DAWNWATCH_NAME": "b", "DAWNWATCH_DATA_DIR": ""}),
        ('data_dir = "a"', {"DAWNWATCH_DATA_DIR": "/var/lib/b"}),
    ],
)
def test_a_command_looks_for_the_daemon_where_the_whole_config_puts_it(text, variables, tmp_path, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    config = parse_config(text, tmp_path / "dawnwatch.toml")
    assert locate(tomllib.loads(text), os.environ, config.path) == (config.web.local_url, data_dir_of(config))


@pytest.mark.parametrize("text", ["web = 3", "web.listen = 8750", 'web.listen = "nowhere"', "name = ?"])
def test_a_config_that_does_not_say_where_the_daemon_is_has_its_fault_named(text, tmp_path):
    (path := tmp_path / "dawnwatch.toml").write_text(text)
    result = CliRunner().invoke(main, ["alerts", "--config", str(path)])
    assert (result.exit_code, "line 1" in result.output) == (2, True)


def test_the_commands_that_only_ask_the_daemon_import_nothing_heavy():
    program = "import sys, monitor.cli.alerts, monitor.cli.instances, monitor.cli.automations; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "pydantic", "aiohttp"} & set(imported.split())
