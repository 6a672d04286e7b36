"""A diagnosis and a scan, as the API and the commands give them."""

from datetime import datetime
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import asdict

from monitor.errors import UserError
from rules.blockers import Reason
from rules.diagnosis import Standing, Step, instance_to_diagnose
from rules.words import nearest

if TYPE_CHECKING:
    from monitor.engine import Engine


class StandingView(Struct, kw_only=True):
    node: str
    scheduled_at: datetime
    run: str
    instance_type: str
    part: int
    status: str
    reason: Reason
    owner: str
    since: datetime | None
    message: str
    log_url: str
    resource_group: str
    never_created: bool
    scheduler_down: bool
    names: tuple[str, ...]


class WatcherView(Struct):
    type: Literal["rule", "baseline"]
    name: str
    state: str
    trigger: str
    deadline: datetime | None


class DiagnosisView(StandingView, kw_only=True, tag_field="type", tag="diagnosis"):
    at: datetime
    stale: bool  # the source is down
    steps: list[Step]
    blockers: list[StandingView]
    occupants: list[StandingView]
    watchers: list[WatcherView]


class FlawView(Struct, tag_field="type", tag="flaw"):
    kind: str
    subject: str
    owner: str
    names: tuple[str, ...]  # loop: one cycle, in order; isolated: the missing nodes
    strands: int | None


def diagnose_node(engine: Engine, name: str) -> DiagnosisView:
    graph = engine.snapshot.graph
    if (node := graph.find(name)) is None:
        alike = [other for other in graph.ids if name[:3] in other or name[-3:] in other][:5000]
        raise UserError(f'there is no node "{name}"{nearest(name, alike)}')
    if (row := instance_to_diagnose(engine.snapshot, node)) is None:
        why = "its workflow is paused" if graph.nodes[node].paused else "none is scheduled, and none has run lately"
        raise UserError(f'"{name}" has no instance today: {why}')
    return diagnose_row(engine, row)


def diagnose_row(engine: Engine, row: int) -> DiagnosisView:
    snapshot, found = engine.snapshot, engine.diagnose(row)

    def time(moment: float | None) -> datetime | None:
        return None if moment is None else datetime.fromtimestamp(moment, snapshot.zone)

    def view(it: Standing) -> StandingView:
        return StandingView(
            node=it.key.node,
            scheduled_at=datetime.fromtimestamp(it.key.scheduled_at, snapshot.zone),
            run=it.key.run,
            instance_type=str(it.key.type),
            part=it.key.part,
            status=str(it.status),
            reason=it.reason,
            owner=it.owner,
            since=time(it.since),
            message=it.message,
            log_url=it.log_url,
            resource_group=it.resource_group,
            never_created=it.never_created,
            scheduler_down=it.scheduler_down,
            names=it.names,
        )

    return DiagnosisView(
        **asdict(view(found.instance)),
        at=datetime.fromtimestamp(snapshot.now, snapshot.zone),
        stale=snapshot.source_of(snapshot.instances.node[row]).is_stale,
        steps=found.steps,
        blockers=[view(each) for each in found.blockers],
        occupants=[view(each) for each in found.occupants],
        watchers=[
            WatcherView(each.type, each.name, each.state, each.trigger, time(each.deadline)) for each in found.watchers
        ],
    )


def scan(engine: Engine) -> list[FlawView]:
    return [FlawView(f.key.kind, f.key.subject, f.owner, f.facts.names, f.facts.total) for f in engine.scan()]
