"""Which instance a job means when it says only when it began."""

from zoneinfo import ZoneInfo

from monitor.sources.slots import last_time
from rules.model import Node

CLOCK_SKEW = 30  # the job's clock may be this far behind the one that started it


def slot_of(node: Node | None, began: float, zone: ZoneInfo) -> float:
    """The latest time of its schedule, so that it takes the plan's place; without one, its start."""
    return (last_time(node.schedule, began + CLOCK_SKEW, zone) if node and node.schedule else None) or began
