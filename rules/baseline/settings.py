"""One entry of `[[baselines]]`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from rules.settings import Cycles, Deadline, Duration, PositiveDuration, Watch
from rules.words import format_duration

DEFAULT_CONFIDENCE = 0.9


class BaselineSettings(Watch):
    """Nodes that must be done by a committed time. Give one of `committed`, `within` and `cycles`."""

    committed: Deadline | None = None
    """One cycle a day, due at this time."""
    within: PositiveDuration | None = None
    """One cycle for each run or scheduled time, due this long after it."""
    cycles: Cycles | None = None
    """The day's nth instances, each due at its own time."""
    margin: Duration = 0
    """The alert time is the committed time less this."""
    priority: Annotated[int, Field(ge=1, le=8, strict=True)] = 1
    """Ancestors inherit the highest priority of the baselines below them."""
    confidence: Annotated[float, Field(gt=0, le=1)] = DEFAULT_CONFIDENCE
    """The chance of finishing after the alert time at which a cycle is `at_risk`."""
    events: bool = True
    """Whether to alert on failed, frozen and slow instances that a cycle waits for."""

    @model_validator(mode="after")
    def _check_deadline(self) -> Self:
        given = [name for name in ("committed", "within", "cycles") if getattr(self, name) is not None]
        if not given:
            raise ValueError('give it a deadline: committed = "08:00", within = "45m" or cycles = { 1 = "01:30" }')
        if len(given) > 1:
            raise ValueError(f"give only one of {' and '.join(given)}")
        if self.within is not None and self.margin >= self.within:
            raise ValueError(
                f"margin ({format_duration(self.margin)}) must be shorter than within "
                f"({format_duration(self.within)}), or every cycle is at risk from its start"
            )
        return self

    @property
    def deadlines(self) -> dict[int, int]:
        """The clock time of each of a day's cycles, by its number; 0 is the one cycle of `committed`."""
        return {0: self.committed} if self.committed is not None else self.cycles or {}
