"""Does ahead of time what a first request would otherwise wait for."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from monitor.errors import UnavailableError
from monitor.views.catalogue import Catalogue, catalogue_of
from monitor.views.context import Shared
from monitor.web.rendering import TEMPLATES

if TYPE_CHECKING:
    from monitor.daemon import Daemon
    from monitor.engine import Engine

_EVERY = 10


async def keep_warm(daemon: Daemon, shared: Shared) -> None:
    await asyncio.sleep(1)  # the first poll goes first
    for name in TEMPLATES.list_templates():
        await asyncio.to_thread(TEMPLATES.get_template, name)
    while True:
        with suppress(UnavailableError):  # a standby has no engine
            await prepare_catalogue(daemon, shared)
        await asyncio.sleep(_EVERY)


async def prepare_catalogue(daemon: Daemon, shared: Shared) -> None:
    def new_if_needed(engine: Engine) -> Catalogue | None:
        graph = engine.snapshot.graph
        return None if catalogue_of(graph, shared).is_prepared else Catalogue(graph)

    # If a tick changes a node meanwhile, the new one no longer describes the graph, and is never used.
    if catalogue := await daemon.read(new_if_needed):
        await asyncio.to_thread(catalogue.prepare)
        shared.catalogue = catalogue
