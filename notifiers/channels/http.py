"""What the channels that POST JSON share. aiohttp is imported at the first send, so that `check` stays quick."""

import os
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, SecretStr
lazy import aiohttp

from notifiers.channels.base import Audience, Channel, ChannelSettings, DeliveryError, RefusedError, UnreachableError
from notifiers.channels.secrets import Scrubber
from notifiers.channels.work import off_loop
from notifiers.message import Message
from rules.model import HOUR
from rules.settings import PositiveDuration
from rules.words import format_duration

_LONGEST_REPLY = 4096  # bytes that are read
_LONGEST_PAUSE = HOUR  # that a Retry-After can ask for
_PIECE = 2**19  # bytes
_BYTES_A_SECOND = 1_000_000  # a large body gets this much longer than `timeout`
_PASSING = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_EARLY}
_NOT_SERVING = {HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE}


def _web_address(url: SecretStr) -> SecretStr:
    text = url.get_secret_value().strip()
    with suppress(ValueError):
        parts = urlsplit(text)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(text.split()) == 1:
            return SecretStr(text)
    raise ValueError("must be a whole address that starts with https:// or http://, with no spaces")


def _key(secret: SecretStr) -> SecretStr:
    if not (text := secret.get_secret_value().strip()):
        raise ValueError("is empty: give it a value, or leave it out")
    return SecretStr(text)


Key = Annotated[SecretStr, AfterValidator(_key)]


class HttpSettings(ChannelSettings):
    url: Annotated[SecretStr, AfterValidator(_web_address)]
    timeout: PositiveDuration = 10
    """How long one try may take."""

    def secrets(self) -> Iterable[str]:
        return [value.get_secret_value() for _, value in self if isinstance(value, SecretStr)]


@dataclass(frozen=True)
class Request:
    body: bytes
    query: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    retry_after: float

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace").strip()

    def check_status(self) -> None:
        if 200 <= self.status < 300:
            return
        if 300 <= self.status < 400:
            raise RefusedError(f"HTTP {self.status}: the address redirects; set `url` to where it leads")
        reason = f"HTTP {self.status}: {self.text}".strip(": ")
        if self.status in _NOT_SERVING:
            raise UnreachableError(reason, self.retry_after)
        if self.status >= 500 or self.status in _PASSING:
            raise DeliveryError(reason, self.retry_after)
        raise RefusedError(reason)


class ContentError(DeliveryError):
    """The service objects to something in this message, and may take a plainer one."""


class HttpChannel[S: HttpSettings](Channel):
    def __init__(self, settings: S, audience: Audience) -> None:
        self.settings, self.audience = settings, audience
        self._scrub = Scrubber(settings.url.get_secret_value(), settings.secrets())
        self._session: aiohttp.ClientSession | None = None
        self._objected_to = ""  # a message's id

    @abstractmethod
    def request(self, message: Message, now: float) -> Request:
        """What to POST, signed as of `now`."""

    def read_reply(self, reply: Reply) -> None:
        """Raise DeliveryError if it reports a failure."""
        reply.check_status()

    def plainer(self, message: Message) -> Message:
        """What the next try sends, after a ContentError."""
        return message

    async def send(self, message: Message) -> None:
        again = message.id == self._objected_to
        request = await off_loop(
            message, lambda: self.request(self.plainer(message) if again else message, time.time())
        )
        try:
            self.read_reply(await self._post(request))
        except ContentError as error:
            self._objected_to = message.id
            raise (RefusedError if again else DeliveryError)(self._scrub(str(error))) from None
        except DeliveryError as error:
            raise type(error)(self._scrub(str(error)), error.retry_after) from None

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _post(self, request: Request) -> Reply:
        # A session each, so that a channel that hangs holds no other's connections.
        self._session = self._session or aiohttp.ClientSession(trust_env=_behind_proxy())
        allowed = self.settings.timeout + len(request.body) // _BYTES_A_SECOND
        headers = {"Content-Type": "application/json", "User-Agent": "dawnwatch", **request.headers}
        try:
            async with self._session.post(
                self.settings.url.get_secret_value(),
                params=request.query,
                data=_in_pieces(request.body) if len(request.body) > _PIECE else request.body,
                headers=headers | {"Content-Length": str(len(request.body))},
                allow_redirects=False,  # a redirected POST becomes a GET, whose 200 would pass for a delivery
                timeout=aiohttp.ClientTimeout(total=allowed),
            ) as response:
                body = b""
                while len(body) < _LONGEST_REPLY and (more := await response.content.read(_LONGEST_REPLY)):
                    body += more
        except TimeoutError:
            raise DeliveryError(f"no answer within {format_duration(allowed)}") from None
        except aiohttp.ClientConnectorCertificateError as error:
            raise UnreachableError(f"its certificate is not trusted: {error.certificate_error}") from None
        except aiohttp.ClientConnectorError as error:
            reason = "refused" if isinstance(error.os_error, ConnectionRefusedError) else error.os_error.strerror
            raise UnreachableError(f"cannot connect: {reason or type(error.os_error).__name__}") from None
        except (aiohttp.ClientError, OSError) as error:
            raise DeliveryError(f"the connection failed: {type(error).__name__}") from None
        return Reply(response.status, body, _retry_after(response.headers.get("Retry-After", "")))


def _behind_proxy() -> bool:
    """aiohttp looks for a proxy in a thread on every request, so it is asked to only where there is one."""
    return any(name.lower() in ("http_proxy", "https_proxy") for name in os.environ)


def _retry_after(header: str) -> float:
    """It is a number of seconds, or a date."""
    try:
        is_number = header.replace(".", "", 1).isdecimal()
        seconds = float(header) if is_number else parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return 0
    return min(max(seconds, 0), _LONGEST_PAUSE)


async def _in_pieces(body: bytes) -> AsyncIterator[memoryview]:
    """Neither copied, nor written in one go, which would hold up the event loop."""
    for start in range(0, len(body), _PIECE):
        yield memoryview(body)[start : start + _PIECE]
