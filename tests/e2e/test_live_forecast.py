import asyncio

from monitor import baseline_views
from monitor.client import Client
from monitor.config import load_config
from monitor.replay import engine_at
from tests.support.daemon import until
from tests.support.warehouse import CONFIG, FIRST_NIGHT, write_warehouse


async def test_the_daemon_forecasts_as_a_replay_does_also_after_a_restart(site, tmp_path):
    folder, moment = tmp_path / "recording", FIRST_NIGHT + 9 * 86400 + 3600
    write_warehouse(folder, nights=10)
    replayed = engine_at(load_config(folder / "config.toml", offline=True), folder, moment)
    expected = baseline_views.cycles(replayed)[-1].forecast
    site.write(f'{CONFIG}[[sources]]\nname = "past"\nkind = "recording"\npath = "{folder}"\n')

    for _ in ("a first start", "a restart"):
        async with site.daemon(clock=lambda: moment) as daemon:

            async def agrees(daemon=daemon):
                return any(cycle.forecast == expected for cycle in await daemon.read(baseline_views.cycles))

            await until(agrees, seconds=120)
            served = await asyncio.to_thread(
                Client(daemon.config.web.local_url).get, "/api/what-if", node="job_39", delay=3600
            )
            assert served["impacts"][0]["before"]["p50"] == expected.p50.isoformat().replace("+00:00", "Z")
