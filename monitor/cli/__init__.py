"""The `dawnwatch` command. A subcommand's module is imported only when it is run, so that starting is quick."""

import atexit
import gc
import os
import sys
from difflib import get_close_matches
from pkgutil import resolve_name

import click

from monitor.errors import UserError

# section: {name: (where it is, what it does)}
COMMANDS = {
    "Set up": {
        "init": ("init:init", "Write a first config for an Airflow and a chat webhook."),
        "check": ("check:check", "Validate the config; with --live, against the sources."),
        "test-notify": ("test_notify:test_notify", "Send a test message through the channels."),
        "schema": ("schema:schema", "Print the config's JSON Schema, for editors."),
        "run": ("run:run", "Run the daemon."),
    },
    "On call": {
        "alerts": ("alerts:alerts", "List alerts."),
        "ack": ("alerts:ack", "Acknowledge alerts, which stops their reminders."),
        "silence": ("alerts:silence", "Hold messages for a time."),
        "diagnose": ("diagnose:diagnose", "Say why a node's instance is not done."),
        "baselines": ("baselines:baselines", "Show each baseline's status, forecast and key path."),
        "what-if": ("what_if:what_if", "Show the baselines that a delay or a failure would break."),
        "scan": ("scan:scan", "Look for isolated nodes and loops now."),
        "on-call": ("on_call:on_call", "Show who is on call, now and in the coming weeks."),
    },
    "Act": {
        "instances": ("instances:instances", "List instances, and rerun, terminate or pause a selection."),
        "automations": ("automations:automations", "List what automations did."),
        "exec": ("exec:exec_", "Run a command, and report its start and end to the daemon."),
    },
    "Rehearse": {
        "export": ("export:export", "Write history as a recording."),
        "replay": ("replay:replay", "Run the config over a recording, sending nothing."),
    },
}
_PLACES = {name: place for section in COMMANDS.values() for name, (place, _) in section.items()}
# As a shell reports SIGINT and SIGPIPE. Click would exit with 1, which here means that something was found wrong.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_PLACES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(f"{__name__}.{_PLACES[cmd_name]}") if cmd_name in _PLACES else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _PLACES and (close := get_close_matches(args[0], _PLACES, n=1)):
            ctx.fail(f'No such command "{args[0]}". Did you mean "{close[0]}"?')
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name, summary) for name, (_, summary) in section.items()])

    def invoke(self, ctx: click.Context) -> object:
        # Imports and a large graph are millions of objects that live long, and few of them form cycles.
        gc.set_threshold(200_000, 20, 100)
        atexit.register(gc.freeze)  # nor need they be walked on the way out
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()  # a closed pipe shows here, rather than as Python exits
        except UserError as error:
            click.echo(f"error: {error}", err=True)
            ctx.exit(error.exit_code)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(_PIPE_CLOSED)
        except KeyboardInterrupt, click.Abort:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(_INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="dawnwatch")
def main() -> None:
    """Know hours ahead that the data will be late, and page the right person once, with the cause.

    \b
    Example:
      dawnwatch run --config dawnwatch.toml

    Exit codes: 0 fine, 1 found something wrong, 2 bad input, 3 something that it needs is unavailable.
    """
