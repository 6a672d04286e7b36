"""Why instances are not done, in the words that messages use."""

from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from monitor.views.context import Context
from monitor.views.ids import instance_id
from notifiers.message import Cause
from notifiers.wording import cause_line
from notifiers.wording.text import excerpt, one_line
from rules.blockers import Trace
from rules.diagnosis import URGENCY, Standing, standing

if TYPE_CHECKING:
    from monitor.engine import Engine

TRACING_TIME = 0.03
"""Seconds for a whole list. The entries that it does not reach are listed without their causes."""
_SHARED_FIELDS = [name for name in Cause.__struct_fields__ if name in Standing.__struct_fields__]


class CauseView(Struct):
    instance: str
    node: str
    scheduled_at: datetime
    instance_type: str
    status: str
    reason: str
    summary: str
    message: str  # the gist of the failure, or why it waits in the scheduler's words
    owner: str
    log_url: str


def cause_view(context: Context, it: Standing) -> CauseView:
    cause = Cause(it.key.node, scheduled_at=it.key.scheduled_at, **{name: getattr(it, name) for name in _SHARED_FIELDS})
    return CauseView(
        instance_id(it.key),
        it.key.node,
        context.when(it.key.scheduled_at),
        str(it.key.type),
        str(it.status),
        it.reason,
        cause_line(cause, context.voice),
        _gist(it.message),
        it.owner,
        it.log_url,
    )


def _gist(message: str) -> str:
    """A message's own excerpt, with its line breaks if that is all of it."""
    gist = excerpt(message)
    lines = [one_line(line, len(gist)) for line in message.strip().split("\n", 9)]
    return "\n".join(lines) if " ".join(lines) == gist else gist


def causes_of(engine: Engine, context: Context, rows: Iterable[int], most: int) -> tuple[list[CauseView], int]:
    """The most urgent of what holds these instances back, and how many such causes there are."""
    snapshot, flaws = engine.snapshot, engine.scanner.flaws
    causes, scheduled = Trace(snapshot, flaws, rows).causes, snapshot.instances.scheduled
    first = sorted(causes, key=lambda row: (URGENCY.index(causes[row]), scheduled[row]))[:most]
    return [cause_view(context, standing(snapshot, flaws, row, causes[row])) for row in first], len(causes)
