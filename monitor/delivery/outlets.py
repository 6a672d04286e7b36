"""The config's channels, open and ready to send. They need no database."""

import logging
from dataclasses import dataclass
from traceback import extract_tb
from typing import TYPE_CHECKING

from notifiers.channels.base import Audience, Channel, ChannelSettings, DeliveryError
from notifiers.message import Message

if TYPE_CHECKING:
    from monitor.config import Config

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Outlet:
    settings: ChannelSettings
    audience: Audience
    channel: Channel
    sending: int = 0

    async def send(self, message: Message) -> None:
        """Raises only DeliveryError."""
        self.sending += 1
        try:
            await self.channel.send(message)
        except DeliveryError:
            raise
        except Exception as error:  # one message that cannot be worded must not stop the rest
            # Its text could quote the channel's address, so the log gets only where it arose.
            log.error("channel %s: %s at %s", message.channel, type(error).__name__, _origin(error))
            raise DeliveryError(f"Dawnwatch failed to send it: {type(error).__name__}") from None
        finally:
            self.sending -= 1


class Outlets:
    """A channel that a reload removes stays here, for the messages that are already queued for it."""

    def __init__(self, config: Config) -> None:
        self.by_name: dict[str, Outlet] = {}
        self._replaced: list[Outlet] = []
        self.reconfigure(config)

    def reconfigure(self, config: Config) -> None:
        for name, settings in config.channels.items():
            mentions = {who: person.mentions[name] for who, person in config.people.items() if name in person.mentions}
            audience, old = Audience(config.timezone, mentions), self.by_name.get(name)
            if old is None or (old.settings, old.audience) != (settings, audience):
                self.by_name[name] = Outlet(settings, audience, settings.open(audience))
                self._replaced += [old] if old else []

    async def close_replaced(self) -> None:
        for outlet in [outlet for outlet in self._replaced if not outlet.sending]:
            self._replaced.remove(outlet)
            await outlet.channel.close()

    async def close(self) -> None:
        for outlet in (*self._replaced, *self.by_name.values()):
            await outlet.channel.close()


def _origin(error: Exception) -> str:
    frame = extract_tb(error.__traceback__)[-1]
    return f"{frame.filename}:{frame.lineno}"
