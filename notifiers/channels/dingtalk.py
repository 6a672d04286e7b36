"""A DingTalk group's custom robot."""

import hmac
from base64 import b64encode
from typing import Literal

import msgspec
from msgspec.structs import replace

from notifiers.channels.base import Audience, Channel, Rate
from notifiers.channels.chat import ErrorCodes, mobiles_and_ids, plain_text
from notifiers.channels.http import HttpChannel, HttpSettings, Key, Reply, Request
from notifiers.listing import Listing
from notifiers.message import Cause, Message, MessageAlert
from notifiers.wording import Page, word

_MOST_BYTES = 20_000
_ERRORS = ErrorCodes(
    ("errcode",),
    "errmsg",
    too_fast={130101, 410100, 660026},
    # A wrong token is documented as 400101, but is also answered with 300001 or 300005, and a missing one with 40035.
    lasting={40035, 300001, 300005, 310000, 400013, 460101, *range(400100, 400200)},
    of_content=range(430100, 430200),
)


class DingTalkSettings(HttpSettings):
    # The limit is 20 a minute, and one more blocks the robot for ten minutes: hence the margin.
    service_rates = (Rate(19, 62),)

    kind: Literal["dingtalk"] = "dingtalk"
    secret: Key | None = None
    """The robot's signing secret, which starts with SEC."""

    def open(self, audience: Audience) -> Channel:
        return DingTalk(self, audience)


class DingTalk(HttpChannel[DingTalkSettings]):
    def request(self, message: Message, now: float) -> Request:
        handles = self.audience.handles(message)
        mobiles, ids = mobiles_and_ids(handles)
        mentions = " ".join(f"@{handle}" for handle in handles)  # one rings only if it is in the text too

        def body(page: Page) -> bytes:
            return msgspec.json.encode(
                {
                    "msgtype": "text",
                    "msgUuid": message.id,
                    "text": {"content": f"{plain_text(page, message)}\n\n{mentions}".strip()},
                    "at": {"atMobiles": mobiles, "atUserIds": ids, "isAtAll": False},
                }
            )

        page = word(message, self.settings, self.audience.zone, lambda page: len(body(page)) <= _MOST_BYTES)
        return Request(body(page), query=self._signature(now))

    def _signature(self, now: float) -> dict[str, str]:
        if not self.settings.secret:
            return {}
        secret, timestamp = self.settings.secret.get_secret_value(), str(int(now * 1000))
        digest = hmac.digest(secret.encode(), f"{timestamp}\n{secret}".encode(), "sha256")
        return {"timestamp": timestamp, "sign": b64encode(digest).decode()}

    def plainer(self, message: Message) -> Message:
        """DingTalk refuses a whole message for a link that it finds unsafe, or a word that it finds unfit."""
        alerts = [replace(a, log_url="", runbook="", facts=replace(a.facts, message="")) for a in message.alerts]
        causes = [replace(cause, log_url="", message="") for cause in message.causes]
        return replace(message, alerts=Listing.of(MessageAlert, alerts), causes=Listing.of(Cause, causes), ack_url="")

    def read_reply(self, reply: Reply) -> None:
        _ERRORS.check(reply)
