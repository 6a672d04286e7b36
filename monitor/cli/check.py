import time
from pathlib import Path
lazy import asyncio

import click

from monitor.cli.options import config_option, json_option, print_json
from monitor.config import Config, load_config
lazy from monitor.cli.terminal import print_table, say, waiting
lazy from monitor.coverage import matched, some
lazy from monitor.survey import survey


@click.command()
@config_option
@click.option("--live", is_flag=True, help="Read the sources, and show what each selector matches.")
@json_option
def check(config_path: Path, live: bool, as_json: bool) -> None:
    """Validate the config. Exits with 2 and the cause if it is wrong.

    With --live, it also lists each selector, owner or deadline that comes to nothing, and exits with 1 if there is one.

    \b
    Example:
      dawnwatch check --config dawnwatch.toml --live
    """
    config = load_config(config_path)
    problems = _compare_with_sources(config, as_json) if live else []
    warnings = config.warnings(time.time()) + problems
    if as_json:
        print_json({"type": "check", "file": str(config_path), "valid": True, "warnings": warnings})
    else:
        for warning in warnings:
            click.secho(f"warning: {warning}", fg="yellow")
        tables = ("sources", "rules", "baselines", "channels", "shifts", "automations")
        counts = [
            f"{size} {table if size > 1 else table[:-1]}" for table in tables if (size := len(getattr(config, table)))
        ]
        click.echo(f"{config_path} is valid: {', '.join(counts)}.")
    if problems:
        raise SystemExit(1)


def _compare_with_sources(config: Config, as_json: bool) -> list[str]:
    with waiting("Reading the sources"):
        engine = asyncio.run(survey(config))
    if as_json:
        for match in matched(engine):
            print_json(match)
    else:
        print_table(
            ("Of", "Name", "Nodes", "Such as"), ((m.of, m.name, m.count, some(m.nodes)) for m in matched(engine))
        )
        say()
    return engine.problems()
