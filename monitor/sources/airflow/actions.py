"""What Dawnwatch can do in Airflow. A write is sent once, and never tried again."""

from collections.abc import Mapping

from monitor.sources.airflow.api import Api, dag_path, task_path
from monitor.sources.airflow.client import AnswerError
from monitor.sources.airflow.rows import ENDED, FAILED, RunId, TaskInstance
from monitor.sources.airflow.workflow import Workflow
from monitor.sources.base import Action, MovedOnError, SourceRejectedError, Target

REACH: Mapping[Action, str] = {
    "terminate": "fails the attempt, with no further retries; Airflow also clears failed tasks downstream of it",
    "rerun": "clears the instance, and the tasks that its failure held back in the same run",
    "mark-succeeded": "marks the instance; Airflow also clears failed tasks downstream of it, so that they run",
    "pause": "pauses the whole DAG: running tasks go on, and nothing else of any of its runs starts",
    "resume": "resumes the whole DAG",
}
REACH_ON_2: Mapping[Action, str] = {**REACH, "rerun": f"{REACH['rerun']}; of a mapped task, every index that failed"}
_NOT_YET_RUNNING = (None, "scheduled", "queued", "up_for_retry")


async def find(api: Api, workflow: Workflow, target: Target) -> TaskInstance | None:
    key = target.key
    return await api.instance(RunId(workflow.name, key.run), workflow.task_of(key.node), key.part) if key.run else None


async def act(api: Api, workflow: Workflow, action: Action, target: Target) -> None:
    if action in ("pause", "resume"):
        query, body = {"update_mask": "is_paused"}, {"is_paused": action == "pause"}
        await api.client.send("PATCH", dag_path(workflow.name), query, body)
        return
    if not target.key.run:
        raise SourceRejectedError("it is only planned: Airflow has not made its run yet")
    row = await find(api, workflow, target)
    if row is None:
        raise MovedOnError("Airflow no longer has this instance")
    if action == "rerun":
        await _clear(api, workflow, row)
    elif action == "terminate":
        if not _is_as_chosen(row, target):
            raise MovedOnError(f"it is now {row.state or 'cleared'}, at try {row.try_number}")
        await _set_state(api, row, "failed")
    elif row.state != "success":
        await _set_state(api, row, "success")


def _is_as_chosen(row: TaskInstance, target: Target) -> bool:
    chosen = target.attempt
    if chosen and chosen.outcome is None:
        is_over = row.state in (*ENDED, None, "up_for_retry", "restarting")
        return chosen.id == str(row.try_number) and not is_over
    # It was chosen while it waited for its next try.
    tries = int(chosen.id) if chosen and chosen.id.isdigit() else 0
    return row.state in _NOT_YET_RUNNING and row.try_number <= tries + (row.state in ("scheduled", "queued"))


async def _set_state(api: Api, row: TaskInstance, state: str) -> None:
    # Without an index, Airflow 3 sets every sibling of a mapped task. Airflow 2 takes no -1, and means it by none.
    index = "" if api.is_2 and row.map_index < 0 else f"/{row.map_index}"
    body = {"new_state": state, "dry_run": False} if api.is_2 else {"new_state": state}
    try:
        await api.client.send("PATCH", task_path(row.run_id, row.task_id) + index, body=body)
    except AnswerError as error:
        if error.status != 409:
            raise
        if state == "failed":
            raise MovedOnError("it has just failed by itself") from None


async def _clear(api: Api, workflow: Workflow, row: TaskInstance) -> None:
    if row.state not in ENDED:
        raise MovedOnError(f"it has not ended: it is {row.state or 'waiting'}")
    below = workflow.descendants(row.task_id)
    others = (await api.instances_of(row.run_id)).rows
    # A run that failed as a whole leaves the tasks that it never reached `skipped`, with no times.
    held = [
        other
        for other in others
        if other.task_id in below
        and (other.state == "upstream_failed" or (other.state, other.end_date) == ("skipped", None))
    ]
    cleared, only_failed = [row, *held], all(other.state in FAILED for other in (row, *held))
    tasks: list[object] = [r.task_id if r.map_index < 0 else [r.task_id, r.map_index] for r in cleared]
    body: dict[str, object] = {"dag_run_id": row.dag_run_id, "dry_run": False, "reset_dag_runs": True}
    if api.is_2:
        names = {other.task_id for other in cleared}
        if not only_failed and sum(other.task_id in names for other in others) > len(cleared):
            raise SourceRejectedError("Airflow 2's API would rerun every index of a mapped task: use its own pages")
        tasks = [*sorted(names)]
        body |= {"include_subdags": False, "include_parentdag": False}  # these follow markers into other DAGs
    body |= {"task_ids": tasks, "only_failed": only_failed}
    await api.client.send("POST", f"{dag_path(row.dag_id)}/clearTaskInstances", body=body)
