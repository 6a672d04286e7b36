"""A recording that something keeps up to date, read against the real clock."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Hashable, Iterable
from dataclasses import dataclass, replace
from math import inf
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from monitor.errors import UserError
from monitor.recording import Recording, Tape, read_recording
from monitor.recording.files import last_line
from monitor.recording.folder import files_in
from monitor.recording.rows import Table
from monitor.recording.runs import Runs, instance_prints
from monitor.recording.tables import edges_at
from monitor.sources.base import Context, Past, Source, SourceError, SourceSettings
from rules.columns import Keys, Mask
from rules.model import DAY, DONE, WATCH_WINDOW, Changes, InstanceKey, Report
from rules.settings import ConfigPath

log = logging.getLogger(__name__)

SETTLE = 30  # how long something must stay missing before it is taken as gone, not as being written
BLINK = 0.5  # how long a last line with all its cells but no line end must stand still
FIRST_ROWS = 100_000  # of history, given with the very first poll so that its forecasts are informed
HISTORY_BATCH = 20_000


class RecordingSettings(SourceSettings):
    kind: Literal["recording"]
    path: ConfigPath
    """The folder that holds runs.csv, relative to the config file."""

    def open(self, context: Context) -> Source:
        return RecordingSource(self, context)


@dataclass(frozen=True)
class _Version:
    """The folder at one time, with a number for each row by which to compare it with another."""

    recording: Recording
    instances: NDArray[np.int64]
    rows: NDArray[np.int64]

    @classmethod
    def of(cls, recording: Recording) -> Self:
        instances = instance_prints(recording.runs)
        return cls(recording, instances, instances * 31 + recording.runs.attempt_prints())


@dataclass(frozen=True)
class _Playing:
    version: _Version  # the files, and what has only just gone from them
    tape: Tape
    missing: dict[Hashable, float]  # those instances, nodes and edges, and since when


class RecordingSource(Source):
    def __init__(self, settings: RecordingSettings, context: Context) -> None:
        self._name, self._folder, self._context = settings.name, settings.path, context
        self._stamps: dict[Table, tuple[int, ...]] = {}
        self._on_disk: _Version | str = ""  # what the files with those stamps hold, or what is wrong with them
        self._parsed: dict[int, Any] = {}
        self._last_seen: dict[Table, float] = {}
        self._taken: _Version | None = None
        self._playing: _Playing | None = None
        self._played = -inf

    async def poll(self) -> Changes:
        now = self._context.clock()
        on_disk, playing = await self._look(now), self._playing
        if playing is None:
            unfinished = await self._context.unfinished()
            playing, changes = await asyncio.to_thread(self._begin, on_disk, unfinished, now)
        elif on_disk is not self._taken or min(playing.missing.values(), default=inf) + SETTLE <= now:
            playing, changes = await asyncio.to_thread(self._switch, playing, on_disk, now)
        else:
            changes = playing.tape.advance(now)
        self._playing, self._taken, self._played = playing, on_disk, max(now, self._played)
        if changes.reports:
            changes.cursor = str(now)
        return changes

    async def history(self, days: float) -> AsyncIterator[Past]:
        assert self._playing, "history follows the first poll"
        now, runs = self._played, self._playing.version.recording.runs
        rows = np.flatnonzero((runs.scheduled >= now - days * DAY) & (runs.scheduled <= now))
        for start in range(0, len(rows), HISTORY_BATCH):
            batch = runs[rows[start : start + HISTORY_BATCH]]
            yield Past(Changes(source=self._name, reports=batch.reports(now)), (start + len(batch)) / len(rows))

    async def _look(self, now: float) -> _Version:
        """The files' contents, which are read only if they have changed."""
        try:
            stamps = await asyncio.to_thread(self._stamp)
            for table, seen in self._last_seen.items():
                if table not in stamps and now < seen + SETTLE:
                    raise SourceError(f"{self._folder / table.file}: it is empty or gone, and may be being written")
            self._last_seen = dict.fromkeys(stamps, now)
            if stamps != self._stamps or not self._on_disk:
                self._on_disk, self._stamps = await asyncio.to_thread(self._read), stamps
        except UserError as error:
            raise SourceError(str(error)) from None
        except OSError as error:
            raise SourceError(f"{error.filename or self._folder}: {error.strerror}") from None
        if isinstance(self._on_disk, str):
            raise SourceError(self._on_disk)
        return self._on_disk

    def _stamp(self) -> dict[Table, tuple[int, ...]]:
        stats = {table: path.stat() for table, path in files_in(self._folder).items()}
        return {table: (stat.st_ino, stat.st_size, stat.st_ctime_ns) for table, stat in stats.items() if stat.st_size}

    def _read(self) -> _Version | str:
        self._await_line_ends()
        try:
            recording = read_recording(self._folder, self._context.zone, self._parsed)
        except UserError as error:
            return str(error)
        self._await_line_ends()  # a writer may have begun meanwhile
        if not self._taken or recording.warnings != self._taken.recording.warnings:
            for warning in recording.warnings:
                log.warning("%s", warning)
        return _Version.of(recording)

    def _await_line_ends(self) -> None:
        """Half a line could name an instance that does not exist, but some editors end no file with a line end."""
        for table, path in files_in(self._folder).items():
            if (ending := last_line(path, table)) == "ended":
                continue
            written = path.stat().st_mtime
            if ending == "open" and abs(time.time() - written) < BLINK:
                time.sleep(BLINK)
            if path.stat().st_mtime != written or (ending == "short" and abs(time.time() - written) < SETTLE):
                raise SourceError(f"{path}: its last line is unfinished, and may be being written")

    def _begin(self, version: _Version, unfinished: list[InstanceKey], now: float) -> tuple[_Playing, Changes]:
        runs, cursor = version.recording.runs, self._context.cursor
        # A deadline can be set two days after an instance's time, and it is watched for two days after that.
        horizon = min(now, float(cursor or now)) - 2 * WATCH_WINDOW
        wanted = (np.fmax(runs.scheduled, np.fmax(runs.started, runs.ended)) >= horizon) | (runs.outcome == 0)
        if cursor is None:
            wanted[-FIRST_ROWS:] = True
        held = instance_prints(Keys.of(unfinished))
        wanted = _among(version.instances, np.concatenate([version.instances[wanted], held]))
        changes = Changes(source=self._name, read_at=now, reports=_reports(version.recording, wanted, now))
        _add_graph(changes, version.recording, now)
        changes.samples = [sample for sample in version.recording.samples if sample.at <= now]
        absent = (~_among(held, version.instances)).tolist()
        gone = [key for key, is_absent in zip(unfinished, absent, strict=True) if is_absent]
        playing = _Playing(version, Tape(version.recording, self._name, now), dict.fromkeys(gone, now))
        return playing, changes

    def _switch(self, playing: _Playing, on_disk: _Version, now: float) -> tuple[_Playing, Changes]:
        """Play a new version of the files. What it lacks lingers for a while, as a file may be half written."""
        before, new, old = playing.version, on_disk.recording, playing.version.recording
        missing: dict[Hashable, float] = {}

        def lingering[T: Hashable](lacking: Iterable[T]) -> list[T]:
            since = {item: playing.missing.get(item, now) for item in lacking}
            missing.update((item, moment) for item, moment in since.items() if now < moment + SETTLE)
            return [item for item in since if item in missing]

        lacked = np.flatnonzero(~_among(before.instances, on_disk.instances))
        lacked_keys = old.runs[lacked].each()
        held = [key for key in playing.missing if isinstance(key, InstanceKey)]
        back = _among(instance_prints(Keys.of(held)), on_disk.instances).tolist()
        absent = dict.fromkeys(lacked_keys + [key for key, is_back in zip(held, back, strict=True) if not is_back])
        lingering(absent)
        kept = lacked[np.fromiter(map(missing.__contains__, lacked_keys), bool)]
        recording = replace(new, runs=Runs.joined([old.runs[kept], new.runs]))
        if is_rewired := (old.nodes, old.edges) != (new.nodes, new.edges):
            old_nodes = {node.name: node for node in old.nodes}
            names = lingering(sorted(old_nodes.keys() - {node.name for node in new.nodes}))
            nodes, edges = [old_nodes[name] for name in names], lingering(set(old.edges) - set(new.edges))
            recording = replace(recording, nodes=new.nodes + nodes, edges=new.edges + edges)
        instances = np.concatenate([before.instances[kept], on_disk.instances])
        version = _Version(recording, instances, np.concatenate([before.rows[kept], on_disk.rows]))

        tape = Tape(recording, self._name, self._played)
        changes, known_until = tape.advance(now), max(now, self._played)
        changes.reports[:0] = _reports(recording, ~_among(version.rows, before.rows), known_until)
        if is_rewired:
            _add_graph(changes, recording, known_until)
        told = {sample for sample in old.samples if sample.at <= self._played}
        changes.samples = [sample for sample in recording.samples if sample.at <= now and sample not in told]
        spared = _rolled_off(old.runs[lacked], new.runs)
        changes.removed = [key for key in absent if key not in missing and key not in spared]
        return _Playing(version, tape, missing), changes


def _among(prints: NDArray[np.int64], others: NDArray[np.int64]) -> Mask:
    """`np.isin`, which is many times slower on a million numbers that are nearly all distinct."""
    order, others, found = np.argsort(prints), np.sort(others), np.empty(len(prints), bool)
    found[order] = others.searchsorted(prints[order]) < others.searchsorted(prints[order], "right")
    return found


def _reports(recording: Recording, rows: Mask, now: float) -> list[Report]:
    runs = recording.runs[rows]
    return runs[runs.known_at(recording.zone) <= now].reports(now)


def _add_graph(changes: Changes, recording: Recording, now: float) -> None:
    changes.nodes, changes.edges, changes.whole_graph = recording.nodes, edges_at(recording.edges, now), True


def _rolled_off(lacked: Runs, remaining: Runs) -> set[InstanceKey]:
    """Done instances that are older than all that remain. The export keeps a window, and they are still history."""
    return set(lacked[(lacked.outcome >= DONE) & (lacked.scheduled <= remaining.scheduled.min(initial=inf))].each())
