"""Which instances a request is about. The module is light, since the command line builds its options from it."""

from typing import Annotated, Literal

from msgspec import Meta

from monitor.views.query import Patterns, Query, Search
from rules.calendar import Period

StatusName = Literal[
    "failed", "retrying", "frozen", "running", "waiting_resources", "throttled", "not_started", "waiting_time",
    "succeeded", "skipped",
]  # fmt: skip
"""In the order that lists show them: what needs a person first."""
StatusFilter = Literal[StatusName, "unfinished", "done"]
TypeName = Literal["periodic", "backfill", "manual"]
Order = Literal["status", "node", "-node", "scheduled", "-scheduled", "duration", "-duration", "attempts", "-attempts"]


class InstanceFilter(Query, kw_only=True):
    """An instance must match every filter that is given, and any of a filter's values."""

    day: Annotated[str, Meta(description="A date, today, yesterday or tomorrow. Left out: all that is watched.")] = ""
    status: tuple[StatusFilter, ...] = ()
    search: Search = ""
    node: Patterns = ()
    workflow: Patterns = ()
    workspace: Patterns = ()
    owner: Patterns = ()
    tag: Patterns = ()
    source: Patterns = ()
    resource_group: Patterns = ()
    baseline: Annotated[tuple[str, ...], Meta(description="These baselines' nodes, and their ancestors.")] = ()
    type: tuple[TypeName, ...] = ()
    period: tuple[Period, ...] = ()
    priority: Annotated[tuple[int, ...], Meta(description="The node's own, or a higher one from a baseline.")] = ()
    longer_than: Annotated[str, Meta(description='A duration, such as "30m", that the latest attempt exceeds.')] = ""
    shorter_than: str = ""
    min_attempts: Annotated[int, Meta(ge=0, le=1_000_000)] = 0
    mine: Annotated[bool, Meta(description="Owned by the token's person, by name or alias.")] = False
    person: Annotated[str, Meta(description="Owned by this person, by name or alias.")] = ""
    alerted: Annotated[bool, Meta(description="With an alert that is open, or opened in the last 24 hours.")] = False
    above: Annotated[str, Meta(description="An instance's id: those that it waits for directly.")] = ""
    below: Annotated[str, Meta(description="An instance's id: those that wait for it directly.")] = ""
    id: Annotated[tuple[str, ...], Meta(description="Instances' ids.")] = ()


class InstanceQuery(InstanceFilter, kw_only=True):
    sort: Order = "status"
    page: Annotated[int, Meta(ge=1, le=1_000_000)] = 1
    limit: Annotated[int, Meta(ge=1, le=1_000_000)] = 50
