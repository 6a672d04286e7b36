"""One alert, or one cause, in words."""

from collections import Counter
from collections.abc import Sequence

from notifiers.alerts import Alert
from notifiers.message import Cause, MessageAlert
from notifiers.wording.text import excerpt, name, one_line
from notifiers.wording.voice import Voice
from rules.findings import Facts
from rules.model import MINUTE

FAILURES = frozenset({"error", "error_after_reruns", "event_error"})
_WORDED_AS = {"uncompleted_in_cycle": "uncompleted"}
_LASTING = frozenset({"source_down", "scheduler_down", "resource_usage", "waiting_count"})
_OUTLOOKS = {"event_error": "outlook.restarted", "event_frozen": "outlook.restarted", "event_slow": "outlook"}
_NARROWEST_RANGE = 10 * MINUTE  # that is worth a line beside the expected time
_LONGEST_PATH = 5
_SHOWN_DELAYS = 2
_SHOWN_RESULTS = 5


def alert_line(alert: Alert | MessageAlert, voice: Voice, *, resolved: bool = False, with_run: bool = False) -> str:
    """What is wrong, in one line. An alert that has ended is told in the past, or as `resolved`."""
    if isinstance(alert, Alert):
        kind, subject = alert.key.kind, name(alert.key.subject)
        scheduled_at = alert.instance.scheduled_at if alert.instance else None
        # One that expired or gave way to another has not recovered.
        ended_at = alert.ended_at if alert.ending == "recovered" else None
        until = voice.now if alert.ended_at is None else alert.ended_at
    else:
        kind, subject, scheduled_at, ended_at = alert.kind, name(alert.subject), alert.scheduled_at, alert.ended_at
        until = voice.now if ended_at is None else ended_at
    if with_run and scheduled_at is not None:
        subject = voice.say("run", subject=subject, scheduled=voice.time(scheduled_at))
    facts = alert.facts
    overdue = None if facts.deadline is None or ended_at is None else ended_at - facts.deadline
    spare = None if facts.deadline is None or facts.p50 is None else facts.deadline - facts.p50
    return voice.say(
        _phrase(kind, facts, voice, resolved=resolved, over=ended_at is not None),
        kind=name(kind),
        subject=subject or "?",
        began=voice.time(alert.began_at),
        ended=voice.time(ended_at),
        attempt=facts.attempt if facts.attempt > 1 else None,
        ran=voice.duration(facts.value if facts.started_at is None else until - facts.started_at),
        allowed=voice.duration(facts.limit),
        usually=voice.duration(facts.usual),
        deadline=voice.time(facts.deadline),
        overdue=voice.duration(overdue) if overdue and overdue > 0 else None,
        expected=voice.time(facts.p50),
        spare=voice.duration(spare) if spare and spare >= MINUTE else None,
        day=facts.day,
        instances=None if facts.value is None else voice.count("instances", int(facts.value)),
        automation=name(facts.message) if kind == "automation" else None,
        value=voice.number(facts.value),
        limit=voice.number(facts.limit),
        usual=voice.number(facts.usual),
        total=voice.number(facts.total),
        names=voice.names(facts.names, total=facts.total if kind == "name_clash" else None),
        cycle=_path(facts.names if len(set(facts.names)) < len(facts.names) else facts.names + facts.names[:1]),
        targets=voice.count("instances", len(facts.results or facts.names)),
        terminated=voice.number(sum(result.startswith("terminated") for _, result in facts.results)),
    )


def _phrase(kind: str, facts: Facts, voice: Voice, *, resolved: bool, over: bool) -> str:
    kind = _WORDED_AS.get(kind, kind)
    if resolved:
        return f"{kind}.resolved" if voice.knows(f"{kind}.resolved") else "other.resolved"
    variant = facts.mode or ("past" if over else "retrying" if facts.will_retry else "")
    return next(key for key in (f"{kind}.{variant}", kind, "other") if voice.knows(key))


def alert_details(alert: Alert | MessageAlert, voice: Voice) -> list[str]:
    """What else is known of it, a line each: the error, the forecast, the key path."""
    key = alert.key if isinstance(alert, Alert) else alert
    rule, kind, facts = key.rule, key.kind, alert.facts
    lines = [] if kind == "automation" else [voice.say("quote", text=excerpt(facts.message))]
    if alert.ended_at is None:
        lines += _forecast(rule, kind, facts, voice)
        if kind in _LASTING:
            lines.append(voice.say("since", began=voice.time(alert.began_at)))
    if kind in ("isolated", "loop") and facts.total:
        lines.append(voice.count("stranded", facts.total))
    if kind == "automation":
        lines.append(voice.say("targets", names=voice.names(_tallied(facts.names), _SHOWN_RESULTS)))
        left = [
            (target, result) for target, result in dict.fromkeys(facts.results) if not result.startswith("terminated")
        ]
        if facts.mode != "dry_run":
            lines += [f"{name(target)}: {one_line(result, 120)}" for target, result in left[:_SHOWN_RESULTS]]
    return [line for line in lines if line]


def _tallied(nodes: Sequence[str]) -> list[str]:
    """A node with several instances is named once."""
    return [node if count == 1 else f"{node} ×{count:,}" for node, count in Counter(nodes).items()]


def _forecast(rule: str, kind: str, facts: Facts, voice: Voice) -> list[str]:
    lines = [
        voice.say(
            f"delay.{delay.what}",
            node=name(delay.node),
            taken=voice.duration(delay.seconds),
            usual=voice.duration(delay.usual),
        )
        for delay in facts.delays[:_SHOWN_DELAYS]
        if voice.knows(f"delay.{delay.what}")
    ]
    if kind in _OUTLOOKS:
        times = {"deadline": voice.time(facts.deadline), "expected": voice.time(facts.p50)}
        lines.append(voice.say(_OUTLOOKS[kind], baseline=name(rule), **times))
    elif facts.p10 is not None and facts.p90 is not None and facts.p90 - facts.p10 >= _NARROWEST_RANGE:
        chance = f"{facts.chance:.0%}" if facts.chance and facts.chance < 0.995 else None
        lines.append(voice.say("forecast", p10=voice.time(facts.p10), p90=voice.time(facts.p90), chance=chance))
    if len(facts.key_path) > 1:
        lines.append(voice.say("key_path", path=_path(facts.key_path)))
    return lines + [voice.say(key) for key, holds in (("estimated", facts.estimated), ("stale", facts.stale)) if holds]


def _path(nodes: Sequence[str]) -> str:
    if len(nodes) > _LONGEST_PATH:
        nodes = [*nodes[: _LONGEST_PATH - 2], "…", nodes[-1]]
    return " → ".join(map(name, nodes))


def cause_line(cause: Cause, voice: Voice, *, with_run: bool = False) -> str:
    """Why the instance is not done, in one line."""
    reason = cause.reason
    if reason in ("resources", "schedule", "throttled"):
        reason = "scheduler_down" if cause.scheduler_down else "never_created" if cause.never_created else reason
    node, scheduled = name(cause.node) or "?", voice.time(cause.scheduled_at)
    return voice.say(
        f"cause.{reason}" if voice.knows(f"cause.{reason}") else "cause.other",
        node=voice.say("run", subject=node, scheduled=scheduled) if with_run and reason != "schedule" else node,
        reason=name(reason),
        scheduled=scheduled,
        since=voice.time(cause.since),
        lasted=voice.duration(None if cause.since is None else voice.now - cause.since),
        group=name(cause.resource_group),
    )


def cause_details(cause: Cause, voice: Voice) -> list[str]:
    lines = [
        voice.say("quote", text=excerpt(cause.message)),
        voice.say("occupants", names=voice.names(cause.occupants)),
    ]
    return [line for line in lines if line]
