"""The operation log: who did what to which instances, and what came of it."""

from collections import Counter
from datetime import datetime
from typing import Literal

from msgspec import Struct

from monitor.operations import PATIENCE
from monitor.store import operation_log
from monitor.store.operation_log import Logged, LoggedTarget, Result
from monitor.views.context import Context, NotFoundError
from monitor.views.ids import key_of
from monitor.views.query import Paged, Query

_SHOWN_IN_A_LIST = 5


class OperationTarget(Struct):
    instance: str
    node: str
    scheduled_at: datetime
    result: Result  # unknown: the call was made, and no answer is recorded
    reason: str


class Operation(Struct):
    id: str
    at: datetime
    who: str
    action: str
    value: str
    state: Literal["running", "finished", "interrupted"]
    counts: dict[str, int]  # of its targets, by result
    targets: list[OperationTarget]


class OneOperation(Query, kw_only=True):
    id: str


async def operations(context: Context, query: Paged) -> list[Operation]:
    """What people did by hand, newest first, each with its first few targets."""
    entries = await operation_log.entries(context.daemon.store, limit=query.limit, offset=query.offset)
    return [_view(context, *entry, most=_SHOWN_IN_A_LIST) for entry in entries]


async def operation(context: Context, query: OneOperation) -> Operation:
    """One operation, with every target."""
    for entry in await operation_log.entries(context.daemon.store, limit=1, operation_id=query.id):
        return _view(context, *entry)
    raise NotFoundError(f'there is no operation "{query.id}"')


async def operations_on(context: Context, instance: str) -> list[Operation]:
    entries = await operation_log.entries(context.daemon.store, limit=20, instance=instance)
    return [_view(context, *entry) for entry in entries]


def _view(context: Context, entry: Logged, targets: list[LoggedTarget], most: int | None = None) -> Operation:
    state: Literal["running", "finished", "interrupted"] = "finished"
    if any(each.result in ("pending", "unknown") and not each.reason for each in targets):
        is_alive = entry.id in context.shared.operations or 0 <= context.now - entry.alive_at < PATIENCE / 4
        state = "running" if is_alive else "interrupted"
    shown = [
        OperationTarget(each.instance, key.node, context.when(key.scheduled_at), each.result, each.reason)
        for each in targets[:most]
        for key in [key_of(each.instance)]
    ]
    counts: dict[str, int] = dict(Counter(each.result for each in targets))
    return Operation(entry.id, context.when(entry.at), entry.who, entry.action, entry.value, state, counts, shown)
