"""Filling a template. Everything is escaped, and every link is relative, so the console works under any path."""

import re
from datetime import datetime
from functools import cache
from hashlib import blake2b
from operator import neg
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from monitor.views import health
from monitor.views.causes import CauseView
from monitor.views.ids import instance_id, key_of
from monitor.web import layout, scales
from monitor.web.access import Right
from monitor.web.looks import look
from monitor.web.requests import caller_of, context_of
from rules.words import format_duration

STATIC = {path.name: path.read_bytes() for path in Path(__file__).with_name("static").iterdir()}
_VERSION = blake2b(b"".join(STATIC[name] for name in sorted(STATIC)), digest_size=4).hexdigest()
_FITS_A_PHONE = 20


def web_link(url: str) -> str:
    """A source's link may be anything, `javascript:` too."""
    return url if url.lower().startswith(("http://", "https://")) else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def verb(action: str, value: str = "") -> str:
    return sentence(action.replace("-", " ")) + (f" to {value}" if value else "")


def breakable(name: str) -> Markup:
    """A long name may wrap after a dot or an underscore, rather than in the middle of a word."""
    return Markup("<wbr>").join(re.split(r"(?<=[._])", name) if len(name) > _FITS_A_PHONE else [name])


def beyond(lines: list[str], causes: list[CauseView]) -> list[str]:
    """Those of an alert's details that do not repeat a cause."""
    said = [text for cause in causes for text in (cause.summary, f"“{' '.join(cause.message.split())}”")]
    return [line for line in lines if not any(text.startswith(line) for text in said)]


TEMPLATES = Environment(
    loader=PackageLoader("monitor.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    auto_reload=False,
    extensions=["jinja2.ext.do"],
)
TEMPLATES.globals.update(
    look=look,
    layout=layout,
    Scale=scales.Scale,
    line=scales.line,
    instance_id=instance_id,
    key_of=key_of,
    version=_VERSION,
)
TEMPLATES.filters.update(
    web_link=web_link,
    breakable=breakable,
    beyond=beyond,
    verb=verb,
    counted=counted,
    sentence=sentence,
    number="{:,}".format,
    brief=format_duration,
    clock_of=datetime.time,
    negated=neg,
)


def root_of(request: web.Request) -> str:
    return "../" * (request.rel_url.raw_path.count("/") - 1) or "./"


def link(request: web.Request, /, *segments: str, **params: Any) -> str:
    query = urlencode({name: value for name, value in params.items() if value}, doseq=True)
    return root_of(request) + "/".join(quote(each, safe="") for each in segments) + (f"?{query}" if query else "")


def render(request: web.Request, template: str, *, http_status: int = 200, **values: Any) -> web.Response:
    context, caller = context_of(request), caller_of(request)
    # Only the page's own parameters go on into its links and forms: the API refuses what a chat service added.
    own = getattr(values.get("query"), "__struct_fields__", request.query.keys() - {"done"})
    given = {name: [value for value in request.query.getall(name) if value] for name in request.query if name in own}

    def url(*segments: str, **params: Any) -> str:
        return link(request, *segments, **params)

    def time(moment: datetime | None) -> Markup:
        return Markup("–") if moment is None else time_element(moment.timestamp())

    @cache
    def time_element(moment: float) -> Markup:
        exact = context.when(moment).isoformat(timespec="seconds")
        return Markup(f'<time datetime="{exact}" title="{exact}">{escape(context.voice.time(moment))}</time>')

    path = request.rel_url.raw_path[1:]
    page = TEMPLATES.get_template(f"{template}.html").render(
        url=url,
        here=lambda **changes: root_of(request) + path + url(**given | {"page": None} | changes).lstrip("./"),
        back=path + url(**given).lstrip("./"),
        given=given,
        repeatable=request.method == "GET",
        section=path.partition("/")[0],
        done=request.query.get("done", ""),
        time=time,
        duration=context.voice.duration,
        names=context.voice.names,
        now=context.when(context.now),
        zone=context.zone,
        config=context.config,
        caller=caller,
        actions=list(dict.fromkeys(action for source in context.daemon.sources.values() for action in source.actions)),
        may_view=caller.right >= Right.VIEW,
        may_handle=caller.right >= Right.HANDLE,
        may_operate=caller.right >= Right.OPERATE,
        warnings=health.warnings(context) if caller.right >= Right.VIEW else [],
        **values,
    )
    return web.Response(
        body=page.encode(errors="replace"), status=http_status, content_type="text/html", charset="utf-8"
    )
