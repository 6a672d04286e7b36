"""What a rule or a baseline watches for, in words."""

from typing import TYPE_CHECKING, Any

from rules.baseline.settings import BaselineSettings
from rules.selectors import SELECTOR_KEYS
from rules.settings import WEEKDAYS, Watch, format_clock
from rules.words import format_duration

if TYPE_CHECKING:
    from monitor.config import Config

_CONDITIONS = {
    "error": "An attempt fails{keywords}",
    "error_after_reruns": "An attempt fails{keywords}, and no automatic rerun is left",
    "overtime": "An attempt has run for {after}",
    "uncompleted": "An instance is not done by {by}",
    "uncompleted_in_cycle": "An instance is not done {due}",
    "completed": "All of a day's instances are done",
    "instances_generated": "The next day's instances are planned",
    "instance_count_change": "The next day's count of instances {moves} by more than {percent:g}%",
    "error_count": "More than {above:g} of a day's instances have failed",
    "error_percent": "More than {above:g}% of a day's instances have failed",
    "resource_usage": "Usage of {groups} stays above {above:g}%{lasting}",
    "waiting_count": "More than {above:g} instances wait for {groups}{lasting}",
}
_OWN_CONDITIONS = {
    "event_error": "An instance that the baseline waits for fails, and no automatic rerun is left",
    "event_frozen": "An instance that the baseline waits for is frozen",
    "event_slow": "An attempt on the key path runs much longer than usual",
    "isolated": "A node depends on one that does not exist, or has no ancestor and is not a root",
    "loop": "Nodes depend on each other",
    "source_down": "A source has given no good read for two minutes",
    "scheduler_down": "A source has reported its scheduler dead for two minutes",
    "workflow_broken": "A workflow's definition no longer loads",
    "config_rejected": "A changed config is refused",
    "automation": "An automation ran",
}


def condition_of(config: Config, name: str, kind: str = "") -> str:
    """When an alert of this rule and kind opens, in words."""
    if kind in _OWN_CONDITIONS:
        return _OWN_CONDITIONS[kind]
    for watch in (*config.rules, *config.baselines):
        if watch.name == name:
            return in_words(watch)
    return "Its rule is no longer in the config"


def built_in(config: Config, kind: str) -> str:
    if kind == "health":
        return "A source or scheduler is down, or a workflow is broken"
    times = ", ".join(map(format_clock, config.scans.times))
    return f"Isolated nodes and loops, looked for at {times}" if config.scans.enabled else "Turned off"


def in_words(watch: Watch) -> str:
    return _promise(watch) if isinstance(watch, BaselineSettings) else _condition(dict(watch))


def selection_of(watch: Watch) -> str:
    keys = (*SELECTOR_KEYS, "baselines", "exclude")
    parts = [f"{key}: {_some(patterns)}" for key in keys if (patterns := getattr(watch, key, None))] or ["every node"]
    if watch.instance_types != ("periodic",):
        parts.append(f"{' and '.join(watch.instance_types)} instances")
    if set(watch.days) != set(WEEKDAYS):
        parts.append(f"on {', '.join(watch.days)}")
    return "; ".join(parts)


def _some(names: tuple[str, ...]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")


def _promise(baseline: BaselineSettings) -> str:
    margin = f", with a margin of {format_duration(baseline.margin)}" if baseline.margin else ""
    due = _due(dict(baseline)) if baseline.committed is None else f"by {format_clock(baseline.committed)}"
    return f"Must be done {due}{margin}"


def _due(settings: dict[str, Any]) -> str:
    if settings.get("within"):
        return f"within {format_duration(settings['within'])} of its scheduled time"
    if cycles := settings.get("cycles"):
        return "by " + _some(tuple(f"{format_clock(clock)} (run {number})" for number, clock in cycles.items()))
    return "by its next scheduled time"


def _condition(given: dict[str, Any]) -> str:
    groups = given.get("resource_groups", ("*",))
    words = {
        "keywords": f" with {' or '.join(f'“{word}”' for word in given['keywords'])}" if given.get("keywords") else "",
        "after": format_duration(given.get("after", 0)),
        "by": format_clock(given.get("by", 0)),
        "due": _due(given),
        "moves": {"up": "rises", "down": "falls"}.get(given.get("direction", ""), "changes"),
        "groups": "any resource group" if groups == ("*",) else _some(groups),
        "lasting": f" for {format_duration(given['duration'])}" if given.get("duration") else "",
    }
    return _CONDITIONS.get(given["trigger"], "{trigger}").format_map(given | words)
