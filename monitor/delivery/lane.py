"""Sends one channel's messages, one at a time: claim, send, record."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal
from uuid import uuid4

from msgspec.structs import replace
from tenacity import AsyncRetrying, retry_if_exception_type, wait_exponential

from monitor.ack_links import AckLinks
from monitor.delivery import pacing, picking
from monitor.delivery.fallback import fall_back, resolve_copies
from monitor.delivery.outlets import Outlet, Outlets
from monitor.store import outbox, outbox_queue
from monitor.store.connections import DATABASE_ERRORS, Pool
from monitor.store.outbox_queue import Line, Queue, Row
from notifiers.channels.base import DeliveryError, RefusedError, UnreachableError
from notifiers.message import Message

if TYPE_CHECKING:
    from monitor.config import Config

log = logging.getLogger(__name__)

_BUSY_WAIT = 0.5  # before asking again for a channel that another daemon has


@dataclass
class Shared:
    """What a dispatcher's lanes have in common."""

    pool: Pool
    config: Config
    clock: Callable[[], float]
    outlets: Outlets
    links: AckLinks
    lease: float  # a claim that is not renewed for this long passes on
    wake: Callable[[], None]
    stopping: bool = False
    fresh: dict[str, Message] = field(default_factory=dict)  # just committed, by id: they need not be read back

    def transaction(self, channel: str) -> AbstractAsyncContextManager[Queue]:
        return outbox_queue.transaction(self.pool, self.config.name, channel)


@dataclass(frozen=True)
class Claim:
    id: str
    outlet: Outlet
    line: Line
    row: Row
    message: Message | None  # None: still to be read
    is_probe: bool


class Lane:
    def __init__(self, channel: str, shared: Shared) -> None:
        self._channel, self._shared = channel, shared
        self._settings = shared.outlets.by_name[channel].settings  # those of the last try
        self._registered = False
        self._probing = False

    async def drain(self) -> float | None:
        """Send all that is due. Returns how long it is until more will be, if more is queued."""
        while not self._shared.stopping:
            claim = await self._claim()
            if not isinstance(claim, Claim):
                return claim
            renewal = asyncio.create_task(self._keep_renewing(claim))
            try:
                error = await self._send(claim)
                # Giving up on the record would mean sending the message again.
                patiently = AsyncRetrying(
                    retry=retry_if_exception_type(DATABASE_ERRORS), wait=wait_exponential(0.1, max=2)
                )
                await patiently(self._record, claim, error, self._after_try(claim, error))
            finally:
                renewal.cancel()
        return None

    async def _claim(self) -> Claim | float | None:
        shared = self._shared
        probing, self._probing = self._probing, False
        async with shared.transaction(self._channel) as queue:
            if not self._registered:
                await queue.register()
            line = await queue.take_line(shared.lease)
            claim = _BUSY_WAIT if line is None else await self._claim_next(queue, line, probing=probing)
        self._registered = True
        return claim

    async def _claim_next(self, queue: Queue, line: Line, *, probing: bool) -> Claim | float | None:
        outlet, now = self._shared.outlets.by_name[self._channel], self._shared.clock()
        rates = outlet.settings.rates
        if pacing.redate(line, now):
            await queue.redate_line(line)
        if wait := pacing.rate_wait(line.recent_tries, rates, now):
            self._probing = probing
            return wait
        paused = pacing.pause_wait(line, now)
        if paused and not probing and outlet.settings == self._settings:  # a reload may have mended the channel
            return paused
        if outlet.settings.method == "phone" and line.failures:  # a late call would wake someone for nothing
            await queue.withdraw_needless(now)
        rows = await queue.ready(now)
        row = await picking.pick(queue, rows, now, probing=probing)
        if row is None:
            return min(filter(None, [paused, *(pacing.row_wait(each, now) for each in rows)]), default=None)
        message = await picking.shape(queue, rows, row, now, limited=bool(rates))
        claim = Claim(uuid4().hex, outlet, line, row, message, is_probe=probing)
        line.recent_tries = pacing.with_try(line.recent_tries, rates, now)
        await queue.start(row, claim.id, line, now)
        self._settings = outlet.settings
        return claim

    async def _keep_renewing(self, claim: Claim) -> None:
        while True:
            await asyncio.sleep(self._shared.lease / 4)
            with suppress(*DATABASE_ERRORS):
                async with self._shared.pool.acquire(timeout=self._shared.lease) as connection:
                    await Queue(connection, self._shared.config.name, self._channel).renew(claim.id)

    async def _send(self, claim: Claim) -> DeliveryError | None:
        shared, row = self._shared, claim.row
        fresh = shared.fresh.pop(row.id, None)
        unchanged = fresh if fresh and row.tries == 1 and len(fresh.alerts) == row.size else None
        message = claim.message or unchanged or await outbox.read(shared.pool, shared.config.name, row.seq)
        assert message and row.first_tried_at is not None
        if message.state == "firing":
            token = await shared.links.token(row.seq, row.first_tried_at)
            message = replace(message, ack_url=f"{shared.config.web.base_url}/ack/{token}")
        try:
            await claim.outlet.send(message)
        except DeliveryError as error:
            if isinstance(error, RefusedError):
                log.error("channel %s refuses message %s: %s", self._channel, message.id, error)
            elif str(error) != claim.line.error or row.tries.bit_count() == 1:  # ever more rarely
                log.warning("channel %s: try %d of message %s failed: %s", self._channel, row.tries, message.id, error)
            return error
        log.info(
            "channel %s took %s message %s (alerts: %d)", self._channel, row.state, message.id, len(message.alerts)
        )
        return None

    def _after_try(self, claim: Claim, error: DeliveryError | None) -> float:
        now = self._shared.clock()
        pacing.after_try(claim.line, claim.row, error, claim.outlet.settings, now)
        if error and not isinstance(error, RefusedError):
            self._probing = not claim.is_probe and pacing.is_suspect(claim.row, error, now)
        return now

    async def _record(self, claim: Claim, error: DeliveryError | None, now: float) -> None:
        row, refused = claim.row, isinstance(error, RefusedError)
        counted: Literal["delivered", "refused", "failed"] = (
            "refused" if refused else "failed" if error else "delivered"
        )
        channels, copied = self._shared.config.channels, False
        given_up = error is not None and (refused or pacing.is_hopeless(row, claim.line, now))
        async with self._shared.transaction(self._channel) as queue:
            still_ours = await queue.release(claim.id, claim.line, counted)
            if error is None:
                if claim.is_probe:
                    await queue.set_aside_before(row)
                await queue.finish(row, "delivered", now)
                copied = row.state == "resolved" and await resolve_copies(queue, row, channels)
            elif still_ours and (current := await queue.lock(row.seq)):
                if given_up:
                    await fall_back(queue, current, channels, now)
                    await queue.finish(row, "refused" if refused else "abandoned", now, str(error))
                else:
                    await queue.fail(row, str(error), may_have_arrived=not isinstance(error, UnreachableError))
        if given_up or copied:
            self._shared.wake()
