"""The snapshot as a scene: what the cycles cover, and whatever competes with that for slots."""

from itertools import chain
from math import inf
from typing import NamedTuple

import numpy as np

from rules.arrays import Flags, Ints, Table, distinct, look_up, pick
from rules.baseline.cover import Cover
from rules.baseline.cycles import Cycle
from rules.baseline.history import latest_attempts
from rules.baseline.layout import Layout
from rules.baseline.links import Links
from rules.baseline.moment import (
    FAILED,
    FROZEN,
    PENDING,
    RETRYING,
    RUNNING,
    SUCCEEDED,
    States,
    maybe_unfinished,
    states_at,
)
from rules.baseline.profile import Profile
from rules.baseline.scenarios import Scene
from rules.model import DAY, DONE, HOUR
from rules.snapshot import Snapshot

MOST_RIVALS = 150_000
_ABANDONED_AFTER = 2 * HOUR  # a failure that no baseline waits for, and that nobody has rerun


class Cast(NamedTuple):
    """Who takes part in a scene."""

    until: float  # what happened after this is left out
    cycles: list[Cycle]
    members: list[Ints]  # by cycle: its own unfinished rows
    covered: Ints  # with their unfinished ancestors
    rivals: Ints
    slots: Ints  # of the pools that a covered instance uses


class Stage:
    def __init__(self, snapshot: Snapshot, cover: Cover) -> None:
        self._snapshot, self._cover = snapshot, cover
        self.links = Links(snapshot, cover)

    def cast(self, cycles: list[Cycle], until: float, slots: Ints, layout: Layout) -> Cast:
        own = np.fromiter(chain.from_iterable(cycle.rows for cycle in cycles), np.int64)
        owner = np.repeat(np.arange(len(cycles)), [len(cycle.rows) for cycle in cycles])
        is_unfinished = states_at(self._snapshot.instances, own, until).status < DONE
        own, (playing, first) = own[is_unfinished], np.unique(owner[is_unfinished], return_index=True)
        cycles = [cycles[position] for position in playing.tolist()]
        covered = np.sort(self._cover.in_order())
        if until < inf:  # more was unfinished then
            covered = self._with_ancestors(np.append(own, covered), until, covered[:0])
        pools = layout.nodes["pool"][self._snapshot.instances.column("node")[covered]]
        slots = np.where(np.bincount(pools, minlength=len(slots)) > 0, slots, 0)
        rivals = self._rivals(slots, cycles, until, layout)
        return Cast(until, cycles, np.split(own, first[1:]), covered, rivals, slots)

    def scene(self, cast: Cast, profile: Profile, layout: Layout) -> tuple[Scene, Ints, States]:
        """The scene, and the row and the state of each of its instances, in order of row."""
        snapshot, now = self._snapshot, min(cast.until, self._snapshot.now)
        rows = self._with_ancestors(cast.rivals, cast.until, cast.covered)
        table, states = latest_attempts(snapshot, rows), states_at(snapshot.instances, rows, cast.until)
        status, since = states
        place = np.full(len(snapshot.instances.column("node")), -1, np.int32)
        place[rows] = np.arange(len(rows))
        parents, children, above, holds = self._edges(rows, cast.until)
        upstream, downstream = place[parents], place[children]
        # The cover has its rows upstream first, so a covered edge that goes against that closes a loop, and is cut.
        order = np.full(len(rows), np.nan)
        order[place[self._cover.in_order()]] = np.arange(len(self._cover.rows))
        holds &= ~(order[upstream] >= order[downstream])

        ready, done = table["scheduled"].copy(), above.status >= DONE
        np.fmax.at(ready, downstream[done], above.since[done])
        nodes = pick(layout.nodes, table["node"])
        is_held = np.bincount(downstream[holds], minlength=len(rows)) > 0
        running = (status == RUNNING) & ~(nodes["sensor"] & is_held)
        started = np.where(nodes["sensor"], np.fmax(since, np.minimum(ready, now)), since)
        table["started"] = np.where(running, np.where(np.isnan(started), now, started), np.nan)

        stuck, retrying = (status == FAILED) | (status == FROZEN), status == RETRYING
        rerun = (status == PENDING) & ~np.isnan(since)
        ready = np.fmax(ready, np.where(retrying, since + profile.retry_gap, np.where(rerun, since, np.nan)))
        ready[stuck] = np.maximum(ready[stuck], now)
        abandoned = stuck & ~(since > now - _ABANDONED_AFTER)
        abandoned[place[cast.covered]] = False
        ready[abandoned] = np.inf

        # What runs now shows that a pool has at least that many slots.
        busy = np.bincount(nodes["pool"][running & ~nodes["sensor"]], minlength=len(cast.slots))
        sizes = np.array([len(members) for members in cast.members])
        scene = Scene(
            now=now,
            table=table,
            ready=ready,
            again=stuck | retrying | rerun,
            upstream=upstream[holds],
            downstream=downstream[holds],
            finished=self._finished(table, cast.until, profile, layout),
            slots=np.where(cast.slots > 0, np.maximum(cast.slots, busy), 0),
            members=place[np.concatenate(cast.members)],
            first_member=np.cumsum(sizes) - sizes,
        )
        return scene, rows, states

    def has_revised(self, rows: Ints, states: States, until: float) -> bool:
        """Whether this tick brought news that would change a scene of that earlier moment."""
        delta, instances = self._snapshot.delta, self._snapshot.instances
        if delta.unsettled or delta.adopted or delta.unfinished or (delta.repaired and not delta.reshaped):
            return True
        changed = np.fromiter(delta.changed, np.int64, len(delta.changed))
        (status, since), at = states_at(instances, changed, until), look_up(rows, changed)
        is_same = (status == states.status[at]) & (np.nan_to_num(since) == np.nan_to_num(states.since[at]))
        is_bystander = (status < DONE) & (instances.column("scheduled")[changed] > until - DAY)
        return not np.where(at >= 0, is_same, is_bystander).all()

    def slots(self, profile: Profile, layout: Layout) -> Ints:
        """Each pool's limit; 0 for none."""
        slots = np.zeros(len(layout.pools), np.int64)
        slots[: len(profile.slots)] = profile.slots
        for name, sample in self._snapshot.usage.items():
            # A capacity may count cores or memory, of which one instance takes many, so it only lowers a known limit.
            if (pool := layout.pools.get(name)) is not None and 1 <= sample.capacity < (slots[pool] or MOST_RIVALS):
                slots[pool] = sample.capacity
        return slots

    def _edges(self, rows: Ints, until: float) -> tuple[Ints, Ints, States, Flags]:
        """Both ends of the edges into these rows, the upstream's state, and whether it holds the downstream back."""
        instances = self._snapshot.instances
        parents, children = self.links.into(rows)
        above = states_at(instances, parents, until)
        holds = above.status < DONE
        failed = np.flatnonzero(above.status == FAILED)
        holds[failed] = [not self._snapshot.node(child).runs_after_failure for child in children[failed].tolist()]
        return parents, children, above, holds

    def _with_ancestors(self, rows: Ints, until: float, whole: Ints) -> Ints:
        """These rows and all that hold them, together with `whole`, which has its ancestors already."""
        found = np.zeros(len(self._snapshot.instances.column("node")), np.bool_)
        found[whole] = True
        rows = distinct(rows[~found[rows]])
        found[rows] = True
        while len(rows):
            parents, _, _, holds = self._edges(rows, until)
            rows = distinct(parents[holds & ~found[parents]])
            found[rows] = True
        return np.flatnonzero(found)

    def _rivals(self, slots: Ints, cycles: list[Cycle], until: float, layout: Layout) -> Ints:
        if not slots.any():
            return np.empty(0, np.int64)
        instances, now = self._snapshot.instances, min(until, self._snapshot.now)
        rows: Ints = np.flatnonzero(maybe_unfinished(instances, until))
        rows = rows[slots[layout.nodes["pool"][instances.column("node")[rows]]] > 0]
        status = states_at(instances, rows, until).status
        scheduled, changed = instances.column("scheduled")[rows], instances.column("changed")[rows]
        horizon = max(now, *(cycle.committed for cycle in cycles)) + 2 * HOUR
        alive = (scheduled > now - DAY) | (changed > now - DAY) | (status == RUNNING)
        competes = (status < DONE) & alive & (scheduled < horizon)
        if competes.sum() > MOST_RIVALS:
            competes &= scheduled < np.partition(scheduled[competes], MOST_RIVALS)[MOST_RIVALS]
        return np.compress(competes, rows)

    def _finished(self, table: Table, until: float, profile: Profile, layout: Layout) -> Table:
        """What has succeeded lately in the teams of these instances."""
        column, team = self._snapshot.instances.column, layout.nodes["team"]
        is_recent = (column("ended") >= profile.before) | (column("day") >= table["day"].min())
        rows = np.flatnonzero((column("status") == SUCCEEDED) & is_recent)
        tells = (np.bincount(team[table["node"]], minlength=len(layout.teams)) > 0)[team] & ~layout.nodes["sensor"]
        rows = rows[tells[column("node")[rows]]]
        ended = column("ended")[rows]
        return latest_attempts(self._snapshot, rows[(column("started")[rows] <= ended) & (ended <= until)])
