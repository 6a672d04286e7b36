"""Alerts, from the findings that open and end them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, repeat
from operator import attrgetter
from typing import Literal, NamedTuple

from msgspec.structs import replace

from notifiers.alerts import Acknowledge, Alert, AlertEvent, Hold
from rules.findings import AlertKey, Finding, Onsets, plan_scope
from rules.memory import Memory
from rules.model import DAY, InstanceKey

REMEMBERED_FOR = 5 * DAY
Ending = Literal["recovered", "expired", "superseded"]


class Past(NamedTuple):
    """What stays of an alert that has ended, so that it is not told again."""

    faulted_at: float
    ended_at: float
    expired: bool


class Ledger:
    def __init__(self, memory: Memory, saved: Iterable[Alert], exists: Callable[[InstanceKey], bool]) -> None:
        self._memory, self._exists = memory, exists
        self.open: dict[AlertKey, Alert] = {}
        self.unclosed: dict[str, Alert] = {}  # by id: the open ones, and ended ones with something left to send
        self.acknowledged: dict[str, Alert] = {}  # by id, while open
        self.past: dict[AlertKey, Past] = {}
        self.changed: dict[str, Alert] = {}
        self.events: list[AlertEvent] = []
        self.has_ended_any = False  # in this tick
        self._count: int = memory.get("alerts/count", 0)
        for alert in sorted(saved, key=lambda alert: alert.opened_at):
            if not alert.closed:
                self.unclosed[alert.id] = alert
            if alert.ended_at is not None:
                self._remember(alert, alert.ended_at)
                continue
            self.open[alert.key] = alert
            if alert.acknowledged_at is not None:
                self.acknowledged[alert.id] = alert
        self._note_subjects_afresh()

    def apply(
        self, findings: Iterable[Finding | Onsets], now: float, watched_since: Callable[[Finding], float]
    ) -> None:
        """See `Finding` for what each statement means."""
        opened: dict[str, Alert] = {}
        for found in self._without_the_plainly_new(findings, now, opened):
            key, began_at, ended_at, instance = found.key, found.began_at, found.ended_at, found.instance
            alert = self.open.get(key)
            if not alert and instance and (instance.run or instance.part):
                alert = self._opened_on_plan(key, instance)
            if alert and (began_at is None or (began_at > alert.faulted_at and not _is_correction(alert, found))):
                self.end(alert, now if began_at else ended_at or now, "superseded" if found.quietly else "recovered")
                alert = None
            if began_at is None:
                continue
            faulted_at, past = found.recurred_at or began_at, self.past.get(key)
            if alert:
                self._update(alert, found, faulted_at, now)
            elif past and faulted_at <= past.faulted_at and (past.expired or ended_at is not None):
                continue  # it has been told
            elif ended_at is None or ended_at > (since := watched_since(found)) or began_at == ended_at == since:
                self._count += 1
                id_ = f"{self._count}"
                alert = self.open[key] = opened[id_] = Alert(
                    id_,
                    key,
                    began_at,
                    now,
                    faulted_at,
                    instance,
                    found.waiting_for,
                    found.owner,
                    found.facts,
                    found.expires_at,
                    found.rerunning,
                )
                alert.row = found.row
            if ended_at is not None and alert:
                self.end(alert, ended_at, "superseded" if found.quietly else "recovered")
        self.unclosed |= opened
        self.changed |= opened
        self._note_subjects([alert.key for alert in opened.values()])

    def acknowledge(self, command: Acknowledge, now: float) -> None:
        alerts = [self.unclosed[id_] for id_ in command.alert_ids if id_ in self.unclosed]
        alerts += [alert for alert in self.open.values() if alert.key.rule in command.rules] if command.rules else ()
        for alert in alerts:
            if alert.ended_at is None and alert.acknowledged_at is None:
                alert.acknowledged_at, alert.acknowledged_by = now, command.by
                self.acknowledged[alert.id] = self.changed[alert.id] = alert
                self.events.append(AlertEvent(alert.id, now, "acknowledged", command.by))

    def hold(self, alert: Alert, why: Hold, now: float) -> None:
        if alert.held != why:
            alert.held = why
            self.changed[alert.id] = alert
            if why not in ("", "spent", "acknowledged"):
                self.events.append(AlertEvent(alert.id, now, "held", why))

    def end(self, alert: Alert, at: float, ending: Ending) -> None:
        alert.ended_at, alert.ending, alert.rerunning = at, ending, False
        del self.open[alert.key]
        self.acknowledged.pop(alert.id, None)
        self._remember(alert, at)
        self.changed[alert.id] = alert
        self.has_ended_any = True

    def close(self, alert: Alert) -> None:
        alert.closed = True
        del self.unclosed[alert.id]
        self.changed[alert.id] = alert

    def forget_old(self, now: float) -> None:
        self.past = {key: past for key, past in self.past.items() if past.ended_at > now - REMEMBERED_FOR}
        self._note_subjects_afresh()

    def take_changes(self) -> tuple[list[Alert], list[AlertEvent]]:
        self._memory.put("alerts/count", self._count)
        changes = list(self.changed.values()), self.events
        self.changed, self.events, self.has_ended_any = {}, [], False
        return changes

    def _without_the_plainly_new(
        self, findings: Iterable[Finding | Onsets], now: float, opened: dict[str, Alert]
    ) -> Iterator[Finding]:
        """The plainly new are opened on the way."""
        for found in findings:
            if isinstance(found, Finding):
                yield found
            elif not self._open_if_all_new(found, now, opened):
                yield from found.each()

    def _open_if_all_new(self, onsets: Onsets, now: float, opened: dict[str, Alert]) -> bool:
        """A storm's subjects have no alerts yet as a rule, and then there is nothing to decide."""
        keys, began_at = onsets.keys, onsets.began_at
        if not self._subjects[keys[0].rule].isdisjoint(map(attrgetter("subject"), keys)) or len(set(keys)) < len(keys):
            return False
        ids = list(map(str, range(self._count + 1, self._count + 1 + len(keys))))
        fields = ids, keys, began_at, repeat(now), began_at, onsets.instances, repeat(()), onsets.owners, onsets.facts
        alerts = list(map(Alert, *fields, strict=False))
        for alert, row in zip(alerts, onsets.rows, strict=True):
            alert.row = row
        self._count += len(alerts)
        self.open.update(zip(keys, alerts, strict=True))
        opened.update(zip(ids, alerts, strict=True))
        return True

    def _update(self, alert: Alert, found: Finding, faulted_at: float, now: float) -> None:
        new = (
            found.instance,
            found.waiting_for,
            found.owner or alert.owner,
            found.facts,
            found.expires_at,
            found.rerunning,
        )
        old = alert.instance, alert.waiting_for, alert.owner, alert.facts, alert.expires_at, alert.rerunning
        if new == old and faulted_at <= alert.faulted_at:
            return
        if faulted_at > alert.faulted_at and found.facts.attempt and not _is_correction(alert, found):
            alert.failed_again = True
            self.events.append(AlertEvent(alert.id, now, "recurred"))
        alert.instance, alert.waiting_for, alert.owner, alert.facts, alert.expires_at, alert.rerunning = new
        alert.faulted_at = max(faulted_at, alert.faulted_at)
        self.changed[alert.id] = alert

    def _opened_on_plan(self, key: AlertKey, instance: InstanceKey) -> Alert | None:
        """The alert of the plan whose place this instance took. It is the instance's from now on."""
        on_plan = AlertKey(key.rule, key.kind, key.subject, plan_scope(instance))
        if on_plan not in self.open or self._exists(replace(instance, run="", part=0)):
            return None
        alert = self.open.pop(on_plan)
        alert.key = key
        self.open[key] = self.changed[alert.id] = alert
        return alert

    def _note_subjects_afresh(self) -> None:
        self._subjects = defaultdict[str, set[str]](set)
        # By rule: at least the subjects that have several open or expired alerts.
        self.crowded = defaultdict[str, set[str]](set)
        self._note_subjects([*self.open, *(key for key, past in self.past.items() if past.expired)])

    def _note_subjects(self, keys: Iterable[AlertKey]) -> None:
        for rule, own in groupby(keys, attrgetter("rule")):
            seen, crowded = self._subjects[rule], self.crowded[rule]
            for key in own:
                (crowded if key.subject in seen else seen).add(key.subject)

    def _remember(self, alert: Alert, ended_at: float) -> None:
        self.past[alert.key] = Past(alert.faulted_at, ended_at, alert.ending == "expired")


def _is_correction(alert: Alert, found: Finding) -> bool:
    """An attempt's time that a source moves, or a deadline that moves, is not another fault."""
    return found.facts.attempt == alert.facts.attempt and bool(found.facts.attempt or found.facts.deadline)
