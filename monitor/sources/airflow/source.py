"""One poll of Airflow: the graph, then what changed, then the logs of what failed."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from itertools import takewhile
from time import monotonic

from monitor.sources.airflow import actions, reports
from monitor.sources.airflow.api import Api
from monitor.sources.airflow.catalog import Catalog
from monitor.sources.airflow.client import Client, each
from monitor.sources.airflow.extras import Extras
from monitor.sources.airflow.history import History
from monitor.sources.airflow.limits import Limits
from monitor.sources.airflow.logs import LogFetcher, Try, fetch_tail
from monitor.sources.airflow.rows import RunId, Slot, TaskInstance, seconds
from monitor.sources.airflow.runs import Runs, Tracked
from monitor.sources.airflow.settings import AirflowSettings
from monitor.sources.airflow.workflow import Workflow
from monitor.sources.base import Action, Context, Past, Source, SourceRejectedError, Target
from rules.calendar import next_time
from rules.model import WATCH_WINDOW, Changes, InstanceKey, Status

OVERLAP = 30  # `updated_at` is stamped by the writer's clock, before its transaction commits
PATIENCE = 2  # how long a poll spends on each thing that a page can do without, such as logs


def _for_a_while[T](items: Iterable[T]) -> Iterator[T]:
    deadline = monotonic() + PATIENCE
    return takewhile(lambda _: monotonic() < deadline, items)


class AirflowSource(Source):
    def __init__(self, settings: AirflowSettings, context: Context) -> None:
        self._name, self._context = settings.name, context
        self._client = Client(settings, context.clock)
        self._api = Api(self._client, settings.expected, context.zone)
        self._extras = Extras(settings.name)
        self._catalog = Catalog(self._api, self._extras, settings, context)
        self._runs = Runs(self._api, self._extras)
        self._limits = Limits(self._api, self._extras)
        self._logs = LogFetcher(self._client)
        reached = float(context.history_cursor) if context.history_cursor else None
        self._history = History(self._name, self._api, self._catalog, self._limits, self._runs.tracked, reached)
        self._since = float(context.cursor) if context.cursor else None  # on Airflow's clock
        self._has_polled = False

    @property
    def actions(self) -> Mapping[Action, str]:
        return actions.REACH_ON_2 if self._api.is_2 else actions.REACH

    async def poll(self) -> Changes:
        await self._client.connect()
        now = self._context.clock()
        is_alive = await self._extras.read("the scheduler's health", self._api.scheduler_is_alive())
        await self._client.connect()  # a missing health route can mean another version
        server_now = self._client.server_time
        await self._catalog.refresh(now)
        await self._read_changes(now, server_now)
        await self._read_limits(now)
        await self._read_upstream()
        is_complete = await self._read_tries(server_now - WATCH_WINDOW)
        drafts = await self._drafts(now)
        # Final failures first: they are what pages.
        failed = [entry for draft in drafts for entry in draft.entries if entry.log]
        failed.sort(key=lambda entry: (entry.attempt.outcome != Status.FAILED, -(entry.attempt.ended_at or 0)))
        await self._logs.fetch([entry.log for entry in failed if entry.log], now, PATIENCE)
        # From here on nothing is awaited, so what is marked as told is also returned.
        changes = Changes(source=self._name, read_at=now, scheduler_alive=is_alive, samples=self._limits.samples(now))
        self._catalog.tell(changes, now)
        self._tell(drafts, changes)
        self._runs.forget_old(now, server_now)
        self._since, self._has_polled = server_now, True
        changes.cursor = f"{server_now:.0f}" if is_complete else None
        return changes

    def history(self, days: float) -> AsyncIterator[Past]:
        return self._history.read(days)

    async def act(self, action: Action, target: Target, value: str = "") -> None:
        if action not in self.actions:
            raise SourceRejectedError(f"Airflow cannot {action} of an instance: that is set in the DAG's code")
        await self._client.connect()
        await actions.act(self._api, self._workflow(target), action, target)

    async def log_tail(self, target: Target) -> str:
        attempt = target.attempt
        if attempt is None or attempt.message or attempt.started_at is None:
            return attempt.message if attempt else ""
        await self._client.connect()
        row = await actions.find(self._api, self._workflow(target), target)
        return (await fetch_tail(self._client, Try.of(row)._replace(number=int(attempt.id)))).text if row else ""

    async def close(self) -> None:
        await self._logs.close()
        await self._client.close()

    def _workflow(self, target: Target) -> Workflow:
        workflows, node = self._catalog.workflows, target.key.node
        if target.workflow in workflows:
            return workflows[target.workflow]
        if (name := self._dag_of(node)) is None:
            raise SourceRejectedError(f"{node} is not among the tasks that have been read from Airflow")
        return workflows[name]

    def _dag_of(self, node: str) -> str | None:
        """Both a DAG's id and a task's may hold dots."""
        workflows = self._catalog.workflows
        splits = ((node[:place], node[place + 1 :]) for place, letter in enumerate(node) if letter == ".")
        return next((dag for dag, task in splits if dag in workflows and task in workflows[dag].nodes), None)

    async def _read_changes(self, now: float, server_now: float) -> None:
        api, runs, catalog = self._api, self._runs, self._catalog
        window = server_now - WATCH_WINDOW
        since = window if self._since is None else min(self._since, server_now) - OVERLAP
        whole: set[RunId] = set()
        if not self._has_polled:
            unfinished = await self._context.unfinished()
            runs.restore((dag, key) for key in unfinished if key.run and (dag := self._dag_of(key.node)))
            runs.take_runs(active := await api.active_runs(), now)
            whole.update(run.identity for run in active if self._since is None and run.due < window)
        # Instances before runs, so that a run is never older than its instances.
        runs.take_rows(await api.changed_instances(since, server_now + OVERLAP), now)
        runs.take_runs(await api.changed_runs(since), now)
        await catalog.doubt({run.dag for run, tracked in runs.changed() if self._is_unexpected(run, tracked)}, now)
        if self._since is not None:  # instances of tasks that were not in the graph have been passed over
            for rows in await each(lambda dag: api.unless_gone(dag, api.instances_since(dag, window)), catalog.grown):
                runs.take_rows(rows or (), now)
        for run, tracked in runs.tracked.items():
            if run.dag in catalog.toggled and not tracked.is_over:
                whole.add(run)
            if run.dag in catalog.grown or run.dag in catalog.toggled:
                runs.dirty.add(run)
        for run, tracked in runs.changed():
            if run.dag in catalog.workflows and tracked.has_ended(catalog.workflows[run.dag].nodes):
                tracked.checked = tracked.run
        await runs.complete(whole, now)
        catalog.grown.clear()
        catalog.toggled.clear()
        sensing = {run.dag for run, tracked in runs.changed() for row in tracked.rows.values() if catalog.notice(row)}
        await catalog.study_sensors(sensing, now)

    def _is_unexpected(self, run_id: RunId, tracked: Tracked) -> bool:
        """Whether it hints that its DAG is new or has changed."""
        workflow, run = self._catalog.workflows.get(run_id.dag), tracked.run
        if workflow is None:
            return self._has_polled
        if tracked.is_over or not self._has_polled:
            return False
        tasks = {slot.task for slot, row in tracked.rows.items() if row.state != "removed"}
        if tracked.told or run is None or not run.is_timed:
            return not tasks <= workflow.nodes.keys()
        # A new run. Its DAG's next time has moved on, which a schedule of just that time must follow.
        schedule = workflow.schedule
        is_planned = (
            schedule and schedule.end is None and next_time(schedule, run.due - 1, self._context.zone) == run.due
        )
        return workflow.is_paused or not is_planned or tasks != workflow.nodes.keys()

    async def _read_limits(self, now: float) -> None:
        runs = self._runs
        waiting = {run for run, tracked in runs.tracked.items() if tracked.is_waiting}
        dags = {run.dag for run in waiting}
        active = [tracked for run, tracked in runs.tracked.items() if run.dag in dags and not tracked.is_over]
        rows = (row for tracked in active for row in tracked.rows.values())
        await self._limits.refresh([t.run for t in active if t.run], rows, self._catalog.listing.dags, now)
        runs.dirty |= waiting

    async def _read_upstream(self) -> None:
        """The instances whose assets started a run."""

        async def producers(run: RunId) -> list[InstanceKey]:
            keys = []
            for event in await self._api.triggering_events(run):
                if event.source_dag_id and event.source_run_id and event.source_task_id:
                    source_id = RunId(event.source_dag_id, event.source_run_id)
                    source = self._runs.tracked.get(source_id, Tracked()).run or await self._api.run(source_id)
                    slot = Slot(event.source_task_id, max(event.source_map_index or 0, 0))
                    keys += [source.key(slot)] if source else []
            return keys

        async def read(run: RunId) -> None:
            keys = await self._extras.read("asset events", producers(run))
            self._runs.tracked[run].upstream = tuple(dict.fromkeys(keys or ()))

        unread = [(run, t) for run, t in self._runs.changed() if t.run and t.run.is_triggered and t.upstream is None]
        await each(read, _for_a_while(run for run, t in unread if self._since is not None or not t.is_over))

    async def _read_tries(self, window: float) -> bool:
        """Whether all were read. The rest are left for the next poll, so that they hold up no page."""

        async def read(place: tuple[Tracked, TaskInstance]) -> None:
            tracked, row = place
            tries = await self._extras.read("earlier tries", self._api.tries(row)) or []
            # Rerunning last week's failure must not make it news again.
            tracked.past[row.slot] = [past for past in tries if (seconds(past.end_date) or 0) > window]

        places = [(t, row) for _, t in self._runs.changed() for row in t.rows.values() if self._lacks_tries(t, row)]
        places.sort(key=lambda place: place[1].state == "success")
        return len(await each(read, _for_a_while(places))) == len(places)

    def _lacks_tries(self, tracked: Tracked, row: TaskInstance) -> bool:
        return reports.lacks_tries(tracked, row) and self._catalog.node(row) is not None

    async def _drafts(self, now: float) -> list[reports.Draft]:
        workflows, dags = self._catalog.workflows, self._catalog.listing.dags
        drafts: list[reports.Draft] = []
        for run, tracked in self._runs.changed():
            if run.dag in workflows:
                drafts += reports.drafts(tracked, workflows[run.dag], dags.get(run.dag), self._limits, now)
                await asyncio.sleep(0)  # a first poll holds two days of instances
        return drafts

    def _tell(self, drafts: list[reports.Draft], changes: Changes) -> None:
        runs, tails = self._runs, self._logs.ready
        for draft in drafts:
            reports.tell(draft, tails, changes)
        changes.reports += [r for r in reports.late_logs(tails, runs.tracked) if self._dag_of(r.key.node)]
        tails.clear()
        changes.removed += runs.removed
        runs.removed = []
        remade = {draft.row.run_id for draft in drafts if draft.report is None}
        unread = {run for run, t in runs.changed() if any(self._lacks_tries(t, row) for row in t.rows.values())}
        runs.dirty = remade | unread
