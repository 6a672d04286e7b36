"""Reaching the running daemon from a command."""

import tomllib
from datetime import datetime
from pathlib import Path

from monitor.address import data_folder, locate
from monitor.client import Client
from monitor.environment import variables_of
from monitor.web.local_key import read_key
lazy from monitor.config import load_config


def connect(config_path: Path) -> Client:
    variables = variables_of(config_path, needs_secrets=False)
    token = variables.get("DAWNWATCH_TOKEN", "").strip()
    # The local key goes only to the config's own address.
    if url := variables.get("DAWNWATCH_URL"):
        return Client(url, token, "check DAWNWATCH_URL")
    try:
        url, folder = locate(tomllib.loads(config_path.read_text("utf-8-sig")), variables, config_path)
    except OSError, ValueError, TypeError, AttributeError, RecursionError:
        config = load_config(config_path)  # it names the fault
        url, folder = config.web.local_url, data_folder(config.name, config.data_dir)
    return Client(url, token or read_key(folder), f"start it with `dawnwatch run --config {config_path}`")


def short_time(text: str | None) -> str:
    """From the API's times, which are already in the config's zone."""
    return datetime.fromisoformat(text).strftime("%m-%d %H:%M") if text else ""
