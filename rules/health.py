"""The sources themselves: whether each answers, whether its scheduler lives, and which workflows no longer load."""

from collections.abc import Iterable, Iterator
from itertools import islice
from math import inf

from msgspec import to_builtins

from rules.findings import AlertKey, Facts, Finding
from rules.memory import Memory
from rules.model import MINUTE, Changes
from rules.snapshot import Snapshot
from rules.source_state import SourceState

RULE = "sources"
PATIENCE = 2 * MINUTE
_CLASHES_NAMED = 10


class Health:
    def __init__(self, snapshot: Snapshot, memory: Memory) -> None:
        self._snapshot, self._memory = snapshot, memory
        self._poll_interval = 0.0
        self._awaited_since: dict[str, float] = {}
        self._overdue: set[str] = set()
        self._standing: set[AlertKey] = {AlertKey(*key) for key in memory.get("health/standing", [])}
        for name, saved in memory.under("source/").items():
            snapshot.sources[name] = SourceState(**{**saved, "read_at": saved["read_at"] or -inf})

    def configure(self, names: Iterable[str], poll_interval: float) -> None:
        """A source that has left the config takes its nodes with it."""
        self._poll_interval = poll_interval
        names = sorted(names)
        for name in set(self._memory.get("health/configured", [])).difference(names):
            self._snapshot.apply(Changes(source=name, whole_graph=True))
            del self._snapshot.sources[name]
            self._memory.put(f"source/{name}", None)
        self._memory.put("health/configured", names)
        for name in names:
            self._snapshot.sources.setdefault(name, SourceState())

    def check(self) -> None:
        """Mark the sources that have gone too long without a good read."""
        now = self._snapshot.now
        for name, source in self._snapshot.sources.items():
            source.since = min(source.since, now)
            source.read_before = min(source.read_before, now)
            # The daemon's own downtime is not the source's.
            awaited = min(self._awaited_since.get(name, now), now)
            self._awaited_since[name] = awaited = now if name in self._snapshot.delta.read else awaited
            if now - awaited >= max(PATIENCE, 2 * self._poll_interval):
                # With no error to show, look twice: the clock may only have jumped.
                source.down |= bool(source.error) or name in self._overdue
                self._overdue.add(name)
            else:
                self._overdue.discard(name)
            self._memory.put(f"source/{name}", _saved(source))

    def evaluate(self) -> list[Finding]:
        findings = {
            found.key: found for name, source in self._snapshot.sources.items() for found in self._of(name, source)
        }
        gone = self._standing - findings.keys()
        if gone or len(findings) != len(self._standing):
            self._standing = set(findings)
            self._memory.put("health/standing", to_builtins(sorted(self._standing)) or None)
        return [*findings.values(), *map(Finding, sorted(gone))]

    def _of(self, name: str, source: SourceState) -> Iterator[Finding]:
        if source.down:
            since = source.read_at if source.was_ever_read else source.since
            yield Finding(AlertKey(RULE, "source_down", name), since, facts=Facts(source.error, started_at=since))
        if (dead := source.scheduler_dead_since) and source.is_scheduler_down:
            yield Finding(AlertKey(RULE, "scheduler_down", name), dead, facts=Facts(started_at=dead))
        if clashes := self._snapshot.graph.clashes.get(name):
            facts = Facts(names=tuple(islice(clashes, _CLASHES_NAMED)), total=len(clashes))
            yield Finding(AlertKey(RULE, "name_clash", name), source.since, facts=facts)
        for workflow, error in source.broken.items():
            since = source.broken_since[workflow]
            yield Finding(AlertKey(RULE, "workflow_broken", workflow, name), since, facts=Facts(error))


def _saved(source: SourceState) -> dict[str, object]:
    names = ("since", "down", "error", "scheduler_dead_since", "broken", "broken_since")
    return {name: getattr(source, name) for name in names} | {
        "read_at": source.read_at if source.was_ever_read else None
    }
