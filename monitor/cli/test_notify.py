"""`dawnwatch test-notify`."""

import asyncio
import logging
import sys
import time
from pathlib import Path
from typing import NamedTuple

import click

from monitor.cli.options import config_option, json_option, print_json
from monitor.cli.terminal import say
from monitor.config import Config, load_config
from monitor.delivery.fallback import own_message
from monitor.delivery.outlets import Outlets
from monitor.errors import UnavailableError, UserError
from notifiers.channels.base import DeliveryError, RefusedError
from notifiers.message import Message
from notifiers.wording import word
from rules.words import nearest


class Trial(NamedTuple):
    message: Message
    error: DeliveryError | None
    seconds: float


@click.command("test-notify")
@click.argument("targets", nargs=-1, metavar="[CHANNEL | person:NAME | shift:NAME]...")
@config_option
@click.option("--dry-run", is_flag=True, help="Show who would get it, but send nothing.")
@json_option
def test_notify(targets: tuple[str, ...], config_path: Path, dry_run: bool, as_json: bool) -> None:
    """Send a test message through the channels. It needs no daemon and no database.

    With no target, it tries every channel but phones, which ring only when named, and mentions nobody. A person is
    tried on all their channels, and mentioned; a shift stands for its primary and secondary of the moment.

    Exits with 1 if a service refused the message, or else with 3 if one did not answer.

    \b
    Examples:
      dawnwatch test-notify
      dawnwatch test-notify ops person:bo
    """
    config, now = load_config(config_path), time.time()
    messages = [
        # A phone gets only firing messages.
        own_message(name, people, "firing" if _rings(config, name) else "notice", "test", name, "", now)
        for name, people in _people_by_channel(config, targets, now).items()
    ]
    trials = [Trial(message, None, 0) for message in messages] if dry_run else asyncio.run(_try_all(config, messages))
    for trial in trials:
        _report(config, trial, dry_run=dry_run, as_json=as_json)
    if not targets and (phones := [name for name in config.channels if _rings(config, name)]):
        click.echo(f"Not rung: {', '.join(phones)}. Name a phone to test it.", err=True)
    errors = [trial.error for trial in trials if trial.error]
    if errors:
        sys.exit(1 if any(isinstance(error, RefusedError) for error in errors) else UnavailableError.exit_code)


def _rings(config: Config, channel: str) -> bool:
    return config.channels[channel].method == "phone"


def _people_by_channel(config: Config, targets: tuple[str, ...], now: float) -> dict[str, tuple[str, ...]]:
    if not targets:
        return {name: () for name in config.channels if not _rings(config, name)}
    found: dict[str, tuple[str, ...]] = {}
    for target in targets:
        kind, _, name = ("channel", "", target) if target in config.channels else target.partition(":")
        people: list[str] = []
        if kind == "channel" and name in config.channels:
            found.setdefault(name, ())
        elif kind == "person" and name in config.people:
            people = [name]
        elif kind == "shift" and name in config.shifts:
            if not (people := [person for person in config.shifts[name].on_call(now, config.timezone) if person]):
                raise UserError(f'nobody is on call for shift "{name}" now')
        else:
            known = [*config.channels, *(f"person:{n}" for n in config.people), *(f"shift:{n}" for n in config.shifts)]
            hint = nearest(target, known) or f": choose from {', '.join(known)}"
            raise UserError(f'"{target}" is no channel, person or shift in {config.path}{hint}')
        for person in people:
            for channel in config.people[person].channels:
                found[channel] = tuple(dict.fromkeys((*found.get(channel, ()), person)))
    return found


async def _try_all(config: Config, messages: list[Message]) -> list[Trial]:
    outlets = Outlets(config)

    async def attempt(message: Message) -> Trial:
        started = time.monotonic()
        try:
            await outlets.by_name[message.channel].send(message)
        except DeliveryError as error:
            return Trial(message, error, time.monotonic() - started)
        return Trial(message, None, time.monotonic() - started)

    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    logging.getLogger("notifiers.channels.log").setLevel(logging.INFO)
    try:
        return await asyncio.gather(*map(attempt, messages))
    finally:
        await outlets.close()


def _report(config: Config, trial: Trial, *, dry_run: bool, as_json: bool) -> None:
    message, error = trial.message, trial.error
    settings = config.channels[message.channel]
    failure = "refused" if isinstance(error, RefusedError) else "failed"
    result = failure if error else "not sent" if dry_run else "delivered"
    page = word(message, settings, config.timezone)
    if as_json:
        where = {"channel": message.channel, "kind": settings.kind, "people": message.people}
        outcome = {"result": result, "error": error and str(error), "seconds": round(trial.seconds, 3)}
        print_json({"type": "test", "id": message.id, **where, **outcome, "title": page.title})
        return
    whom = f" for {', '.join(message.people)}" if message.people else ""
    detail = error or (page.title if dry_run else f"{trial.seconds:.2f} s")
    say(f"{result:<9}  {message.channel} ({settings.kind}){whom}: {detail}", colour="red" if error else None)
