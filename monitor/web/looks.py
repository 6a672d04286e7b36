"""How each status looks. It always has a word and a shape, so colour is never the only sign."""

from typing import NamedTuple


class Look(NamedTuple):
    tone: str  # a class in base.css
    icon: str  # a symbol in icons.html
    label: str


_LOOKS = {
    ("ok", "check"): "succeeded met ok resolved recovered delivered done finished passed",
    ("ok", "shield"): "safe",
    ("bad", "cross"): "failed missed refused down failing abandoned terminated",
    ("bad", "alarm"): "late scheduler_down interrupted",
    ("bad", "bell"): "firing new",
    ("warn", "alarm"): "at_risk unknown stale enforce",
    ("warn", "again"): "retrying rerouted rerunning",
    ("warn", "hourglass"): "throttled waiting_resources",
    ("hold", "pause"): "frozen blocked paused",
    ("hold", "mute"): "silenced fixing held quiet_hours repeat consequence grouped",
    ("busy", "play"): "running importing",
    ("busy", "eye"): "acknowledged ignored",
    ("idle", "clock"): "waiting_time queued pending starting",
    ("idle", "dash"): "skipped empty expired superseded withdrawn unused",
    ("idle", "eye"): "dry_run would_terminate notice",
}
_LABELS = {
    "waiting_resources": "Queued",
    "waiting_time": "Scheduled",
    "ok": "OK",
    "unused": "Nothing sent yet",
    "enforce": "Enforced",
}
_BY_STATUS = {status: shape for shape, statuses in _LOOKS.items() for status in statuses.split()}


def look(status: str) -> Look:
    tone, icon = _BY_STATUS.get(status, ("idle", "circle"))
    return Look(tone, icon, _LABELS.get(status) or status.replace("_", " ").capitalize())
