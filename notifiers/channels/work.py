"""Keeps the work on a large message off the event loop, and spares a small one the trip to a thread."""

import asyncio
from collections.abc import Callable

from notifiers.message import Message

LARGE = 500  # alerts and causes


async def off_loop[T](message: Message, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if len(message.alerts) + len(message.causes) > LARGE else work()
