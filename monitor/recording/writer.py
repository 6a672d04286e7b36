"""Writing a recording that reads back as what was written."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import msgspec
from msgspec.structs import astuple, replace

from monitor.recording import cells
from monitor.recording.cells import guarded
from monitor.recording.rows import Table
from monitor.recording.tables import EDGES, EVERY, HANDLING, NODES, RESOURCES, RUNS, TABLES
from rules.calendar import iso
from rules.model import (
    FAILURES,
    PERIODIC,
    Attempt,
    Edge,
    Instance,
    InstanceKey,
    InstanceType,
    Node,
    Sample,
    Schedule,
    Status,
)

_OUTCOMES: dict[Status | None, str] = {None: "", **{status: str(status) for status in Status}}
_TYPES = {kind: str(kind) for kind in InstanceType}


class Writer:
    """Each method writes its cells in the order of its table's columns."""

    def __init__(self, folder: Path, zone: ZoneInfo, files: ExitStack) -> None:
        self.counts = dict.fromkeys(TABLES, 0)
        self._minute = lru_cache(2**16)(partial(_minute, zone))
        self._writers = {
            table: csv.writer(files.enter_context((folder / table.file).open("w", -1, "utf-8", "replace", newline="")))
            for table in TABLES
        }
        for table, writer in self._writers.items():
            writer.writerow(table.columns)

    def instances(self, instances: Iterable[Instance], since: float) -> None:
        """One that was scheduled before `since` is hidden until then, so that a replay starts there."""
        rows, time = list[tuple[object, ...]](), self._time
        for instance in instances:
            (node, scheduled, run, kind, part), attempts = astuple(instance.key), _attempts_that_show(instance)
            known = since if scheduled < since else None
            if kind is not PERIODIC:  # its scheduled time is that of its data, not of its making
                known = max(since, attempts[0].began_at or instance.changed_at)
            before = guarded(node), time(scheduled)
            after = part or "", "" if instance.upstream is None else self._waits_for(instance.upstream), time(known)
            for attempt in attempts:
                ended = attempt.ended_at if attempt.outcome else None
                started = attempt.started_at and min(attempt.started_at, ended or attempt.started_at)
                message = attempt.message and guarded(cells.text(attempt.message))
                ran = time(started), time(ended), _OUTCOMES[attempt.outcome]
                rows.append((*before, *ran, guarded(run), time(attempt.queued_at), _TYPES[kind], message, *after))
        self._write(RUNS, rows)

    def nodes(self, nodes: Iterable[Node], source: str) -> None:
        self._write(NODES, [(*self._node_row(node), guarded(source)) for node in nodes])

    def edges(self, edges: Iterable[Edge]) -> None:
        rows = (
            (guarded(edge.upstream), guarded(edge.downstream), str(edge.offset or ""), "", "", _duration(edge.lag))
            for edge in edges
        )
        self._write(EDGES, sorted(rows))

    def samples(self, samples: Iterable[Sample]) -> None:
        rows = [(self._time(item.at), guarded(item.group), item.used, item.capacity) for item in samples]
        # A pool with no limit has no usage to judge.
        self._write(RESOURCES, [row for row in rows if 0 <= row[2] < 1e300 and 0 <= row[3] < 1e300])

    def acknowledgements(self, acknowledged: Iterable[tuple[float, str]]) -> None:
        self._write(HANDLING, [(self._time(at), "ack", guarded(rule), "") for at, rule in acknowledged])

    def _write(self, table: Table, rows: Sequence[tuple[object, ...]]) -> None:
        self._writers[table].writerows(rows)
        self.counts[table] += len(rows)

    def _time(self, moment: float | None) -> str:
        """As `iso` gives it, at half the cost."""
        if moment is None:
            return ""
        minutes, micros = divmod(round(moment * 1e6), 60_000_000)
        clock, offset = self._minute(minutes)
        seconds, micros = divmod(micros, 1_000_000)
        return f"{clock}{seconds:02}.{micros:06}{offset}" if micros else f"{clock}{seconds:02}{offset}"

    def _waits_for(self, upstream: Iterable[InstanceKey]) -> str:
        listed = [(it.node, self._time(it.scheduled_at), it.run, str(it.type), it.part) for it in upstream]
        return msgspec.json.encode(listed).decode()

    def _node_row(self, node: Node) -> tuple[object, ...]:
        schedule = node.schedule or Schedule()
        when = f"{EVERY}{_duration(schedule.every)}" if schedule.every else schedule.cron
        texts = (node.name, node.workspace, node.workflow, node.owner, ";".join(node.tags), when, node.resource_group)
        return (
            *map(guarded, texts),
            *(node.priority, node.kind, schedule.timezone),
            *map(self._time, (schedule.anchor or None, schedule.start, schedule.end)),
            *("true" if flag else "" for flag in (node.paused, node.sensor, node.runs_after_failure)),
            guarded(node.log_url),
        )


def _minute(zone: ZoneInfo, minutes: int) -> tuple[str, str]:
    """What stands before its seconds, and after them."""
    text = iso(minutes * 60, zone)
    return text[:17], text[19:]


def _duration(seconds: float | None) -> str:
    return "" if seconds is None else guarded(f"{seconds:f}".rstrip("0").rstrip(".") + "s")


def _attempts_that_show(instance: Instance) -> Sequence[Attempt]:
    """A recording has no status but its attempts', so a status that was set by hand needs an attempt to show it."""
    if instance.attempts and instance.attempts[-1].outcome == instance.status:
        return instance.attempts
    *earlier, latest = instance.attempts or (Attempt(),)
    status, changed = instance.status, max(instance.changed_at, latest.ended_at or latest.began_at or 0)
    if status <= Status.RUNNING and not latest.outcome:
        return [*earlier, latest]
    if status <= Status.RUNNING:  # it was cleared
        return [*earlier, latest, Attempt(queued_at=changed, started_at=changed if status == Status.RUNNING else None)]
    if latest.outcome and not (status in FAILURES and latest.outcome in FAILURES):
        return [*earlier, latest, Attempt(ended_at=changed, outcome=status)]
    is_timeless = status in (Status.FROZEN, Status.SKIPPED) and latest.began_at is None
    return [*earlier, replace(latest, outcome=status, ended_at=None if is_timeless else latest.ended_at or changed)]


@contextmanager
def writing(folder: Path, zone: ZoneInfo) -> Iterator[Writer]:
    """The folder's files are replaced only once all of them are written."""
    beside = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    with TemporaryDirectory(prefix=".export-", dir=beside) as drafts:
        with ExitStack() as files:
            writer = Writer(Path(drafts), zone, files)
            yield writer
        folder.mkdir(parents=True, exist_ok=True)
        for table in TABLES:
            if writer.counts[table] or table is RUNS:
                Path(drafts, table.file).replace(folder / table.file)
            else:
                (folder / table.file).unlink(missing_ok=True)
