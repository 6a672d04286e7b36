"""Playing a recording against a clock, which hides the future."""

from bisect import bisect_right
from math import inf

import numpy as np
from numpy.typing import NDArray

from monitor.recording.folder import Recording
from monitor.recording.tables import edges_at
from rules.arrays import distinct
from rules.model import Changes


class Tape:
    def __init__(self, recording: Recording, source_name: str, played: float = -inf) -> None:
        """What was known at `played` counts as told."""
        self._recording, self._source, self._played = recording, source_name, played
        self._names = sorted(set(recording.sources.values()))
        self._rewirings = sorted({edge.since for edge in recording.edges} | {edge.until for edge in recording.edges})
        self._sample_times = [sample.at for sample in recording.samples]
        # Every moment still to come at which a row has something new to say, and that row.
        self._moments = np.empty(0)
        self._rows = np.empty(0, np.intp)
        if played > -inf:
            self._wind_to(played)

    def advance(self, now: float) -> Changes:
        """What became known since the last call. The first call has all the past, and the whole graph."""
        recording, since = self._recording, self._played
        changes = Changes(source=self._source, read_at=now)
        if now <= since:
            return changes
        self._played = now
        if since == -inf or bisect_right(self._rewirings, since) != bisect_right(self._rewirings, now):
            changes.nodes, changes.edges, changes.whole_graph = recording.nodes, edges_at(recording.edges, now), True
        first, last = (bisect_right(self._sample_times, moment) for moment in (since, now))
        changes.samples = recording.samples[first:last]
        if since == -inf:
            rows = self._wind_to(now)
        else:
            first, last = np.searchsorted(self._moments, (since, now), side="right").tolist()
            rows = distinct(self._rows[first:last])
        if len(rows):
            changes.reports = recording.runs[rows].reports(now)
        return changes

    def advance_each(self, now: float) -> list[Changes]:
        """As `advance`, but under the names of the sources that an export came from, which selectors may use."""
        whole, of_node = self.advance(now), self._recording.sources
        if not of_node:
            return [whole]
        names = self._names
        each = {name: Changes(source=name, read_at=now, whole_graph=whole.whole_graph) for name in names}
        for node in whole.nodes:
            each[of_node.get(node.name, names[0])].nodes.append(node)
        for edge in whole.edges:
            each[of_node.get(edge.downstream, names[0])].edges.append(edge)
        for report in whole.reports:
            each[of_node.get(report.key.node, names[0])].reports.append(report)
        each[names[0]].samples = whole.samples
        return list(each.values())

    def _wind_to(self, now: float) -> NDArray[np.intp]:
        """Index what is still to come, and give the rows that are known already."""
        runs = self._recording.runs
        known = runs.known_at(self._recording.zone)
        moments = np.maximum(known, np.stack([known, runs.queued, runs.started, runs.outcome_known_at()]))
        columns, rows = np.nonzero(moments > now)
        ahead = moments[columns, rows]
        order = np.argsort(ahead)
        self._moments, self._rows = ahead[order], rows[order]
        return np.flatnonzero(known <= now)
