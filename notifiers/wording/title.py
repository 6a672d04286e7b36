"""The one line that a locked phone shows: the cause, then what it endangers."""

from notifiers.wording.digest import OUTAGES, Digest
from notifiers.wording.lines import FAILURES, alert_line, cause_line
from notifiers.wording.voice import Voice

_FAMILIES = dict.fromkeys(FAILURES, "failed") | {"uncompleted_in_cycle": "uncompleted"}


def title(digest: Digest, voice: Voice) -> str:
    alerts = digest.alerts
    if digest.message.state == "resolved":
        if len(alerts) == 1 or _one_fault(digest):
            return voice.say("title.resolved", title=alert_line(alerts[0], voice, resolved=True))
        many = voice.say("title.resolved.many", count=f"{len(alerts):,}", names=voice.names(digest.subjects(), 2))
        return voice.say("title.resolved", title=many)
    text = _from_cause(digest, voice) if _leads_with_cause(digest) else _from_alerts(digest, voice)
    reminder = alerts[0].send > 1 and min(alert.send for alert in alerts) - 1
    return voice.say("title.reminder", title=text, count=reminder) if reminder > 0 else text


def _leads_with_cause(digest: Digest) -> bool:
    """An outage is the cause of the causes, and a failure that blocks nothing outranks a wait that does."""
    causes = digest.message.causes
    return bool(causes and causes[0].blocks) and digest.alerts[0].kind not in OUTAGES


def _from_cause(digest: Digest, voice: Voice) -> str:
    cause, others = digest.blockers[0], len(digest.blockers) - 1
    if names := digest.subjects("late"):
        effect = voice.say("effect.late", names=voice.names(names, 1))
    elif names := digest.subjects("at_risk"):
        effect = voice.say("effect.at_risk", names=voice.names(names, 1))
    elif digest.endangered:
        effect = voice.say("effect.endangered", names=voice.names(digest.endangered, 1))
    else:
        blockers = {blocker.node for blocker in digest.blockers}
        waiting = digest.subjects("uncompleted", "uncompleted_in_cycle") or digest.subjects()
        effect = voice.say("effect.blocked", names=voice.names([n for n in waiting if n not in blockers] or waiting, 1))
    more = voice.count("title.causes", others) if others else None
    return voice.say("title.cause", cause=cause_line(cause, voice), others=more, effect=effect)


def _from_alerts(digest: Digest, voice: Voice) -> str:
    first, count = digest.alerts[0], len(digest.alerts)
    line = alert_line(first, voice)
    if count == 1 or _one_fault(digest):
        others = [baseline for baseline in digest.endangered if baseline != first.subject]
        return voice.say("effect.endangers", title=line, names=voice.names(others, 1)) or line
    family, *other_families = {_FAMILIES.get(kind, kind) for kind in digest.kinds}
    if not other_families and voice.knows(f"many.{family}") and digest.message.state == "firing":
        if len(subjects := digest.subjects()) < count:
            count = len({(alert.subject, alert.scheduled_at) for alert in digest.alerts})
        if count > 1:
            return voice.say(f"many.{family}", count=f"{count:,}", names=voice.names(subjects, 2))
    return voice.say("title.more", first=line, count=f"{len(digest.alerts) - 1:,}")


def _one_fault(digest: Digest) -> bool:
    """Several rules and baselines may each report it."""
    first = digest.alerts[0]
    return (len(digest.kinds) == 1 or FAILURES.issuperset(digest.kinds)) and all(
        (alert.subject, alert.scheduled_at, alert.facts.day) == (first.subject, first.scheduled_at, first.facts.day)
        and (alert.scheduled_at is not None or alert.facts.deadline == first.facts.deadline)
        for alert in digest.alerts
    )
