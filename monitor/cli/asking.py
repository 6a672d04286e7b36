"""Commands that put one question either to the running daemon or to a recording."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from monitor.cli.options import parse_moment
from monitor.cli.remote import connect
from monitor.cli.terminal import waiting
from monitor.errors import UserError
lazy from monitor.config import load_config
lazy from monitor.replay import engine_at

if TYPE_CHECKING:
    from monitor.engine import Engine


def recording_options[F: Callable[..., Any]](command: F) -> F:
    folder = click.option(
        "--recording", type=click.Path(path_type=Path), metavar="DIR", help="Ask a recording, not the running daemon."
    )
    return folder(click.option("--at", metavar="T", help="The moment in the recording.  [default: now]")(command))


def ask[T](
    config_path: Path,
    recording: Path | None,
    at: str | None,
    view: Callable[[Engine], T],
    answer_type: type[T],
    path: str,
    **params: Any,
) -> T:
    """`view` of the recording's engine, or what the daemon serves of the same view at `path`."""
    if recording is None:
        if at:
            raise UserError("--at needs --recording: the running daemon knows only now")
        return msgspec.convert(connect(config_path).get(path, **params), answer_type)

    config = load_config(config_path, offline=True)
    with waiting("Reading the recording"):
        return view(engine_at(config, recording, parse_moment(at, config.timezone, "--at") if at else time.time()))
