"""One transaction on the scheduler's database: with a time limit, and with errors that a person can act on."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import asyncpg
from asyncpg.prepared_stmt import PreparedStatement

from monitor.recording import cells
from monitor.recording.rows import Rows, Table
from monitor.sources.base import SourceError, SourceRejectedError
from monitor.sources.sql import SqlSettings
from monitor.sources.sql.statements import Statement
from rules.model import HOUR
from rules.words import format_duration

BATCH = 5_000
NUMBERS = ("int2", "int4", "int8", "float4", "float8", "numeric")
# The classes of SQLSTATE that trying again will not mend: bad data, a login, a name, the syntax, a write in a read.
_LASTING = ("22", "25006", "28", "3D", "3F", "42")


class ConflictError(SourceError):
    """Somebody else changed the row since this transaction read it."""


class Database:
    def __init__(self, settings: SqlSettings, zone: ZoneInfo) -> None:
        self._settings, self._zone = settings, zone
        self._idle: list[asyncpg.Connection] = []

    @asynccontextmanager
    async def session(self, *, writes: bool = False) -> AsyncIterator[Session]:
        """Its statements all see the database as it was when it began."""
        limit = self._settings.timeout
        with explained("the database", limit):
            connection = await self._connection()
            try:
                await connection.execute(f"BEGIN ISOLATION LEVEL REPEATABLE READ READ {'WRITE' if writes else 'ONLY'}")
                await connection.execute(
                    "SELECT set_config('statement_timeout', $1, true), set_config('TimeZone', $2, true)",
                    str(max(1, min(round(limit * 1000), 2**31 - 1))),
                    self._zone.key,
                )
                yield Session(connection, self._zone, limit)
                await connection.execute("COMMIT")
            except BaseException:
                connection.terminate()  # which rolls back, and cannot hang on a server that has gone
                raise
            self._idle.append(connection)

    async def close(self) -> None:
        while self._idle:
            self._idle.pop().terminate()

    async def _connection(self) -> asyncpg.Connection:
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        try:
            return await asyncpg.connect(
                self._settings.url.get_secret_value(),
                timeout=self._settings.timeout,
                command_timeout=self._settings.timeout + 5,
                statement_cache_size=0,  # the scheduler's tables may be migrated, or be behind PgBouncer
                server_settings={"application_name": "dawnwatch"},
            )
        except ValueError:  # its text may quote the password
            raise SourceRejectedError("url is not valid: percent-encode any @, / or # in the password") from None


@contextmanager
def explained(what: str, limit: float) -> Iterator[None]:
    try:
        yield
    except asyncpg.QueryCanceledError, TimeoutError:
        raise SourceError(f"{what} gave no answer within the timeout of {format_duration(limit)}") from None
    except asyncpg.SerializationError:
        raise ConflictError(f"{what}: the row was changed at the same moment") from None
    except asyncpg.PostgresError as error:
        is_lasting = str(getattr(error, "sqlstate", "")).startswith(_LASTING)
        raise (SourceRejectedError if is_lasting else SourceError)(f"{what}: {' '.join(str(error).split())}") from None
    except (OSError, asyncpg.InterfaceError, asyncpg.InternalClientError) as error:
        raise SourceError(f"{what} cannot be reached: {error}") from None


class Session:
    def __init__(self, connection: asyncpg.Connection, zone: ZoneInfo, limit: float) -> None:
        self.connection, self.zone, self._limit = connection, zone, limit

    async def columns(self, what: str, statement: Statement, table: Table) -> dict[str, tuple[str, str]]:
        """The query's own name and type for each of the table's columns."""
        with explained(what, self._limit):
            prepared = await self.connection.prepare(statement.text)
        found = prepared.get_attributes()
        return {name: (found[at].name, found[at].type.name) for name, at in _positions(what, prepared, table).items()}

    async def value(self, what: str, statement: Statement, **values: object) -> Any:
        with explained(what, self._limit):
            prepared, arguments = await self._bound(statement, values)
            return await prepared.fetchval(*arguments)

    async def execute(self, what: str, statement: Statement, **values: object) -> int | None:
        """How many rows it changed, where it says."""
        with explained(what, self._limit):
            prepared, arguments = await self._bound(statement, values)
            await prepared.fetch(*arguments)
        count = (prepared.get_statusmsg() or "").rpartition(" ")[2]
        return int(count) if count.isdigit() else None

    async def batches(self, table: Table, statement: Statement, **values: object) -> AsyncIterator[Rows]:
        what = f"the {table.name} query"
        with explained(what, self._limit):
            prepared, arguments = await self._bound(statement, values)
            positions = _positions(what, prepared, table)
            kinds = [attribute.type.kind for attribute in prepared.get_attributes()]
            cursor = await prepared.cursor(*arguments)
            while records := await cursor.fetch(BATCH):
                every = list(zip(*records, strict=True))
                columns = {
                    name: _joined(every[at]) if kinds[at] == "array" else every[at] for name, at in positions.items()
                }
                yield rows_of(table, columns, self.zone)
                if len(records) < BATCH:
                    break

    async def _bound(
        self, statement: Statement, values: Mapping[str, object]
    ) -> tuple[PreparedStatement, list[object]]:
        prepared = await self.connection.prepare(statement.text)
        typed = zip(statement.parameters, prepared.get_parameters(), strict=True)
        return prepared, [self._as(wanted.name, name, values[name]) for name, wanted in typed]

    def _as(self, kind: str, name: str, value: object) -> object:
        """A value in the type that the statement compares it with. A float is a time."""
        if value is None or isinstance(value, list):
            return value
        if not isinstance(value, float):
            try:
                return (
                    (int(str(value)) if kind.startswith("int") else float(str(value)))
                    if kind in NUMBERS
                    else str(value)
                )
            except ValueError:
                raise SourceRejectedError(f':{name} must be a number, and "{value}" is not') from None
        if kind in NUMBERS:
            return int(value) if kind.startswith("int") else value
        if kind == "timestamptz":
            return datetime.fromtimestamp(value, UTC)
        wall = datetime.fromtimestamp(value, self.zone).replace(tzinfo=None)
        if name == "since":  # when the clocks go back, later rows bear earlier times
            wall = min(wall, datetime.fromtimestamp(value + HOUR, self.zone).replace(tzinfo=None) - timedelta(hours=1))
        return {"timestamp": wall, "date": wall.date()}.get(kind, wall.isoformat(" "))


def rows_of(table: Table, columns: Mapping[str, Sequence[Any]], zone: ZoneInfo) -> Rows:
    def place(index: int) -> str:
        shown = ", ".join(f"{name} {cells.quoted(str(columns[name][index]))}" for name in table.required[:2])
        return f"the {table.name} query, in the row with {shown}"

    return Rows(columns, len(columns[table.required[0]]), zone, place, str.strip)


def _positions(what: str, prepared: PreparedStatement, table: Table) -> dict[str, int]:
    try:
        return table.positions([attribute.name for attribute in prepared.get_attributes()])
    except ValueError as error:
        raise SourceRejectedError(f"{what}: {error}") from None


def _joined(arrays: Sequence[list[object] | None]) -> list[str]:
    return [";".join(str(item) for item in array or () if item is not None) for array in arrays]
