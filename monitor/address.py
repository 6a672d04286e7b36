"""Where a config's daemon is. Only that is read, so a command is quick, and needs none of the config's secrets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from platformdirs import user_data_path

from monitor.environment import expanded

DEFAULT_NAME, DEFAULT_LISTEN = "default", "127.0.0.1:8750"


def split_address(listen: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{listen}")
        if parts.hostname and parts.port and parts.netloc == listen and "@" not in listen:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise ValueError(f'"{listen}" is not a host and a port: write "127.0.0.1:8750", "0.0.0.0:8750" or "[::1]:8750"')


def local_url(listen: str) -> str:
    """Where a program on this machine reaches a daemon that listens there."""
    host, port = split_address(listen)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def data_folder(name: str, data_dir: Path | None) -> Path:
    return data_dir or user_data_path("dawnwatch") / name


def locate(tables: dict[str, Any], variables: Mapping[str, str], config_path: Path) -> tuple[str, Path]:
    """The daemon's URL and its data folder. If the tables are no config: ValueError, TypeError or AttributeError."""

    def setting(variable: str, given: str) -> str:
        return expanded(variables.get(f"DAWNWATCH_{variable}") or given, variables, config_path)

    url = local_url(setting("WEB__LISTEN", tables.get("web", {}).get("listen", DEFAULT_LISTEN)))
    if data_dir := setting("DATA_DIR", tables.get("data_dir", "")):
        return url, config_path.parent / Path(data_dir).expanduser()
    return url, data_folder(setting("NAME", tables.get("name", DEFAULT_NAME)), None)
