"""Options and output that commands share."""

import sys
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import click
import msgspec

from monitor.errors import UserError
from rules.calendar import moment_of
from rules.words import parse_duration

config_option = click.option(
    "--config",
    "-c",
    "config_path",
    type=click.Path(path_type=Path, readable=False),  # `exec` must run its job even if it cannot read the file
    default="dawnwatch.toml",
    envvar="DAWNWATCH_CONFIG",
    show_default=True,
    metavar="FILE",
    help="The config file.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")


def duration(text: str) -> float:
    """An option's type."""
    return parse_duration(text)


def parse_moment(text: str, zone: ZoneInfo, option: str) -> float:
    try:
        return moment_of(datetime.fromisoformat(text), zone)
    except ValueError:
        raise UserError(f'{option}: "{text}" is not a time: write it as 2027-03-01T08:00') from None


def json_line(item: object) -> str:
    return msgspec.json.encode(item).decode()


def print_json(item: object) -> None:
    sys.stdout.buffer.write(json_line(item).encode() + b"\n")
