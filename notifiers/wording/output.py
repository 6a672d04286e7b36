"""A whole message, as a page that fits its channel or as the message object."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Protocol
from zoneinfo import ZoneInfo

from notifiers.message import Message
from notifiers.wording.body import body, links
from notifiers.wording.digest import MOST_SHOWN, Digest
from notifiers.wording.lines import alert_line, cause_line
from notifiers.wording.objects import Json, encoded, message_object
from notifiers.wording.page import Page
from notifiers.wording.templates import Lines, render
from notifiers.wording.text import clip, name, one_line
from notifiers.wording.title import title
from notifiers.wording.voice import Language, Voice

log = logging.getLogger(__name__)

_LONGEST_TITLE = 300
_IN_TEMPLATES = 100  # alerts and causes


class Style(Protocol):
    """The part of a channel's settings that decides its words."""

    @property
    def language(self) -> Language: ...

    @property
    def template(self) -> str | None: ...


def payload(message: Message, style: Style, zone: ZoneInfo) -> bytes:
    """The message object as JSON, with every alert in it."""
    page = word(message, style, zone)
    # Some receivers pass on only the text.
    stands_alone = style.template or name(message.alerts[0].subject) in page.body
    text = page.text if stands_alone else f"{page.title}\n\n{page.text}"
    return encoded(message, zone, {"title": page.title, "text": text})


def word(message: Message, style: Style, zone: ZoneInfo, fits: Callable[[Page], bool] = lambda page: True) -> Page:
    """The fullest page that `fits`."""
    for page in _ever_shorter(_drafts(Digest(message), Voice(zone, message.at, style.language), style.template)):
        if fits(page):
            break
    return page


def _drafts(digest: Digest, voice: Voice, template: str | None) -> Iterator[Page]:
    """With ever fewer alerts listed."""
    try:
        heading = clip(title(digest, voice), _LONGEST_TITLE)
        page = Page(heading, body(digest, voice, heading, MOST_SHOWN), links(digest, voice))
    except Exception:  # a value that cannot be worded, such as a time in the year 50,000, must not lose the page
        log.exception("message %s cannot be worded in full", digest.message.id)
        lines = [f"{name(alert.subject)}: {name(alert.kind)}" for alert in digest.alerts[:MOST_SHOWN]]
        more = [voice.count("more", len(digest.alerts) - MOST_SHOWN)] * (len(digest.alerts) > MOST_SHOWN)
        yield Page(f"{lines[0]} ({digest.message.state})", "\n".join(lines + more), links(digest, voice))
        return
    if template:
        yield _templated(page, digest, voice, template)
        return
    yield page
    for shown in (6, 3, 1):
        yield replace(page, body=body(digest, voice, heading, shown))


def _ever_shorter(drafts: Iterator[Page]) -> Iterator[Page]:
    """After the drafts the body gives way, then the links, the acknowledgement's last, and then the title."""
    for page in drafts:
        yield page
    whole = page.body
    for kept in range(len(page.links) + 1):
        page = replace(page, body=whole, links=page.links[1:] if kept else page.links)
        yield page
        while len(page.body) > 40:
            yield (page := replace(page, body=clip(page.body, len(page.body) * 3 // 4)))
        yield (page := replace(page, body=""))
    while len(page.title) > 1:
        yield (page := replace(page, title=clip(page.title, len(page.title) * 3 // 4)))


def _templated(page: Page, digest: Digest, voice: Voice, template: str) -> Page:
    message = digest.message
    try:
        heading, _, text = render(template, _variables(page, message, voice)).partition("\n")
    except Exception as error:  # whatever a template does, the page must go out
        log.warning("channel %s: its template failed: %s: %s", message.channel, type(error).__name__, error)
        return replace(page, body=f"{page.body}\n{voice.say('template_failed')}")
    note = voice.say("undelivered", channel=name(message.undelivered_to))
    text = text.strip() if note in text else f"{note}\n\n{text.strip()}".strip()
    return Page(one_line(heading, _LONGEST_TITLE), text, page.links)


def _variables(page: Page, message: Message, voice: Voice) -> Json:
    variables = message_object(message, voice.zone, _IN_TEMPLATES)
    for fields, alert in zip(variables["alerts"], message.alerts, strict=False):
        fields["line"] = alert_line(alert, voice, resolved=message.state == "resolved")
    for fields, cause in zip(variables["causes"], message.causes, strict=False):
        fields["line"] = cause_line(cause, voice)
    return variables | {
        "title": page.title,
        "text": Lines(page.body),
        "alert_count": len(message.alerts),
        "cause_count": len(message.causes),
    }
