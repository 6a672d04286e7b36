import pytest

from tests.support.source_contract import Watcher
from tests.support.sources import PushWorld


@pytest.fixture
async def world():
    """A module that tests another source has its own."""
    async with PushWorld() as world:
        yield world


@pytest.fixture
async def watcher(world):
    """It has polled once."""
    watcher = Watcher(world)
    await watcher.open()
    yield watcher
    await watcher.close()
