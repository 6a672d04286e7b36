"""The instances around one: its direct neighbours, and theirs wherever the reader has asked for them."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import Struct

from monitor.views.ids import instance_id, key_of
from monitor.views.selection import URGENCY
from rules.model import InstanceKey
from rules.snapshot import Snapshot

Side = Literal["up", "down"]
_SHOWN = 8  # of one instance's neighbours on one side


class Vertex(Struct):
    id: str
    node: str
    scheduled_at: datetime
    status: str
    layer: int  # 0 is the instance itself, negative is upstream
    expandable: bool = False  # it has neighbours further out
    expanded: bool = False
    open_alerts: int = 0


class Crowd(Struct):
    """Neighbours of `of` that are too many to draw. Those that need a person are drawn first."""

    of: str
    side: Side
    layer: int
    counts: dict[str, int]  # by status


class Neighbourhood(Struct):
    vertices: list[Vertex]
    edges: list[tuple[str, str]]  # upstream, downstream
    crowds: list[Crowd]


def neighbourhood(
    snapshot: Snapshot, focus: int, expanded: Iterable[str], alerts: Counter[InstanceKey | None]
) -> Neighbourhood:
    rows, opened = snapshot.instances, {focus, *(snapshot.find(key_of(word)) for word in expanded)}

    def vertex(row: int, layer: int) -> Vertex:
        key = snapshot.key(row)
        return Vertex(
            instance_id(key),
            key.node,
            datetime.fromtimestamp(key.scheduled_at, snapshot.zone),
            str(snapshot.status(row)),
            layer,
            open_alerts=alerts[key],
        )

    vertices, edges, crowds = {focus: vertex(focus, 0)}, [], []
    ranks = URGENCY.tolist()
    sides: list[tuple[Side, int]] = [("up", -1), ("down", 1)]
    for side, step in sides:
        neighbours = snapshot.pairing.upstream if side == "up" else snapshot.pairing.downstream
        todo = [focus]
        for row in todo:
            own = vertices[row]
            if row not in opened:
                own.expandable = any(True for _ in neighbours(row))
                continue
            found = sorted(
                set(neighbours(row)), key=lambda other: (ranks[rows.status[other]], snapshot.node(other).name)
            )
            own.expandable = own.expanded = bool(found) and row != focus
            # A box that stands for one instance would take as much room as that instance.
            room = _SHOWN + 1 if len(found) == _SHOWN + 1 else _SHOWN
            hidden = Counter[str]()
            for place, other in enumerate(found):
                if other not in vertices:
                    if place >= room and other not in opened:
                        hidden[str(snapshot.status(other))] += 1
                        continue
                    vertices[other] = vertex(other, own.layer + step)
                    todo.append(other)
                edges.append((own.id, vertices[other].id) if side == "down" else (vertices[other].id, own.id))
            if hidden:
                crowds.append(Crowd(own.id, side, own.layer + step, dict(hidden)))
    return Neighbourhood(list(vertices.values()), list(dict.fromkeys(edges)), crowds)
