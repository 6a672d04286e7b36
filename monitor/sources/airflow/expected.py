"""The runs of a DAG that events trigger, put on the schedule that the config expects of it.

Airflow gives such a run no time until it exists, so nothing could be planned or forecast. The first run from each
expected time on is dated at that time, and so takes the place of its plan. A further one keeps its own time: dated
back, it would be late from its start.
"""

from collections.abc import Awaitable, Callable, Mapping
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from monitor.sources.airflow.rows import Run
from monitor.sources.slots import last_time
from rules.model import InstanceType, Schedule


class Expected:
    def __init__(
        self, schedules: Mapping[str, Schedule], zone: ZoneInfo, runs_from: Callable[[str, float], Awaitable[list[Run]]]
    ) -> None:
        self._schedules, self._zone, self._runs_from = schedules, zone, runs_from
        self._first: dict[tuple[str, float], str] = {}  # the run's id, by DAG and expected time

    async def placed(self, run: Run) -> Run:
        schedule = self._schedules.get(run.dag_id)
        if schedule is None or run.is_timed or run.type == InstanceType.BACKFILL:
            return run
        if (time := last_time(schedule, run.due, self._zone)) is None:
            return run
        if (run.dag_id, time) not in self._first:
            runs = [other for other in await self._runs_from(run.dag_id, time) if other.type != InstanceType.BACKFILL]
            self._first[run.dag_id, time] = min([*runs, run], key=lambda other: other.due).dag_run_id
        return replace(run, expected_at=time) if self._first[run.dag_id, time] == run.dag_run_id else run
