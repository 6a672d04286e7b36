"""One message for each channel and state, led by its causes."""

from collections.abc import Callable, Iterator
from hashlib import blake2b
from itertools import chain

import numpy as np
from msgspec.structs import replace

from notifiers.alerts import Alert
from notifiers.listing import Listing
from notifiers.message import Cause, Message, MessageAlert, State
from notifiers.policy.causes import causes_of
from notifiers.policy.router import Batch, Router, Sends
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
        batches: dict[tuple[State, str], list[Batch]] = {}
        people: dict[tuple[State, str], set[str]] = {}
        for batch in sends:
            for channel in {channel for channel, _ in batch.recipients}:
                batches.setdefault((batch.state, channel), []).append(batch)
            for channel, person in batch.recipients:
                people.setdefault((batch.state, channel), set()).add(person)
        listed = {batch: self._listed(batch, sent) for batch, sent in sends.items()}
        for state, channel in sorted(batches, key=lambda each: (_ORDER.index(each[0]), each[1])):
            own, mentioned = batches[state, channel], tuple(sorted(people[state, channel] - {""}))
            sent = list(chain.from_iterable(map(sends.__getitem__, own)))
            alerts = Listing.joined(MessageAlert, map(listed.__getitem__, own))
            alerts.rewrite_first(list(map(self._detailed, alerts[:_DETAILED], sent, strict=False)))
            identity = repr((config_name, channel, state, now, sent[0].id, sent[0].sends))
            yield Message(
                id=blake2b(identity.encode(), digest_size=12).hexdigest(),
                at=now,
                channel=channel,
                state=state,
                people=mentioned,
                alerts=alerts,
                causes=self._causes_if_possible(sent),
                fallback=self._router.directory.fallback(channel, mentioned, state, now),
            )

    def _listed(self, batch: Batch, sent: list[Alert]) -> Listing[MessageAlert]:
        return Listing(
            MessageAlert,
            id=[it.id for it in sent],
            rule=[batch.rule] * len(sent),
            kind=[batch.kind] * len(sent),
            subject=[it.key.subject for it in sent],
            send=[it.sends for it in sent],
            began_at=[it.began_at for it in sent],
            scheduled_at=[it.instance.scheduled_at if it.instance is not None else None for it in sent],
            ended_at=[it.ended_at for it in sent],
            owner=[it.owner for it in sent],
            log_url=self._snapshot.log_urls(np.fromiter([it.row for it in sent], np.intp, len(sent))),
            runbook=[self._router.terms[batch.rule].runbook] * len(sent),
            facts=[it.facts for it in sent],
        )

    def _detailed(self, item: MessageAlert, alert: Alert) -> MessageAlert:
        if alert.row != NO_ROW and not item.facts.baselines and (names := self._endangered(alert.row)):
            item.facts = replace(item.facts, baselines=tuple(names))
        return item

    def _causes_if_possible(self, sent: list[Alert]) -> Listing[Cause]:
        """A page without its cause is better than none."""
        try:
            return causes_of(sent, self._snapshot, self._flaws)
        except Exception as error:
            self._snapshot.mishaps.note("finding a message's causes", error)
            return Listing.of(Cause)
