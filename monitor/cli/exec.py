"""`dawnwatch exec`. It runs before every job that it wraps, so it imports little more than the standard library."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from monitor.cli.options import config_option
from monitor.errors import UnavailableError, UserError
from monitor.wrapper.job import run_job
from monitor.wrapper.reporter import Reporter, find_endpoint


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("--node", metavar="NAME", help="The node that this job is.")
@click.option("--scheduled-at", metavar="TIME", help="Default: the declared schedule's latest time, else the start.")
@click.option("--run", metavar="ID", help="Pairs it with the other jobs of one run.")
@click.option(
    "--url",
    metavar="URL",
    help="The push source, as in http://HOST:8750/push/NAME. Default: DAWNWATCH_PUSH_URL. "
    "Its token is DAWNWATCH_PUSH_TOKEN.",
)
@config_option
@click.option("--source", metavar="NAME", help="Which push source, if the config has several.")
@click.option("--flush", is_flag=True, help="Run nothing, and send the reports that found no daemon.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def exec_(
    context: click.Context,
    node: str | None,
    scheduled_at: str | None,
    run: str | None,
    url: str | None,
    config_path: Path,
    source: str | None,
    flush: bool,
    command: tuple[str, ...],
) -> None:
    """Run a command, and report its start, its end and the tail of a failure to a push source.

    Its input, output, signals and exit code pass through. It runs even when the daemon is down; the report is then
    kept, and sent by the next `exec` on this machine. Without --url, the config gives the address and the token.

    \b
    Example, in a crontab:
      30 1 * * * dawnwatch exec --node backup -- pg_dump -f /backups/shop.sql shop
    """
    if flush:
        if problem := Reporter(find_endpoint(url, config_path, source)).flush():
            raise UnavailableError(problem)
        return
    if not node or not command:
        raise click.UsageError("give a node and a command: dawnwatch exec --node NAME -- COMMAND…")
    try:
        reporter = Reporter(find_endpoint(url, config_path, source))
    except UserError as error:
        _warn(f"{error}; the job runs, but is not reported")
        context.exit(run_job(command).code)

    attempt: dict[str, Any] = {"node": node, "scheduled_at": scheduled_at, "run": run, "started_at": time.time()}
    with ThreadPoolExecutor(1) as background:
        background.submit(reporter.announce, dict(attempt))  # the job does not wait for the daemon
        ending = run_job(command)
        attempt["ended_at"] = max(time.time(), attempt["started_at"])
        attempt |= {"status": "failed", "message": ending.message} if ending.code else {"status": "succeeded"}
        if problem := reporter.report(attempt):
            _warn(problem)
    context.exit(ending.code)


def _warn(text: str) -> None:
    click.echo(f"dawnwatch: {text}", err=True)
