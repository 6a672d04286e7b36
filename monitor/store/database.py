"""Opening the store."""

import asyncio
import os
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import asyncpg

from monitor.address import data_folder
from monitor.errors import UnavailableError, UserError
from monitor.store import journal
from monitor.store.connections import DATABASE_ERRORS, Connection, Pool, connection_options, describe
from monitor.store.embedded import DataDirBusyError, EmbeddedPostgres
from monitor.store.migrate import migrate
from monitor.store.records import CHUNK

if TYPE_CHECKING:
    from monitor.config import Config


class Store:
    """One config's part of a database. Every table has a `config` column, which holds `name`."""

    pool: Pool

    def __init__(self, url: str, name: str = "default") -> None:
        self.name = name
        # Names this process in pg_stat_activity, which holds 63 ASCII characters.
        host = socket.gethostname().encode("ascii", "ignore").decode()[:30]
        self.identity = f"dawnwatch {host} {os.getpid()} {secrets.token_hex(4)}"
        self.embedded: EmbeddedPostgres | None = None  # the server, if this process runs it
        self.backlog = 0  # about how many records this process has put in the journal and not yet folded
        self._url = url
        self._folding = asyncio.Lock()

    async def __aenter__(self) -> Store:
        """Connects and migrates. Raises UserError with the cause."""
        try:
            self.pool = await self.new_pool(8)
            try:
                async with self.pool.acquire() as connection:
                    await migrate(connection)
            except BaseException:
                self.pool.terminate()
                raise
        except (asyncpg.InvalidAuthorizationSpecificationError, asyncpg.InvalidCatalogNameError) as error:
            raise UserError(f"the database refuses the connection: {describe(error)}") from None
        except asyncpg.InsufficientPrivilegeError as error:
            raise UserError(f'the database user must own, or may create, a schema "dawnwatch": {error}') from None
        except ValueError:  # its text may quote the password
            raise UserError(
                "`database` is not a PostgreSQL URL: write postgresql://USER:PASSWORD@HOST:PORT/NAME,"
                " with any @, / or # in the password percent-encoded"
            ) from None
        except DATABASE_ERRORS as error:
            raise UnavailableError(f"cannot reach the database: {describe(error)}") from None
        return self

    async def __aexit__(self, *_: object) -> None:
        self.pool.terminate()

    async def new_pool(self, size: int) -> Pool:
        """It connects on demand, and closes what has long been idle."""
        return await asyncpg.create_pool(
            self._url,
            min_size=0,
            max_size=size,
            max_inactive_connection_lifetime=30,
            reset=_leave_as_is,
            **connection_options(self.identity),
        )

    async def connect(self) -> asyncpg.Connection[asyncpg.Record]:
        """A connection outside the pool, for LISTEN or session settings. The caller closes it."""
        connection: asyncpg.Connection[asyncpg.Record] = await asyncpg.connect(
            self._url, **connection_options(self.identity)
        )
        return connection

    async def batches(
        self, query: str, *arguments: object, size: int = CHUNK, in_disk_order: bool = False
    ) -> AsyncIterator[list[asyncpg.Record]]:
        """A large result, a part at a time. The reader may be slow.

        `in_disk_order` reads each page once, where following an index would come back to it for every row.
        """
        connection = await self.connect()
        try:
            await connection.transaction(readonly=True).start()
            await connection.execute("SET idle_in_transaction_session_timeout = '10min'; SET cursor_tuple_fraction = 1")
            if in_disk_order:
                await connection.execute("SET enable_indexscan = off")
            cursor = await connection.cursor(query, *arguments)
            while rows := await cursor.fetch(size, timeout=600):
                yield rows
        finally:
            connection.terminate()

    async def settle(self) -> None:
        """Make the tables show every tick that is committed by now."""
        async with self._folding, self.pool.acquire(timeout=10) as connection:
            backlog = self.backlog
            last, folded = await journal.newest(connection, self.name), 0
            while folded < last:
                folded = await journal.fold_oldest(connection, self.name) or last
            self.backlog -= backlog


def data_dir_of(config: Config) -> Path:
    return data_folder(config.name, config.data_dir)


@asynccontextmanager
async def open_store(config: Config, *, as_daemon: bool = False) -> AsyncIterator[Store]:
    """The config's store. A command shares the embedded server of a running daemon, or else runs it for a while."""
    async with AsyncExitStack() as stack:
        owned = None
        if config.database is not None:
            url = config.database.get_secret_value()
        else:
            server = EmbeddedPostgres(data_dir_of(config))
            if not as_daemon and not server.exists:
                raise UserError(f"there is no store in {server.data_dir}: the daemon has not yet run with this config")
            try:
                await server.start()
                stack.push_async_callback(server.stop)
                owned = server
            except DataDirBusyError:
                if as_daemon:
                    raise
            url = server.url
        store = await stack.enter_async_context(Store(url, config.name))
        store.embedded = owned
        yield store


async def _leave_as_is(connection: Connection) -> None:
    """Saves a round trip after each use. Nothing sets session state on the pool's connections."""
