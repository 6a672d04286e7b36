"""The engine, in its one thread. Nothing else touches it, and nothing slow runs on the event loop."""

import asyncio
import logging
from collections.abc import Callable, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial

from monitor.config import Config
from monitor.daemon import garbage
from monitor.daemon.apart import Apart
from monitor.daemon.glances import Glances
from monitor.engine import Engine
from monitor.errors import UnavailableError
from monitor.outcome import Command
from monitor.store import saved
from monitor.store.database import Store
from monitor.store.ticks import Tick
from rules.model import Changes, Edge, InstanceKey, Node

log = logging.getLogger(__name__)

MANY_INSTANCES = 200_000
"""With more than this to restore, alerting does not wait for the forecast's history as well."""


class Worker:
    _engine: Engine
    _config: Config

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="engine")
        self._apart = Apart()
        self._glances = Glances()
        self._closed = False

    async def load(self, config: Config, store: Store, ticked_at: float | None) -> None:
        """Build the engine as it was after the last committed tick."""
        self._config = config
        if ticked_at is None:
            self._adopt(await self._call(partial(Engine, config, None, self._apart.submit)))
            return
        async with saved.watched_instances(store, ticked_at) as batches:
            state = await saved.state(store, ticked_at)
            engine = await self._call(partial(Engine, config, state, self._apart.submit))
            count = await self._pour(batches, engine.restore)
        await self._call(engine.baselines.history.await_past)
        self._adopt(engine)
        if count <= MANY_INSTANCES:
            await self.load_history(store)
        nodes = sum(len(nodes) for nodes, _ in state.graphs.values())
        log.info("restored %d nodes, %d instances and %d alerts", nodes, count, len(state.alerts))

    async def load_history(self, store: Store) -> None:
        """Give the forecast its past, unless it has it. Ticks may go on meanwhile."""
        history = self._engine.baselines.history
        if history.is_awaited:
            for depth, names in (await self._call(history.wanted)).items():
                await self._pour(saved.latest_instances(store, names, depth), history.restore)
            await self._call(history.take_past)

    async def read[T](self, look: Callable[[Engine], T]) -> T:
        return await self._call(lambda: look(self._engine))

    async def glance[T](self, look: Callable[[Engine], T]) -> T:
        answer = self._glances.ask(lambda: look(self._engine))
        self._call(self._glances.take_waiting)
        return await asyncio.wrap_future(answer)

    async def tick(
        self, config: Config, clock: Callable[[], float], changes: Sequence[Changes], commands: Sequence[Command]
    ) -> Tick:
        def tick(engine: Engine) -> Tick:
            if config is not self._config:
                engine.reconfigure(config)
                self._config = config
            return Tick.of(engine.tick(clock(), changes, commands), commands)

        return await self.read(tick)

    async def unfinished(self, source: str) -> list[InstanceKey]:
        def look(engine: Engine) -> list[InstanceKey]:
            rows, sources = engine.snapshot.instances, engine.snapshot.graph.source
            own = (row for row in rows.unfinished() if not rows.planned[row] and sources[rows.node[row]] == source)
            return list(map(engine.snapshot.key, own))

        return await self.read(look)

    async def graph(self, source: str) -> tuple[list[Node], list[Edge]]:
        def look(engine: Engine) -> tuple[list[Node], list[Edge]]:
            graph = engine.snapshot.graph
            nodes = [graph.nodes[node] for node in graph if graph.source[node] == source]
            return nodes, list(graph.edges.get(source, ()))

        return await self.read(look)

    def close(self) -> None:
        self._closed = True
        self._apart.cancel()
        self._thread.shutdown(wait=False)

    def _adopt(self, engine: Engine) -> None:
        self._engine, engine.snapshot.aside = engine, self._glances.aside

    def _call[T](self, job: Callable[[], T]) -> asyncio.Future[T]:
        if self._closed:
            raise UnavailableError("this daemon has stopped evaluating: try again")
        return asyncio.get_running_loop().run_in_executor(self._thread, job)

    async def _pour[T: Sized](self, batches: saved.Batches[T], take: Callable[[T], None]) -> int:
        """The database reads the next batch while the engine takes one. Returns how many instances there were."""

        def decode_and_take(decode: Callable[[], T]) -> int:
            with garbage.paused():
                take(instances := decode())
                return len(instances)

        count, taking = 0, self._call(lambda: 0)
        async with aclosing(batches):
            async for decode in batches:
                count += await taking
                taking = self._call(partial(decode_and_take, decode))
        return count + await taking
