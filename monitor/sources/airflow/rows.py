"""What Airflow's API returns, as far as it is used. Where 2 and 3 name a field differently, both are here."""

from datetime import datetime, timedelta
from math import floor, inf
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import force_setattr

from rules.model import InstanceKey, InstanceType

FAILED = frozenset({"failed", "upstream_failed"})
ENDED = FAILED | {"success", "skipped", "removed"}
_RUN_TYPES = {"backfill": InstanceType.BACKFILL, "manual": InstanceType.MANUAL}
_PERIODIC = ("scheduled", "asset_triggered", "dataset_triggered", "operator_triggered")


def seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def whole_seconds(moment: datetime) -> float:
    """Airflow's due times can have microseconds, which a schedule's arithmetic would not give back exactly."""
    return float(floor(moment.timestamp()))


class RunId(NamedTuple):
    dag: str
    run: str


class Slot(NamedTuple):
    """A task instance within its run. A mapped task's placeholder, -1, becomes index 0, so they share a part."""

    task: str
    part: int


class Row(Struct, frozen=True, kw_only=True):
    @property
    def identity(self) -> object:
        return self


class Tag(Struct, frozen=True):
    name: str


class Interval(Struct, frozen=True):
    """Airflow 2's `schedule_interval`: a cron `value`, a timedelta, or a relativedelta (which has `months`)."""

    value: str | None = None
    days: float = 0
    seconds: float = 0
    months: float | None = None


class Dag(Row, frozen=True, kw_only=True):
    dag_id: str
    is_paused: bool | None = None
    is_stale: bool = False
    is_active: bool | None = True
    has_import_errors: bool | None = None
    last_parsed_time: datetime | None = None
    bundle_name: str | None = None
    fileloc: str | None = None
    relative_fileloc: str | None = None
    tags: tuple[Tag, ...] | None = None
    max_active_tasks: int | None = None
    max_active_runs: int | None = None
    has_task_concurrency_limits: bool | None = None
    timetable_summary: str | None = None
    schedule_interval: Interval | None = None
    next_dagrun: datetime | None = None
    next_dagrun_logical_date: datetime | None = None
    next_dagrun_data_interval_end: datetime | None = None
    next_dagrun_run_after: datetime | None = None
    timezone: str | None = None  # only in the details; it is the server's default zone, whatever the DAG's is

    @property
    def identity(self) -> object:
        return self.dag_id

    @property
    def is_loaded(self) -> bool:
        return bool(self.is_active) and not self.is_stale

    @property
    def summary(self) -> str:
        """Its timetable, as Airflow 3 words it."""
        interval = self.schedule_interval
        if interval is None:
            return self.timetable_summary or ""
        if interval.months is not None:
            return "relativedelta"
        return interval.value or str(timedelta(interval.days, interval.seconds))

    @property
    def next_due(self) -> float | None:
        """As `Run.due` will give it. At max_active_runs Airflow may blank `run_after`, but not the interval."""
        moment = self.next_dagrun_run_after or self.next_dagrun_data_interval_end
        return whole_seconds(moment) if moment else None

    @property
    def next_logical(self) -> float | None:
        moment = self.next_dagrun_logical_date or self.next_dagrun
        return whole_seconds(moment) if moment else None


class ClassRef(Struct, frozen=True):
    class_name: str | None = None


class Task(Row, frozen=True, kw_only=True):
    task_id: str
    owner: str | None = None
    pool: str | None = None
    priority_weight: float | None = None
    trigger_rule: str | None = None
    depends_on_past: bool = False
    is_mapped: bool | None = None
    start_date: datetime | None = None
    end_date: datetime | None = None
    downstream_task_ids: tuple[str, ...] | None = None
    template_fields: tuple[str, ...] | None = None
    class_ref: ClassRef | None = None

    @property
    def waits_for_a_task(self) -> bool:
        """An ExternalTaskSensor or a subclass. An ExternalTaskMarker names a task too, but takes no list."""
        name = self.class_ref.class_name if self.class_ref else ""
        return name == "ExternalTaskSensor" or "external_task_ids" in (self.template_fields or ())


class Run(Row, frozen=True, kw_only=True):
    dag_id: str
    dag_run_id: str
    run_type: str
    state: str | None = None
    run_after: datetime | None = None
    logical_date: datetime | None = None
    data_interval_end: datetime | None = None
    start_date: datetime | None = None
    end_date: datetime | None = None
    triggered_by: str | None = None
    expected_at: float | None = None  # not Airflow's: see `Expected`

    def __post_init__(self) -> None:
        if self.run_after is None and self.logical_date is None:
            raise ValueError("a run has no time")

    @property
    def identity(self) -> RunId:
        return RunId(self.dag_id, self.dag_run_id)

    @property
    def origin(self) -> str:
        """What first made it. A backfill that takes over a run changes its `run_type`, but not its id."""
        if self.triggered_by == "operator":  # a TriggerDagRunOperator names its run `manual__…`
            return "operator_triggered"
        prefix, separator, _ = self.dag_run_id.partition("__")
        return prefix if separator and (prefix in _PERIODIC or prefix in _RUN_TYPES) else self.run_type

    @property
    def type(self) -> InstanceType:
        if self.origin in _PERIODIC or self.expected_at:
            return InstanceType.PERIODIC
        return _RUN_TYPES.get(self.origin, InstanceType.MANUAL)

    @property
    def due(self) -> float:
        """Airflow 2 has no `run_after`: there a timetable's run is due when its interval ends."""
        timed = self.data_interval_end if self.origin in ("scheduled", "backfill") else None
        moment = self.run_after or timed or self.logical_date
        assert moment is not None
        return self.expected_at or whole_seconds(moment)

    @property
    def is_timed(self) -> bool:
        return self.origin == "scheduled"

    @property
    def is_triggered(self) -> bool:
        return self.origin in ("asset_triggered", "dataset_triggered")

    @property
    def is_over(self) -> bool:
        return self.state in ("success", "failed")

    def key(self, slot: Slot) -> InstanceKey:
        return InstanceKey(f"{self.dag_id}.{slot.task}", self.due, self.dag_run_id, self.type, slot.part)


class Awaited(Struct, frozen=True):
    """An ExternalTaskSensor's rendered fields. Any operator may have fields of these names, holding anything."""

    external_dag_id: Any = None
    external_task_id: Any = None
    external_task_ids: Any = None
    external_task_group_id: Any = None


class TaskInstance(Row, frozen=True, kw_only=True):
    """Also one of its earlier tries."""

    dag_id: str
    dag_run_id: str
    task_id: str
    state: str | None
    try_number: int
    map_index: int = -1
    max_tries: int | None = None
    queued_when: datetime | None = None
    start_date: datetime | None = None
    end_date: datetime | None = None
    pool: str | None = None
    pool_slots: int | None = None
    rendered_fields: Awaited | None = None
    in_loop: bool | None = None  # only Airflow 3.4 and later say

    def __post_init__(self) -> None:
        """From 3.4 the next try has its number once the last is over. Here it gets it only when it is scheduled."""
        if self.in_loop is not None and self.state in (None, "up_for_retry", "upstream_failed"):
            force_setattr(self, "try_number", max(0, self.try_number - 1))
            force_setattr(self, "in_loop", None)  # so that a copy is not counted down again

    @property
    def identity(self) -> object:
        return self.dag_id, self.dag_run_id, self.task_id, self.map_index

    @property
    def run_id(self) -> RunId:
        return RunId(self.dag_id, self.dag_run_id)

    @property
    def slot(self) -> Slot:
        return Slot(self.task_id, max(self.map_index, 0))

    @property
    def node(self) -> str:
        return f"{self.dag_id}.{self.task_id}"


class Pool(Row, frozen=True, kw_only=True):
    name: str
    slots: float
    occupied_slots: float

    @property
    def identity(self) -> object:
        return self.name

    @property
    def capacity(self) -> float:
        return inf if self.slots < 0 else self.slots


class Reference(Struct, frozen=True):
    dag_id: str
    task_id: str = ""


class Asset(Row, frozen=True, kw_only=True):
    id: int
    producing_tasks: tuple[Reference, ...] = ()
    scheduled_dags: tuple[Reference, ...] = ()
    consuming_dags: tuple[Reference, ...] = ()


class AssetEvent(Row, frozen=True, kw_only=True):
    source_dag_id: str | None = None
    source_run_id: str | None = None
    source_task_id: str | None = None
    source_map_index: int | None = None


class BrokenFile(Row, frozen=True, kw_only=True):
    filename: str
    stack_trace: str | None = None
    bundle_name: str | None = None


class Obstacle(Row, frozen=True, kw_only=True):
    name: str


class Component(Struct, frozen=True):
    status: str | None = None


class Health(Row, frozen=True, kw_only=True):
    scheduler: Component
