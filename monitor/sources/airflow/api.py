"""The reads that the source makes. Most of what differs between Airflow 2 and 3 ends here."""

from collections.abc import Awaitable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import quote
from zoneinfo import ZoneInfo

import msgspec

from monitor.sources.airflow.client import AnswerError, Client, ForbiddenError, NotFoundError
from monitor.sources.airflow.expected import Expected
from monitor.sources.airflow.rows import (
    Asset,
    AssetEvent,
    BrokenFile,
    Dag,
    Health,
    Obstacle,
    Pool,
    Row,
    Run,
    RunId,
    Task,
    TaskInstance,
)
from monitor.sources.base import SourceError
from rules.model import Schedule

PAGE = 100
_PASSES = 3
_FINEST_WINDOW = 0.01
_ALL_RUNS = "/dags/~/dagRuns"
_ALL_INSTANCES = "/dags/~/dagRuns/~/taskInstances"


class Listing(NamedTuple):
    rows: list[Any]
    is_whole: bool  # no row can have slipped between two pages


def dag_path(dag: str) -> str:
    return f"/dags/{quote(dag, safe='')}"


def run_path(run: RunId) -> str:
    return f"{dag_path(run.dag)}/dagRuns/{quote(run.run, safe='')}"


def task_path(run: RunId, task: str) -> str:
    return f"{run_path(run)}/taskInstances/{quote(task, safe='')}"


def instance_path(run: RunId, task: str, map_index: int) -> str:
    return task_path(run, task) + (f"/{map_index}" if map_index >= 0 else "")


def _iso(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat()


def _shaped[T](answer: Any, kind: type[T], path: str) -> T:
    try:
        return msgspec.convert(answer, kind)
    except msgspec.ValidationError as error:
        raise AnswerError(f"Airflow's answer to {path} is not understood: {error}") from None


def _rows[R: Row](answer: Any, field: str, kind: type[R], path: str) -> list[R]:
    if not isinstance(answer, dict) or not isinstance(answer.get(field), list):
        raise AnswerError(f"Airflow's answer to {path} has no `{field}`")
    return [_shaped(row, kind, path) for row in answer[field]]


class Api:
    def __init__(self, client: Client, expected: Mapping[str, Schedule], zone: ZoneInfo) -> None:
        self.client, self._expected = client, Expected(expected, zone, self._runs_from)

    @property
    def is_2(self) -> bool:
        return self.client.major == 2

    async def scheduler_is_alive(self) -> bool:
        path = "/health" if self.is_2 else "/monitor/health"
        try:
            return _shaped(await self.client.get(path), Health, path).scheduler.status == "healthy"
        except AnswerError as error:
            self.client.knows_version = error.status != 404  # it may have been upgraded
            raise

    async def dag_page(self, offset: int) -> tuple[list[Dag], int]:
        """Some DAGs, also those that do not load, and how many there are."""
        everything = {"only_active" if self.is_2 else "exclude_stale": "false"}
        answer = await self.client.get("/dags", limit=PAGE, offset=offset, order_by="dag_id", **everything)
        return _rows(answer, "dags", Dag, "/dags"), _shaped(answer.get("total_entries"), int, "/dags")

    async def paused_count(self) -> int:
        answer = await self.client.get("/dags", limit=1, paused="true")
        _rows(answer, "dags", Dag, "/dags")
        return _shaped(answer.get("total_entries"), int, "/dags")

    async def dag(self, dag: str) -> Dag | None:
        """None if it is gone. An account with rights to some DAGs only is told that with a 403."""
        try:
            return await self._one(dag_path(dag), Dag)
        except ForbiddenError:
            await self.paused_count()  # which raises if the account itself is refused
            return None

    async def unless_gone[T](self, dag: str, reading: Awaitable[T]) -> T | None:
        """Something of a DAG that may have been deleted, or taken out of the account's sight."""
        try:
            return await reading
        except NotFoundError:
            return None
        except ForbiddenError:
            if await self.dag(dag):
                raise
            return None

    async def definition(self, dag: str) -> tuple[Dag, list[Task]]:
        path = f"{dag_path(dag)}/details"
        details = _shaped(await self.client.get(path), Dag, path)
        return details, await self._plain(f"{dag_path(dag)}/tasks", "tasks", Task)

    async def assets(self) -> list[Asset]:
        name = "datasets" if self.is_2 else "assets"
        return await self._all(f"/{name}", name, Asset, order_by="id")

    async def pools(self) -> list[Pool]:
        return await self._all("/pools", "pools", Pool, order_by="id")

    async def broken_files(self) -> list[BrokenFile]:
        return await self._all("/importErrors", "import_errors", BrokenFile, order_by="filename")

    async def run(self, run: RunId) -> Run | None:
        found = await self.unless_gone(run.dag, self._one(run_path(run), Run))
        return found and await self._expected.placed(found)

    async def active_runs(self) -> list[Run]:
        query = {"state": ["queued", "running"], **self._by_id(runs=True)}
        return await self._placed(await self._all(_ALL_RUNS, "dag_runs", Run, **query))

    async def changed_runs(self, since: float) -> list[Run]:
        # Runs only ever join this list, which can repeat a row but not hide one.
        query = {"updated_at_gte": _iso(since), **self._by_id(runs=True)}
        return await self._placed((await self._pass(_ALL_RUNS, "dag_runs", Run, query)).rows)

    async def latest_runs(self, dag: str, count: int) -> list[Run]:
        query = {"limit": count, "order_by": f"-{self._time_field}"}
        return await self._placed(await self._plain(f"{dag_path(dag)}/dagRuns", "dag_runs", Run, **query))

    async def between(self, start: float, end: float) -> tuple[list[Run], list[TaskInstance]]:
        """The runs of a span of time, with their instances."""
        span = {f"{self._time_field}_gte": _iso(start), f"{self._time_field}_lte": _iso(end)}
        runs = await self._placed(await self._all(_ALL_RUNS, "dag_runs", Run, **span, **self._by_id(runs=True)))
        return runs, await self._window(self._time_field, start, end) if runs else []

    async def triggering_events(self, run: RunId) -> list[AssetEvent]:
        if self.is_2:
            return await self._plain(f"{run_path(run)}/upstreamDatasetEvents", "dataset_events", AssetEvent)
        return await self._plain(f"{run_path(run)}/upstreamAssetEvents", "asset_events", AssetEvent)

    async def changed_instances(self, since: float, until: float) -> list[TaskInstance]:
        return await self._window("updated_at", since, until)

    async def instances_since(self, dag: str, since: float) -> list[TaskInstance]:
        path = f"{dag_path(dag)}/dagRuns/~/taskInstances"
        return await self._all(path, "task_instances", TaskInstance, updated_at_gte=_iso(since), **self._by_id())

    async def instances_of(self, run: RunId) -> Listing:
        return await self._passes(f"{run_path(run)}/taskInstances", "task_instances", TaskInstance, self._by_id())

    async def instances_in(self, runs: list[Run], task: str) -> list[TaskInstance]:
        """One page of a task's instances in some runs of its DAG."""
        dag = runs[0].dag_id
        if self.is_2:  # only its batch read can pick a task
            body = {"dag_ids": [dag], "task_ids": [task], "dag_run_ids": [run.dag_run_id for run in runs]}
            answer = await self.client.read("POST", f"{_ALL_INSTANCES}/list", body=body | {"page_limit": PAGE})
            return _rows(answer, "task_instances", TaskInstance, _ALL_INSTANCES)
        path = f"{dag_path(dag)}/dagRuns/~/taskInstances"
        return await self._plain(path, "task_instances", TaskInstance, task_id=task, order_by="-run_after", limit=PAGE)

    async def instance(self, run: RunId, task: str, part: int) -> TaskInstance | None:
        unmapped = await self._one(instance_path(run, task, -1), TaskInstance) if part == 0 else None
        return unmapped or await self._one(instance_path(run, task, part), TaskInstance)

    async def tries(self, row: TaskInstance) -> list[TaskInstance]:
        path = f"{instance_path(row.run_id, row.task_id, row.map_index)}/tries"
        return await self._plain(path, "task_instances", TaskInstance)

    async def obstacles(self, row: TaskInstance) -> list[Obstacle]:
        path = f"{instance_path(row.run_id, row.task_id, row.map_index)}/dependencies"
        return await self._plain(path, "dependencies", Obstacle)

    @property
    def _time_field(self) -> str:
        return "execution_date" if self.is_2 else "run_after"

    def _by_id(self, *, runs: bool = False) -> dict[str, str]:
        """The fastest stable order. A server that has no cursors ignores the empty one; 2 cannot order instances."""
        if self.is_2:
            return {"order_by": "id"} if runs else {}
        return {"order_by": "id", "cursor": ""}

    async def _placed(self, runs: list[Run]) -> list[Run]:
        return [await self._expected.placed(run) for run in runs]

    async def _runs_from(self, dag: str, start: float) -> list[Run]:
        query = {f"{self._time_field}_gte": _iso(start), "order_by": self._time_field, "limit": PAGE}
        return await self._plain(f"{dag_path(dag)}/dagRuns", "dag_runs", Run, **query)

    async def _one[R: Row](self, path: str, kind: type[R]) -> R | None:
        try:
            return _shaped(await self.client.get(path), kind, path)
        except NotFoundError:
            return None

    async def _plain[R: Row](self, path: str, field: str, kind: type[R], **query: Any) -> list[R]:
        return _rows(await self.client.get(path, **query), field, kind, path)

    async def _all[R: Row](self, path: str, field: str, kind: type[R], **query: Any) -> list[R]:
        return (await self._passes(path, field, kind, query)).rows

    async def _window(self, field: str, start: float, end: float) -> list[TaskInstance]:
        """Without a cursor, rows that change can shift others between pages. Then each half is read by itself."""
        query = {f"{field}_gte": _iso(start), f"{field}_lte": _iso(end), **self._by_id()}
        if end - start < _FINEST_WINDOW:
            return await self._all(_ALL_INSTANCES, "task_instances", TaskInstance, **query)
        listing = await self._pass(_ALL_INSTANCES, "task_instances", TaskInstance, query, give_up=True)
        if listing.is_whole:
            return listing.rows
        middle = (start + end) / 2
        return [*listing.rows, *await self._window(field, start, middle), *await self._window(field, middle, end)]

    async def _passes[R: Row](self, path: str, field: str, kind: type[R], query: dict[str, Any]) -> Listing:
        found: dict[object, R] = {}
        for _ in range(_PASSES):
            listing = await self._pass(path, field, kind, query)
            if listing.is_whole:
                return listing
            found |= {row.identity: row for row in listing.rows}
        return Listing(list(found.values()), is_whole=False)

    async def _pass[R: Row](
        self, path: str, field: str, kind: type[R], query: dict[str, Any], *, give_up: bool = False
    ) -> Listing:
        """Pages are capped in silence, so a short one is not the last: only the cursor or the total says."""
        found: dict[object, R] = {}
        place: dict[str, Any] = {}
        totals: set[int] = set()
        offset = 0
        while True:
            answer = await self.client.get(path, limit=PAGE, **query | place)
            page = _rows(answer, field, kind, path)
            found |= {row.identity: row for row in page}
            if "cursor" in query and "next_cursor" in answer:
                if not answer["next_cursor"]:
                    return Listing(list(found.values()), is_whole=True)
                if answer["next_cursor"] == place.get("cursor"):
                    raise SourceError(f"Airflow gives the same page of {path} again and again")
                place = {"cursor": answer["next_cursor"]}
                continue
            totals.add(total := _shaped(answer.get("total_entries"), int, path))
            offset += len(page)
            if not page and offset < total:
                raise SourceError(f"Airflow counts {total} rows in {path}, but gives only {offset}")
            if offset >= total or (give_up and (len(totals) > 1 or len(found) < offset)):
                return Listing(list(found.values()), is_whole=len(totals) == 1 and len(found) >= total)
            place = {"offset": offset}
