"""A stand-in for Airflow's API, 3 or 2, with the habits of the real one that a test cannot bring about at will."""

import asyncio
import json
from base64 import b64encode
from datetime import UTC, datetime
from email.utils import formatdate

from aiohttp import web

from tests.support.source_contract import SECRET

MIDNIGHT = datetime(2027, 3, 1, tzinfo=UTC).timestamp()


def iso(moment):
    return None if moment is None else datetime.fromtimestamp(moment, UTC).isoformat()


def moment_of(text):
    return datetime.fromisoformat(text).timestamp()


def as_of_3_4(answer):
    """A try that is over is archived at once, and the row becomes the next one: numbered, and without times."""
    if "task_instances" in answer:
        return answer | {"task_instances": list(map(as_of_3_4, answer["task_instances"]))}
    if "try_number" not in answer:
        return answer
    if answer["try_number"] and answer["state"] in (None, "up_for_retry", "upstream_failed"):
        answer = answer | dict.fromkeys(("queued_when", "start_date", "end_date"))
        answer["try_number"] += 1
    return answer | {"in_loop": False}


class StandIn:
    def __init__(self, major, numbers_tries_early=False):
        self.numbers_tries_early = numbers_tries_early
        self.major, self.now = major, MIDNIGHT + 3 * 3600
        self.dags, self.tasks, self.runs, self.rows, self.history, self.logs = {}, {}, {}, {}, {}, {}
        self.pools, self.assets, self.events, self.errors, self.obstacles = {"default_pool": 128}, [], {}, [], []
        self.page_cap, self.has_cursors, self.scheduler = 100, major == 3, "healthy"
        self.password, self.token, self.tokens_issued = SECRET, "token-0", 0
        self.requests, self.writes = [], []
        self.interfere = None  # given each request; what it returns is the answer
        self.logs_flow = asyncio.Event()
        self.logs_flow.set()
        self.app = web.Application()
        self.app.router.add_route("*", "/{path:.*}", self._handle)

    def dag(self, name, *chains, summary="0 2 * * *", next_due=MIDNIGHT + 26 * 3600, tasks=None, **fields):
        """Each chain is task ids with ">" between them."""
        children = {}
        for chain in chains:
            names = chain.split(">")
            for position, task in enumerate(names):
                children.setdefault(task, []).extend(names[position + 1 : position + 2])
        self.tasks[name] = [
            {"task_id": task, "downstream_task_ids": below, "pool": "default_pool", **(tasks or {}).get(task, {})}
            for task, below in children.items()
        ]
        self.dags[name] = {"dag_id": name, "is_paused": False, "fileloc": f"/dags/{name}.py", "timezone": "UTC"}
        self.dags[name] |= {"last_parsed_time": iso(self.now), "next_dagrun_data_interval_end": iso(next_due), **fields}
        if self.major == 3:
            self.dags[name] |= {"timetable_summary": summary, "next_dagrun_run_after": iso(next_due)}
        else:
            self.dags[name]["schedule_interval"] = {"value": summary}

    def run(self, dag, due=MIDNIGHT + 2 * 3600, kind="scheduled", state="running"):
        run = f"{kind}__{iso(due)}"
        self.runs[dag, run] = {"dag_id": dag, "dag_run_id": run, "run_type": kind, "data_interval_end": iso(due)}
        # Airflow 2 dates a timetable's run by the start of its interval.
        logical = due - 86400 if self.major == 2 and kind == "scheduled" else due
        self.runs[dag, run] |= {"logical_date": iso(logical), "run_after": iso(due) if self.major == 3 else None}
        self.end((dag, run), state)
        for task in self.tasks[dag]:
            self.set((dag, run), task["task_id"], None)
        return dag, run

    def end(self, run, state):
        is_over = state in ("success", "failed")
        self.runs[run] |= {"state": state, "end_date": iso(self.now) if is_over else None, "updated_at": self.now}

    def set(self, run, task, state, index=-1, **fields):
        if index >= 0:
            self.rows.pop((*run, task, -1), None)
        blank = {"dag_id": run[0], "dag_run_id": run[1], "task_id": task, "map_index": index, "pool": "default_pool"}
        row = self.rows.setdefault((*run, task, index), blank | {"try_number": 0, "max_tries": 0})
        if self.numbers_tries_early and (row.get("state"), state) == ("up_for_retry", "skipped"):
            row |= {"try_number": row["try_number"] + 1, "queued_when": None}
            row |= dict.fromkeys(("start_date", "end_date"), iso(self.now))
        row |= {"state": state, "updated_at": self.now, **fields}
        return row

    def start(self, run, task, index=-1, **fields):
        tries = self.rows.get((*run, task, index), {}).get("try_number", 0)
        times = {"queued_when": iso(self.now), "start_date": iso(self.now + 1), "end_date": None}
        self.now += 2
        return self.set(run, task, "running", index, try_number=tries + 1, **times, **fields)

    def finish(self, run, task, state, index=-1, error="boom"):
        self.now += 5
        row = self.set(run, task, state, index, end_date=iso(self.now))
        if state != "success":
            self.logs[*run, task, index, row["try_number"]] = self.log(error)
        if state == "up_for_retry":
            self._archive(row)

    def attempt(self, run, task, state, index=-1, error="boom", **fields):
        self.start(run, task, index, **fields)
        self.finish(run, task, state, index, error)

    def clear(self, run, task, index=-1):
        row = self.rows[*run, task, index]
        self._archive(row)
        self.set(run, task, None, index, max_tries=row["try_number"])
        self.end(run, "running")

    def delete(self, run):
        del self.runs[run]
        self.rows = {key: row for key, row in self.rows.items() if key[:2] != run}
        self.history = {key: rows for key, rows in self.history.items() if key[:2] != run}

    def _archive(self, row):
        state = row["state"] if row["state"] in ("success", "skipped") else "failed"
        past = row | {"state": state, "end_date": row.get("end_date") or iso(self.now)}
        self.history.setdefault(tuple(row[f] for f in ("dag_id", "dag_run_id", "task_id", "map_index")), []).append(
            past
        )

    def log(self, error):
        if self.major == 2:
            head = "[2027-03-01T03:00:00.000+0000] {taskinstance.py:1} ERROR - Task failed with exception"
            return f'{head}\nTraceback (most recent call last):\n  File "x.py", line 1\nOSError: {error}\n'
        detail = [{"exc_type": "OSError", "exc_value": error}]
        return json.dumps({"event": "Task failed with exception", "level": "error", "error_detail": detail}) + "\n"

    async def _handle(self, request):
        self.requests.append(request.path_qs)
        response = await self.interfere(request) if self.interfere else None
        if response is None:
            try:
                response = await self._answer(request)
            except KeyError:
                response = web.json_response({"detail": "not found"}, status=404)
        if self.numbers_tries_early and isinstance(response, dict):
            response = as_of_3_4(response)
        response = response if isinstance(response, web.StreamResponse) else web.json_response(response)
        response.headers["Date"] = formatdate(self.now, usegmt=True)
        return response

    async def _answer(self, request):
        body = await request.json() if request.can_read_body else {}
        if request.path == "/auth/token" and self.major == 3:
            self.tokens_issued += 1
            return {"access_token": self.token} if body["password"] == self.password else web.Response(status=401)
        prefix = f"/api/v{self.major - 1}/"
        if not request.path.startswith(prefix):
            raise KeyError
        path = request.path.removeprefix(prefix).split("/")
        if path == ["version"]:
            return {"version": "3.4.1" if self.numbers_tries_early else "3.3.2" if self.major == 3 else "2.11.2"}
        if path[-1] == "health":
            return {"scheduler": {"status": self.scheduler}}
        given = request.headers.get("Authorization")
        if given not in (f"Bearer {self.token}", "Basic " + b64encode(f"viewer:{self.password}".encode()).decode()):
            return web.Response(status=403 if given else 401)
        if request.method != "GET" and path[-1] != "list":
            return self._write(path, body)
        return await self._read(path, request.query, body)

    def _write(self, path, body):
        self.writes.append(("/".join(path), body))
        if "new_state" in body:
            index = int(path[6]) if len(path) > 6 else -1
            self.finish((path[1], path[3]), path[5], body["new_state"], index)
        return {}

    async def _read(self, path, query, body):
        match path:
            case ["dags"]:
                dags = [dag for _, dag in sorted(self.dags.items()) if dag["is_paused"] or "paused" not in query]
                return self._page("dags", dags, query)
            case ["dags", dag] | ["dags", dag, "details"]:
                return self.dags[dag]
            case ["dags", dag, "tasks"]:
                return {"tasks": self.tasks[dag]}
            case ["dags", dag, "dagRuns"]:
                runs = [run for run in self.runs.values() if dag in ("~", run["dag_id"])]
                if query.get("order_by", "").startswith("-"):
                    runs.sort(key=lambda run: run["logical_date"], reverse=True)
                return self._page("dag_runs", self._filtered(runs, query), query)
            case ["dags", dag, "dagRuns", run]:
                return self.runs[dag, run]
            case ["dags", dag, "dagRuns", run, "upstreamAssetEvents" | "upstreamDatasetEvents"]:
                return {"asset_events" if self.major == 3 else "dataset_events": self.events.get((dag, run), [])}
            case ["dags", _, "dagRuns", _, "taskInstances", "list"]:
                rows = [
                    row for key, row in self.rows.items() if key[0] in body["dag_ids"] and key[2] in body["task_ids"]
                ]
                return {"task_instances": rows}
            case ["dags", dag, "dagRuns", run, "taskInstances"]:
                if run != "~" and self.major == 3:
                    self.runs[dag, run]
                rows = [row for key, row in self.rows.items() if dag in ("~", key[0]) and run in ("~", key[1])]
                if self.major == 2:  # in no order that was asked for: a row that is updated moves
                    rows.sort(key=lambda row: row["updated_at"])
                return self._page("task_instances", self._filtered(rows, query), query)
            case ["dags", dag, "dagRuns", run, "taskInstances", task, "logs", number]:
                await self.logs_flow.wait()
                return web.Response(text=self.logs[dag, run, task, int(query["map_index"]), int(number)])
            case ["dags", dag, "dagRuns", run, "taskInstances", task, *rest]:
                key = dag, run, task, int(rest[0]) if rest and rest[0].isdigit() else -1
                if "tries" in rest:
                    return {"task_instances": [*self.history.get(key, []), self.rows[key]]}
                return {"dependencies": self.obstacles} if "dependencies" in rest else self.rows[key]
            case ["pools"]:
                used = [row["pool"] for row in self.rows.values() if row["state"] in ("queued", "running")]
                pools = [{"name": n, "slots": size, "occupied_slots": used.count(n)} for n, size in self.pools.items()]
                return self._page("pools", [pool | {"open_slots": float("inf")} for pool in pools], query)
            case ["assets" | "datasets" as name]:
                return self._page(name, self.assets, query)
            case ["importErrors"]:
                return self._page("import_errors", self.errors, query)
        raise KeyError

    def _filtered(self, rows, query):
        if "state" in query:
            rows = [row for row in rows if row["state"] in query.getall("state")]
        if "task_id" in query:
            rows = [row for row in rows if row["task_id"] == query["task_id"]]
        for name, field in (("updated_at", None), ("run_after", "run_after"), ("execution_date", "logical_date")):
            if f"{name}_gte" in query:
                low, high = moment_of(query[f"{name}_gte"]), moment_of(query.get(f"{name}_lte", iso(1e10)))
                times = (
                    moment_of(self.runs[row["dag_id"], row["dag_run_id"]][field]) if field else row[name]
                    for row in rows
                )
                rows = [row for row, time in zip(rows, times, strict=True) if low <= time <= high]
        return rows

    def _page(self, field, rows, query):
        size = min(int(query.get("limit", 100)), self.page_cap)
        by_cursor = self.has_cursors and "cursor" in query
        first = int(query["cursor"] or 0) if by_cursor else int(query.get("offset", 0))
        answer = {field: rows[first : first + size], "total_entries": len(rows)}
        return (
            answer | {"next_cursor": str(first + size) if first + size < len(rows) else None} if by_cursor else answer
        )
