"""A real PostgreSQL: one server a session, and a fresh database a test."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import asyncpg
import pytest

from monitor.store import journal
from monitor.store.database import Store
from monitor.store.embedded import EmbeddedPostgres
from rules.columns import Records

_numbers = itertools.count()


class Server:
    """Usable from plain and async tests alike. The server dies with the thread that starts it, so that one is kept."""

    def __init__(self, data_dir):
        self.embedded = EmbeddedPostgres(data_dir)
        self._thread = ThreadPoolExecutor(1)

    def _run(self, coroutine):
        return self._thread.submit(asyncio.run, coroutine).result()

    def start(self):
        self._run(self.embedded.start())

    def stop(self):
        self._run(self.embedded.stop())

    def url(self, database="postgres"):
        return self.embedded.url.replace("/postgres?", f"/{database}?")

    def execute(self, *statements, database="postgres"):
        async def run():
            connection = await asyncpg.connect(self.url(database))
            try:
                for statement in statements:
                    await connection.execute(statement)
            finally:
                await connection.close()

        self._run(run())


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("pg"))
    server.start()
    server.execute("ALTER SYSTEM SET fsync = off", "SELECT pg_reload_conf()")
    yield server
    server.stop()


@contextmanager
def fresh_database(server):
    name = f"test_{next(_numbers)}"
    server.execute(f"CREATE DATABASE {name}")
    yield server.url(name)
    server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def database_url(postgres):
    """An empty database."""
    with fresh_database(postgres) as url:
        yield url


@pytest.fixture
async def store(database_url):
    """A migrated store, for the config named "default"."""
    async with Store(database_url) as opened:
        yield opened


async def fill(store, outcome):
    """Put an Outcome's nodes, instances, alerts, events, samples and memory in the tables, with no daemon."""
    outcome = replace(outcome, instances=Records.of(list(outcome.instances)))
    async with store.pool.acquire() as connection:
        await journal.append(connection, store.name, journal.entries_of(outcome))
    await store.settle()
