"""What every source is, to the daemon."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import Field

from rules.model import Attempt, Changes, Edge, InstanceKey, Node
from rules.settings import Name, Settings
lazy from monitor.sources.prefixed import Prefixed

if TYPE_CHECKING:
    from aiohttp import web

Action = Literal["rerun", "terminate", "mark-succeeded", "pause", "resume", "set-priority", "set-resource-group"]


class SourceError(Exception):
    """A read or an action failed. The text names the cause for a person, and holds no secret."""


class SourceRejectedError(SourceError):
    """Trying again will not help: a wrong password, a missing column."""


class MovedOnError(SourceError):
    """The chosen attempt has ended, or is no longer the instance's latest, so it was left alone."""


async def _nothing_known() -> list[InstanceKey]:
    return []


async def _no_graph() -> tuple[Sequence[Node], Sequence[Edge]]:
    return (), ()


async def _no_daemon(changes: Changes) -> None:
    raise SourceError("no daemon is running")


@dataclass(frozen=True)
class Context:
    zone: ZoneInfo
    clock: Callable[[], float]
    cursor: str | None = None  # the last one that was committed
    history_cursor: str | None = None  # that of the last batch of history that was committed
    # The source's instances that the daemon holds as unfinished, for a source that must notice deletions itself.
    unfinished: Callable[[], Awaitable[list[InstanceKey]]] = _nothing_known
    # Its nodes and edges as last committed.
    graph: Callable[[], Awaitable[tuple[Sequence[Node], Sequence[Edge]]]] = _no_graph
    # Evaluates changes without waiting for a poll, and returns once they are committed.
    submit: Callable[[Changes], Awaitable[None]] = _no_daemon


@dataclass(frozen=True)
class Target:
    """An instance to act on, and its latest attempt at the moment that it was chosen."""

    key: InstanceKey
    attempt: Attempt | None
    workflow: str = ""


@dataclass(frozen=True)
class Past:
    """One batch of imported history."""

    changes: Changes
    progress: float  # 0 to 1
    cursor: str | None = None  # from where an import that is cut short after this batch can go on


class Source(ABC):
    @property
    def actions(self) -> Mapping[Action, str]:
        """The actions it has, each with its true reach, as in "pauses the whole DAG"."""
        return {}

    @abstractmethod
    async def poll(self) -> Changes:
        """What changed since the last poll that returned. Raises SourceError, and then loses nothing.

        The first poll gives the whole graph, and all that changed since `Context.cursor`; with no cursor, every
        instance that may still be watched.
        """

    async def history(self, days: float) -> AsyncIterator[Past]:
        """Older instances, to learn from. It runs beside `poll`, after the first one, and may repeat it."""
        return
        yield

    async def act(self, action: Action, target: Target, value: str = "") -> None:
        """`terminate` reads the target again just before, and raises MovedOnError if that attempt has ended."""
        raise SourceRejectedError(f"this source cannot {action}")

    async def log_tail(self, target: Target) -> str:
        return target.attempt.message if target.attempt else ""

    async def receive(self, request: web.Request) -> web.StreamResponse:
        """Answer a POST under `/push/NAME`. The source authenticates it."""
        raise SourceRejectedError("this source takes no pushes")

    async def close(self) -> None:  # noqa: B027 - most sources hold nothing
        """Let go of connections."""


class SourceSettings(Settings):
    name: Name
    kind: str
    prefix: Annotated[str, Field(max_length=50)] = ""
    """Put before the names of its nodes, workflows and resource groups, where another source has the same ones."""

    def start(self, context: Context) -> Source:
        """Does no I/O: the first poll connects."""
        return Prefixed(self.prefix, self.open, context) if self.prefix else self.open(context)

    def open(self, context: Context) -> Source:
        """What each kind implements. Call `start`."""
        raise NotImplementedError
