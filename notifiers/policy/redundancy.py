"""Alerts that say nothing new: repeats and consequences. Each object is good for one tick."""

from collections.abc import Iterable

from msgspec.structs import replace

from notifiers.alerts import Alert, Hold
from notifiers.policy.directory import Recipient
from notifiers.policy.ledger import Ledger
from rules.blockers import Trace
from rules.findings import instance_scope
from rules.flaws import Flaws
from rules.model import NO_ROW, Status
from rules.snapshot import Snapshot


class Redundancy:
    def __init__(self, snapshot: Snapshot, flaws: Flaws, ledger: Ledger, alerts: Iterable[Alert]) -> None:
        self._ledger, self._repeats = ledger, _Repeats(snapshot, ledger)
        self._consequences = _Consequences(snapshot, flaws, ledger, (it.row for it in alerts if it.row != NO_ROW))

    def among(self, alerts: list[Alert], recipients: tuple[Recipient, ...]) -> dict[str, Hold]:
        """Why each is redundant, by its id. They are all of one rule and kind."""
        if not alerts or alerts[0].key.kind in ("at_risk", "late"):
            return {}
        crowded = self._ledger.crowded[alerts[0].key.rule]
        not_alone = [it for it in alerts if (it.key.subject in crowded or it.ended_at is not None) and it.row != NO_ROW]
        quiet = self._consequences.rows(recipients)
        found: dict[str, Hold] = {alert.id: "consequence" for alert in alerts if alert.row in quiet} if quiet else {}
        return found | {alert.id: "repeat" for alert in not_alone if self._repeats.includes(alert)}


class _Repeats:
    """A repeat: the node's previous instance that day has an open alert of the same rule and kind that was sent, or
    that is itself a repeat."""

    def __init__(self, snapshot: Snapshot, ledger: Ledger) -> None:
        self._snapshot, self._ledger = snapshot, ledger
        self._known: dict[tuple[str, str, int, float], bool] = {}

    def includes(self, alert: Alert) -> bool:
        rows, ledger, row = self._snapshot.instances, self._ledger, alert.row
        node, rule, kind = rows.node[row], alert.key.rule, alert.key.kind
        # The parts of a task that expands after its deadline are the lateness that was already told.
        if rows.part[row] and kind.startswith("uncompleted"):
            whole = replace(alert.key, scope=instance_scope(replace(self._snapshot.key(row), part=0)))
            if whole in ledger.open and ledger.open[whole].told:
                return True
        walked, answer, moment = [], None, rows.scheduled[row]
        while answer is None and (answer := self._known.get((rule, kind, node, moment))) is None:
            walked.append(moment)
            previous = [
                other for other in rows.latest_before(node, moment, rows.type[row]) if rows.day[other] == rows.day[row]
            ]
            keys = [replace(alert.key, scope=instance_scope(self._snapshot.key(other))) for other in previous]
            alerts = [ledger.open[key] for key in keys if key in ledger.open]
            if any(other.told for other in alerts):
                answer = True
            elif alerts:
                moment = rows.scheduled[previous[0]]
            else:
                # When the first alert merely grows old, those behind it must not page two days late.
                answer = alert.held == "repeat" and any(key in ledger.past and ledger.past[key].expired for key in keys)
        self._known |= {(rule, kind, node, moment): answer for moment in walked}
        return answer


class _Consequences:
    """A consequence: its instance has blockers, each failed or frozen, with an acknowledged open alert that reached
    all of this alert's recipients."""

    def __init__(self, snapshot: Snapshot, flaws: Flaws, ledger: Ledger, rows: Iterable[int]) -> None:
        self._reached: dict[int, list[set[Recipient]]] = {}
        for alert in ledger.acknowledged.values():
            row = snapshot.find(alert.instance) if alert.instance else NO_ROW
            if row != NO_ROW and snapshot.instances.status[row] in (Status.FAILED, Status.FROZEN):
                self._reached.setdefault(row, []).append(set(alert.told))
        self._trace = Trace(snapshot, flaws, rows if self._reached else ())
        self._quiet: dict[tuple[Recipient, ...], set[int]] = {}

    def rows(self, recipients: tuple[Recipient, ...]) -> set[int]:
        if recipients not in self._quiet:
            causes = self._trace.causes.keys()
            handled = {
                cause for cause in causes if any(_covers(told, recipients) for told in self._reached.get(cause, ()))
            }
            self._quiet[recipients] = self._trace.held_by(handled) - self._trace.held_by(causes - handled)
        return self._quiet[recipients]


def _covers(told: set[Recipient], recipients: Iterable[Recipient]) -> bool:
    """A person was reached by any of their channels; a channel, whoever was mentioned in it."""
    channels, people = {channel for channel, _ in told}, {person for _, person in told}
    return all(person in people if person else channel in channels for channel, person in recipients)
