"""Picks out of a message, however large, the little that will be worded."""

from functools import cached_property
from itertools import chain, compress, count

from notifiers.message import Cause, Message, MessageAlert

MOST_SHOWN = 10
OUTAGES = ("database_down", "evaluation_down", "source_down", "scheduler_down")

# What the reader needs first. Any other kind follows, in the message's order.
_URGENCY = (
    *OUTAGES,
    "late",
    "at_risk",
    "event_error",
    "error_after_reruns",
    "error",
    "workflow_broken",
    "event_frozen",
)
_RANKS = {kind: rank for rank, kind in enumerate(_URGENCY)}


class Digest:
    def __init__(self, message: Message) -> None:
        self.message, self.alerts, kinds = message, message.alerts, message.alerts.columns["kind"]
        self.kinds = sorted(dict.fromkeys(kinds), key=lambda kind: _RANKS.get(kind, len(_RANKS)))
        if len(self.kinds) > 1:
            ranks = list(map({kind: rank for rank, kind in enumerate(self.kinds)}.__getitem__, kinds))
            self.alerts = self.alerts.picked(sorted(range(len(kinds)), key=ranks.__getitem__))
        self.rules = list(dict.fromkeys(message.alerts.columns["rule"]))

        is_resolved, of = message.state == "resolved", self.alerts.columns
        self._causes = message.causes[:0] if is_resolved else message.causes
        self.blockers = self._causes.picked(list(compress(count(), self._causes.columns["blocks"])))

        at_stake = [facts.baselines or facts.act_by is not None for facts in ([] if is_resolved else of["facts"])]
        still_open = [of["facts"][at] for at in compress(count(), at_stake) if of["ended_at"][at] is None]
        self.act_by = min((facts.act_by for facts in still_open if facts.act_by is not None), default=None)
        self.endangered = list(dict.fromkeys(name for facts in still_open for name in facts.baselines))

    def own_cause(self, alert: MessageAlert) -> Cause | None:
        """Why a leading alert's instance is not done, where nothing upstream holds it."""
        return None if alert.scheduled_at is None else self._own_causes.get((alert.subject, alert.scheduled_at))

    def subjects(self, *kinds: str) -> list[str]:
        """Those of these kinds, or of all."""
        subjects, of_kind = self.alerts.columns["subject"], self.alerts.columns["kind"]
        groups = [compress(subjects, map(kind.__eq__, of_kind)) for kind in kinds if kind in self.kinds]
        found = list(chain(*groups)) if kinds else subjects
        return found if len(set(found)) == len(found) else list(dict.fromkeys(found))  # a set is the quicker

    def runbooks(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self.alerts.columns["runbook"])))

    @cached_property
    def _own_causes(self) -> dict[tuple[str, float], Cause]:
        leading = set(self.alerts.columns["subject"][: 4 * MOST_SHOWN])
        places = compress(count(), map(leading.__contains__, self._causes.columns["node"]))
        return {(cause.node, cause.scheduled_at): cause for cause in self._causes.picked(list(places))}
