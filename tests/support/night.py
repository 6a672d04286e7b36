"""Drives the engine through a night on a fake clock, and shows what was sent as short lines."""

import re
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import msgspec

from monitor.config import parse_config
from monitor.engine import Engine
from monitor.outcome import Saved
from notifiers.alerts import Alert
from rules.columns import Records
from rules.model import Attempt, Changes, Edge, Instance, InstanceKey, InstanceType, Node, Report, Sample, Status

MONDAY = date(2027, 5, 10)
TEAM = """
channels.ops.kind = "log"
channels.ana.kind = "log"
channels.bo.kind = "log"
channels.cy.kind = "log"
people.ana.channels = ["ana"]
people.bo.channels = ["bo"]
people.cy.channels = ["cy"]
"""


class Night:
    """Describe what the scheduler will do, then `until` a time. Times are "01:30", "01:30+1" or "23:00-1"."""

    def __init__(self, config="", *, start="00:00", step=60, zone="Europe/Lisbon", day=MONDAY, rehearsal=False):
        self.zone, self.day, self.step, self.rehearsal = ZoneInfo(zone), day, step, rehearsal
        self.config = self.parse(config)
        self.engine = Engine(self.config, rehearsal=rehearsal)
        self.next_tick = self.at(start)
        self.messages, self.runs, self.outcomes = [], [], []
        self.is_source_up = True
        self._future, self._commands = [], []
        self._store = {"memory": {}, "nodes": {}, "edges": {}, "alerts": {}, "instances": {}, "samples": {}}

    def parse(self, config):
        return parse_config(f'timezone = "{self.zone.key}"\n{TEAM}{config}')

    def at(self, text):
        clock, days = re.fullmatch(r"([\d:]+)([+-]\d+)?", text).groups()
        return datetime.combine(self.day + timedelta(int(days or 0)), time.fromisoformat(clock), self.zone).timestamp()

    def clock(self, moment):
        local = datetime.fromtimestamp(moment, self.zone)
        days = (local.date() - self.day).days
        return f"{local:%H:%M}" + (f"{days:+}" if days else "")

    def key(self, node, scheduled, run="", kind="periodic", part=0):
        return InstanceKey(node, self.at(scheduled), run, InstanceType[kind.upper()], part)

    def happens(self, when=None, **changes):
        self._future.append((self.at(when) if when else 0, changes))

    def nodes(self, *nodes, when=None):
        self.happens(when, nodes=[Node(node) if isinstance(node, str) else node for node in nodes])

    def edges(self, *chains, when=None):
        """Each chain is written "a>b>c"."""
        edges = [Edge(*pair) for chain in chains for pair in zip(chain.split(">"), chain.split(">")[1:], strict=False)]
        self.happens(when, edges=edges)

    def attempt(self, node, scheduled, started=None, ended=None, outcome="succeeded", message="", **key):
        instance = self.key(node, scheduled, **key)
        self.happens(scheduled if instance.run else None, reports=[Report(instance)])
        if started:
            self.happens(started, reports=[Report(instance, Attempt(started_at=self.at(started)))])
        if ended:
            attempt = Attempt("", None, started and self.at(started), self.at(ended), Status[outcome.upper()], message)
            self.happens(ended, reports=[Report(instance, attempt)])

    def fails(self, node, ended, scheduled="01:00", **more):
        self.attempt(node, scheduled, scheduled, ended, "failed", **more)

    def status(self, when, node, scheduled, status, **key):
        self.happens(when, reports=[Report(self.key(node, scheduled, **key), status=Status[status.upper()])])

    def usage(self, when, group, used, capacity=10):
        self.happens(when, samples=[Sample(self.at(when), group, used, capacity)])

    def command(self, *commands):
        """Obeyed at the next tick."""
        self._commands += commands

    def until(self, end):
        """The lines of what was sent from the last call up to and including `end`."""
        first = len(self.messages)
        while self.next_tick <= self.at(end):
            self.tick(self.next_tick)
            self.next_tick += self.step
        return [self.line(message) for message in self.messages[first:]]

    def tick(self, now):
        changes = [Changes(source="main", error="connection refused")]
        if self.is_source_up:
            due = sorted((item for item in self._future if item[0] <= now), key=lambda item: item[0])
            self._future = [item for item in self._future if item[0] > now]
            changes = [*(Changes(source="main", **fields) for _, fields in due), Changes(source="main", read_at=now)]
        commands, self._commands = self._commands, []
        outcome = self.engine.tick(now, changes, commands)
        self.messages += outcome.messages
        self.runs += outcome.runs
        self.outcomes.append(outcome)
        self._commit(outcome)
        return outcome

    def restart(self, at=None):
        """A new engine from what a store would hold; it stays down until `at`."""
        store = self._store
        graphs = {"main": ([node for _, node in store["nodes"].values()], store["edges"].get("main", []))}
        alerts = [msgspec.msgpack.decode(blob, type=Alert) for blob in store["alerts"].values()]
        memory = {key: msgspec.json.decode(blob) for key, blob in store["memory"].items() if blob != b"null"}
        self.engine = Engine(self.config, Saved(memory, graphs, alerts, list(store["samples"].values())))
        records = [msgspec.msgpack.decode(blob, type=Instance) for blob in store["instances"].values()]
        self.engine.restore(Records.of(records))
        self.engine.baselines.history.restore(records)
        self.next_tick = self.at(at) if at else self.next_tick

    def reload(self, config):
        self.config = self.parse(config)
        self.engine.reconfigure(self.config)

    def line(self, message):
        alerts = " ".join(sorted(f"{alert.kind}:{alert.subject}" for alert in message.alerts))
        return f"{self.clock(message.at)} {message.channel} {message.state} {alerts}"

    def causes(self, message=-1):
        return [f"{cause.node}={cause.reason}" for cause in self.messages[message].causes]

    def row(self, node, scheduled, **key):
        return self.engine.snapshot.find(self.key(node, scheduled, **key))

    def _commit(self, outcome):
        store = self._store
        store["memory"] |= {key: msgspec.json.encode(value) for key, value in outcome.memory.items()}
        store["nodes"] |= {node.name: (source, node) for source, node in outcome.nodes}
        store["edges"] |= outcome.edges
        store["alerts"] |= {alert.id: msgspec.msgpack.encode(alert) for alert in outcome.alerts}
        store["samples"] |= {sample.group: sample for sample in outcome.samples}
        for name in outcome.removed_nodes:
            store["nodes"].pop(name, None)
        for key in outcome.removed:
            store["instances"].pop(key, None)
        store["instances"] |= {record.key: msgspec.msgpack.encode(record) for record in outcome.instances}


def rule(trigger, more="", name="r"):
    """A rule that sends once, unless `more` says otherwise."""
    once = "" if "max_alerts" in more else "max_alerts = 1"
    return f'[[rules]]\nname = "{name}"\ntrigger = "{trigger}"\n{once}\n' + more.replace("; ", "\n") + "\n"
