"""Keeps what has been learned from history up to date: the profile, and then the correction."""

import logging
from collections.abc import Iterable
from concurrent.futures import Future
from functools import partial
from math import inf
from typing import NamedTuple

import msgspec
import numpy as np

from rules.arrays import Ints, Table
from rules.baseline.aside import Background, at_once, in_thread
from rules.baseline.backtest import Lessons, latest_learning, train
from rules.baseline.correction import Correction
from rules.baseline.cycles import Baseline, Cycle
from rules.baseline.history import Edition, History, learning_time
from rules.baseline.landings import Landings, Promise, find_landings
from rules.baseline.layout import Layout, edges_of
from rules.baseline.past import Past, read_past
from rules.baseline.profile import Profile, build_profile
from rules.baseline.slots import INLINE, Compiler
from rules.calendar import last_known_day
from rules.graph import GraphDelta
from rules.memory import Memory
from rules.snapshot import Snapshot

log = logging.getLogger(__name__)
_SAVED = "baseline/correction"
_ATTEMPTS_PER_SECOND_OF_REST = 5000  # late news of the past is studied at once while history is small
LONG_HISTORY = 250_000  # attempts; a daemon goes on ticking while it studies more


class Study(NamedTuple):
    attempts: Table
    past: Past
    profile: Profile


def _study(edition: Edition, layout: Layout, edges: tuple[Ints, Ints], before: float) -> Study:
    past = read_past(edition.attempts(), layout, edges, before)
    return Study(edition.attempts(), past, build_profile(past, layout, before))


class Learner:
    def __init__(self, snapshot: Snapshot, memory: Memory, history: History, background: Background | None) -> None:
        self._snapshot, self._memory, self._history, self._background = snapshot, memory, history, background
        self.compiler = INLINE if background is None else Compiler(background)
        self._layout, self._changed_nodes = Layout(), set[int]()
        self._edges: tuple[Ints, Ints] | None = None
        self._promises: dict[str, Promise] = {}
        self._needed: Ints = np.empty(0, np.int64)
        self._day, self._rests_until = 0, -inf
        self._outdated = self._untrained = True
        self._restudied = self.knows_past = False
        self._studying: Future[Study] | None = None
        self._attempts, past, self.profile = _study(Edition(), self._layout, (self._needed, self._needed), 0)  # blank
        self._instances, self._first = past.last, self.profile  # as of the day's learning time
        # These save training that runs inline from working them out again.
        self._pasts: dict[int, Past] = {}
        self._profiles: dict[int, Profile] = {}
        self._landings: dict[str, Landings] = {}
        self._usual: dict[tuple[str, int], float] = {}
        self._tried: dict[int, Table] = {}
        self._training: Future[tuple[Correction, dict[int, Table]]] | None = None
        try:
            self.correction = msgspec.convert(memory.get(_SAVED, {}), Correction)
        except msgspec.ValidationError:  # saved by another version
            self.correction = Correction()

    @property
    def layout(self) -> Layout:
        graph = self._snapshot.graph
        if self._changed_nodes or len(self._layout.nodes) < len(graph.nodes):
            self._layout = self._snapshot.aside(partial(self._layout.updated, graph, self._changed_nodes))
            self._changed_nodes = set()
        return self._layout

    @property
    def edges(self) -> tuple[Ints, Ints]:
        self._edges = self._edges or self._snapshot.aside(partial(edges_of, self._snapshot.graph))
        return self._edges

    @property
    def has_news(self) -> bool:
        return any(job is not None and job.done() for job in (self._studying, self._training))

    def note_graph(self, delta: GraphDelta) -> None:
        self._changed_nodes |= delta.nodes
        self._edges, self._outdated = None, True

    def note_baselines(self, baselines: Iterable[Baseline], needed: set[int]) -> None:
        zone, self._needed = self._snapshot.zone, np.array(sorted(needed), np.int64)
        self._promises = {
            each.settings.name: Promise(each.settings, np.array(sorted(each.own), np.int64), zone) for each in baselines
        }
        self._tried, self._landings, self._usual, self._untrained = {}, {}, {}, True

    def usual_finish(self, cycle: Cycle) -> float:
        name = cycle.baseline.name
        if (name, cycle.number) not in self._usual:
            if name not in self._landings:
                self._landings[name] = find_landings(self._instances, self._promises[name])
            self._usual[name, cycle.number] = self._landings[name].usual_slack(cycle.number, inf)
        return cycle.committed - self._usual[name, cycle.number]

    def refresh(self) -> bool:
        """Learn what there is to learn. True if forecasts may now come out differently."""
        self._update_profile()
        changed, self._restudied = self._restudied, False
        if self._untrained and not (self._training or self._studying or self._outdated):
            self._train()
        if self._training is not None and self._training.done():
            training, self._training = self._training, None
            try:
                self._adopt(*training.result())
            except Exception:
                log.exception("The forecast could not be trained; it goes on with what it had learned")
            changed = True
        return changed

    def _update_profile(self) -> None:
        snapshot, history = self._snapshot, self._history
        day = last_known_day(snapshot.now, snapshot.zone)
        if history.oldest_news < learning_time(self._day or day, snapshot.zone):
            first = last_known_day(history.oldest_news, snapshot.zone)
            self._tried = {past: examples for past, examples in self._tried.items() if past < first}
            self._outdated = self._untrained = True
        is_late_news = self._first.before <= history.oldest_news < self.profile.before
        history.oldest_news = inf
        if not self._studying and (day != self._day or (self._outdated and snapshot.now >= self._rests_until)):
            self._begin_study(day)
        if self._studying and self._studying.done():
            self._end_study(self._studying)
        before = latest_learning(snapshot.now, self._first)
        if not self._studying and (before != self.profile.before or is_late_news):
            is_first, self._restudied = before == self._first.before, True
            self.profile = (
                self._first if is_first else _study(history.edition(), self.layout, self.edges, before).profile
            )

    def _begin_study(self, day: int) -> None:
        edition, before = self._history.edition(), learning_time(day, self._snapshot.zone)
        run = in_thread if self._background and edition.size > LONG_HISTORY else at_once
        self._studying = run(partial(_study, edition, self.layout, self.edges, before))
        is_reusable = self._background is None and not self._outdated
        self._pasts, self._profiles = {}, {self._day: self._first} if is_reusable else {}
        self._untrained |= day != self._day
        self._day, self._outdated = day, False

    def _end_study(self, studying: Future[Study]) -> None:
        self._studying, was_outdated, self._outdated = None, self._outdated, True  # so it stays, if the study failed
        self._attempts, past, self.profile = studying.result()
        self._first, self._instances, self._outdated = self.profile, past.last, was_outdated
        if np.bincount(self._attempts["node"]).max(initial=0) >= self._history.depth:
            # Earlier days were tried on attempts that have since been dropped, and that a restart would not bring back.
            self._tried, self._profiles = {}, {}
        if self._background is None:
            self._pasts = {self._day: past}
        self._landings, self._usual, self._restudied, self.knows_past = {}, {}, True, True
        self._rests_until = self._snapshot.now + len(self._attempts) // _ATTEMPTS_PER_SECOND_OF_REST

    def _train(self) -> None:
        promises, zone, self._untrained = list(self._promises.values()), self._snapshot.zone, False
        lessons = Lessons(
            self._attempts, self.layout, self.edges, promises, self._needed, zone, self._day, dict(self._tried)
        )
        self._training = (self._background or at_once)(partial(train, lessons, self._pasts, self._profiles))
        self._pasts, self._profiles = {}, {}

    def _adopt(self, correction: Correction, tried: dict[int, Table]) -> None:
        self.correction = correction
        if not self._untrained:  # else history or the baselines changed meanwhile
            self._tried = tried
        self._memory.put(_SAVED, msgspec.json.decode(msgspec.json.encode(correction)))
