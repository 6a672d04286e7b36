"""One DAG's part of the graph."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from urllib.parse import quote

from monitor.sources.airflow import schedules
from monitor.sources.airflow.rows import Awaited, Dag, Task
from monitor.sources.airflow.settings import AirflowSettings
from rules.model import Edge, Node, Schedule

_AFTER_FAILURE = ("all_done", "all_failed", "always", "none_skipped", "one_")  # how such trigger rules begin


@dataclass
class Sensor:
    """What has been learned of an ExternalTaskSensor."""

    awaited: Awaited | None = None
    edges: tuple[Edge, ...] = ()
    studied_at: float = -inf


@dataclass
class Workflow:
    name: str
    nodes: dict[str, Node]  # by task id
    edges: frozenset[Edge]  # between its own tasks
    schedule: Schedule | None
    sensors: dict[str, Sensor] = field(default_factory=dict)
    read_at: float = -inf

    @property
    def is_paused(self) -> bool:
        return any(node.paused for node in self.nodes.values())

    @cached_property
    def parents(self) -> dict[str, list[str]]:
        """Each task's upstream tasks within a run."""
        parents: dict[str, list[str]] = {task: [] for task in self.nodes}
        for edge in self.edges:
            if not edge.offset:
                parents[self.task_of(edge.downstream)].append(self.task_of(edge.upstream))
        return parents

    @cached_property
    def children(self) -> dict[str, list[str]]:
        children: dict[str, list[str]] = {task: [] for task in self.nodes}
        for task, parents in self.parents.items():
            for parent in parents:
                children[parent].append(task)
        return children

    def task_of(self, node: str) -> str:
        return node[len(self.name) + 1 :]

    def roots(self) -> list[str]:
        return [task for task, parents in self.parents.items() if not parents]

    def last_tasks(self, prefix: str = "") -> list[str]:
        """Of the tasks whose ids start so, those that none of the others follows."""
        tasks = {task for task in self.nodes if task.startswith(prefix)}
        return sorted(task for task in tasks if tasks.isdisjoint(self.children[task]))

    def descendants(self, task: str) -> set[str]:
        found: set[str] = set()
        todo = list(self.children.get(task, ()))
        while todo:
            if (child := todo.pop()) not in found:
                found.add(child)
                todo += self.children[child]
        return found

    def is_outdated_by(self, dag: Dag) -> bool:
        node = next(iter(self.nodes.values()), None)
        if node is None:
            return False
        return (
            node.paused != bool(dag.is_paused)
            or node.tags != _tags(dag)
            or not schedules.still_holds(self.schedule, dag)
        )


def define(
    dag: Dag, tasks: Sequence[Task], schedule: Schedule | None, settings: AirflowSettings, major: int
) -> Workflow:
    name, tags, url = dag.dag_id, _tags(dag), settings.public_url or settings.url
    dated = {(task.start_date, task.end_date): task for task in tasks}
    bounded = {dates: schedules.for_task(schedule, dag, task) for dates, task in dated.items()}
    nodes = {
        task.task_id: Node(
            f"{name}.{task.task_id}",
            workspace=settings.workspace or dag.bundle_name or "",
            workflow=name,
            owner=task.owner or "",
            tags=tags,
            schedule=bounded[task.start_date, task.end_date] if schedule else settings.expected.get(name),
            resource_group=task.pool or "",
            priority=1 if task.priority_weight is None else int(task.priority_weight),
            paused=bool(dag.is_paused),
            sensor=task.waits_for_a_task,
            runs_after_failure=(task.trigger_rule or "").startswith(_AFTER_FAILURE),
            log_url=_log_url(url, major, name, task),
        )
        for task in tasks
    }
    edges = {
        Edge(nodes[task.task_id].name, nodes[child].name)
        for task in tasks
        for child in task.downstream_task_ids or ()
        if child in nodes
    }
    edges |= {Edge(nodes[t.task_id].name, nodes[t.task_id].name, offset=-1) for t in tasks if t.depends_on_past}
    sensors = {task: Sensor() for task, node in nodes.items() if node.sensor}
    return Workflow(name, nodes, frozenset(edges), schedule, sensors)


def recall(nodes: Iterable[Node], edges: Iterable[Edge]) -> dict[str, Workflow]:
    """The workflows of a stored graph. Asset edges are left out: they are read anew."""
    by_name = {node.name: node for node in nodes if node.workflow}
    tasks: defaultdict[str, dict[str, Node]] = defaultdict(dict)
    inner: defaultdict[str, set[Edge]] = defaultdict(set)
    sensed: defaultdict[str, list[Edge]] = defaultdict(list)
    for node in by_name.values():
        tasks[node.workflow][node.name[len(node.workflow) + 1 :]] = node
    for edge in edges:
        upstream, downstream = by_name.get(edge.upstream), by_name.get(edge.downstream)
        if downstream is None:
            continue
        is_own = upstream is downstream or not edge.offset
        if upstream and upstream.workflow == downstream.workflow and edge.lag is None and is_own:
            inner[downstream.workflow].add(edge)
        elif downstream.sensor:
            sensed[downstream.name].append(edge)
    return {
        name: Workflow(
            name,
            own,
            frozenset(inner[name]),
            schedules.of_dag([node.schedule for node in own.values()]),
            {task: Sensor(edges=tuple(sensed[node.name])) for task, node in own.items() if node.sensor},
        )
        for name, own in tasks.items()
    }


def _tags(dag: Dag) -> tuple[str, ...]:
    return tuple(sorted(tag.name for tag in dag.tags or ()))


def _log_url(url: str, major: int, dag: str, task: Task) -> str:
    page, task_id = f"{url}/dags/{quote(dag, safe='')}", quote(task.task_id, safe="")
    if major == 2:
        return f"{page}/grid?dag_run_id={{run}}&task_id={task_id}&tab=logs" + (
            "&map_index={part}" * bool(task.is_mapped)
        )
    return f"{page}/runs/{{run}}/tasks/{task_id}" + ("/mapped/{part}" * bool(task.is_mapped))
