"""What every channel is, to the dispatcher."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field

from notifiers.message import Message
from notifiers.wording import Language
from notifiers.wording.templates import checked_template
from rules.model import MINUTE
from rules.settings import Method, Settings


class DeliveryError(Exception):
    """A send failed, and may have arrived. The text names the cause for a person, and holds no secret."""

    def __init__(self, reason: str, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class UnreachableError(DeliveryError):
    """It did not arrive, and no other message would: the service cannot be reached, or asks for a pause."""


class RefusedError(DeliveryError):
    """Trying again will not help: a wrong signature, a robot that was removed."""


class Rate(NamedTuple):
    sends: int
    seconds: float


@dataclass(frozen=True)
class Audience:
    """Who reads a channel."""

    zone: ZoneInfo
    mentions: Mapping[str, str] = field(default_factory=dict)  # each person's id or phone number in this channel

    def handles(self, message: Message) -> list[str]:
        return list(dict.fromkeys(self.mentions[person] for person in message.people if person in self.mentions))


class Channel(ABC):
    @abstractmethod
    async def send(self, message: Message) -> None:
        """One try, bounded in time. Raises DeliveryError."""

    async def close(self) -> None:  # noqa: B027 - the log holds nothing
        """Let go of connections."""


class ChannelSettings(Settings):
    service_rates: ClassVar[tuple[Rate, ...]] = ()
    first_pause: ClassVar[float] = 0.5  # after a failure; each further one doubles it
    longest_pause: ClassVar[float] = 20

    kind: str
    method: Method = "chat"
    """How it reaches a person. A rule's `via` picks by it, and a phone gets only firing messages."""
    language: Language = "en"
    template: Annotated[str, AfterValidator(checked_template)] | None = None
    """Jinja text that replaces the built-in wording. Its first line is the title."""
    max_per_minute: Annotated[int, Field(ge=1, le=1000)] | None = None
    """A rate limit, besides the service's own. Messages that queue behind it merge."""

    @property
    def rates(self) -> tuple[Rate, ...]:
        own = (Rate(self.max_per_minute, MINUTE),) if self.max_per_minute else ()
        return self.service_rates + own

    def open(self, audience: Audience) -> Channel:
        """Does no I/O: the first send connects."""
        raise NotImplementedError
