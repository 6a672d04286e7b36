"""Each rule's routing, with the defaults filled in."""

from dataclasses import dataclass
from math import inf
from zoneinfo import ZoneInfo

from rules.calendar import day_of, wall_time
from rules.model import DAY, MINUTE
from rules.settings import Method, QuietRouting, QuietSpan, Routing

BUILT_IN = Routing.model_construct(
    max_alerts=3, min_interval=30 * MINUTE, group_interval=5 * MINUTE, send_resolved=True
)


@dataclass(frozen=True, slots=True)
class Terms:
    notify: tuple[str, ...]
    via: tuple[Method, ...] | None
    max_alerts: float
    min_interval: float
    group_interval: float
    send_resolved: bool
    runbook: str
    quiet_hours: tuple[QuietSpan, ...]
    zone: ZoneInfo
    once_a_scan: bool  # each scan is a send, whatever the counts and intervals

    @classmethod
    def of(cls, own: QuietRouting, defaults: Routing, zone: ZoneInfo, *, once_a_scan: bool = False) -> Terms:
        given = {
            key: value
            for layer in (BUILT_IN, defaults, own)
            for key in Routing.model_fields
            if (value := getattr(layer, key)) is not None
        }
        return cls(
            notify=given.get("notify", ()),
            via=given.get("via"),
            max_alerts=inf if once_a_scan or given["max_alerts"] == "until_ack" else given["max_alerts"],
            min_interval=given["min_interval"],
            group_interval=0 if once_a_scan else min(given["group_interval"], given["min_interval"]),
            send_resolved=given["send_resolved"],
            runbook=given.get("runbook", ""),
            quiet_hours=own.quiet_hours,
            zone=own.timezone or zone,
            once_a_scan=once_a_scan,
        )

    def quiet_until(self, now: float) -> float:
        """When the quiet hours end, through spans that touch; `now` outside them."""
        end = now
        while end < now + 8 * DAY and (later := self._end_of_span(end)) > end:
            end = later
        return end

    def _end_of_span(self, moment: float) -> float:
        today = day_of(moment, self.zone)
        ends = (
            wall_time(day, span.end, self.zone)
            for span in self.quiet_hours
            for day in (today - 1, today)
            if (day - 1) % 7 in span.weekdays and wall_time(day, span.start, self.zone) <= moment
        )
        return max([moment, *ends])
