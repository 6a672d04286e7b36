"""Mail, SMS, phone calls, Teams, Telegram, PagerDuty and the rest, through Apprise, imported only if it is used."""

import asyncio
import logging
import re
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, SecretStr

from notifiers.channels.base import Audience, Channel, ChannelSettings, DeliveryError, Rate
from notifiers.channels.chat import inert
from notifiers.channels.secrets import Scrubber
from notifiers.message import Message
from notifiers.wording import Page, word
from notifiers.wording.text import clip
from rules.model import MINUTE
from rules.settings import PositiveDuration
from rules.words import format_duration

if TYPE_CHECKING:
    from apprise import Apprise, NotifyBase
    from apprise.logger import NotifyLogEntry

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://.*")
_TEAMS = re.compile(r"workflows?://|https://[^/]+\.(?:logic\.azure|powerplatform)\.com", re.IGNORECASE)
_TYPES = {"firing": "failure", "resolved": "success", "notice": "info"}
_LONGEST_SPOKEN = 500
_DETAIL = "Socket Exception: "  # starts the debug line that tells a wrong password from a server that is down
_LOADING = threading.Lock()  # Apprise loads its plugins at first use


def _apprise_url(url: SecretStr) -> SecretStr:
    if not _URL.fullmatch(text := url.get_secret_value().strip()):
        raise ValueError("must be one Apprise URL, such as mailtos://USER:PASSWORD@example.com?to=ana@example.com")
    _load(text)
    return SecretStr(text)


class AppriseSettings(ChannelSettings):
    # A try that reached some of a URL's targets counts as failed, so quick retries could ring them again and again.
    first_pause = 4
    longest_pause = 5 * MINUTE

    kind: Literal["apprise"] = "apprise"
    url: Annotated[SecretStr, AfterValidator(_apprise_url)]
    timeout: PositiveDuration = MINUTE
    """How long one try may take."""

    @property
    def rates(self) -> tuple[Rate, ...]:
        return super().rates + ((Rate(25, 5 * MINUTE),) if _TEAMS.match(self.url.get_secret_value()) else ())

    def open(self, audience: Audience) -> Channel:
        return AppriseChannel(self, audience)


class AppriseChannel(Channel):
    def __init__(self, settings: AppriseSettings, audience: Audience) -> None:
        self._settings, self._audience = settings, audience
        self._scrub = Scrubber(settings.url.get_secret_value())

    async def send(self, message: Message) -> None:
        # A thread of its own: in a shared pool, services that hang would keep the others waiting.
        done: Future[None] = Future()
        done.set_running_or_notify_cancel()
        threading.Thread(target=self._send_and_report, args=(message, done), name="apprise", daemon=True).start()
        try:
            await asyncio.wait_for(asyncio.wrap_future(done), self._settings.timeout)
        except TimeoutError:
            raise DeliveryError(f"no answer within {format_duration(self._settings.timeout)}") from None

    def _send_and_report(self, message: Message, done: Future[None]) -> None:
        try:
            self._send(message)
            done.set_result(None)
        except Exception as error:
            done.set_exception(error)

    def _send(self, message: Message) -> None:
        sender = _load(self._settings.url.get_secret_value())
        service = sender[0]
        # A service with no title gets it as the body's first line.
        room = min(service.body_maxlen, _LONGEST_SPOKEN) if _is_call(service) else service.body_maxlen
        has_title = service.title_maxlen > 0

        def fits(page: Page) -> bool:
            title, body = self._texts(page, message, service)
            return len(body) + (0 if has_title else len(title) + 2) <= room

        title, body = self._texts(word(message, self._settings, self._audience.zone, fits), message, service)
        if has_title and len(title) > service.title_maxlen:
            title = clip(title, service.title_maxlen)
        if not body:
            title, body = "", title
        with sender.notify(body, title, _TYPES[message.state], body_format="text", log_level=logging.DEBUG) as result:
            if not result:
                reasons = dict.fromkeys(filter(None, map(_reason, result.logs())))
                raise DeliveryError(self._scrub(" ".join(reasons)) or f"{service.service_name} did not take it")

    def _texts(self, page: Page, message: Message, service: NotifyBase) -> tuple[str, str]:
        if _is_call(service):
            # Nobody wants a link read out, and a body that starts with "<" would be run as TwiML.
            return page.title.lstrip("< "), page.body.lstrip("< ")
        mentions = " ".join(self._audience.handles(message))
        return inert(page.title), f"{Page('', inert(page.body), page.links).text}\n\n{mentions}".strip()


def _load(url: str) -> Apprise:
    """Raises ValueError."""
    _keep_out_of_the_log()
    with _LOADING:
        from apprise import Apprise, AppriseAsset

        # With a time limit of its own, it would run the service in a pool that all channels share.
        asset = AppriseAsset(app_id="Dawnwatch", app_desc="Dawnwatch", async_mode=False, service_timeout=0)
        sender = Apprise(asset=asset)
        if not sender.add(url) or len(sender) != 1:
            raise ValueError(f"is not one {url.partition('://')[0]}:// URL that Apprise understands")
    return sender


def _keep_out_of_the_log() -> None:
    """Apprise and the libraries under it log whole URLs, secrets and all. Its warnings still reach the result."""
    for library in ("apprise", "urllib3", "requests_oauthlib", "oauthlib"):
        logger = logging.getLogger(library)
        logger.propagate = False
        logger.setLevel(logging.DEBUG if library == "apprise" else logging.WARNING)
    logging.getLogger("apprise").addFilter(_may_be_a_reason)


def _may_be_a_reason(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING or str(record.msg).startswith(_DETAIL)


def _reason(entry: NotifyLogEntry) -> str:
    is_reason = entry.level in ("WARNING", "ERROR", "CRITICAL") or entry.message.startswith(_DETAIL)
    return entry.message.removeprefix(_DETAIL) if is_reason else ""


def _is_call(service: NotifyBase) -> bool:
    return getattr(service, "method", None) == "call"
