"""What follows the title, in the order that the reader needs it: the cause, by when to act, what is wrong."""

from urllib.parse import quote

from notifiers.message import Cause, MessageAlert
from notifiers.wording.digest import Digest
from notifiers.wording.lines import FAILURES, alert_details, alert_line, cause_details, cause_line
from notifiers.wording.page import Link
from notifiers.wording.text import name
from notifiers.wording.voice import Voice

_SHOWN_CAUSES = 3
_SHOWN_RUNBOOKS = 2
_DETAILED = 3  # alerts that get more than a line
_LONGEST_URL = 1000
_STUCK = ("failed", "frozen")
# Kinds whose line already says why the instance is not done.
_OWN_EXPLANATION = FAILURES | {"overtime", "event_slow", "event_frozen"}


def body(digest: Digest, voice: Voice, title: str, shown: int) -> str:
    """With at most `shown` alerts listed."""
    causes = list(digest.blockers[: max(1, min(shown // 2, _SHOWN_CAUSES))])
    paragraphs = [
        [voice.say("undelivered", channel=name(digest.message.undelivered_to))],
        _causes(causes, len(digest.blockers), voice),
        _stakes(digest, voice, title),
        _alerts(digest, voice, title, causes, shown),
        [_footer(digest, voice)],
    ]
    return "\n\n".join(filter(None, ("\n".join(filter(None, lines)) for lines in paragraphs)))


def _causes(causes: list[Cause], total: int, voice: Voice) -> list[str]:
    lines = []
    for cause in causes:
        blocks = f"{cause.blocks:,}" if cause.blocks > 1 else None
        lines.append(voice.say("cause", cause=cause_line(cause, voice, with_run=True), blocks=blocks))
        lines += [*cause_details(cause, voice), voice.say("owner", owner=name(cause.owner))]
    return lines + [voice.count("more_causes", total - len(causes))] * (total > len(causes))


def _stakes(digest: Digest, voice: Voice, title: str) -> list[str]:
    listed = set(digest.subjects("late", "at_risk"))
    names = voice.names([each for each in digest.endangered if each not in listed])
    lines = (
        []
        if not names or voice.say("effect.endangered", names=names) in title
        else [voice.say("endangers", names=names)]
    )
    if digest.act_by is not None:
        left = digest.act_by - voice.now
        key = "act_by" if left > 0 else "act_now"
        lines.append(voice.say(key, time=voice.time(digest.act_by), left=voice.duration(left)))
    return lines


def _alerts(digest: Digest, voice: Voice, title: str, causes: list[Cause], shown: int) -> list[str]:
    resolved = digest.message.state == "resolved"
    told: set[tuple[str, float | None]] = {
        (cause.node, cause.scheduled_at) for cause in causes if cause.reason in ("failed", "retrying")
    }
    listed: dict[str, MessageAlert] = {}
    left = len(digest.alerts)
    for alert in digest.alerts:
        failure = (alert.subject, alert.scheduled_at) if alert.kind in FAILURES else None
        if failure not in told:
            if len(listed) == shown:
                break
            listed.setdefault(alert_line(alert, voice, resolved=resolved, with_run=True), alert)
            told |= {failure} if failure and failure[1] is not None else set()
        left -= 1

    alone = len(listed) == 1 and not left
    lines: list[str] = []
    said = {line for cause in causes for line in (cause_line(cause, voice), *cause_details(cause, voice))}
    said |= {voice.say(f"delay.{cause.reason}", node=name(cause.node)) for cause in causes if cause.reason in _STUCK}
    for place, (line, alert) in enumerate(listed.items()):
        details = _details(digest, alert, voice, causes) if place < _DETAILED and not resolved else []
        details = [detail for detail in dict.fromkeys(details) if detail and detail not in said]
        said.update(details)
        if alone:
            lines += [_beside_title(alert, line, title, voice, resolved=resolved), *details]
        else:
            lines += [f"• {line}", *(f"   {detail}" for detail in details)]
    return lines + [voice.count("more", left)] * (left > 0)


def _beside_title(alert: MessageAlert, line: str, title: str, voice: Voice, *, resolved: bool) -> str:
    """What the title has said of a lone alert is not said again."""
    if alert_line(alert, voice, resolved=resolved) not in title:
        return line
    return voice.say("which_run", subject=name(alert.subject), scheduled=voice.time(alert.scheduled_at))


def _details(digest: Digest, alert: MessageAlert, voice: Voice, causes: list[Cause]) -> list[str]:
    lines = alert_details(alert, voice)
    if alert.kind not in _OWN_EXPLANATION and (cause := digest.own_cause(alert)) and cause not in causes:
        lines += [voice.say("cause", cause=cause_line(cause, voice)), *cause_details(cause, voice)]
    # Behind a cause, the owner to find is the cause's.
    return lines if causes else [*lines, voice.say("owner", owner=name(alert.owner))]


def _footer(digest: Digest, voice: Voice) -> str:
    parts = [
        "Dawnwatch",  # serves as the keyword that a DingTalk or Feishu robot may ask for
        voice.say("footer.people", names=voice.names(digest.message.people)),
        voice.say("footer.rules", names=voice.names(digest.rules, 2)),
        voice.say("footer.zone", zone=voice.zone.key),
    ]
    return " · ".join(filter(None, parts))


def links(digest: Digest, voice: Voice) -> tuple[Link, ...]:
    if digest.message.state == "resolved":
        return ()
    # With a cause upstream, the log of an instance that only waits would be empty.
    log_url = digest.blockers[0].log_url if digest.blockers else digest.alerts[0].log_url
    wanted = [
        *(("link.runbook", url) for url in digest.runbooks()[:_SHOWN_RUNBOOKS]),
        ("link.log", log_url),
        ("link.ack", digest.message.ack_url),
    ]
    return tuple(
        Link(voice.say(key), safe, voice.say("link", label=voice.say(key), url=safe))
        for key, url in wanted
        if url.lower().startswith(("http://", "https://")) and len(safe := _inert_url(url)) <= _LONGEST_URL
    )


def _inert_url(url: str) -> str:
    """Nothing in it ends a link in any markup, and an @ past its host mentions nobody."""
    *origin, rest = f"{quote(url, safe='%/:?&=#+,;~!$[]@', errors='replace')}/".split("/", 3)
    return "/".join([*origin, rest.replace("@", "%40")])[:-1]
