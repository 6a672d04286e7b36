"""The endpoint: it checks the token, reads the body, and answers once the changes are committed."""

import asyncio
import hmac
from collections.abc import Callable
from contextlib import suppress

import msgspec
from aiohttp import web

from monitor.sources.base import Context, Source, SourceError, SourceRejectedError
from monitor.sources.push import PushSettings
from monitor.sources.push.batch import read_batch
from monitor.sources.push.lineage import Lineage, RunState, read_events
from rules.model import Changes, Node

LARGEST_BODY = 32 * 2**20
LARGEST_INLINE = 256 * 2**10  # a larger body is read off the event loop
BODY_TIMEOUT = 60
LINEAGE_PATHS = ("/api/v1/lineage", "/api/v1/lineage/batch")


class _Cursor(msgspec.Struct):
    declared: list[str] = []
    runs: dict[str, RunState] = {}


class PushSource(Source):
    def __init__(self, settings: PushSettings, context: Context) -> None:
        self._name, self._context = settings.name, context
        self._token = settings.token.get_secret_value().strip().encode()
        self._declared = {node.name: node.node() for node in settings.nodes}
        self._known = dict(self._declared)  # and those that were pushed
        self._saved = _Cursor()
        with suppress(msgspec.DecodeError):  # there is none yet
            self._saved = msgspec.json.decode(context.cursor or "", type=_Cursor)
        self._lineage = Lineage(context.zone, self._declared, self._known, self._saved.runs)
        self._has_graph = self._has_polled = False

    async def poll(self) -> Changes:
        await self._recall_graph()
        changes = Changes(source=self._name, read_at=self._context.clock())
        if not self._has_polled:
            self._has_polled = True
            # A node that has left the config keeps its history, but is no longer expected.
            withdrawn = {name: Node(name) for name in self._saved.declared if name not in self._declared}
            self._known.update(withdrawn)
            changes.nodes, changes.cursor = [*self._declared.values(), *withdrawn.values()], self._cursor()
        return changes

    async def receive(self, request: web.Request) -> web.StreamResponse:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if not (
            scheme.lower() == "bearer" and hmac.compare_digest(token.strip().encode(errors="replace"), self._token)
        ):
            refusal = _refusal(401, "give this source's token as `Authorization: Bearer TOKEN`")
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return refusal
        path = request.match_info.get("rest", "").rstrip("/")
        if path and path not in LINEAGE_PATHS:
            return _refusal(
                404, f"a batch goes to /push/NAME, and an OpenLineage event to /push/NAME{LINEAGE_PATHS[0]}"
            )
        try:
            if (body := await _body(request)) is None:
                return _refusal(413, f"a request may hold {LARGEST_BODY // 2**20} MiB: send it in several batches")
            await self._recall_graph()
            changes = await (self._events(body) if path else self._batch(body))
            counts = {name: len(getattr(changes, name)) for name in ("nodes", "edges", "samples")}
            counts["attempts"] = len(changes.columns or changes.reports)
            if changes.whole_graph:
                self._known.clear()
            self._known.update((node.name, node) for node in changes.nodes)
            changes.read_at = self._context.clock()
            await self._context.submit(changes)
        except SourceError as error:
            return _refusal(400 if isinstance(error, SourceRejectedError) else 503, str(error))
        return web.json_response(counts)

    async def _recall_graph(self) -> None:
        if not self._has_graph:
            nodes, _ = await self._context.graph()
            self._known.update({node.name: node for node in nodes} | self._known)
            self._has_graph = True

    async def _batch(self, body: bytes) -> Changes:
        return await _sized(body, lambda: read_batch(body, self._name, self._context.zone, self._declared, self._known))

    async def _events(self, body: bytes) -> Changes:
        events = await _sized(body, lambda: read_events(body, self._context.zone))
        changes = Changes(source=self._name)
        self._lineage.fold(events, changes)
        changes.cursor = self._cursor()
        return changes

    def _cursor(self) -> str:
        return msgspec.json.encode(_Cursor(list(self._declared), self._lineage.saved())).decode()


async def _body(request: web.Request) -> bytes | None:
    """None if it is too large, as sent or once it is unzipped."""
    if (request.content_length or 0) > LARGEST_BODY:
        return None
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT):
            async for chunk in request.content.iter_any():
                body += chunk
                if len(body) > LARGEST_BODY:
                    return None
    except web.RequestPayloadError:
        raise SourceRejectedError("the body is cut short, or is not in the encoding that its header names") from None
    except TimeoutError, ConnectionError:
        raise SourceError(f"the body did not arrive within {BODY_TIMEOUT} seconds") from None
    return body.take_bytes().removeprefix(b"\xef\xbb\xbf")


async def _sized[T](body: bytes, read: Callable[[], T]) -> T:
    return read() if len(body) <= LARGEST_INLINE else await asyncio.to_thread(read)


def _refusal(status: int, cause: str) -> web.Response:
    return web.json_response({"error": cause}, status=status)
