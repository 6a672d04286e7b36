"""What one channel gets at one moment."""

from typing import Literal

from msgspec import Struct

from notifiers.listing import Listing
from rules.findings import Facts

State = Literal["firing", "resolved", "notice"]


class MessageAlert(Struct, omit_defaults=True, gc=False):
    id: str
    rule: str
    kind: str
    subject: str
    send: int  # from 1; in a resolved message, how many were sent
    began_at: float
    scheduled_at: float | None = None
    ended_at: float | None = None
    owner: str = ""
    log_url: str = ""
    runbook: str = ""
    facts: Facts = Facts()


class Cause(Struct, omit_defaults=True, gc=False):
    """An instance that holds the message's instances and cycles back, or is one of them."""

    node: str
    reason: str  # as in a diagnosis
    scheduled_at: float
    blocks: int = 0  # how many of the message's instances and cycles, other than itself, wait for it
    owner: str = ""
    since: float | None = None  # when it failed, started or began to wait
    message: str = ""  # the failure's message, or why it waits in the scheduler's words
    log_url: str = ""
    resource_group: str = ""
    occupants: tuple[str, ...] = ()  # the first few that hold its resource group, longest first
    never_created: bool = False  # it is a plan whose time has come
    scheduler_down: bool = False


class Message(Struct, omit_defaults=True):
    id: str  # the same on every retry
    at: float
    channel: str
    state: State
    people: tuple[str, ...]  # to be mentioned
    alerts: Listing[MessageAlert]
    causes: Listing[Cause]  # the one that blocks most comes first
    fallback: tuple[str, ...] = ()  # the channels that also get it if this one does not take it
    undelivered_to: str = ""  # in such a copy: the channel that did not take it
    ack_url: str = ""
