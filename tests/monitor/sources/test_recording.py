import os
from pathlib import Path

import pytest

from monitor.recording import files, folder
from monitor.recording.runs import read_runs
from monitor.sources import recording
from monitor.sources.base import SourceError
from monitor.sources.recording import SETTLE, RecordingSettings
from rules.model import DAY, HOUR, Status
from tests.support.source_contract import Watcher
from tests.support.sources import MIDNIGHT, FolderWorld, iso

ONE = MIDNIGHT + HOUR


@pytest.fixture
async def world(tmp_path):
    world = FolderWorld(tmp_path)
    await world.add_history()
    return world


async def later(watcher, seconds):
    watcher.world.now += seconds
    return await watcher.poll()


def test_the_path_is_relative_to_the_config():
    given = {"name": "files", "kind": "recording", "path": "runs"}
    assert RecordingSettings.model_validate(given, context={"folder": Path("/etc/dw")}).path == Path("/etc/dw/runs")


async def test_an_unchanged_folder_is_not_read_again_and_still_follows_the_clock(world, watcher, monkeypatch):
    await world.add("load", ONE, world.now + 10, world.now + 20, "failed")
    assert len((await watcher.poll()).reports) == 1
    monkeypatch.delattr(recording, "read_recording")
    assert not (await later(watcher, 5)).reports
    await later(watcher, 5)
    assert watcher.statuses("load")[-1] == "running"
    await later(watcher, 10)
    assert watcher.statuses("load")[-1] == "failed"


async def test_only_the_rows_around_a_change_are_parsed_again_and_the_graph_is_not_repeated(
    world, watcher, monkeypatch
):
    header, *rows = world.runs.read_text().splitlines(keepends=True)
    rows = [f"load,{iso(ONE - 20 * DAY + second)},,,skipped\n" for second in range(500)] + rows
    monkeypatch.setattr(files, "BLOCK", 10)
    world.runs.write_text("".join([header, *rows]))
    await watcher.poll()
    parsed = []
    monkeypatch.setattr(folder, "read_runs", lambda rows: parsed.append(rows.count) or read_runs(rows))
    world.runs.write_text("".join([header, *rows[7:]]))
    await world.fail()
    changes = await watcher.poll()
    assert (len(changes.reports), changes.whole_graph, watcher.statuses("extract")[-1]) == (1, False, "failed")
    assert 0 < sum(parsed) < 100


async def test_a_row_that_is_overwritten_by_the_next_try_is_a_further_attempt(world, watcher):
    history = world.runs.read_text()
    await world.fail()
    await watcher.poll()
    world.runs.write_text(history)
    await world.add("extract", world.slot, world.now - 5)
    await watcher.poll()
    assert [attempt.outcome for attempt in watcher.instances("extract")[-1].attempts] == [Status.FAILED, None]


async def test_a_file_that_is_being_rewritten_loses_nothing_at_any_byte(world, watcher, monkeypatch):
    monkeypatch.setattr(recording, "BLINK", 0)
    await world.add("extract", ONE, ONE, ONE + 60, "failed", "no space, on /data")
    await world.add("load", ONE, ONE, world.now + 1, "succeeded")
    await watcher.poll()
    before, whole = [(record.key, record.status) for record in watcher.instances("extract")], world.runs.read_bytes()
    for size in [*range(200), *range(len(whole) - 220, len(whole) + 1)]:
        world.runs.write_bytes(whole[:size])
        try:
            await later(watcher, 0.01)
        except SourceError as error:
            assert "runs.csv" in str(error)
            continue
        assert [(record.key, record.status) for record in watcher.instances("extract")] == before
        assert watcher.statuses("load")[-1] == ("succeeded" if world.now >= MIDNIGHT + 2 * HOUR + 1 else "running")
    assert not (await later(watcher, 2 * SETTLE)).removed


async def test_a_short_last_line_is_taken_once_the_file_has_stood_still(world, watcher):
    world.runs.write_text(world.runs.read_text() + f"load,{iso(ONE)}")
    with pytest.raises(SourceError, match="last line is unfinished"):
        await watcher.poll()
    os.utime(world.runs, (0, 0))
    await watcher.poll()
    assert watcher.instances("load")[-1].key.scheduled_at == ONE


async def test_an_instance_that_stays_away_is_removed_but_history_that_rolls_off_is_kept(world, watcher):
    header, *history = world.runs.read_text().splitlines(keepends=True)
    await world.fail()
    await watcher.poll()
    world.runs.write_text("".join([header, *history[:4]]))
    assert not (await watcher.poll()).removed
    assert not (await later(watcher, SETTLE - 1)).removed
    assert [key.scheduled_at for key in (await later(watcher, 1)).removed] == [world.slot]
    assert watcher.statuses("extract") == ["succeeded"] * 8
    assert not (await later(watcher, SETTLE)).whole_graph


async def test_an_instance_that_vanished_while_the_daemon_was_down_is_removed(world, watcher):
    history = world.runs.read_text()
    await world.add("load", ONE, ONE)
    await world.fail()
    await watcher.poll()
    world.runs.write_text(history)
    await world.add("load", ONE, ONE)
    await watcher.open()
    assert [key.node for key in (await later(watcher, SETTLE)).removed] == ["extract"]


async def test_nodes_and_edges_linger_before_they_go(world, watcher):
    nodes = world.folder / "nodes.csv"
    nodes.write_text("node,owner\nextract,ana\nload,bo\n")
    await watcher.poll()
    nodes.write_text("")
    with pytest.raises(SourceError, match=r"nodes\.csv: it is empty"):
        await watcher.poll()
    nodes.write_text("node,owner\nextract,ana\n")
    (world.folder / "edges.csv").write_text("upstream,downstream\n")
    await watcher.poll()
    assert (watcher.nodes()["load"].owner, watcher.edges()) == ("bo", {("extract", "load")})
    assert len(watcher.instances("load")) == 8
    await later(watcher, SETTLE)
    assert (list(watcher.nodes()), watcher.edges()) == (["extract"], set())


async def test_a_late_sample_is_told_once(world, watcher):
    (world.folder / "resources.csv").write_text(f"at,resource_group,used,capacity\n{iso(ONE)},etl,3,4\n")
    assert [sample.used for sample in (await watcher.poll()).samples] == [3]
    await world.fail()
    assert not (await later(watcher, 1)).samples


async def test_a_large_past_is_left_to_the_import(world, monkeypatch):
    monkeypatch.setattr(recording, "FIRST_ROWS", 1)
    watcher = Watcher(world)
    await watcher.open()
    assert min(record.key.scheduled_at for record in watcher.instances()) >= world.now - 4 * DAY
    async for past in watcher.source.history(30):
        await watcher.submit(past.changes)
    assert len(watcher.instances()) == 16
