"""Noticing that the config or its env file has changed, and whether the new one can be used."""

import asyncio
from pathlib import Path

from monitor.config import Config, load_config
from monitor.daemon.tasks import wait_for
from monitor.environment import env_file_of
from monitor.errors import UserError

LOOK_EVERY = 1.0
SETTLE_FOR = 0.3


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self.asked = asyncio.Event()  # to read it again, changed or not
        self._path = path
        self._seen = self._stamp()

    async def changed(self) -> None:
        while not await wait_for(self.asked, LOOK_EVERY) and self._stamp() == self._seen:
            pass
        self.asked.clear()
        # Half a file may well be a valid config with fewer rules, so the writer is given time to finish.
        while (stamp := self._stamp()) != self._seen:
            self._seen = stamp
            await asyncio.sleep(SETTLE_FOR)

    async def load(self, current: Config) -> Config:
        """Raises UserError."""
        config = await asyncio.to_thread(load_config, self._path)
        before, after = _fixed_settings(current), _fixed_settings(config)
        # Taking the rest of the file could be unsafe: it may drop the tokens that the old address needs.
        if fixed := [name for name in before if before[name] != after[name]]:
            raise UserError(f"{self._path}: a change to {' and '.join(fixed)} needs a restart")
        return config

    def _stamp(self) -> object:
        return _stamp(self._path), _stamp(env_file_of(self._path))


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _fixed_settings(config: Config) -> dict[str, object]:
    return {
        "`name`": config.name,
        "`database`": config.database,
        "`data_dir`": config.data_dir,
        "`web.listen`": config.web.listen,
    }
