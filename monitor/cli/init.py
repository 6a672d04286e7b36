import asyncio
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import aclosing
from math import ceil
from pathlib import Path
from zoneinfo import ZoneInfo

import click
import numpy as np
from dotenv import set_key

from monitor.baseline_questions import suggest
from monitor.cli.options import config_option, json_option, print_json
from monitor.cli.terminal import progress_bar, say, warn
from monitor.config import Config, parse_config, starter
from monitor.config.starter import Starter
from monitor.delivery.fallback import own_message
from monitor.delivery.outlets import Outlets
from monitor.engine import Engine
from monitor.environment import env_file_of, variables_of
from monitor.errors import UnavailableError, UserError
from monitor.survey import read_once
from notifiers.channels import KINDS
from notifiers.channels.base import DeliveryError
from rules.model import HOUR, Changes, Node
from rules.settings import parse_zone

HISTORY_DAYS = 14
_CANDIDATES = 20
_FEWEST_CYCLES = 5  # a deadline drawn from fewer would page for ordinary days
_ANSWERS = {'sources "airflow", url:': "Airflow's URL", "channels.chat.url:": "the webhook's URL"}


@click.command()
@config_option
@click.option("--airflow-url", metavar="URL", help="The address of any of its pages. Asked for if left out.")
@click.option(
    "--username", metavar="NAME", help=f"A read-only account is enough. Left out: ${starter.TOKEN}, or asked."
)
@click.option("--password", envvar=starter.PASSWORD, show_envvar=True, help="Asked for if left out.")
@click.option("--webhook", envvar=starter.WEBHOOK, show_envvar=True, metavar="URL", help="Asked for if left out.")
@click.option(
    "--secret", envvar=starter.SECRET, show_envvar=True, help="The chat robot's signing secret, if it has one."
)
@click.option(
    "--kind", type=click.Choice([kind for kind in KINDS if kind != "log"]), help="Left out: by the URL's host."
)
@click.option("--timezone", type=parse_zone, metavar="ZONE", help="Left out: that of most DAGs.")
@click.option("--force", is_flag=True, help="Replace the config file if it exists.")
@json_option
def init(
    config_path: Path,
    airflow_url: str | None,
    username: str | None,
    password: str | None,
    webhook: str | None,
    secret: str | None,
    kind: str | None,
    timezone: ZoneInfo | None,
    force: bool,
    as_json: bool,
) -> None:
    """Try an Airflow and a chat webhook, and write a short config for them, with no secret in it.

    It sends one test message, and reads two weeks of history to suggest a baseline. Secrets that did not come from the
    environment are saved beside the config, in a file that only you can read.

    \b
    Example:
      dawnwatch init --airflow-url http://localhost:8080 --username dawnwatch
    """
    if config_path.exists() and not force:
        raise UserError(f"{config_path} exists: name another file with --config, or replace it with --force")
    if not os.access(config_path.parent, os.W_OK):
        raise UserError(f"{config_path.parent} is not a folder that you can write to")
    given = {starter.PASSWORD: password, starter.WEBHOOK: webhook, starter.SECRET: secret}
    variables = variables_of(config_path) | {name: value for name, value in given.items() if value}
    draft = _ask(airflow_url, username, kind, variables)
    with progress_bar("Reading Airflow") as progress:
        changes = asyncio.run(_try_both(_checked(draft, config_path, variables), progress))
        draft.timezone = timezone.key if timezone else _commonest_zone(changes[0].nodes)
        engine = Engine(_checked(draft, config_path, variables), rehearsal=True)
        engine.tick(time.time(), changes)
    _learn(draft, engine)
    secrets = {name: variables[name] for name in draft.variables if variables[name] != os.environ.get(name)}
    env_file = str(env_file_of(config_path)) if secrets else None
    _write(config_path, draft.text(), secrets)

    nodes = len(list(engine.snapshot.graph))
    if as_json:
        files = {"file": str(config_path), "env_file": env_file}
        print_json({"type": "init", **files, "nodes": nodes, "variables": draft.variables})
        return
    say(f"Airflow has {nodes:,} tasks, and a test message went to the {draft.kind} channel.")
    if not draft.baseline:
        say(f"No pipeline has finished {_FEWEST_CYCLES} times in {HISTORY_DAYS} days, so no baseline is suggested yet.")
    if env_file:
        say(f"The secrets are in {env_file}: keep it out of version control.")
    for name in filter(os.environ.get, secrets):
        warn(f"{name} has another value in this shell, which wins over the file: unset it")
    say(f"Wrote {config_path}. Next:", bold=True)
    say("  dawnwatch run" + ("" if config_path == Path("dawnwatch.toml") else f" --config {config_path}"))


def _ask(url: str | None, username: str | None, kind: str | None, variables: dict[str, str]) -> Starter:
    """Adds the secrets that `variables` lacks."""

    def need(name: str, question: str) -> str:
        variables[name] = variables.get(name) or _prompt(question, f"set {name}", hidden=True)
        return variables[name]

    url = url or _prompt("Airflow's URL", "give --airflow-url")
    if username or not variables.get(starter.TOKEN):
        username = username or _prompt("Airflow username", "give --username")
        need(starter.PASSWORD, "Airflow password")
    may_ask = not (variables.get(starter.WEBHOOK) or variables.get(starter.SECRET)) and sys.stdin.isatty()
    webhook = need(starter.WEBHOOK, "Chat webhook URL")
    kind = kind or starter.channel_kind(webhook.strip())
    if may_ask and kind in ("dingtalk", "feishu"):
        question = "Its signing secret, if it has one"
        variables[starter.SECRET] = click.prompt(question, "", hide_input=True, show_default=False, err=True)
    return Starter(starter.front_page(url), username, kind, is_signed=bool(variables.get(starter.SECRET)))


def _prompt(question: str, otherwise: str, *, hidden: bool = False) -> str:
    try:
        return str(click.prompt(question, hide_input=hidden and sys.stdin.isatty(), err=True))
    except click.Abort as abort:
        if not isinstance(abort.__context__, EOFError):
            raise
        click.echo(err=True)
        raise UserError(f"there is no answer to read: {otherwise}") from None


def _checked(draft: Starter, path: Path, variables: dict[str, str]) -> Config:
    """The file is not written yet, so a fault is told of the answer, not of a line."""
    try:
        return parse_config(draft.text(), path, variables)
    except UserError as error:
        text = re.sub(rf"{re.escape(str(path))}, line \d+: ", "", str(error))
        for entry, answer in _ANSWERS.items():
            text = text.replace(entry, answer)
        raise UserError(text) from None


def _write(config_path: Path, text: str, secrets: dict[str, str]) -> None:
    env_file = env_file_of(config_path)
    try:
        for name, value in secrets.items():
            env_file.touch(0o600)
            env_file.chmod(0o600)
            set_key(env_file, name, value)
        config_path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UserError(f"{error.filename or config_path}: {error.strerror}") from None


async def _try_both(config: Config, progress: Callable[[float], None]) -> list[Changes]:
    changes: list[Changes] = []
    async with aclosing(read_once(config.sources[0], config.timezone, HISTORY_DAYS)) as reading:
        async for past in reading:
            if not changes:  # a wrong webhook is told before the long read, and a wrong password sends nothing
                await _send_test(config)
            changes.append(past.changes)
            progress(past.progress)
    return changes


async def _send_test(config: Config) -> None:
    outlets = Outlets(config)
    try:
        await outlets.by_name["chat"].send(own_message("chat", (), "notice", "test", "chat", "", time.time()))
    except DeliveryError as error:
        raise UnavailableError(f"the webhook did not take a test message: {error}") from None
    finally:
        await outlets.close()


def _commonest_zone(nodes: list[Node]) -> str:
    zones = Counter(node.schedule.timezone for node in nodes if node.schedule and node.schedule.timezone)
    return zones.most_common(1)[0][0] if zones else "UTC"


def _learn(draft: Starter, engine: Engine) -> None:
    """An overtime limit that recent runs stay well within, and a baseline on the end of the longest pipeline."""
    graph, column = engine.snapshot.graph, engine.snapshot.instances.column
    longest = np.nanmax(column("ended") - column("started"), initial=0)
    draft.overtime = f"{max(2, ceil(1.5 * longest / HOUR))}h"
    # Only what has a timetable is planned, and so forecast.
    timed = {node for node in graph if graph.nodes[node].schedule and not graph.nodes[node].paused}
    ends = sorted(node for node in timed if timed.isdisjoint(set(graph.children[node]) - {node}))
    ends.sort(key=lambda node: -len(graph.with_ancestors([node])))
    for node in (graph.nodes[node] for node in ends[:_CANDIDATES]):
        try:
            found = suggest(engine, [node.name])
        except UserError:  # it has no history
            continue
        if found.cycles < _FEWEST_CYCLES:
            continue
        draft.baseline = {
            "name": node.workflow,
            "nodes": [node.name],
            found.setting: found.value,
            "margin": found.margin,
        }
        draft.baseline_note = f"A suggestion: it was met in {found.met} of the last {found.cycles} cycles."
        return
