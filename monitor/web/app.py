"""The daemon's HTTP server: its routes, and what every request goes through."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from aiohttp import web

from monitor.errors import UnavailableError, UserError
from monitor.sources.base import SourceError, SourceRejectedError
from monitor.store.connections import DATABASE_ERRORS, describe
from monitor.store.database import data_dir_of
from monitor.views.context import NotFoundError, Shared
from monitor.web.access import RefusedError, Right, refuse_cross_site, refuse_foreign_host, require
from monitor.web.api import add_api
from monitor.web.forms import add_forms
from monitor.web.local_key import ensure_key
from monitor.web.metrics import metrics
from monitor.web.pages import add_pages, error_page
from monitor.web.requests import SITE, Handler, Site, add_route, caller_of
from monitor.web.sampler import sample_forever
from monitor.web.warming import keep_warm

if TYPE_CHECKING:
    from monitor.daemon import Daemon

log = logging.getLogger(__name__)

LARGEST_BODY = 16 * 2**20
_LONGEST_ADDRESS = 256 * 2**10  # it may hold a list of names
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # an acknowledgement link must not follow a click to the scheduler
    "Cache-Control": "no-store",
}
_FOR_PROGRAMS = ("/api/", "/push/", "/metrics", "/healthz")
# These carry their own credential, which no other site has.
_FROM_ANYWHERE = ("/push/", "/ack/")
_SMALL = 4096


def make_app(daemon: Daemon) -> web.Application:
    app = web.Application(
        middlewares=[_answer_errors, _guard],
        client_max_size=LARGEST_BODY,
        handler_args={"max_line_size": _LONGEST_ADDRESS},
    )
    app[SITE] = Site(daemon, Shared(), {})
    add_route(app, "GET", "/healthz", _healthz, Right.NONE)
    add_route(app, "POST", "/push/{name}{rest:(?:/.*)?}", _push, Right.NONE)
    add_route(app, "GET", "/metrics", metrics, Right.VIEW)
    add_api(app)
    add_pages(app)
    add_forms(app)
    app.cleanup_ctx.append(_while_serving)
    app.on_response_prepare.append(_add_headers)
    return app


async def _while_serving(app: web.Application) -> AsyncIterator[None]:
    site = app[SITE]
    try:
        site.local_key = ensure_key(data_dir_of(site.daemon.config))
    except OSError as error:
        log.warning("commands on this machine will need DAWNWATCH_TOKEN, since no operator key can be kept: %s", error)
    sampler = asyncio.create_task(sample_forever(site.daemon, site.shared), name="waiting counts")
    warming = asyncio.create_task(keep_warm(site.daemon, site.shared), name="warming")
    yield
    tasks = [sampler, warming, *site.shared.operations.values()]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    site = request.app[SITE]
    refuse_foreign_host(request, site.daemon.config.web)
    if request.method not in ("GET", "HEAD") and not request.path.startswith(_FROM_ANYWHERE):
        refuse_cross_site(request, site.daemon.config.web)
    if request.match_info.http_exception is None:
        require(caller_of(request), site.rights[request.match_info.handler])
    return await handler(request)


@web.middleware
async def _answer_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        response = await handler(request)
    except web.HTTPRedirection:
        raise
    except Exception as error:
        status, cause = _explain(error)
        if request.path.startswith(_FOR_PROGRAMS):
            response = web.json_response({"error": cause}, status=status)
        else:
            response = error_page(request, status, cause)
        if status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
    if (
        isinstance(response, web.Response)
        and response.content_type == "text/html"
        and (response.content_length or 0) > _SMALL
    ):
        response.enable_compression()
    return response


def _explain(error: Exception) -> tuple[int, str]:
    match error:
        case RefusedError():
            return error.status, str(error)
        case web.HTTPNotFound():
            return 404, "there is nothing at this address"
        case web.HTTPException():
            return error.status, error.text or error.reason
        case NotFoundError():
            return 404, str(error)
        case SourceRejectedError():
            return 400, str(error)
        case UnavailableError() | SourceError():
            return 503, str(error)
        case UserError():
            return 400, str(error)
    if isinstance(error, DATABASE_ERRORS):
        return 503, f"the database did not answer: {describe(error)}"
    log.error("a request failed", exc_info=error)
    return 500, "an internal error: the daemon's log has the details"


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)


async def _healthz(request: web.Request) -> web.Response:
    health = request.app[SITE].daemon.health
    return web.json_response({"ready": health.ready, "role": health.role}, status=200 if health.ready else 503)


async def _push(request: web.Request) -> web.StreamResponse:
    daemon, name = request.app[SITE].daemon, request.match_info["name"]
    if source := daemon.sources.get(name):
        return await source.receive(request)
    if any(settings.name == name for settings in daemon.config.sources):
        raise UnavailableError("this daemon is still starting: try again")
    raise NotFoundError("no source has that name")
