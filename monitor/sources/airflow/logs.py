"""The end of a failed try's log, with the exception last. Polls wait for logs only briefly."""

import asyncio
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from monitor.sources.airflow.api import task_path
from monitor.sources.airflow.client import SIDE_BY_SIDE, Client
from monitor.sources.airflow.rows import RunId, Slot, TaskInstance
from monitor.sources.base import SourceError

TAIL_LENGTH = 4000
_KEPT_BYTES = 256 * 1024
_AGAIN_AFTER = (10, 60)  # a worker uploads its log only after the task has failed
_TEXT_RECORD = re.compile(r"^\[\d{4}-\d\d-\d\d[^\]\n]*\] (?:\{[^}\n]*\} )?([A-Z]+) - ", re.MULTILINE)
_TRACEBACK = "Traceback (most recent call last):\n"
_PREAMBLES = ("::group::Pre ", "::group::Log message source")
_EPILOGUE = "::group::Post task"
_CHATTER = ("Stacktrace:", "Marking task as ")
_STOPPED = re.compile(r"shouldn't be running anymore|externally set to|Received SIGTERM")


class Try(NamedTuple):
    run: RunId
    task: str
    map_index: int
    number: int

    @classmethod
    def of(cls, row: TaskInstance) -> Try:
        return cls(row.run_id, row.task_id, row.map_index, row.try_number)

    @property
    def slot(self) -> Slot:
        return Slot(self.task, max(self.map_index, 0))


class Record(NamedTuple):
    text: str
    is_error: bool = False
    exception: str = ""


class Tail(NamedTuple):
    text: str = ""
    has_exception: bool = False

    @property
    def was_stopped(self) -> bool:
        """Airflow stopped the process because somebody changed the task's state."""
        return bool(_STOPPED.search(self.text))

    @property
    def was_restarted(self) -> bool:
        """Airflow 2 ends a try that is cleared while it runs as `up_for_retry`."""
        return "externally set to restarting" in self.text


def tail_of(records: Iterable[Record]) -> Tail:
    lines, exception, is_noise = [], "", False
    for record in records:
        if record.text.startswith(("::group::", "::endgroup::")):
            is_noise = record.text.startswith((*_PREAMBLES, _EPILOGUE))
        elif record.exception:
            # A callback can fail after the task has.
            if record.text.startswith("Task failed") or not exception:
                exception = record.exception
        elif record.text and (record.is_error or not is_noise):
            lines.append(record.text)
    if len(exception) > TAIL_LENGTH // 2:
        exception = f"{exception[: TAIL_LENGTH // 4]} … {exception[-TAIL_LENGTH // 4 :]}"
    return Tail("\n".join([*lines, exception]).strip()[-TAIL_LENGTH:], bool(exception))


def json_records(log: str) -> Iterator[Record]:
    """Airflow 3's log: a JSON object a line."""
    for line in log.split("\n"):
        with suppress(ValueError, AttributeError, KeyError, TypeError):  # the first line may be cut
            entry: dict[str, Any] = json.loads(line)
            chain = [f"{error['exc_type']}: {error['exc_value']}" for error in entry.get("error_detail") or ()]
            yield Record(
                str(entry["event"]).rstrip(), entry.get("level") in ("error", "critical"), "\n".join(chain[::-1])
            )


def text_records(log: str) -> Iterator[Record]:
    """Airflow 2's log: a record starts with its time, and may go on for lines."""
    head, *rest = _TEXT_RECORD.split(log)
    if "::group::Log message source" not in head:
        yield Record(head.strip())
    for level, text in zip(rest[::2], rest[1::2], strict=True):
        is_error = level in ("ERROR", "CRITICAL")
        message, *tracebacks = text.split(_TRACEBACK) if is_error else [text]
        if not message.startswith(_CHATTER):
            yield Record(message.rstrip(), is_error, "\n".join(map(_raised, tracebacks)))


def _raised(traceback: str) -> str:
    after_frames = re.sub(r"\A(?: .*\n)*", "", traceback)
    return re.split(r"\n+(?:During handling of|The above exception was)", after_frames)[0].strip()


async def fetch_tail(client: Client, attempt: Try) -> Tail:
    path = f"{task_path(attempt.run, attempt.task)}/logs/{attempt.number}"
    query, kept = {"full_content": "true", "map_index": attempt.map_index}, b""
    accept, records = ("text/plain", text_records) if client.major == 2 else ("application/x-ndjson", json_records)
    async with client.open("GET", path, query, accept=accept) as response:
        async for chunk in response.content.iter_any():
            kept = (kept + chunk)[-_KEPT_BYTES:]
    return tail_of(records(kept.decode(errors="replace")))


class LogFetcher:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.ready: dict[Try, Tail] = {}  # whoever tells them empties it
        self._queue: dict[Try, int] = {}  # the last is next; with how often each has been fetched
        self._again: dict[Try, tuple[float, int]] = {}
        self._awaited: set[Try] = set()
        self._all_came = asyncio.Event()
        self._workers: set[asyncio.Task[None]] = set()
        self._now = 0.0

    async def fetch(self, attempts: Sequence[Try], now: float, patience: float) -> None:
        """These go ahead of any backlog. What is not `ready` within `patience` will be at a later poll."""
        self._now, self._awaited = now, set(attempts)
        for attempt in [attempt for attempt, (moment, _) in self._again.items() if moment <= now]:
            self._queue[attempt] = self._again.pop(attempt)[1]
        for attempt in reversed(attempts):
            self._queue[attempt] = self._queue.pop(attempt, 0)
        self._workers = {worker for worker in self._workers if not worker.done()}
        for _ in range(min(len(self._queue), SIDE_BY_SIDE - len(self._workers))):
            self._workers.add(asyncio.create_task(self._work()))
        if attempts:
            self._all_came.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._all_came.wait(), patience)

    async def close(self) -> None:
        for worker in self._workers:
            worker.cancel()
        await asyncio.gather(*self._workers, return_exceptions=True)

    async def _work(self) -> None:
        while self._queue:
            attempt, count = self._queue.popitem()
            tail = Tail()
            with suppress(SourceError):
                tail = await fetch_tail(self._client, attempt)
            if tail.text:
                self.ready[attempt] = tail
            if not tail.has_exception and count < len(_AGAIN_AFTER):
                self._again[attempt] = self._now + _AGAIN_AFTER[count], count + 1
            self._awaited.discard(attempt)
            if not self._awaited:
                self._all_came.set()
