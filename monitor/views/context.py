"""What every view is given."""

import asyncio
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, overload

from monitor.errors import UserError
from notifiers.wording import Voice
from rules.words import parse_duration

if TYPE_CHECKING:
    from monitor.daemon import Daemon
    from monitor.store.days import StoredDay
    from monitor.views.catalogue import Catalogue


class NotFoundError(UserError):
    """What a request names does not exist, or no longer does."""


@dataclass
class Shared:
    """What outlives a request. The catalogue is used only in the engine's thread."""

    catalogue: Catalogue | None = None
    days: dict[tuple[float, float], tuple[float, StoredDay]] = field(default_factory=dict)  # with when it was read
    operations: dict[str, asyncio.Task[None]] = field(default_factory=dict)  # those being carried out, by id


class Context:
    def __init__(self, daemon: Daemon, shared: Shared, who: str = "", person: str = "") -> None:
        self.daemon, self.shared = daemon, shared
        self.who = who  # as logs record the caller
        self.person = person  # whose instances are "mine"
        self.config, self.now = daemon.config, daemon.clock()
        self.zone = self.config.timezone

    @cached_property
    def voice(self) -> Voice:
        return Voice(self.zone, self.now)

    @overload
    def when(self, moment: float) -> datetime: ...
    @overload
    def when(self, moment: float | None) -> datetime | None: ...
    def when(self, moment: float | None) -> datetime | None:
        return None if moment is None else datetime.fromtimestamp(moment, self.zone)


def seconds_in(text: str, parameter: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise UserError(f"{parameter}: {error}") from None
