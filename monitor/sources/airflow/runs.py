"""The runs that may still change: what Airflow last said of each, and what has been reported."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from heapq import nsmallest

from monitor.sources.airflow.api import Api
from monitor.sources.airflow.client import each
from monitor.sources.airflow.extras import Extras
from monitor.sources.airflow.rows import ENDED, Run, RunId, Slot, TaskInstance
from rules.model import MINUTE, WATCH_WINDOW, Attempt, InstanceKey, Report

CHECKS_A_POLL = 3
RESTORED_CHECKS_A_POLL = 20
CHECK_AFTER = MINUTE
_KEPT_WHEN_DONE = 5 * MINUTE


@dataclass(slots=True)
class Told:
    report: Report
    attempt: Attempt | None  # the latest
    last_ended_try: int
    try_number: int


@dataclass(slots=True)
class Tracked:
    run: Run | None = None  # None until it has been read
    rows: dict[Slot, TaskInstance] = field(default_factory=dict)
    told: dict[Slot, Told] = field(default_factory=dict)
    past: dict[Slot, list[TaskInstance]] = field(default_factory=dict)  # tries that are still to be told
    cut: dict[Slot, tuple[TaskInstance, bool]] = field(default_factory=dict)  # see failed_runs
    judged: Run | None = None  # as it was when `cut` was worked out
    upstream: tuple[InstanceKey, ...] | None = None
    checked: Run | None = None  # as it was when all its instances were last read
    checked_at: float = 0
    heard_at: float = 0

    @property
    def is_over(self) -> bool:
        return self.run is not None and self.run.is_over

    @property
    def is_waiting(self) -> bool:
        if self.run is None or self.run.is_over:
            return False
        return self.run.state == "queued" or any(row.state == "scheduled" for row in self.rows.values())

    @property
    def is_all_done(self) -> bool:
        succeeded = self.run is not None and self.run.state == "success"
        return succeeded and all(row.state in ("success", "skipped", "removed") for row in self.rows.values())

    @property
    def hides_a_failure(self) -> bool:
        """It failed, and without all its instances there is no telling what that did to them."""
        if self.run is None or self.run.state != "failed" or self.checked == self.run:
            return False
        return any(row.state not in ("success", "failed", "upstream_failed") for row in self.rows.values())

    def has_ended(self, tasks: Iterable[str]) -> bool:
        """The run failed, and each of these tasks is known to have ended, so there is nothing more to read."""
        if self.run is None or self.run.state != "failed":
            return False
        return all(row.state in ENDED for row in self.rows.values()) and {s.task for s in self.rows}.issuperset(tasks)

    def take(self, row: TaskInstance) -> bool:
        old = self.rows.get(row.slot)
        if old == row or (old and row.state == "removed" != old.state and old.map_index != row.map_index):
            return False
        self.rows[row.slot] = row
        return True


class Runs:
    """Reading only ever notes things here, so a poll that fails or is cancelled has lost nothing."""

    def __init__(self, api: Api, extras: Extras) -> None:
        self._api, self._extras = api, extras
        self.tracked: dict[RunId, Tracked] = {}
        self.dirty: set[RunId] = set()
        self.removed: list[InstanceKey] = []
        self._restored: dict[RunId, list[InstanceKey]] = {}

    def restore(self, keys: Iterable[tuple[str, InstanceKey]]) -> None:
        """Instances that the daemon holds as unfinished, with their DAGs. They may have been deleted meanwhile."""
        self._restored = {}
        for dag, key in keys:
            self._restored.setdefault(RunId(dag, key.run), []).append(key)

    def take_rows(self, rows: Iterable[TaskInstance], now: float) -> None:
        for row in rows:
            if self._entry(row.run_id, now).take(row):
                self.dirty.add(row.run_id)

    def take_runs(self, runs: Iterable[Run], now: float) -> None:
        for run in runs:
            tracked = self._entry(run.identity, now)
            if tracked.run != run:
                tracked.run = run
                self.dirty.add(run.identity)

    def changed(self) -> Iterator[tuple[RunId, Tracked]]:
        return ((run, self.tracked[run]) for run in self.dirty)

    async def complete(self, also: Iterable[RunId], now: float) -> None:
        """Read what the changes left out, and a few runs in their turn: a deletion shows in no other way."""
        await each(lambda run: self._read_run(run, now), [run for run, tracked in self.changed() if not tracked.run])
        due = (item for item in self.tracked.items() if now - item[1].checked_at >= CHECK_AFTER)
        # The scheduler touches a running run all the time, so a silent one is the likeliest to be gone.
        routine = nsmallest(
            CHECKS_A_POLL,
            (item for item in due if not item[1].is_all_done),
            key=lambda item: (item[1].is_over or now - item[1].heard_at < CHECK_AFTER, item[1].checked_at),
        )
        wanted = {*also, *list(self._restored)[:RESTORED_CHECKS_A_POLL]}
        wanted.update(run for run, tracked in self.changed() if tracked.hides_a_failure)
        for _, tracked in routine:
            tracked.checked_at = now  # one that Airflow cannot show neither keeps its turn nor stops the poll

        async def check(run: RunId) -> None:
            checking = self._check(run, now)
            await (checking if run in wanted else self._extras.read(f"the runs of {run.dag}", checking))

        await each(check, wanted.union(run for run, _ in routine))

    def forget_old(self, now: float, server_now: float) -> None:
        for run, tracked in list(self.tracked.items()):
            if tracked.run is None or not tracked.is_over or run in self.dirty:
                continue
            kept = _KEPT_WHEN_DONE if tracked.is_all_done else WATCH_WINDOW
            ended = tracked.run.end_date.timestamp() if tracked.run.end_date else tracked.run.due
            if server_now - ended > kept and now - tracked.heard_at > CHECK_AFTER:
                del self.tracked[run]

    def _entry(self, run: RunId, now: float) -> Tracked:
        if run not in self.tracked:
            self.tracked[run] = Tracked(checked_at=now)
        tracked = self.tracked[run]
        tracked.heard_at = now
        return tracked

    async def _read_run(self, run_id: RunId, now: float) -> None:
        if run := await self._api.run(run_id):
            self.take_runs([run], now)
        else:
            self._drop(run_id)

    async def _check(self, run_id: RunId, now: float) -> None:
        # The run is read last, so that it is never older than its instances.
        listing = await self._api.unless_gone(run_id.dag, self._api.instances_of(run_id))
        run = await self._api.run(run_id)
        if run is None:
            self._drop(run_id)
            return
        self.take_runs([run], now)
        tracked, restored = self.tracked[run_id], self._restored.pop(run_id, [])
        tracked.checked, tracked.checked_at = run, now
        if listing is None:
            return
        self.take_rows(listing.rows, now)
        self.dirty.add(run_id)
        if listing.is_whole:
            slots = {row.slot for row in listing.rows}
            keys = set(map(run.key, slots))
            self.removed += [key for key in restored if key not in keys]
            self.removed += [tracked.told.pop(slot).report.key for slot in tracked.told.keys() - slots]
            tracked.rows = {slot: row for slot, row in tracked.rows.items() if slot in slots}

    def _drop(self, run: RunId) -> None:
        tracked = self.tracked.pop(run, Tracked())
        self.removed += [told.report.key for told in tracked.told.values()] + self._restored.pop(run, [])
        self.dirty.discard(run)
