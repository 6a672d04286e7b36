"""A small scheduler that runs the simulated tasks, event by event."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from heapq import heappop, heappush
from itertools import count
from math import inf
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from monitor.sources.base import Action, SourceRejectedError
from monitor.sources.demo import warehouse
from monitor.sources.demo.warehouse import BACKFILLED, CYCLE, POOLS, STREAM, Fate
from rules.calendar import day_of, next_time, wall_time
from rules.model import DAY, DONE, MINUTE, Attempt, InstanceKey, InstanceType, Node, Report, Sample, Status

HISTORY_DAYS = 30
_BACKFILL_DAYS = 6


@dataclass(eq=False)
class _Run:
    key: InstanceKey
    upstream: list[_Run]
    downstream: list[_Run] = field(default_factory=list)
    attempt: Attempt | None = None
    pool: str = ""  # where it holds a slot or waits for one

    @property
    def is_done(self) -> bool:
        return self.attempt is not None and (self.attempt.outcome or 0) >= DONE

    @property
    def is_active(self) -> bool:
        return self.attempt is not None and self.attempt.outcome is None


class Scheduler:
    def __init__(self, first_start: float, zone: ZoneInfo, tell_after: float) -> None:
        """It runs from a month before `first_start`. Only what happens after `tell_after` is news."""
        self.tasks = warehouse.tasks(first_start)
        self.runs: dict[InstanceKey, _Run] = {}
        self.reports: dict[tuple[InstanceKey, str], Report] = {}  # the news: each attempt's last state
        self.samples: dict[tuple[str, float], Sample] = {}
        self.now = wall_time(day_of(first_start, zone) - HISTORY_DAYS, 0, zone)
        self._first_start, self._zone, self._tell_after = first_start, zone, tell_after
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = count()
        self._latest: dict[str, _Run] = {}
        self._used = dict.fromkeys(POOLS, 0)
        self._queues: dict[str, list[_Run]] = {pool: [] for pool in POOLS}
        for workflow in dict.fromkeys(task.node.workflow for task in self.tasks.values()):
            self._plan(workflow, self.now - 1)
        self._at(first_start - DAY, partial(self._create, InstanceKey(STREAM, first_start - DAY)))
        self._at(first_start + 12, partial(self._backfill, every=CYCLE))

    def advance(self, until: float) -> None:
        while self._events and self._events[0][0] <= until:
            self.now, _, happen = heappop(self._events)
            happen()
        self.now = max(self.now, until)

    def stir(self) -> None:
        """Trouble for somebody who comes back after a long while: the stream crashes, and a backfill fills a pool."""
        if (stream := self._latest.get(STREAM)) and stream.is_active:
            self._end_at(stream, Fate(self.now + 8, Status.FAILED, warehouse.STREAM_ERROR, 4 * MINUTE))
        self._at(self.now + 12, self._backfill)

    def act(self, action: Action, key: InstanceKey, value: str) -> None:
        """Raises SourceRejectedError, and then changes nothing."""
        node, run = self.tasks[key.node].node, self.runs.get(key)
        if action in ("pause", "resume"):
            for other in self._nodes_of(node.workflow):
                self._change(replace(other, paused=action == "pause"))
        elif action == "set-priority":
            if not (value.isdecimal() and len(value) < 9):
                raise SourceRejectedError(f'"{value}" is not a priority: give a whole number')
            self._change(replace(node, priority=int(value)))
        elif action == "set-resource-group":
            if value not in POOLS:
                raise SourceRejectedError(f'there is no pool "{value}": the pools are {", ".join(POOLS)}')
            self._change(replace(node, resource_group=value))
        elif run is None:
            raise SourceRejectedError("the simulated scheduler has no such instance")
        elif action == "terminate":
            self._end(run, run.attempt, Fate(self.now, Status.FAILED, "Terminated from Dawnwatch", 30 * MINUTE))
        elif action == "rerun":
            if run.is_active or (run.attempt is None and run.upstream):
                raise SourceRejectedError("it has not finished, so it cannot be rerun")
            self._queue(run)
        elif not run.is_done:
            if not run.is_active:
                run.attempt = Attempt(_next_number(run))
            self._end(run, run.attempt, Fate(self.now))

    def _nodes_of(self, workflow: str) -> list[Node]:
        return [task.node for task in self.tasks.values() if task.node.workflow == workflow]

    def _change(self, node: Node) -> None:
        self.tasks[node.name] = self.tasks[node.name]._replace(node=node)

    def _at(self, moment: float, happen: Callable[[], None]) -> None:
        heappush(self._events, (max(moment, self.now), next(self._numbers), happen))

    def _plan(self, workflow: str, after: float) -> None:
        schedule = self._nodes_of(workflow)[0].schedule
        if schedule and (moment := next_time(schedule, after, self._zone)) is not None:
            self._at(moment, partial(self._trigger, workflow))

    def _trigger(self, workflow: str) -> None:
        for node in self._nodes_of(workflow):
            if not node.paused:
                self._create(InstanceKey(node.name, self.now))
        self._plan(workflow, self.now)

    def _backfill(self, every: float = inf) -> None:
        today = day_of(self.now, self._zone)
        for ago in range(1, _BACKFILL_DAYS + 1):
            scheduled = wall_time(today - ago, 3600, self._zone)
            self._create(InstanceKey(BACKFILLED, scheduled, f"backfill-{self.now:.0f}", InstanceType.BACKFILL))
        self._at(self.now + every, partial(self._backfill, every))

    def _create(self, key: InstanceKey) -> None:
        run = self.runs[key] = _Run(key, [])
        if key.type == InstanceType.PERIODIC:
            run.upstream = [self._latest[name] for name in self.tasks[key.node].upstream if name in self._latest]
            self._latest[key.node] = run
        for parent in run.upstream:
            parent.downstream.append(run)
        self._tell(run)
        self._release(run)
        if key.node != STREAM:
            self._at(self.now + 7 * DAY, partial(self._forget, key))

    def _forget(self, key: InstanceKey) -> None:
        self.runs.pop(key, None)

    def _release(self, run: _Run) -> None:
        if run.attempt is None and all(parent.is_done for parent in run.upstream):
            self._queue(run)

    def _queue(self, run: _Run) -> None:
        run.attempt = Attempt(_next_number(run), self.now)
        run.pool = self.tasks[run.key.node].node.resource_group
        self._tell(run)
        if run.pool:
            self._queues[run.pool].append(run)
            self._fill(run.pool)
        else:
            self._start(run)

    def _fill(self, pool: str) -> None:
        queue = self._queues[pool]
        while queue and self._used[pool] < POOLS[pool]:
            run = max(queue, key=lambda run: self.tasks[run.key.node].node.priority)
            queue.remove(run)
            self._used[pool] += 1
            self._start(run)
        if self.now > max(self._tell_after, self._first_start - DAY):
            self.samples[pool, self.now] = Sample(self.now, pool, self._used[pool], POOLS[pool])

    def _start(self, run: _Run) -> None:
        assert run.attempt
        run.attempt = replace(run.attempt, started_at=self.now)
        self._tell(run)
        task = self.tasks[run.key.node]
        if run.key.type == InstanceType.BACKFILL:
            task = task._replace(seconds=7 * MINUTE)
        if run.key.node != STREAM:
            number = int(run.attempt.id)
            self._end_at(run, warehouse.fate(task, run.key.scheduled_at, number, self.now, self._first_start))

    def _end_at(self, run: _Run, fate: Fate) -> None:
        self._at(fate.ends_at, partial(self._end, run, run.attempt, fate))

    def _end(self, run: _Run, attempt: Attempt | None, fate: Fate) -> None:
        if attempt is None or run.attempt is not attempt:  # somebody ended it sooner
            return
        run.attempt = replace(attempt, ended_at=self.now, outcome=fate.outcome, message=fate.message)
        self._tell(run)
        if run.pool:
            pool, run.pool = run.pool, ""
            if attempt.started_at is None:
                self._queues[pool].remove(run)
            else:
                self._used[pool] -= 1
            self._fill(pool)
        if run.is_done:
            for child in run.downstream:
                self._release(child)
        elif fate.outcome == Status.RETRYING or run.key.type == InstanceType.PERIODIC:
            self._at(self.now + fate.again_after, partial(self._try_again, run, run.attempt))

    def _try_again(self, run: _Run, failed: Attempt) -> None:
        if run.attempt is failed:
            self._queue(run)

    def _tell(self, run: _Run) -> None:
        if self.now > self._tell_after:
            self.reports[run.key, run.attempt.id if run.attempt else "1"] = Report(run.key, run.attempt)


def _next_number(run: _Run) -> str:
    return str(int(run.attempt.id) + 1) if run.attempt else "1"
