"""`dawnwatch run`."""

import asyncio
import logging
import os
import signal
import sys
from pathlib import Path

import click

from monitor.cli.options import config_option
lazy from monitor.config import load_config
lazy from monitor.daemon import Daemon, garbage, heap
lazy from monitor.daemon.logs import Formatter


@click.command()
@config_option
@click.option("--verbose", "-v", is_flag=True, help="Log every tick too.")
def run(config_path: Path, verbose: bool) -> None:
    """Run the daemon: watch the sources, page people, and serve the console.

    SIGTERM or Ctrl-C stops it cleanly. It reloads the config when the file changes, and on SIGHUP.

    \b
    Example:
      dawnwatch run --config dawnwatch.toml
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # until the daemon can take it
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # nothing here multiplies matrices

    daemon = Daemon(load_config(config_path))
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(lambda: daemon.config))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    for package in ("monitor", "notifiers", "rules", "dawnwatch"):
        logging.getLogger(package).setLevel(logging.DEBUG if verbose else logging.INFO)

    # The event loop shares the GIL with the engine's thread, and waits this long for it at every turn.
    sys.setswitchinterval(0.001)
    garbage.collect_in_small_steps()
    heap.share_between_threads()
    asyncio.run(_run(daemon))


async def _run(daemon: Daemon) -> None:
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, daemon.stop)
    loop.add_signal_handler(signal.SIGINT, daemon.stop)
    loop.add_signal_handler(signal.SIGHUP, daemon.reload)
    await daemon.run()
