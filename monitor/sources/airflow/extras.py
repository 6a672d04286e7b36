"""Reads that a poll can do without: a failed task must be told even while the pools cannot be listed."""

import logging
from collections.abc import Awaitable

from monitor.sources.airflow.client import AnswerError

log = logging.getLogger(__name__)


class Extras:
    def __init__(self, source: str) -> None:
        self._source = source
        self._failing: set[str] = set()

    async def read[T](self, what: str, reading: Awaitable[T]) -> T | None:
        try:
            found = await reading
        except AnswerError as error:
            if what not in self._failing:
                log.warning("%s: going on without %s: %s", self._source, what, error)
            self._failing.add(what)
            return None
        self._failing.discard(what)
        return found
