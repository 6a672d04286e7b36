"""From an HTTP request to a view's arguments."""

import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, get_type_hints

import msgspec
from aiohttp import web
from msgspec import inspect

from monitor.errors import UserError
from monitor.views.context import Context, Shared
from monitor.web.access import Caller, Right, identify
from rules.words import nearest

if TYPE_CHECKING:
    from monitor.daemon import Daemon

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
View = Callable[[Context, Any], Awaitable[object]]


@dataclass
class Site:
    daemon: Daemon
    shared: Shared
    rights: dict[Handler, Right]  # what each route needs
    local_key: str = ""


SITE = web.AppKey("site", Site)


def add_route(app: web.Application, method: str, path: str, handler: Handler, right: Right) -> None:
    app[SITE].rights[handler] = right
    app.router.add_routes([web.route(method, path, handler)])


def caller_of(request: web.Request) -> Caller:
    site = request.app[SITE]
    return identify(request, site.daemon.config.web, site.local_key)


def context_of(request: web.Request) -> Context:
    site, caller = request.app[SITE], caller_of(request)
    return Context(site.daemon, site.shared, caller.name, caller.person)


def types_of(view: View) -> tuple[Any, Any]:
    """Of its parameters, and of its answer."""
    _, given, answer = get_type_hints(view).values()
    return given, answer


def query_of[S: msgspec.Struct](request: web.Request, kind: type[S]) -> S:
    """From the path and the query string. A page ignores what it does not know: chat services add to links."""
    pairs = (pair for pair in request.query.items() if pair[0] in _fields(kind) or request.path.startswith("/api/"))
    return from_pairs([*pairs, *request.match_info.items()], kind)


async def body_of[S: msgspec.Struct](request: web.Request, kind: type[S]) -> S:
    try:
        given = msgspec.json.decode(await request.read() or b"{}", type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UserError(f"the body is not a JSON object: {error}") from None
    return _convert(given | request.match_info, kind)


def from_pairs[S: msgspec.Struct](pairs: Iterable[tuple[str, object]], kind: type[S]) -> S:
    """A repeated name or several lines make a list, and an empty value is a form's way to leave a field out."""
    given: dict[str, Any] = {}
    for name, value in pairs:
        if not (text := str(value).strip()):
            continue
        if isinstance(_fields(kind).get(name), inspect.VarTupleType):
            given.setdefault(name, []).extend(line for each in text.splitlines() if (line := each.strip()))
        else:
            given[name] = text
    return _convert(given, kind)


@cache
def _fields(kind: type[msgspec.Struct]) -> dict[str, inspect.Type]:
    info = inspect.type_info(kind)
    assert isinstance(info, inspect.StructType)
    return {each.name: each.type.type if isinstance(each.type, inspect.Metadata) else each.type for each in info.fields}


def _convert[S: msgspec.Struct](given: dict[str, Any], kind: type[S]) -> S:
    fields = _fields(kind)
    for name in given.keys() - fields.keys():
        raise UserError(f'there is no parameter "{name}"{nearest(name, fields)}')
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$.")
        name = re.split(r"[\[`]", place)[0]
        expected = fields.get(name)
        expected = expected.item_type if isinstance(expected, inspect.VarTupleType) else expected
        if isinstance(expected, inspect.LiteralType):
            word, words = cause.removeprefix("Invalid enum value ").strip("'"), expected.values
            cause = f'there is no "{word}" among {", ".join(map(str, words))}{nearest(word, words)}'
        raise UserError(f"{name}: {cause}" if name else cause) from None
