"""How the daemon is doing, for /healthz, /metrics, the console and the heartbeat."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

from tenacity import AsyncRetrying, retry_if_exception_type, wait_exponential

from monitor.store.connections import DATABASE_ERRORS, describe

log = logging.getLogger(__name__)
Role = Literal["starting", "evaluator", "standby"]


@dataclass(slots=True)
class SourceHealth:
    read_at: float | None = None
    error: str = ""
    imported: float = 1  # how much of its history is in, from 0 to 1


@dataclass(slots=True)
class Health:
    role: Role = "starting"
    has_role: asyncio.Event = field(default_factory=asyncio.Event)  # set unless it is starting
    evaluator: str = ""  # on a standby: the evaluator's address
    polled: bool = False  # what each source first said, or why it said nothing, is committed
    ticks: int = 0
    ticked_at: float | None = None
    tick_seconds: float = 0
    config_error: str = ""  # why the file on disk is not the config in force
    problems: list[str] = field(default_factory=list)
    sources: dict[str, SourceHealth] = field(default_factory=dict)
    database_errors: dict[str, str] = field(default_factory=dict)  # by the kind of work that is failing
    evaluation_error: str = ""  # why the last term ended, until a new one has got through its first polls
    outages: set[str] = field(default_factory=set)  # the kinds of failure that have lasted so long that people are told

    @property
    def ready(self) -> bool:
        return (self.role == "standby" or self.polled) and not self.outages

    @property
    def database_error(self) -> str:
        return next(iter(self.database_errors.values()), "")

    def become(self, role: Role, evaluator: str = "") -> None:
        self.role, self.evaluator = role, evaluator
        if role == "starting":
            self.polled, self.sources = False, {}
            self.has_role.clear()
        else:
            self.has_role.set()

    def database_failed(self, work: str, error: BaseException) -> None:
        if not self.database_errors:
            log.error("the database is failing, and will be retried: %s", describe(error))
        self.database_errors[work] = describe(error)

    def database_worked(self, work: str) -> None:
        if self.database_errors.pop(work, None) and not self.database_errors:
            log.info("the database works again")

    async def persist[T](self, work: str, step: Callable[[], Awaitable[T]]) -> T:
        """Repeat a step, which must be safe to repeat, until the database takes it."""

        async def attempt() -> T:
            try:
                return await step()
            except DATABASE_ERRORS as error:
                self.database_failed(work, error)
                raise

        retrying = AsyncRetrying(retry=retry_if_exception_type(DATABASE_ERRORS), wait=wait_exponential(0.05, max=1))
        try:
            result: T = await retrying(attempt)
        except BaseException:
            self.database_errors.pop(work, None)
            raise
        self.database_worked(work)
        return result
