"""POSTs the message object, with every alert in it."""

import hmac
from collections.abc import Iterable
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from notifiers.channels.base import Audience, Channel
from notifiers.channels.http import HttpChannel, HttpSettings, Key, Request
from notifiers.message import Message
from notifiers.wording import payload


def _header_value(value: SecretStr) -> SecretStr:
    if not value.get_secret_value().isprintable():
        raise ValueError("a header's value must be one line")
    return value


class WebhookSettings(HttpSettings):
    kind: Literal["webhook"] = "webhook"
    secret: Key | None = None
    """Signs each request with HMAC-SHA256, in `X-Dawnwatch-Signature`."""
    headers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], Annotated[Key, AfterValidator(_header_value)]] = (
        Field(default_factory=dict)
    )
    """Sent with each request, such as `Authorization`."""

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        if "@" in urlsplit(self.url.get_secret_value()).netloc and "authorization" in map(str.lower, self.headers):
            raise ValueError("give a user in `url` or an Authorization header, not both")
        return self

    def secrets(self) -> Iterable[str]:
        # A reply may quote a token without its "Bearer".
        return [*super().secrets(), *(value.get_secret_value().split()[-1] for value in self.headers.values())]

    def open(self, audience: Audience) -> Channel:
        return Webhook(self, audience)


class Webhook(HttpChannel[WebhookSettings]):
    def request(self, message: Message, now: float) -> Request:
        body = payload(message, self.settings, self.audience.zone)
        headers = {name: value.get_secret_value() for name, value in self.settings.headers.items()}
        headers["Idempotency-Key"] = message.id
        if self.settings.secret:
            signature = hmac.new(self.settings.secret.get_secret_value().encode(), b"%d." % now, "sha256")
            signature.update(body)
            headers["X-Dawnwatch-Timestamp"] = str(int(now))
            headers["X-Dawnwatch-Signature"] = f"sha256={signature.hexdigest()}"
        return Request(body, headers=headers)
