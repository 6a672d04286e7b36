"""What every source must do. A source's tests subclass SourceContract, and give a `world` fixture."""

import asyncio
import time
from zoneinfo import ZoneInfo

import msgspec
import pytest
from msgspec.msgpack import decode, encode

from monitor.sources.base import Context, MovedOnError, SourceError, SourceRejectedError, Target
from rules.model import DONE, Edge, InstanceKey, Node, Report, Sample, Status
from rules.snapshot import Snapshot

SECRET = "s3cret-that-must-not-leak"


class World:
    """A scheduler that a test can make things happen in. It has some nodes and edges, and runs that are over."""

    zone = ZoneInfo("UTC")
    settings = None  # the source's
    works_unwatched = True  # things can happen while no source is open

    def clock(self):
        return time.time()

    async def attach(self, source):
        """Called with each source that is opened."""

    async def fail(self):
        """Make an instance fail for good, with a message, and give its node's name once the scheduler knows."""
        raise NotImplementedError

    async def mend(self, node):
        """Make that instance succeed at a further attempt."""
        raise NotImplementedError

    async def start(self):
        """Start an attempt that goes on running, and give its node's name. Only for a source that can terminate."""
        raise NotImplementedError

    def outage(self):
        """An async context manager in which reads fail, and `fail` still works. A password in it is SECRET."""
        pytest.skip("nothing stands between this source and its data")


class Watcher:
    """The daemon's part: it opens a source, and applies what that says to a real snapshot."""

    def __init__(self, world):
        self.world, self.snapshot, self.cursor, self.source = world, Snapshot(world.zone), None, None

    async def open(self):
        await self.close()
        hooks = {"unfinished": self.unfinished, "graph": self.graph, "submit": self.submit}
        self.source = self.world.settings.open(Context(self.world.zone, self.world.clock, self.cursor, **hooks))
        await self.world.attach(self.source)
        return await self.poll()

    async def close(self):
        if self.source:
            await self.source.close()

    async def poll(self):
        changes = await self.source.poll()
        await self.submit(changes)
        return changes

    async def submit(self, changes):
        self.snapshot.begin(self.world.clock())
        self.snapshot.apply(changes)
        self.snapshot.settle()
        self.delta = self.snapshot.finish()
        self.cursor = changes.cursor or self.cursor

    async def unfinished(self):
        return [self.snapshot.key(row) for row in self.snapshot.instances.unfinished()]

    async def graph(self):
        return list(self.nodes().values()), [edge for edges in self.snapshot.graph.edges.values() for edge in edges]

    def instances(self, node=None, status=None):
        graph, rows = self.snapshot.graph, self.snapshot.instances
        nodes = [number for number in graph if node in (None, graph.nodes[number].name)]
        found = [row for number in nodes for row in rows.of_node(number)]
        return [self.snapshot.record(row) for row in found if status in (None, rows.status[row])]

    def statuses(self, node):
        return [str(self.snapshot.status(self.snapshot.find(record.key))) for record in self.instances(node)]

    def nodes(self):
        return {
            self.snapshot.graph.nodes[number].name: self.snapshot.graph.nodes[number] for number in self.snapshot.graph
        }

    def edges(self):
        return {(edge.upstream, edge.downstream) for edges in self.snapshot.graph.edges.values() for edge in edges}

    def target(self, record):
        attempt = record.attempts[-1] if record.attempts else None
        return Target(record.key, attempt, self.nodes()[record.key.node].workflow)


class SourceContract:
    @pytest.fixture
    async def watcher(self, world):
        watcher = Watcher(world)
        yield watcher
        await watcher.close()

    async def test_the_first_poll_gives_the_graph_and_says_when_it_was_read(self, world, watcher):
        before = world.clock()
        changes = await watcher.open()
        assert changes.source == world.settings.name
        assert before <= changes.read_at <= world.clock()
        assert not changes.error
        assert changes.nodes
        assert {report.key.node for report in changes.reports} <= {node.name for node in changes.nodes}

    async def test_changes_can_be_stored_and_applied_twice(self, world, watcher):
        changes = await watcher.open()
        before = watcher.instances()
        kinds = {"nodes": Node, "edges": Edge, "reports": Report, "removed": InstanceKey, "samples": Sample}
        stored = {name: decode(encode(getattr(changes, name)), type=list[kind]) for name, kind in kinds.items()}
        await watcher.submit(msgspec.structs.replace(changes, **stored))
        assert watcher.instances() == before
        assert not watcher.delta.graph

    async def test_nothing_from_the_future_is_told(self, world, watcher):
        await watcher.open()
        await world.fail()
        await watcher.poll()
        attempts = [attempt for record in watcher.instances() for attempt in record.attempts]
        assert attempts
        assert max(moment or 0 for a in attempts for moment in (a.started_at, a.ended_at)) <= world.clock() + 1

    async def test_a_failure_is_told_and_then_its_recovery(self, world, watcher):
        await watcher.open()
        node = await world.fail()
        await watcher.poll()
        failed = watcher.instances(node, Status.FAILED)[-1]
        assert failed.attempts[-1].started_at <= failed.attempts[-1].ended_at
        assert await watcher.source.log_tail(watcher.target(failed))
        await world.mend(node)
        await watcher.poll()
        (mended,) = [record for record in watcher.instances(node) if record.key == failed.key]
        assert mended.status >= DONE
        assert [a.outcome for a in mended.attempts] == [*(a.outcome for a in failed.attempts), Status.SUCCEEDED]

    async def test_a_failure_that_came_and_went_between_polls_is_told(self, world, watcher):
        await watcher.open()
        node = await world.fail()
        known = {attempt for record in watcher.instances(node) for attempt in record.attempts if world.works_unwatched}
        await world.mend(node)
        await watcher.poll()
        attempts = {attempt for record in watcher.instances(node) for attempt in record.attempts}
        assert any(attempt.outcome in (Status.FAILED, Status.RETRYING) for attempt in attempts - known)

    async def test_a_restart_loses_nothing_and_repeats_no_attempt(self, world, watcher):
        await watcher.open()
        before = {record.key: record for record in watcher.instances(status=Status.SUCCEEDED)}
        if world.works_unwatched:
            await watcher.close()
        node = await world.fail()
        await watcher.open()
        assert watcher.instances(node, Status.FAILED)
        after = {record.key: record.attempts for record in watcher.instances()}
        assert all(after[key] == record.attempts for key, record in before.items() if key.node != node)

    async def test_a_failed_poll_says_why_and_loses_nothing(self, world, watcher):
        await watcher.open()
        async with world.outage():
            node = await world.fail()
            with pytest.raises(SourceError) as raised:
                await watcher.poll()
        assert str(raised.value)
        assert SECRET not in str(raised.value)
        await watcher.poll()
        assert watcher.instances(node, Status.FAILED)

    async def test_a_poll_that_is_cancelled_loses_nothing(self, world, watcher):
        await watcher.open()
        node = await world.fail()
        poll = asyncio.create_task(watcher.poll())
        await asyncio.sleep(0)
        poll.cancel()
        await asyncio.gather(poll, return_exceptions=True)
        await watcher.poll()
        assert watcher.instances(node, Status.FAILED)

    async def test_history_judges_no_deadline_and_undoes_nothing(self, world, watcher):
        await watcher.open()
        done = {record.key for record in watcher.instances(status=Status.SUCCEEDED)}
        progress = [0]
        async for past in watcher.source.history(30):
            assert past.changes.read_at is None
            assert not past.changes.whole_graph
            progress.append(past.progress)
            await watcher.submit(past.changes)
        assert [*progress, 1] == sorted([*progress, 1])
        assert done <= {record.key for record in watcher.instances(status=Status.SUCCEEDED)}

    async def test_an_action_that_it_lacks_is_refused(self, world, watcher):
        await watcher.open()
        node = await world.fail()
        await watcher.poll()
        assert all(watcher.source.actions.values()), "each action states its reach"
        for action in {"rerun", "terminate", "set-priority", "set-resource-group"} - set(watcher.source.actions):
            with pytest.raises(SourceRejectedError):
                await watcher.source.act(action, watcher.target(watcher.instances(node)[-1]), "1")

    async def test_terminate_ends_the_chosen_attempt_and_leaves_one_that_has_ended(self, world, watcher):
        await watcher.open()
        if "terminate" not in watcher.source.actions:
            pytest.skip("this source cannot terminate")
        node = await world.start()
        await watcher.poll()
        target = watcher.target(watcher.instances(node, Status.RUNNING)[-1])
        await watcher.source.act("terminate", target)
        await watcher.poll()
        assert target.key in [record.key for record in watcher.instances(node, Status.FAILED)]
        with pytest.raises(MovedOnError):
            await watcher.source.act("terminate", target)
