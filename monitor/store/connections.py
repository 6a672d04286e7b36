"""Connections to PostgreSQL, and the ways in which they fail."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import asyncpg

if TYPE_CHECKING:
    from asyncpg.pool import PoolConnectionProxy

type Connection = asyncpg.Connection[asyncpg.Record] | PoolConnectionProxy[asyncpg.Record]
type Pool = asyncpg.Pool[asyncpg.Record]

SCHEMA = "dawnwatch"
DATABASE_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
"""What a query raises when the database is away, full or slow (TimeoutError is an OSError)."""


def connection_options(application_name: str) -> dict[str, Any]:
    return {
        "timeout": 5,
        "command_timeout": 60,
        "server_settings": {
            "application_name": application_name,
            "search_path": SCHEMA,
            "jit": "off",
            # A frozen daemon must not keep its locks.
            "idle_in_transaction_session_timeout": "30s",
        },
    }


def describe(error: BaseException) -> str:
    """One line. The lines after the first may quote data."""
    if isinstance(error, TimeoutError) and not str(error):
        return "no answer in time"
    if isinstance(error, asyncpg.InternalClientError):  # how it reports a server that hung up between two queries
        return "the connection was lost"
    return str(error).partition("\n")[0] or type(error).__name__


class Link:
    """One connection of its own, for work that must never queue behind the console's. Any failure replaces it."""

    def __init__(self, connect: Callable[[], Awaitable[asyncpg.Connection[asyncpg.Record]]]) -> None:
        self._connect = connect
        self._connection: asyncpg.Connection[asyncpg.Record] | None = None
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def use(self, within: float) -> AsyncIterator[Connection]:
        async with self._turn:
            try:
                async with asyncio.timeout(within):
                    if self._connection is None or self._connection.is_closed():
                        self._connection = await self._connect()
                    yield self._connection
            except BaseException:
                self.close()
                raise

    @asynccontextmanager
    async def transaction(self, within: float) -> AsyncIterator[Connection]:
        """A failure closes the connection rather than ask for a rollback, which a dead network would never answer."""
        async with self.use(within) as connection:
            transaction = connection.transaction()
            await transaction.start()
            yield connection
            await transaction.commit()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.terminate()
            self._connection = None
