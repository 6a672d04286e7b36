import pytest
from aiohttp.test_utils import TestServer

from monitor.sources.airflow import AirflowSettings, client, source
from tests.airflow.watcher import AirflowWatcher
from tests.monitor.sources.airflow.stand_in import StandIn
from tests.support.source_contract import SECRET, World


@pytest.fixture(params=[(3, True), (3,), (2,)], ids=["airflow3.4", "airflow3.3", "airflow2"])
async def airflow(request, monkeypatch):
    monkeypatch.setattr(client, "RETRY_PAUSE", 0)
    monkeypatch.setattr(source, "PATIENCE", 100)  # however slow the machine
    stand_in = StandIn(*request.param)
    async with TestServer(stand_in.app) as server:
        stand_in.url = str(server.make_url(""))
        yield stand_in
        stand_in.logs_flow.set()


@pytest.fixture
async def watch(airflow):
    """A watcher that has not polled yet."""

    def clock():
        airflow.now += 0.01
        return airflow.now

    world = World()
    world.clock = clock
    world.settings = AirflowSettings(name="prod", url=airflow.url, username="viewer", password=SECRET)
    watcher = AirflowWatcher(world)
    yield watcher
    await watcher.close()
