"""Whether each alert is sent now, and to whom."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from notifiers.alerts import Alert, Hold
from notifiers.message import State
from notifiers.policy.directory import SECONDARY_FROM_SEND, Directory, Recipient
from notifiers.policy.ledger import Ledger
from notifiers.policy.redundancy import Redundancy
from notifiers.policy.silences import Silences
from notifiers.policy.terms import Terms
from rules.flaws import Flaws
from rules.memory import Memory
from rules.model import MINUTE, NO_ROW
from rules.snapshot import Snapshot
from rules.timetable import Timetable

_SWEEP_EVERY = 5 * MINUTE
_FIRST_SEND_HOLDS = ("quiet_hours", "silenced", "grouped")


class Batch(NamedTuple):
    """Alerts that are grouped together: after some have gone, the rest wait."""

    rule: str
    kind: str
    state: State
    recipients: tuple[Recipient, ...]


Sends = dict[Batch, list[Alert]]


class Router:
    def __init__(self, snapshot: Snapshot, flaws: Flaws, memory: Memory, ledger: Ledger, silences: Silences) -> None:
        self._snapshot, self._flaws, self._memory = snapshot, flaws, memory
        self._ledger, self._silences = ledger, silences
        self._timetable = Timetable[Alert]()
        self._parked: dict[Hold, dict[str, Alert]] = {"repeat": {}, "consequence": {}}
        self._swept_at = self._routed_at = 0.0
        self._look_at_all = True
        self._audiences: dict[tuple[str, str, State, str, bool], Batch] = {}

    def configure(self, terms: Mapping[str, Terms], directory: Directory) -> None:
        self.terms, self.directory = terms, directory
        self.reconsider()

    def reconsider(self) -> None:
        self._look_at_all = True

    @contextmanager
    def route(self) -> Iterator[Sends]:
        """What goes out now. Inside the block, each of its alerts has its `row`."""
        if abs(self._snapshot.now - self._swept_at) >= _SWEEP_EVERY:
            self._sweep()
        alerts = self._to_look_at()
        self._locate(alerts)
        yield self._decide(alerts) if alerts else {}
        for alert in alerts:
            alert.row = NO_ROW

    def _locate(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            if alert.row == NO_ROW and alert.instance:  # one that has just opened has its row and its owner
                alert.row = self._snapshot.find(alert.instance)
                if alert.row != NO_ROW:
                    alert.owner = self._snapshot.node(alert.row).owner

    def _decide(self, alerts: list[Alert]) -> Sends:
        self._audiences = {}
        self._redundancy = Redundancy(self._snapshot, self._flaws, self._ledger, alerts)
        firing = defaultdict[tuple[str, str, str, int], list[Alert]](list)
        due = defaultdict[Batch, list[Alert]](list)
        for alert in alerts:
            if alert.ended_at is not None:
                if batch := self._once_ended(alert):
                    due[batch].append(alert)
            elif not (alert.sends or alert.failed_again or alert.acknowledged_at is not None) or self._is_due(alert):
                firing[alert.key.rule, alert.key.kind, alert.owner, alert.sends].append(alert)
        for alike in firing.values():
            batch = self._batch(alike[0], "firing", alike[0].sends + 1)
            due[batch] += self._not_silenced(self._not_redundant(batch, alike))
        sends = {batch: each for batch, each in due.items() if each and not self._must_wait(batch, each)}
        # Only now, so that every alert of the tick was judged on the same facts.
        for batch, sent in sends.items():
            self._record(batch, sent)
        return sends

    def _to_look_at(self) -> list[Alert]:
        ledger, now, delta = self._ledger, self._snapshot.now, self._snapshot.delta
        alerts = ledger.changed | {alert.id: alert for alert in self._timetable.pop_due(now)}
        if self._look_at_all or now < self._routed_at:
            alerts |= ledger.unclosed
        if ledger.has_ended_any or delta.removed:
            alerts |= self._unpark("repeat")
        # Each minute too, because a shift's handover changes who must have been reached.
        if ledger.changed or delta.changed or now // MINUTE != self._routed_at // MINUTE:
            alerts |= self._unpark("consequence")
        self._look_at_all, self._routed_at = False, now
        return [alert for alert in alerts.values() if not alert.closed]

    def _is_due(self, alert: Alert) -> bool:
        """Of an open alert that has been sent, acknowledged or followed by another failure."""
        terms, now = self.terms[alert.key.rule], self._snapshot.now
        if alert.failed_again:
            self._start_over_if_finished(alert, terms)
        if alert.acknowledged_at is not None:
            self._hold(alert, "acknowledged")
        elif alert.sends >= terms.max_alerts:
            self._hold(alert, "spent")
        elif not alert.sends or alert.sent_at is None:
            return True
        else:
            alert.sent_at = min(alert.sent_at, now)  # the clock may have stepped back
            return self._is_reminder_due(alert, alert.sent_at, terms)
        return False

    def _is_reminder_due(self, alert: Alert, sent_at: float, terms: Terms) -> bool:
        if terms.once_a_scan and alert.faulted_at <= sent_at:
            return False
        if not terms.once_a_scan and self._snapshot.now < sent_at + terms.min_interval:
            self._hold(alert, "", sent_at + terms.min_interval)
        elif self._has_expired(alert):
            self._expire(alert)
        elif alert.rerunning:
            self._hold(alert, "rerunning")
        else:
            return True
        return False

    def _not_redundant(self, batch: Batch, alerts: list[Alert]) -> list[Alert]:
        if not (redundant := self._redundancy.among(alerts, batch.recipients)):
            return alerts
        for alert in alerts:
            if why := redundant.get(alert.id):
                self._hold(alert, why)
                if alert.ended_at is None:
                    self._parked[why][alert.id] = alert
        return [alert for alert in alerts if alert.id not in redundant]

    def _not_silenced(self, alerts: list[Alert]) -> list[Alert]:
        if not self._silences:
            return alerts
        untils = list(map(self._silences.until, alerts))
        for alert, until in zip(alerts, untils, strict=True):
            if until:
                self._hold(alert, "silenced", until)
        return [alert for alert, until in zip(alerts, untils, strict=True) if not until]

    def _once_ended(self, alert: Alert) -> Batch | None:
        terms, batch = self.terms.get(alert.key.rule), None
        if terms and alert.ending == "recovered":
            if alert.told:
                told = tuple(self.directory.without_phones(alert.told))
                batch = Batch(alert.key.rule, alert.key.kind, "resolved", told) if terms.send_resolved else None
            elif alert.acknowledged_at is None and alert.held not in self._parked:
                notice = self._batch(alert, "notice", 1)
                batch = notice if self._not_redundant(notice, self._not_silenced([alert])) else None
        if batch and batch.recipients:
            return batch
        self._ledger.close(alert)
        return None

    def _must_wait(self, batch: Batch, alerts: Iterable[Alert]) -> bool:
        terms, now = self.terms[batch.rule], self._snapshot.now
        why: Hold = "quiet_hours"
        if (until := terms.quiet_until(now)) <= now:
            why, until = "grouped", self._end_of_group_interval(batch, terms)
        for alert in alerts if until > now else ():
            self._hold(alert, why, until)
        return until > now

    def _end_of_group_interval(self, batch: Batch, terms: Terms) -> float:
        last_sent: float | None = self._memory.get(_memory_key(batch))
        if last_sent is None or last_sent > self._snapshot.now:  # a clock that stepped back must not hold a page
            return 0
        return last_sent + terms.group_interval

    def _record(self, batch: Batch, alerts: list[Alert]) -> None:
        terms, now, changed = self.terms[batch.rule], self._snapshot.now, self._ledger.changed
        self._memory.put(_memory_key(batch), now)
        if batch.state != "firing":
            for alert in alerts:
                if batch.state == "notice":
                    alert.sends, alert.sent_at = alert.sends + 1, now
                alert.held = ""
                self._ledger.close(alert)
            return
        most, recipients = terms.max_alerts, batch.recipients
        for alert in alerts:
            alert.sends, alert.sent_at = alert.sends + 1, now
            alert.told = tuple(sorted({*alert.told, *recipients})) if alert.told else recipients
            alert.held = "spent" if alert.sends >= most else ""
            changed[alert.id] = alert
        if not terms.once_a_scan:
            self._timetable.add(now + terms.min_interval, *[alert for alert in alerts if not alert.held])

    def _batch(self, alert: Alert, state: State, send: int) -> Batch:
        rule, kind = alert.key.rule, alert.key.kind
        audience = rule, kind, state, alert.owner, send >= SECONDARY_FROM_SEND
        if audience not in self._audiences:
            recipients = self.directory.recipients(self.terms[rule], kind, state, alert.owner, send, self._snapshot.now)
            self._audiences[audience] = Batch(rule, kind, state, recipients)
        return self._audiences[audience]

    def _start_over_if_finished(self, alert: Alert, terms: Terms) -> None:
        alert.failed_again = False
        if alert.acknowledged_at is not None or alert.sends >= terms.max_alerts:
            alert.sends, alert.acknowledged_at, alert.acknowledged_by = 0, None, ""
            self._ledger.acknowledged.pop(alert.id, None)

    def _hold(self, alert: Alert, why: Hold, until: float | None = None) -> None:
        self._ledger.hold(alert, why, self._snapshot.now)
        if until is not None:
            self._timetable.add(until, alert)

    def _unpark(self, why: Hold) -> dict[str, Alert]:
        alerts, self._parked[why] = self._parked[why], {}
        return alerts

    def _has_expired(self, alert: Alert) -> bool:
        if alert.instance is None:
            return alert.expires_at is not None and alert.expires_at <= self._snapshot.now
        row = self._snapshot.find(alert.instance)
        return row == NO_ROW or not self._snapshot.is_watched(row)

    def _expire(self, alert: Alert) -> None:
        self._ledger.end(alert, self._snapshot.now, "expired")
        self._ledger.close(alert)

    def _sweep(self) -> None:
        now = self._swept_at = self._snapshot.now
        for alert in list(self._ledger.open.values()):
            awaits_first_send = not alert.sends and (alert.held in _FIRST_SEND_HOLDS or not alert.held)
            if not awaits_first_send and self._has_expired(alert):
                self._expire(alert)
        self._ledger.forget_old(now)
        longest = max(terms.group_interval for terms in self.terms.values())
        for key, sent_at in self._memory.under("sent/").items():
            if sent_at + longest < now:
                self._memory.put(f"sent/{key}", None)


def _memory_key(batch: Batch) -> str:
    return f"sent/{json.dumps(batch)}"
