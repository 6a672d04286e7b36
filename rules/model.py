"""The words that sources, rules and the store share. Times are seconds since the epoch, durations seconds."""

from enum import IntEnum
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

if TYPE_CHECKING:
    from rules.columns import Reports

MINUTE = 60
HOUR = 3600
DAY = 86400
WATCH_WINDOW = 48 * HOUR
NO_ROW = -1  # in the snapshot, an instance is known by its row


class Labelled(IntEnum):
    """A number in arrays and in the store, and a lower-case word for people. Stored numbers never change."""

    def __str__(self) -> str:
        return self.name.lower()

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)


class Status(Labelled):
    # "It waits; work out for what." The snapshot turns it into one of the next three, so nobody is shown it.
    PENDING = 1
    NOT_STARTED = 2
    WAITING_TIME = 3
    WAITING_RESOURCES = 4
    THROTTLED = 5
    RUNNING = 6
    RETRYING = 7
    FAILED = 8
    FROZEN = 9
    SUCCEEDED = 10
    SKIPPED = 11


PENDING, NOT_STARTED, WAITING_TIME = Status.PENDING, Status.NOT_STARTED, Status.WAITING_TIME
WAITING_RESOURCES, RUNNING, RETRYING = Status.WAITING_RESOURCES, Status.RUNNING, Status.RETRYING
FAILED, FROZEN = Status.FAILED, Status.FROZEN

DONE = Status.SUCCEEDED.value
"""An instance is done when `status >= DONE`."""
FAILURES = frozenset({Status.RETRYING, Status.FAILED})


class InstanceType(Labelled):
    PERIODIC = 1
    BACKFILL = 2
    MANUAL = 3


PERIODIC = InstanceType.PERIODIC


class Schedule(Struct, frozen=True, omit_defaults=True):
    """Five-field `cron`, or a run `every` so many seconds, both ways in time from `anchor`."""

    cron: str = ""
    every: float = 0
    anchor: float = 0
    timezone: str = ""  # empty: the config's
    start: float | None = None
    end: float | None = None


class Node(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    workspace: str = ""
    workflow: str = ""
    owner: str = ""  # several owners are separated by commas
    tags: tuple[str, ...] = ()
    schedule: Schedule | None = None
    resource_group: str = ""
    priority: int = 1
    kind: Literal["batch", "realtime"] = "batch"
    paused: bool = False
    sensor: bool = False  # it only waits for another node: its time is waiting, not work
    runs_after_failure: bool = False  # a failed upstream does not hold it back
    log_url: str = ""  # may hold {run}, {part} and {attempt}


class Edge(Struct, frozen=True, omit_defaults=True, gc=False):
    upstream: str
    downstream: str
    offset: int = 0  # -1: the upstream's latest instance scheduled strictly earlier
    lag: float | None = None  # set: the upstream's latest instance scheduled at least this much earlier, on any day

    @property
    def reaches_back(self) -> bool:
        """It pairs with an earlier cycle, and so never closes a loop."""
        return bool(self.offset or self.lag)


class InstanceKey(Struct, frozen=True, order=True, array_like=True, gc=False):
    node: str
    scheduled_at: float
    run: str = ""
    type: InstanceType = InstanceType.PERIODIC
    part: int = 0  # tells the siblings of a mapped task apart


class Attempt(Struct, frozen=True, array_like=True, gc=False):
    """One try. Two reports are of one attempt if they share an `id` or, without ids, a start or a queue time."""

    id: str = ""
    queued_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    outcome: Status | None = None  # succeeded, failed, retrying, skipped or frozen; None until it ends
    message: str = ""  # a failure's message or log tail

    @property
    def began_at(self) -> float | None:
        """The earliest time it has."""
        if self.queued_at is not None:
            return self.queued_at
        return self.started_at if self.started_at is not None else self.ended_at


class Report(Struct, gc=False):
    """What a source says of one instance. Reports merge, so repeating or reordering attempts changes nothing."""

    key: InstanceKey
    attempt: Attempt | None = None  # None: the instance exists
    status: Status | None = None  # None: it follows from the latest attempt, and from the graph while it waits
    note: str = ""  # why it waits, in the scheduler's words
    upstream: tuple[InstanceKey, ...] | None = None  # replaces the pairing for the nodes that it names


class Instance(Struct, array_like=True, gc=False):
    """Everything known of one instance, as it is stored."""

    key: InstanceKey
    status: Status  # PENDING where it follows from the graph
    attempts: tuple[Attempt, ...]
    changed_at: float
    watched_until: float
    undone_at: float | None = None
    note: str = ""
    upstream: tuple[InstanceKey, ...] | None = None


class Sample(Struct, frozen=True, gc=False):
    """A resource group's usage, which holds until the next sample."""

    at: float
    group: str
    used: float
    capacity: float

    @property
    def percent(self) -> float:
        if self.capacity <= 0:
            return 100 if self.used > 0 and self.capacity == 0 else 0
        return 100 * self.used / self.capacity


class Changes(Struct, kw_only=True):
    """What one read of a source found."""

    source: str
    # All that happened up to this moment, on the daemon's clock, has now been told, so deadlines are judged up
    # to it. None for imported history and for a failed read.
    read_at: float | None = None
    error: str = ""  # why the read failed, free of secrets
    nodes: list[Node] = []
    edges: list[Edge] = []
    whole_graph: bool = False  # the source's other nodes and edges are gone
    reports: list[Report] = []  # a node that nobody has declared is declared by its first report
    columns: Reports | None = None  # more reports, from a source that reads them in bulk
    removed: list[InstanceKey] = []
    samples: list[Sample] = []
    scheduler_alive: bool | None = None  # None: as before
    broken: dict[str, str] | None = None  # every workflow that no longer loads, with the error; None: as before
    cursor: str | None = None  # stored with these changes, and handed back after a restart; None: as before
