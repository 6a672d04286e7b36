"""What the chat services share: they act on markup in a message's text, and report errors inside HTTP 200."""

import re
from collections.abc import Container
from dataclasses import dataclass

import msgspec

from notifiers.channels.base import DeliveryError, RefusedError, UnreachableError
from notifiers.channels.http import ContentError, Reply
from notifiers.message import Message
from notifiers.wording import Page

MARKS = {"firing": "🔴", "resolved": "✅", "notice": "🔵"}

_ZERO_WIDTH_SPACE = "\u200b"
# The start of a mention (but not the middle of a mail address), of a tag, or of a masked link's address.
_LIVE = re.compile(r"(?<![A-Za-z0-9])@(?=\S)|@(?=all|everyone|here|channel|所有人)|<(?=[^\s=])|\](?=\()", re.IGNORECASE)
_MOBILE = re.compile(r"1[3-9][0-9]{9}|\+[0-9][0-9-]{6,}")


def inert(text: str) -> str:
    """It reads the same, but mentions nobody and opens no tag."""
    return _LIVE.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)


def plain_text(page: Page, message: Message) -> str:
    """A page as one text message, in which a name such as `dw_orders_daily` cannot turn into markup."""
    return Page("", f"{MARKS[message.state]} {inert(page.title)}\n\n{inert(page.body)}".strip(), page.links).text


def mobiles_and_ids(handles: list[str]) -> tuple[list[str], list[str]]:
    """DingTalk and WeCom mention by either, in separate lists."""
    return list(filter(_MOBILE.fullmatch, handles)), [handle for handle in handles if not _MOBILE.fullmatch(handle)]


@dataclass(frozen=True)
class ErrorCodes:
    """A code that is in no set is retried: that cannot lose a page."""

    code_keys: tuple[str, ...]
    text_key: str
    too_fast: Container[int]
    lasting: Container[int]
    of_content: Container[int] = ()

    def check(self, reply: Reply) -> None:
        try:
            fields = msgspec.json.decode(reply.body, type=dict[str, object])
            code = int(str(next(fields[key] for key in self.code_keys if key in fields)))
        except ValueError, StopIteration:
            reply.check_status()
            raise DeliveryError(f"the reply is not the service's: {reply.text or 'it is empty'}") from None
        reason = f"error {code}: {fields.get(self.text_key, '')}".strip(": ")
        if code in self.too_fast or "too many request" in reason.lower():
            raise UnreachableError(reason, reply.retry_after)
        if code in self.of_content:
            raise ContentError(reason)
        reply.check_status()
        if code:
            raise RefusedError(reason) if code in self.lasting else DeliveryError(reason, reply.retry_after)
