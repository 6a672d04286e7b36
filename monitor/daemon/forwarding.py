"""A standby has no engine, so it serves the console, the API, links and pushes by asking the evaluator."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import aiohttp
from aiohttp import web
from aiohttp.typedefs import Handler
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

if TYPE_CHECKING:
    from monitor.daemon.daemon import Daemon

FORWARDED = "X-Dawnwatch-Forwarded"
_OWN_PATHS = ("/healthz", "/metrics")
_OF_ONE_HOP = {"connection", "keep-alive", "transfer-encoding", "te", "upgrade", "expect"}
_SESSION = web.AppKey("forwarding", aiohttp.ClientSession)


def forward_from_standby(app: web.Application, daemon: Daemon) -> None:
    async def session(app: web.Application) -> AsyncIterator[None]:
        async with aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(sock_connect=3, sock_read=45),
            cookie_jar=aiohttp.DummyCookieJar(),  # one person's login must not serve the next
            auto_decompress=False,
            skip_auto_headers=("Accept-Encoding", "Content-Type"),
        ) as app[_SESSION]:
            yield

    @web.middleware
    async def forward(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in _OWN_PATHS:
            return await handler(request)
        if daemon.health.role == "starting" and request.path.startswith("/push/"):
            await daemon.started()
        if daemon.health.role != "standby":
            return await handler(request)
        if not daemon.health.evaluator:
            return _unavailable("this daemon is taking over as the evaluator")
        if FORWARDED in request.headers:
            return _unavailable("this standby cannot reach the evaluator: both must listen beyond loopback")
        return await _relay(request, daemon.health.evaluator)

    app.cleanup_ctx.append(session)
    app.middlewares.append(forward)


async def _relay(request: web.Request, evaluator: str) -> web.StreamResponse:
    # The server has already undone the body's encoding.
    headers = _without(request.headers, {*_OF_ONE_HOP, "content-encoding", "content-length"})
    headers[FORWARDED] = "1"
    body = request.content if request.can_read_body else await request.read() or None
    url = URL(evaluator + request.rel_url.raw_path_qs, encoded=True)
    try:
        answer = await request.app[_SESSION].request(
            request.method, url, headers=headers, data=body, allow_redirects=False
        )
    except aiohttp.ClientError, TimeoutError:
        return _unavailable("the evaluator does not answer, and a standby will take over")
    async with answer:
        response = web.StreamResponse(status=answer.status, headers=_without(answer.headers, _OF_ONE_HOP))
        await response.prepare(request)
        async for piece in answer.content.iter_any():
            await response.write(piece)
    return response


def _without(headers: CIMultiDictProxy[str], names: set[str]) -> CIMultiDict[str]:
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in names)


def _unavailable(reason: str) -> web.Response:
    return web.json_response({"error": f"{reason}: try again"}, status=503, headers={"Retry-After": "5"})
