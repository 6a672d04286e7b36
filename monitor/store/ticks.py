"""Committing a tick: all of it or none, at most once, and only by the evaluator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from monitor.outcome import AutomationDone, AutomationRun, Command, Outcome
from monitor.store import journal, outbox, records, runs
from monitor.store.connections import Connection
from monitor.store.lease import FencedError
from notifiers.message import Message


class Bookmark(NamedTuple):
    """How far a source has been read."""

    origin: str  # the source's kind and prefix: under others, a cursor means nothing
    cursor: str | None = None
    history_cursor: str | None = None
    imported: bool = False


@dataclass(slots=True)
class Tick:
    """An Outcome, encoded: the engine may go on changing the objects that it handed out."""

    at: float
    entries: list[journal.Entry]
    edges: dict[str, list[bytes]]
    messages: list[Message]
    silenced: dict[str, float]
    runs: list[AutomationRun]
    told_runs: list[str]
    bookmarks: Mapping[str, Bookmark | None] = field(default_factory=dict)  # None: the source has left the config

    @property
    def size(self) -> int:
        """About how many records it writes."""
        journalled = sum(entry.size for entry in self.entries)
        edges = records.CHUNK * sum(map(len, self.edges.values()))
        return journalled + edges + sum(len(message.alerts) for message in self.messages)

    @classmethod
    def of(cls, outcome: Outcome, commands: Sequence[Command] = ()) -> Tick:
        return cls(
            outcome.at,
            journal.entries_of(outcome),
            {source: list(map(records.pack, records.chunks(edges))) for source, edges in outcome.edges.items()},
            outcome.messages,
            outcome.silenced,
            outcome.runs,
            [command.run.id for command in commands if isinstance(command, AutomationDone)],
        )


async def write(connection: Connection, config: str, epoch: int, number: int, tick: Tick) -> None:
    """Call it in a transaction. If the answer to a commit was lost, call it again with the same `number`."""
    query = "UPDATE configs SET tick = $3, ticked_at = $4 WHERE name = $1 AND epoch = $2 AND tick = $3::int8 - 1"
    if await connection.execute(query, config, epoch, number, tick.at) != "UPDATE 1":
        (stored,) = await connection.fetch("SELECT epoch, tick FROM configs WHERE name = $1", config)
        if stored["epoch"] > epoch:
            raise FencedError("another daemon has taken over")
        if tuple(stored) != (epoch, number):
            raise FencedError("the database has gone back to an earlier state")
        return
    if tick.entries:
        await journal.append(connection, config, tick.entries)
    for source, chunks in tick.edges.items():
        await connection.execute(
            "INSERT INTO edges VALUES ($1, $2, $3) ON CONFLICT (config, source) DO UPDATE SET chunks = excluded.chunks",
            *(config, source, chunks),
        )
    for source, bookmark in tick.bookmarks.items():
        await _put_bookmark(connection, config, source, bookmark)
    await runs.record(connection, config, tick.runs, tick.told_runs)
    await outbox.enqueue(connection, config, tick.messages, tick.silenced)


async def _put_bookmark(connection: Connection, config: str, source: str, bookmark: Bookmark | None) -> None:
    if bookmark is None:
        await connection.execute("DELETE FROM sources WHERE config = $1 AND name = $2", config, source)
        return
    query = "INSERT INTO sources VALUES ($1, $2, $3) ON CONFLICT (config, name) DO UPDATE SET record = excluded.record"
    await connection.execute(query, config, source, records.pack(bookmark))
