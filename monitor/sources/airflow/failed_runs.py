"""A run that timed out, or that somebody marked failed, has its unfinished tasks set to `skipped`.

Taken at its word, that would be a run that is done. Airflow keeps no reason for a skip, so it is told from a branch
that was not taken by its times and by the tasks around it.

A run can also fail with no task `failed`, only some `upstream_failed`: the failure above them was cleared without them,
or a mapped task had nothing to expand over. They will never run, so the first of them count as failed.
"""

from collections import defaultdict
from collections.abc import Mapping
from graphlib import TopologicalSorter

from monitor.sources.airflow.rows import FAILED, Run, Slot, TaskInstance, seconds
from monitor.sources.airflow.workflow import Workflow
from rules.model import Attempt, Status

REASON = "its run failed as a whole before this task finished: it timed out, or was marked failed"
STRANDED = "it is upstream_failed though no task of its run is failed, so it will not run until it is cleared"
_AT_ONCE = 2
_A_SCHEDULER_LOOP = 10


def cut_short(run: Run, rows: Mapping[Slot, TaskInstance], workflow: Workflow) -> dict[Slot, bool]:
    """The instances that the run's failure cut short: True for those that were next, False for those behind them."""
    has_cause = any(row.state in FAILED for row in rows.values())
    has_failure = any(row.state == "failed" for row in rows.values())
    by_task: defaultdict[str, list[TaskInstance]] = defaultdict(list)
    for row in rows.values():
        by_task[row.task_id].append(row)
    cut: dict[Slot, bool] = {}
    stopped: set[str] = set()
    for task in TopologicalSorter(workflow.parents).static_order():
        above = [row for parent in workflow.parents[task] for row in by_task[parent]]
        is_behind = not stopped.isdisjoint(workflow.parents[task])
        is_ignored_below = any(_is_untouched(row) for child in workflow.children[task] for row in by_task[child])
        for row in by_task[task]:
            if row.state == "skipped":
                # A real skip is passed on to the tasks below.
                is_cut = (is_ignored_below and row.try_number > 0 and not has_cause) or not _was_meant(
                    row, run, above, is_behind, workflow.nodes[task].runs_after_failure
                )
            elif row.state == "upstream_failed":
                is_cut = not (has_failure or is_behind)
            else:
                is_ready = all(other.state in ("success", "skipped") for other in above)
                is_cut = row.state is None and row.try_number == 0 and not has_cause and (is_ready or is_behind)
            if is_cut:
                cut[row.slot] = not is_behind or row.try_number > 0
            if is_cut or row.state in FAILED:
                stopped.add(task)
    return cut if cut or has_cause else _last_to_run(run, rows)


def cut_attempt(row: TaskInstance, run: Run, told: Attempt | None) -> Attempt:
    number = str(row.try_number)
    known = told if told and told.id == number else Attempt()
    if known.outcome == Status.FAILED:
        return known
    if row.state == "upstream_failed":
        return Attempt(
            number, known.queued_at, known.started_at, seconds(run.end_date) or run.due, Status.FAILED, STRANDED
        )
    ran = row.try_number > 0 and row.start_date != row.end_date and (told is None or told is known or not row.end_date)
    started = known.started_at or (seconds(row.start_date) if ran else None)
    ended = max(seconds(run.end_date) or run.due, started or 0)
    return Attempt(number, known.queued_at, started, ended, Status.FAILED, REASON)


def _last_to_run(run: Run, rows: Mapping[Slot, TaskInstance]) -> dict[Slot, bool]:
    """A task that was between two pokes or tries keeps its old times. But so a run looks whose last task failed, and
    has since been marked as a success."""
    ends = {slot: end for slot, row in rows.items() if (end := seconds(row.end_date)) and row.try_number > 0}
    skipped = [slot for slot in ends if rows[slot].state == "skipped"]
    last_success = max((end for slot, end in ends.items() if rows[slot].state == "success"), default=0)
    if not skipped or last_success > (seconds(run.end_date) or 0) - _A_SCHEDULER_LOOP:
        return {}
    return {max(skipped, key=ends.__getitem__): True}


def _is_untouched(row: TaskInstance) -> bool:
    return row.state in (None, "skipped") and row.end_date is None and row.try_number == 0


def _was_meant(row: TaskInstance, run: Run, above: list[TaskInstance], is_behind: bool, is_tolerant: bool) -> bool:
    ended, run_ended = seconds(row.end_date), seconds(run.end_date)
    if ended is None:  # a timeout sets no times, but nor does an expansion over nothing
        return row.try_number == 0 and not is_behind
    if run_ended is None or ended < run_ended - _AT_ONCE:
        return True
    if row.try_number > 0:
        return row.start_date != row.end_date and ended <= run_ended  # it ran, and skipped itself
    if is_behind:
        return is_tolerant and any(other.state == "success" for other in above)
    return (is_tolerant and bool(above)) or any(
        other.state == "skipped" or (seconds(other.end_date) or 0) > ended - _AT_ONCE for other in above
    )
