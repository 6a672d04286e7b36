"""One message for each channel and state, led by its causes."""

from collections.abc import Callable, Iterator
from hashlib import blake2b

from msgspec.structs import replace

from notifiers.alerts import Alert
from notifiers.message import Cause, Message, MessageAlert, State
from notifiers.policy.causes import causes_of
from notifiers.policy.router import Router, Sends
from rules.flaws import Flaws
from rules.model import NO_ROW
from rules.snapshot import Snapshot

# An alert that ends and opens again in one tick must leave "firing" as the last word.
_ORDER: tuple[State, ...] = ("resolved", "notice", "firing")
# Only the first few alerts are ever put into words, so only they get what is costly to find.
_DETAILED = 20


class Composer:
    def __init__(
        self, snapshot: Snapshot, flaws: Flaws, router: Router, endangered: Callable[[int], list[str]]
    ) -> None:
        self._snapshot, self._flaws, self._router, self._endangered = snapshot, flaws, router, endangered

    def messages(self, sends: Sends, config_name: str) -> Iterator[Message]:
        now = self._snapshot.now
        alerts: dict[tuple[State, str], list[Alert]] = {}
        people: dict[tuple[State, str], set[str]] = {}
        for batch, sent in sends.items():
            for channel in {channel for channel, _ in batch.recipients}:
                alerts.setdefault((batch.state, channel), []).extend(sent)
            for channel, person in batch.recipients:
                people.setdefault((batch.state, channel), set()).add(person)
        for state, channel in sorted(alerts, key=lambda each: (_ORDER.index(each[0]), each[1])):
            sent, mentioned = alerts[state, channel], tuple(sorted(people[state, channel] - {""}))
            identity = repr((config_name, channel, state, now, sent[0].id, sent[0].sends))
            yield Message(
                id=blake2b(identity.encode(), digest_size=12).hexdigest(),
                at=now,
                channel=channel,
                state=state,
                people=mentioned,
                alerts=self._alerts(sent),
                causes=self._causes_if_possible(sent),
                fallback=self._router.directory.fallback(channel, mentioned, state, now),
            )

    def _alerts(self, sent: list[Alert]) -> list[MessageAlert]:
        terms, log_url = self._router.terms, self._snapshot.log_url
        nodes, node_of = self._snapshot.graph.nodes, self._snapshot.instances.node
        items = [
            MessageAlert(
                alert.id,
                alert.key.rule,
                alert.key.kind,
                alert.key.subject,
                alert.sends,
                alert.began_at,
                alert.instance.scheduled_at if alert.instance else None,
                alert.ended_at,
                alert.owner,
                log_url(alert.row) if alert.row != NO_ROW and nodes[node_of[alert.row]].log_url else "",
                terms[alert.key.rule].runbook,
                alert.facts,
            )
            for alert in sent
        ]
        for item, alert in zip(items[:_DETAILED], sent, strict=False):
            if alert.row != NO_ROW and not item.facts.baselines and (names := self._endangered(alert.row)):
                item.facts = replace(item.facts, baselines=tuple(names))
        return items

    def _causes_if_possible(self, sent: list[Alert]) -> list[Cause]:
        """A page without its cause is better than none."""
        try:
            return causes_of(sent, self._snapshot, self._flaws)
        except Exception as error:
            self._snapshot.mishaps.note("finding a message's causes", error)
            return []
