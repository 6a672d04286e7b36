"""The engine: a function of its state, the changes and `now`. `run`, `replay` and the tests all drive this one."""

from collections.abc import Iterable, Sequence
from math import inf

from msgspec.structs import replace

from monitor.automation import Automations, notice_of
from monitor.config import Config
from monitor.coverage import problems
from monitor.outcome import Announce, AutomationDone, Command, Outcome, Saved
from notifiers.alerts import Acknowledge, EndSilence, Silence
from notifiers.policy.compose import Composer
from notifiers.policy.ledger import Ledger
from notifiers.policy.router import Router
from notifiers.policy.silences import Silences
from rules import health
from rules.arrays import slices
from rules.baseline.aside import Background
from rules.baseline.board import Baselines
from rules.columns import Records
from rules.diagnosis import Diagnosis, Watcher, diagnose
from rules.findings import AlertKey, Facts, Finding, Onsets, instance_scope
from rules.graph import CONFIG, GraphDelta
from rules.health import Health
from rules.memory import Memory
from rules.model import HOUR, Changes, InstanceKey
from rules.planner import Planner
from rules.rulebook import Rulebook
from rules.scans import Scanner
from rules.selectors import matches
from rules.snapshot import Snapshot
from rules.triggers.base import InstanceRule
from rules.window import forgettable

# History passes through the snapshot; past this many rows, what is old is forgotten without waiting for the hour.
_CROWD = 20_000
_RESTORED_AT_ONCE = 50_000  # more would hold up other threads


class Engine:
    def __init__(
        self,
        config: Config,
        saved: Saved | None = None,
        background: Background | None = None,
        *,
        rehearsal: bool = False,
    ) -> None:
        """In a `rehearsal` nobody carries automations out, so each is told as soon as it is decided."""
        saved = saved or Saved()
        self.config, self._rehearsal = config, rehearsal
        self.memory = memory = Memory(saved.memory)
        self.snapshot = snapshot = Snapshot(config.timezone)
        snapshot.restore_graph(saved.graphs, saved.samples)
        self.health = Health(snapshot, memory)
        self.baselines = Baselines(snapshot, memory, background)
        self.rulebook = Rulebook(snapshot, memory, self._baseline_nodes)
        self.planner = Planner(snapshot, memory, self.rulebook, self.baselines)
        self.scanner = Scanner(snapshot, memory)
        self.ledger = Ledger(memory, saved.alerts, snapshot.has)
        self.silences = Silences(snapshot, memory)
        self.router = Router(snapshot, self.scanner.flaws, memory, self.ledger, self.silences)
        self._composer = Composer(snapshot, self.scanner.flaws, self.router, self._endangered)
        self._automations = Automations(
            snapshot,
            memory,
            self.ledger,
            self.silences,
            self.rulebook.census,
            self.baselines.priority,
            lambda row: bool(self.baselines.covering(row)),
        )
        self._next_config: Config | None = config
        self._baselines_version = -1
        self._tidied_at: float | None = -inf
        self._reports_since_tidying = 0

    def restore(self, records: Records) -> None:
        for some in slices(records, _RESTORED_AT_ONCE):
            self.snapshot.restore(some)
        self._tidied_at = None

    def reconfigure(self, config: Config) -> None:
        self._next_config = config

    def tick(self, now: float, changes: Sequence[Changes] = (), commands: Sequence[Command] = ()) -> Outcome:
        outcome = Outcome(now)
        self.take(now, changes)
        # Before the findings, so that nobody acknowledges what they cannot have seen.
        for command in commands:
            self._obey(command, outcome)
        self.silences.refresh()
        self._end_alerts_of(self.snapshot.delta.removed)
        self._record(self.health.evaluate())
        self._record(self.rulebook.evaluate())
        self._record(self.baselines.evaluate())
        self._record(self.scanner.evaluate())

        # Until every source has been read once, nobody knows what the baselines cover.
        is_blind = self.config.baselines and not self.snapshot.has_read_every_source()
        automations = [each for each in self.config.automations if not (is_blind and each.spare_baselines)]
        outcome.runs = list(self._automations.due(automations, self.router.terms))
        self._record(notice_of(run, now) for run in outcome.runs if run.mode == "dry_run" or self._rehearsal)
        with self.router.route() as sends:
            outcome.messages = list(self._composer.messages(sends, self.config.name))

        self._fill(outcome)
        self.snapshot.finish()
        self._tidy()
        return outcome

    def take(self, now: float, changes: Sequence[Changes]) -> None:
        """The start of a tick: it brings the snapshot up to date, and judges nothing."""
        self.snapshot.begin(now)
        is_reconfigured = self._next_config is not None
        if self._next_config:
            self._configure(self._next_config)
        for each in changes:
            self.snapshot.apply(each)
        self._prepare()
        if is_reconfigured:
            self.rulebook.resume(
                (key.rule, alert.instance) for key, alert in self.ledger.open.items() if alert.instance
            )

    def diagnose(self, row: int) -> Diagnosis:
        instance, watchers = self.snapshot.key(row), []
        for rule in self.rulebook.watching(row):
            alert = self.ledger.open.get(AlertKey(rule.name, rule.trigger, instance.node, instance_scope(instance)))
            state = "ok" if alert is None else "firing" if alert.held in ("", "spent") else alert.held
            if isinstance(rule, InstanceRule):
                watchers.append(Watcher("rule", rule.name, state, rule.trigger, rule.deadline(self.snapshot, row)))
        for cycle in self.baselines.covering(row):
            watchers.append(Watcher("baseline", cycle.baseline.name, cycle.status, deadline=cycle.committed))
        return diagnose(self.snapshot, self.scanner.flaws, row, watchers)

    def scan(self) -> list[Finding]:
        return self.scanner.findings()

    def problems(self) -> list[str]:
        return problems(self)

    def _configure(self, config: Config) -> None:
        self.config, self._next_config = config, None
        snapshot, terms = self.snapshot, config.terms()
        snapshot.set_zone(config.timezone)
        snapshot.graph.put_edges(CONFIG, [each.edge for each in config.dependencies], snapshot.delta.graph, whole=True)
        self.health.configure([source.name for source in config.sources], config.poll_interval)
        self.baselines.configure(config.baselines)
        self.rulebook.configure(config.rules)
        self.planner.look_back = config.longest_deadline
        self.scanner.configure(config.scans)
        self.router.configure(terms, config.directory())
        since = self.memory.get("since", {})
        self.memory.put("since", {name: since.get(name, snapshot.now) for name in terms})
        for alert in list(self.ledger.open.values()):
            if not config.can_raise(alert.key.rule, alert.key.kind):
                self.ledger.end(alert, snapshot.now, "superseded")

    def _prepare(self) -> None:
        """Bring everything that follows from the graph and the clock up to date."""
        self.health.check()
        if self.snapshot.delta.graph:
            self.scanner.flaws.reset()
        self.baselines.rematch()
        baselines_changed = self.baselines.version != self._baselines_version
        self._baselines_version = self.baselines.version
        self.rulebook.rematch(baselines_changed=baselines_changed)
        self.planner.plan(baselines_changed=baselines_changed)
        self.snapshot.settle()

    def _record(self, findings: Iterable[Finding | Onsets]) -> None:
        self.ledger.apply(findings, self.snapshot.now, self._watched_since)

    def _watched_since(self, finding: Finding) -> float:
        """What was over before this is history."""
        since: float = min(self.snapshot.now, self.memory.get("since").get(finding.key.rule, inf))
        if finding.instance is None:
            return since
        return max(since, self.snapshot.source_of(self.snapshot.graph.ids[finding.instance.node]).since)

    def _end_alerts_of(self, removed: Sequence[InstanceKey]) -> None:
        if gone := set(removed):
            graph = self.snapshot.graph
            for alert in list(self.ledger.open.values()):
                if alert.instance and alert.instance in gone:
                    is_paused = graph.nodes[graph.ids[alert.instance.node]].paused  # which is no recovery
                    self.ledger.end(alert, self.snapshot.now, "superseded" if is_paused else "recovered")

    def _obey(self, command: Command, outcome: Outcome) -> None:
        now = self.snapshot.now
        match command:
            case Acknowledge():
                self.ledger.acknowledge(command, now)
            case Silence():
                self.silences.add(command)
                self._retime_queued(command, outcome)
            case EndSilence():
                if ended := self.silences.remove(command.id):
                    self._retime_queued(ended, outcome)
            case AutomationDone():
                # Its rule may have left the config meanwhile; what was terminated is still told.
                found = notice_of(command, now)
                if found.key.rule not in self.router.terms:
                    found.key = replace(found.key, rule=health.RULE)
                self.ledger.apply([found], now, lambda _: -inf)
            case Announce():
                key = AlertKey(health.RULE, command.kind, command.subject, str(now))
                self._record([Finding(key, now, now, facts=Facts(command.message))])

    def _retime_queued(self, silence: Silence, outcome: Outcome) -> None:
        self.router.reconsider()
        for alert in self.ledger.unclosed.values():
            if alert.told and self.silences.holds(silence, alert):
                outcome.silenced[alert.id] = self.silences.until(alert) or self.snapshot.now

    def _fill(self, outcome: Outcome) -> None:
        snapshot, delta = self.snapshot, self.snapshot.delta
        outcome.alerts, outcome.events = self.ledger.take_changes()
        outcome.memory = self.memory.take_changes()
        self._reports_since_tidying += len(delta.reported)
        if not self._rehearsal:
            outcome.instances = snapshot.records(delta.reported)
            outcome.removed, outcome.samples = delta.removed, delta.samples
            self._fill_graph(outcome, delta.graph)

    def _fill_graph(self, outcome: Outcome, changes: GraphDelta) -> None:
        graph = self.snapshot.graph
        for node in changes.nodes - changes.restored:
            if graph.exists[node]:
                outcome.nodes.append((graph.source[node], graph.nodes[node]))
            else:
                outcome.removed_nodes.append(graph.nodes[node].name)
        outcome.edges = {source: list(graph.edges[source]) for source in changes.sources - {CONFIG}}

    def _tidy(self) -> None:
        snapshot = self.snapshot
        if self._tidied_at is None:  # the first pages after a restart go first
            self._tidied_at = snapshot.now
        if abs(snapshot.now - self._tidied_at) < HOUR and self._reports_since_tidying < _CROWD:
            return
        self._tidied_at, self._reports_since_tidying = snapshot.now, 0
        alerts = self.ledger.unclosed.values()
        pinned = (snapshot.find(key) for alert in alerts for key in (alert.instance, *alert.waiting_for) if key)
        # What an unread source may still have to be judged on stays.
        judged_until = min(
            (source.read_at for source in snapshot.sources.values() if source.was_ever_read), default=inf
        )
        snapshot.forget(
            forgettable(snapshot, min(snapshot.now, max(judged_until, snapshot.now - 7 * 24 * HOUR)), pinned)
        )

    def _baseline_nodes(self, patterns: Sequence[str]) -> set[int]:
        names = (baseline.name for baseline in self.config.baselines if matches(baseline.name, patterns))
        return set[int]().union(*map(self.baselines.nodes_of, names))

    def _endangered(self, row: int) -> list[str]:
        return list(dict.fromkeys(cycle.baseline.name for cycle in self.baselines.covering(row)))
