"""`dawnwatch export`."""

import asyncio
import time
from pathlib import Path

import click

from monitor.cli.options import config_option, json_option, print_json
from monitor.cli.terminal import progress_bar, say, warn
from monitor.config import Config, load_config
from monitor.errors import UnavailableError, UserError
from monitor.recording.export import Export
from monitor.recording.tables import EDGES, NODES, RESOURCES, RUNS, TABLES
from monitor.recording.writer import writing
from monitor.store.connections import DATABASE_ERRORS, describe
from monitor.store.database import data_dir_of, open_store
from monitor.store.embedded import EmbeddedPostgres
from rules.calendar import iso


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--days", type=click.IntRange(0, 3650), default=30, show_default=True, help="Whole days before today.")
@click.option(
    "--from",
    "origin",
    type=click.Choice(["store", "sources"]),
    help="Default: the store, or the sources if the daemon has never run.",
)
@click.option("--force", is_flag=True, help="Replace a recording that is in DIR.")
@config_option
@json_option
def export(folder: Path, days: int, origin: str | None, force: bool, config_path: Path, as_json: bool) -> None:
    """Write history as a recording, so that a config can be rehearsed on it.

    \b
    Example:
      dawnwatch export last-month --days 30 && dawnwatch replay last-month
    """
    config = load_config(config_path)
    try:
        if not force and (taken := [table.file for table in TABLES if (folder / table.file).exists()]):
            raise UserError(f"{folder} already holds {taken[0]}: choose another folder, or give --force")
        with writing(folder, config.timezone) as writer:
            gathering = Export(writer, config.timezone, time.time(), days)
            origin = asyncio.run(_gather(gathering, config, origin))
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}") from None
    since = iso(gathering.since, config.timezone)
    tables = {"attempts": RUNS, "nodes": NODES, "edges": EDGES, "samples": RESOURCES}
    counts = {name: writer.counts[table] for name, table in tables.items()}
    if as_json:
        print_json({"type": "export", "folder": str(folder), "from": origin, "since": since, **counts})
    else:
        say(f"Wrote {folder} from the {origin}, since {since[:10]}.")
        say(", ".join(f"{name}: {count:,}" for name, count in counts.items()).capitalize())


async def _gather(gathering: Export, config: Config, origin: str | None) -> str:
    with progress_bar("Exporting") as progress:
        has_store = config.database is not None or EmbeddedPostgres(data_dir_of(config)).exists
        if origin == "store" or (origin is None and has_store):
            try:
                async with open_store(config) as store:
                    if origin or await gathering.has_history(store):
                        await gathering.from_store(store, progress)
                        return "store"
            except DATABASE_ERRORS as error:
                raise UnavailableError(f"cannot export from the store: {describe(error)}") from None
        for source in config.sources:
            if source.kind == "push":
                warn(f'"{source.name}" is a push source, whose runs only the store has')
        await gathering.from_sources(config.sources, progress)
        return "sources"
