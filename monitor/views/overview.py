"""The first page: is anything going to be late, and is anybody being told?"""

from datetime import datetime

from msgspec import Struct

from monitor.views.alerts import AlertList, AlertQuery, alerts
from monitor.views.context import Context
from monitor.views.filters import InstanceFilter
from monitor.views.health import HealthView, health
from monitor.views.on_call import OnCallNow, on_call_now
from monitor.views.outlooks import Outlook, OutlookQuery, outlooks
from monitor.views.query import Query
from monitor.views.selection import select

_BASELINES_SHOWN, _ALERTS_SHOWN = 8, 6


class Overview(Struct):
    at: datetime
    baseline_counts: dict[str, int]  # by status
    baselines: list[Outlook]  # the worst
    alerts: AlertList
    instance_counts: dict[str, int]  # today's, by status
    on_call: list[OnCallNow]
    health: HealthView


async def overview(context: Context, query: Query) -> Overview:
    """Today's baselines, worst first, with the open alerts, who is on call, and the health of sources and channels."""
    worst = await outlooks(context, OutlookQuery(limit=_BASELINES_SHOWN))
    return Overview(
        context.when(context.now),
        worst.counts,
        worst.baselines,
        await alerts(context, AlertQuery(grouped=True, limit=_ALERTS_SHOWN)),
        await select(context, InstanceFilter(day="today"), lambda selection: selection.counts),
        on_call_now(context),
        await health(context, Query()),
    )
