"""Rules on a whole day's instances: `completed`, `error_count`, `error_percent` and the two counts at 23:00."""

from collections.abc import Iterator
from math import isfinite
from typing import Annotated, Literal

from pydantic import Field

from rules.calendar import NEXT_DAY_KNOWN_AT, day_name, last_known_day, wall_time
from rules.census import Count
from rules.findings import Facts, Finding
from rules.model import WATCH_WINDOW
from rules.triggers.base import Scope, SelectionRule


class DayRule(SelectionRule):
    def count(self, scope: Scope, day: int) -> Count:
        return scope.census.count(day, self.types, scope.nodes)

    def changed_days(self, scope: Scope) -> list[int]:
        days = scope.census.watched_days if scope.is_fresh else scope.census.changed_days
        return [day for day in days if self.watches_day(day)]


class Completed(DayRule):
    """A notice, once a day, when all of the day's instances are done."""

    def evaluate(self, scope: Scope) -> Iterator[Finding]:
        for day in self.changed_days(scope):
            told = scope.memory.get(self.memory_key, [])
            if day not in told and (count := self.count(scope, day)).total and count.done == count.total:
                scope.memory.put(self.memory_key, [day, *(old for old in told if old in scope.census.watched_days)])
                facts = Facts(day=day_name(day), value=count.total, total=count.total)
                yield Finding(self.key(self.name, facts.day), count.changed_at, count.changed_at, facts=facts)


class ErrorCount(DayRule):
    """More than this many of one day's instances are failed."""

    above: Annotated[float, Field(ge=0, strict=True)]

    def measure(self, count: Count) -> float:
        return count.failed

    def evaluate(self, scope: Scope) -> Iterator[Finding]:
        for day in self.changed_days(scope):
            name, count = day_name(day), self.count(scope, day)
            since = dict(scope.memory.get(self.memory_key, {}))
            if self.measure(count) <= self.above:
                if since.pop(name, None):
                    yield Finding(self.key(self.name, name))
            elif count.failed_and_watched:
                yield Finding(
                    self.key(self.name, name),
                    since.setdefault(name, scope.snapshot.now),
                    facts=Facts(day=name, value=self.measure(count), limit=self.above, total=count.total),
                    expires_at=wall_time(day + 1, 0, scope.snapshot.zone) + WATCH_WINDOW,
                )
            oldest = day_name(scope.census.watched_days[0])
            scope.memory.put(self.memory_key, {name: at for name, at in since.items() if name >= oldest} or None)


class ErrorPercent(ErrorCount):
    """More than this percentage of one day's instances are failed."""

    above: Annotated[float, Field(ge=0, lt=100, strict=True)]

    def measure(self, count: Count) -> float:
        return 100 * count.failed / count.total if count.total else 0


class InstancesGenerated(DayRule):
    """A notice at 23:00 with the next day's count."""

    def evaluate(self, scope: Scope) -> Iterator[Finding]:
        snapshot = scope.snapshot
        if snapshot.is_planning or not isfinite(known_until := snapshot.known_until()):
            return
        day = last_known_day(known_until, snapshot.zone)
        if day <= scope.memory.get(self.memory_key, 0):
            return
        scope.memory.put(self.memory_key, day)
        if self.watches_day(day) and (facts := self.news(scope, day)):
            moment = wall_time(day - 1, NEXT_DAY_KNOWN_AT, snapshot.zone)
            yield Finding(self.key(self.name, facts.day), moment, moment, facts=facts)

    def news(self, scope: Scope, day: int) -> Facts | None:
        return Facts(day=day_name(day), value=self.count(scope, day).total)


class InstanceCountChange(InstancesGenerated):
    """A notice at 23:00 when the next day's count differs from this day's by more than `percent` of it."""

    percent: Annotated[float, Field(ge=0, strict=True)]
    direction: Literal["any", "up", "down"] = "any"

    def news(self, scope: Scope, day: int) -> Facts | None:
        before, after = self.count(scope, day - 1).total, self.count(scope, day).total
        change = {"any": abs(after - before), "up": after - before, "down": before - after}[self.direction]
        if change * 100 <= self.percent * before:
            return None
        return Facts(day=day_name(day), value=after, usual=before, limit=self.percent)
