"""Merging a source's reports into the instances."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from operator import ne
from zoneinfo import ZoneInfo

import numpy as np

from rules.attempts import merge_attempt
from rules.columns import Keys, Mask, Reports, Rows, Small, Times, is_given, joined, split, truths
from rules.delta import Delta
from rules.instances import Instances
from rules.model import DONE, FAILED, NO_ROW, PENDING, RUNNING, WATCH_WINDOW, InstanceKey, Report
from rules.table import days_of

MESSAGE_LIMIT = 8000
_LAST_TIME = float(2**37)  # past the year 6000
_PENDING, _RUNNING, _FAILED = PENDING.value, RUNNING.value, FAILED.value  # NumPy is slow to read an enum

Refuse = Callable[[str, Exception], None]
"""Is told the node of a report that makes no sense, and why."""


def in_columns(reports: Sequence[Report], refuse: Refuse) -> Iterator[Reports]:
    try:
        if reports:
            yield Reports.of(reports)
    except Exception as error:  # halving finds the one whose values no column can hold
        if half := len(reports) // 2:
            yield from in_columns(reports[:half], refuse)
            yield from in_columns(reports[half:], refuse)
        else:
            refuse(reports[0].key.node, error)


def sound(reports: Reports, refuse: Refuse) -> Reports:
    keys, attempts = reports.keys, reports.attempts
    moments = np.array([attempts.queued, attempts.started, attempts.ended, keys.scheduled])
    is_wrong = ((moments < 0) | (moments >= _LAST_TIME)).any(0) | np.isnan(keys.scheduled) | (keys.part < 0)
    for name in keys.node[is_wrong].tolist():
        refuse(name, ValueError("its times or its part are impossible"))
    # The end of a log says why it failed, so a long message loses its start.
    has_message = attempts.message.astype(bool)
    attempts.message[has_message] = [message[-MESSAGE_LIMIT:] for message in attempts.message[has_message].tolist()]
    return reports.where(~is_wrong)


class Intake:
    """Good for one tick."""

    def __init__(self, instances: Instances, delta: Delta, now: float, zone: ZoneInfo) -> None:
        self._rows, self._delta, self._now, self._zone = instances, delta, now, zone

    def merge(self, nodes: Rows, reports: Reports) -> None:
        """As if one after another: an instance's second report goes in a second round, and so on."""
        rounds = [(nodes[places], reports[places]) for places in _rounds(nodes, reports.keys)]
        for each in rounds or [(nodes, reports)]:
            self._merge(*each)

    def _merge(self, nodes: Rows, told: Reports) -> None:
        """Each report is of another instance."""
        column = self._rows.column
        rows, is_new = self._rows_for(nodes, told.keys)
        is_dated = is_new | self._merge_attempts(rows, told)
        before = np.where(column("derived")[rows], _PENDING, column("status")[rows])
        status = np.where(told.status, told.status, self._status_of_latest_attempt(rows))
        has_upstream = is_given(told.upstream)
        # A report that only says "it exists" has nothing to add to what is known.
        says_more = is_new | told.has_attempt | (told.status > 0) | has_upstream
        has_moved = says_more & (status != before)

        has_changed = is_dated | has_moved
        self._touch(rows[has_changed], np.where(is_dated, self._recorded_at(rows), self._now)[has_changed])
        self._set_status(rows[has_moved], before[has_moved], status[has_moved])
        noted = self._rows.note
        has_note = told.note.astype(bool) | (truths(map(noted.get, rows.tolist())) if noted else False)
        for place in np.flatnonzero(says_more & (has_note | has_upstream)).tolist():
            has_changed[place] |= self._annotate(int(rows[place]), told.note[place], told.upstream[place])
        changed = rows[has_changed].tolist()
        self._delta.reported.update(changed)
        self._delta.changed.update(changed)

    def _rows_for(self, nodes: Rows, keys: Keys) -> tuple[Rows, Mask]:
        """Each instance's row, and whether this is the source's first word of it."""
        rows, is_new = np.full(len(keys), NO_ROW), np.ones(len(keys), bool)
        may_exist = keys.scheduled <= self._rows.last_scheduled(nodes)
        if np.count_nonzero(may_exist):
            columns = nodes, keys.scheduled, keys.run, keys.type, keys.part
            rows[may_exist], is_new[may_exist] = zip(
                *map(self._claim, *(column[may_exist].tolist() for column in columns), strict=True), strict=True
            )
        if np.count_nonzero(is_missing := rows == NO_ROW):
            nodes, keys = nodes[is_missing], keys.where(is_missing)
            days = days_of(keys.scheduled, self._zone)
            rows[is_missing] = self._rows.add(nodes, keys.scheduled, days, keys)
            self._delta.reshape(nodes, days)
        return rows, is_new

    def _claim(self, node: int, scheduled: float, run: str, instance_type: int, part: int) -> tuple[int, bool]:
        """The instance's own row, else the plan whose place it takes, else none."""
        rows, plan = self._rows, NO_ROW
        for row in rows.at(node, scheduled):
            if rows.type[row] != instance_type:
                continue
            if rows.planned[row]:
                plan = row
            elif rows.run[row] == run and rows.part[row] == part:
                return row, False
        if plan != NO_ROW:
            rows.planned[plan], rows.run[plan], rows.part[plan] = False, sys.intern(run), part
            if run:
                self._delta.adopted.append(plan)
        return plan, True

    def _merge_attempts(self, rows: Rows, told: Reports) -> Mask:
        """Whose attempts have changed."""
        is_later = told.has_attempt & (self._rows.column("tries")[rows] > 0)
        has_changed = told.has_attempt & ~is_later
        if len(first := rows[has_changed]):
            self._rows.set_attempts(first, 1, told.attempts.where(has_changed))
        if len(later := rows[is_later]):
            known = joined(*self._rows.attempts_of(later))
            merged = list(map(merge_attempt, known, told.attempts.where(is_later).each(), strict=True))
            has_changed[is_later] = differs = truths(map(ne, merged, known, strict=True))
            self._rows.set_attempts(later[differs], *split(list(compress(merged, differs.tolist()))))
        return has_changed

    def _status_of_latest_attempt(self, rows: Rows) -> Small:
        outcome, started = self._rows.column("outcome")[rows], self._rows.column("started")[rows]
        return np.where(outcome, outcome, np.where(np.isnan(started), _PENDING, _RUNNING))

    def _recorded_at(self, rows: Rows) -> Times:
        """By the latest attempt's own times, so that imported history stays old."""
        moments: Times = self._rows.column("scheduled")[rows]
        for name in ("queued", "started", "ended"):
            times = self._rows.column(name)[rows]
            moments = np.where(times > 0, times, moments)
        return moments

    def _touch(self, rows: Rows, moments: Times) -> None:
        changed, watched_until = self._rows.column("changed"), self._rows.column("watched_until")
        changed[rows] = latest = np.fmax(changed[rows], np.minimum(moments, self._now))
        watched_until[rows] = np.maximum(watched_until[rows], latest + WATCH_WINDOW)

    def _set_status(self, rows: Rows, before: Small, status: Small) -> None:
        column = self._rows.column
        column("status")[rows], column("derived")[rows] = status, status == _PENDING
        column("waits_on")[rows] = NO_ROW
        is_done, was_done = status >= DONE, before >= DONE
        self._delta.finished += rows[is_done | (status == _FAILED)].tolist()
        self._delta.unfinished += rows[(was_done | (before == _FAILED)) & ~is_done].tolist()
        for row in rows[was_done & ~is_done].tolist():
            self._rows.undone[row] = self._rows.changed[row]

    def _annotate(self, row: int, note: str, upstream: tuple[InstanceKey, ...] | None) -> bool:
        """Whether its note or its stated upstream changed."""
        rows = self._rows
        has_changed = note != rows.note.pop(row, "")
        if note:
            rows.note[row] = note
        if upstream is not None and upstream != rows.stated_upstream.get(row):
            rows.stated_upstream[row] = upstream
            self._delta.repaired.add(rows.node[row])
            return True
        return has_changed


def _rounds(nodes: Rows, keys: Keys) -> list[Rows]:
    """The places of each round's reports. None are given where one round takes them all."""
    if len(set(nodes.tolist())) == len(nodes):
        return []
    seen: dict[tuple[object, ...], int] = {}
    rounds = defaultdict[int, list[int]](list)
    columns = nodes, keys.scheduled, keys.run, keys.type, keys.part
    for place, instance in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
        seen[instance] = turn = seen.get(instance, 0) + 1
        rounds[turn].append(place)
    return list(map(np.array, rounds.values())) if len(rounds) > 1 else []
