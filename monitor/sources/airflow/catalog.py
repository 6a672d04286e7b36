"""The graph, kept up to date. A DAG is read at once when something hints at a change, and otherwise in its turn."""

from collections.abc import Iterable
from heapq import nsmallest
from math import inf

from msgspec.structs import replace

from monitor.sources.airflow import schedules, sensors
from monitor.sources.airflow.api import Api
from monitor.sources.airflow.client import AnswerError, each
from monitor.sources.airflow.extras import Extras
from monitor.sources.airflow.listing import DagListing
from monitor.sources.airflow.rows import Asset, Dag, TaskInstance
from monitor.sources.airflow.settings import AirflowSettings
from monitor.sources.airflow.workflow import Workflow, define, recall
from monitor.sources.base import Context
from rules.model import HOUR, MINUTE, Changes, Edge, Node, Schedule

ROUTINE_READS = 5  # DAGs a poll
GONE_AFTER = MINUTE  # a deployment can make a DAG vanish for a moment
UNREADABLE_AFTER = 2 * MINUTE
_RETRY_AFTER = 10
_STUDY_INTERVAL = 6 * HOUR
_PAST_RUNS = 30
_ERROR_LENGTH = 2000


class Catalog:
    def __init__(self, api: Api, extras: Extras, settings: AirflowSettings, context: Context) -> None:
        self._api, self._extras, self._settings, self._context = api, extras, settings, context
        self.listing = DagListing(api, extras)
        self.workflows: dict[str, Workflow] = {}
        # For the reader of instances, which empties them.
        self.grown: set[str] = set()  # DAGs that have gained tasks
        self.toggled: set[str] = set()  # DAGs that were paused or resumed
        self._assets: list[Asset] = []
        self._assets_read_at = -inf
        self._is_recalled = False
        self._doubted: set[str] = set()
        self._unstudied: set[str] = set()
        self._missing_since: dict[str, float] = {}
        self._unreadable: dict[str, tuple[float, float, str]] = {}  # since when, when last tried, and why
        self._changed: set[str] = set()
        self._is_rewired = True

    def node(self, row: TaskInstance) -> Node | None:
        workflow = self.workflows.get(row.dag_id)
        return workflow.nodes.get(row.task_id) if workflow else None

    async def refresh(self, now: float) -> None:
        if not self._is_recalled:
            self.workflows = recall(*await self._context.graph())
            self.listing.news.update(self.workflows)
            self._doubted.update(self._settings.expected)  # the config may have changed since the graph was stored
            self._is_recalled = True
        await self.listing.refresh(now)
        self._doubted.update(name for name, (_, tried, _) in self._unreadable.items() if now - tried >= _RETRY_AFTER)
        due = (w for w in self.workflows.values() if now - w.read_at >= self._settings.graph_interval)
        for workflow in nsmallest(ROUTINE_READS, due, key=lambda workflow: workflow.read_at):
            workflow.read_at = now
            self._doubted.add(workflow.name)
        await self._catch_up(now)

    async def doubt(self, names: Iterable[str], now: float) -> None:
        """Instances do not match what is known of these DAGs."""
        names = [name for name in names if name not in self.workflows or self.workflows[name].read_at < now]
        await each(self.listing.look_up, names)
        self._doubted.update(name for name in names if name not in self._unreadable)
        await self._catch_up(now)

    def notice(self, row: TaskInstance) -> bool:
        """Whether the row shows a sensor's target for the first time."""
        workflow, awaited = self.workflows.get(row.dag_id), sensors.awaited_by(row)
        sensor = workflow.sensors.get(row.task_id) if workflow else None
        if (
            sensor is None
            or row.map_index > 0
            or awaited in (None, sensor.awaited)
            or (sensor.awaited and row.end_date)
        ):
            return False
        sensor.awaited, sensor.studied_at = awaited, -inf
        return True

    async def study_sensors(self, names: Iterable[str], now: float) -> None:
        async def study(place: tuple[Workflow, str]) -> None:
            workflow, task = place
            sensor = workflow.sensors[task]
            studying = sensors.study(self._api, workflow, task, sensor.awaited, self.workflows)
            awaited, edges = await self._extras.read(f"the target of {workflow.name}.{task}", studying) or (None, ())
            sensor.studied_at = now
            if awaited:
                self._is_rewired |= set(edges) != set(sensor.edges)
                sensor.awaited, sensor.edges = awaited, edges

        workflows = [self.workflows[name] for name in names if name in self.workflows]
        await each(
            study, [(w, t) for w in workflows for t, s in w.sensors.items() if now - s.studied_at >= _STUDY_INTERVAL]
        )

    def tell(self, changes: Changes, now: float) -> None:
        if self._is_rewired:
            changes.nodes = [node for workflow in self.workflows.values() for node in workflow.nodes.values()]
            changes.edges, changes.whole_graph = list(self._edges()), True
        else:
            changes.nodes = [node for name in self._changed for node in self.workflows[name].nodes.values()]
        changes.broken = self._broken(now)
        self._changed, self._is_rewired = set(), False

    async def _catch_up(self, now: float) -> None:
        for name in (*self.listing.news, *self._missing_since):
            self._review(name, now)
        self.listing.news.clear()
        self._doubted = set(filter(self._is_readable, self._doubted))
        self._unstudied |= self._doubted

        async def read(name: str) -> None:
            await self._read(name, now)
            self._doubted.discard(name)  # a poll that fails at its 3,000th DAG does not begin again at the first

        await each(read, list(self._doubted))
        await self.study_sensors(self._unstudied, now)
        self._unstudied.clear()
        if now - self._assets_read_at >= self._settings.graph_interval:
            assets = await self._extras.read("assets", self._api.assets())
            if assets is not None and assets != self._assets:
                self._assets, self._is_rewired = assets, True
            self._assets_read_at = now

    def _review(self, name: str, now: float) -> None:
        dag, workflow = self.listing.dags.get(name), self.workflows.get(name)
        if dag is None or not (dag.is_loaded or self.listing.broken_file_of(dag)):
            self._unreadable.pop(name, None)
            if workflow and now - self._missing_since.setdefault(name, now) >= GONE_AFTER:
                del self.workflows[name], self._missing_since[name]
                self._is_rewired = True
            return
        self._missing_since.pop(name, None)
        if workflow and (not dag.is_loaded or name in self._unreadable):
            self._set_paused(workflow, bool(dag.is_paused))
        elif name not in self._unreadable and (workflow is None or workflow.is_outdated_by(dag)):
            self._doubted.add(name)

    def _is_readable(self, name: str) -> bool:
        dag = self.listing.dags.get(name)
        if dag is None or dag.is_loaded:
            return dag is not None
        return name not in self.workflows and self.listing.was_lost_to_its_file(dag)

    async def _read(self, name: str, now: float) -> None:
        old = self.workflows.get(name)
        try:
            dag, tasks = await self._api.definition(name)
            new = define(dag, tasks, await self._schedule(dag, old), self._settings, self._api.client.major)
        except AnswerError as error:
            self._unreadable[name] = self._unreadable.get(name, (now,))[0], now, str(error)
            return
        self._unreadable.pop(name, None)
        self.workflows[name], new.read_at = new, now
        if old:
            new.sensors |= {task: sensor for task, sensor in old.sensors.items() if task in new.sensors}
            if old.is_paused != new.is_paused:
                self.toggled.add(name)
        if old is None or new.nodes.keys() - old.nodes.keys():
            self.grown.add(name)
        if old is None or (new.nodes.keys(), new.edges, new.sensors) != (old.nodes.keys(), old.edges, old.sensors):
            self._is_rewired, self._assets_read_at = True, -inf
        elif new.nodes != old.nodes:
            self._changed.add(name)

    async def _schedule(self, dag: Dag, old: Workflow | None) -> Schedule | None:
        # Runs that fell into a pause are not made up for, unless Airflow's next run says so.
        if old and (dag.is_paused or not old.is_paused) and schedules.still_holds(old.schedule, dag):
            return old.schedule
        zone = self._context.zone
        runs = await self._api.latest_runs(dag.dag_id, _PAST_RUNS) if schedules.needs_past_runs(dag, zone) else []
        return schedules.fit(dag, zone, [run.due for run in runs if run.is_timed])

    def _set_paused(self, workflow: Workflow, paused: bool) -> None:
        if workflow.is_paused != paused:
            workflow.nodes = {task: replace(node, paused=paused) for task, node in workflow.nodes.items()}
            self._changed.add(workflow.name)
            self.toggled.add(workflow.name)

    def _edges(self) -> set[Edge]:
        edges: set[Edge] = set()
        for workflow in self.workflows.values():
            edges.update(workflow.edges, *(sensor.edges for sensor in workflow.sensors.values()))
        for asset in self._assets:
            producers = [
                (owner, owner.nodes[task.task_id].name)
                for task in asset.producing_tasks
                if (owner := self.workflows.get(task.dag_id)) and task.task_id in owner.nodes
            ]
            for reference in (*asset.scheduled_dags, *asset.consuming_dags):
                consumer, dag = self.workflows.get(reference.dag_id), self.listing.dags.get(reference.dag_id)
                if consumer is None or (dag and schedules.is_also_timed(dag)):
                    continue
                edges.update(
                    Edge(node, root, offset=-1) if producer is consumer else Edge(node, root, lag=0)
                    for root in (consumer.nodes[task].name for task in consumer.roots())
                    for producer, node in producers
                )
        return edges

    def _broken(self, now: float) -> dict[str, str]:
        broken = {name: why for name, (since, _, why) in self._unreadable.items() if now - since >= UNREADABLE_AFTER}
        for name in self._settings.expected.keys() - self.workflows.keys() - self._unreadable.keys():
            broken[name] = "it is in the source's `expected`, but Airflow has no such DAG"
        for file, dags in self.listing.victims(self.workflows.keys() | self._unreadable.keys()).items():
            error = (file.stack_trace or f"{file.filename} does not load").strip()[-_ERROR_LENGTH:]
            broken |= dict.fromkeys(dags or [file.filename], error)
        return broken
