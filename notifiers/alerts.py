"""Alerts, what people do about them, and the record of both."""

from typing import Literal

from msgspec import Struct

from rules.findings import AlertKey, Facts
from rules.model import NO_ROW, InstanceKey

Hold = Literal["", "acknowledged", "silenced", "quiet_hours", "repeat", "consequence", "rerunning", "grouped", "spent"]


class Alert(Struct, array_like=True, omit_defaults=True, gc=False):
    """Stored whole whenever it changes, and by position: a new field goes last."""

    id: str
    key: AlertKey
    began_at: float  # when the fault began
    opened_at: float  # when it was noticed
    faulted_at: float  # the latest failure, where it spans several
    instance: InstanceKey | None = None
    waiting_for: tuple[InstanceKey, ...] = ()
    owner: str = ""
    facts: Facts = Facts()
    expires_at: float | None = None
    rerunning: bool = False
    failed_again: bool = False  # the router has yet to look at another failure
    sends: int = 0
    sent_at: float | None = None
    told: tuple[tuple[str, str], ...] = ()  # each channel that got a firing message, and for whom ("": for itself)
    held: Hold = ""  # why the send that is due has not gone
    acknowledged_at: float | None = None
    acknowledged_by: str = ""
    ended_at: float | None = None
    ending: Literal["", "recovered", "expired", "superseded"] = ""
    closed: bool = False  # it has ended, and nothing is left to send
    row: int = NO_ROW  # its instance's, only while a tick routes it


class AlertEvent(Struct, array_like=True, gc=False):
    """A line of an alert's timeline. What was sent is not here: the messages themselves are that record."""

    alert_id: str
    at: float
    what: Literal["held", "acknowledged", "recurred"]
    detail: str = ""  # why it was held, or who acknowledged it


class Silence(Struct, frozen=True, omit_defaults=True):
    """Holds the alerts that match all that it names, from when it is made."""

    id: str
    until: float
    rules: tuple[str, ...] = ()  # names or patterns
    selector: dict[str, tuple[str, ...]] = {}  # a Selector's keys
    alert_ids: tuple[str, ...] = ()
    reason: str = ""
    by: str = ""


class EndSilence(Struct, frozen=True):
    id: str


class Acknowledge(Struct, frozen=True):
    """Takes these alerts, and the open alerts of these rules."""

    alert_ids: tuple[str, ...] = ()
    rules: tuple[str, ...] = ()
    by: str = ""


Handling = Silence | EndSilence | Acknowledge
