import pickle
from concurrent.futures import Future
from statistics import fmean

import numpy as np
import pytest

from monitor.baseline_record import BaselineRecord
from monitor.config import load_config
from monitor.engine import Engine
from monitor.outcome import Saved
from monitor.recording import Tape, read_recording
from monitor.replay import Replay
from rules.baseline import history
from rules.baseline.correction import EXAMPLE, LEVELS, Correction, fit_correction
from rules.columns import Records
from rules.model import DAY, HOUR
from tests.support.night import Night
from tests.support.warehouse import FIRST_NIGHT, write_warehouse


def opened(folder):
    config = load_config(folder / "config.toml", offline=True)
    return config, read_recording(folder, config.timezone)


def lines_of(engine):
    assert not engine.baselines.errors
    return engine.baselines.forecast_lines(engine.config.timezone)


def forecasts(folder, start, end, step=HOUR):
    replay = Replay(*opened(folder))
    return [line for _ in replay.run(start, end, step) for line in lines_of(replay.engine)]


def test_on_a_simulated_warehouse_it_beats_the_average_path_and_its_range_holds(tmp_path):
    finishes = write_warehouse(tmp_path, nights=30)
    replay, record = Replay(*opened(tmp_path)), BaselineRecord()
    for _ in replay.run(FIRST_NIGHT + 15 * DAY, finishes[-1] + HOUR, HOUR):
        record.observe(replay.engine)
    (report,) = record.report()
    assert report["cycles"] == 15
    assert report["met"] == sum(finish % DAY <= 6 * HOUR for finish in finishes[15:])
    assert report["error"] < 0.25 * report["average_path_error"]
    assert 0.65 <= report["coverage"] <= 0.95
    assert report["missed_warnings"] == 0


def test_altering_everything_after_a_moment_changes_no_earlier_forecast(tmp_path):
    start, moment = FIRST_NIGHT + 8 * DAY, FIRST_NIGHT + 9 * DAY + 2 * HOUR
    write_warehouse(tmp_path / "real", nights=12)
    write_warehouse(tmp_path / "altered", nights=14, stretch=lambda started: 3 if started > moment else 1)
    real, altered = (forecasts(tmp_path / name, start, moment + HOUR) for name in ("real", "altered"))
    assert real[:-1] == altered[:-1]
    assert real[-1] != altered[-1]


def test_the_forecast_does_not_depend_on_when_the_engine_started_or_how_often_it_looked(tmp_path):
    write_warehouse(tmp_path, nights=12)
    moment = FIRST_NIGHT + 11 * DAY + HOUR
    (fresh,) = forecasts(tmp_path, moment, moment)
    assert forecasts(tmp_path, moment - 9 * DAY, moment, 3 * HOUR)[-1] == fresh
    assert forecasts(tmp_path, moment - HOUR, moment, 300)[-1] == fresh


def test_a_history_that_is_cut_short_gives_the_same_forecast_after_a_restart_in_mid_night(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "depth_for", lambda nodes: 5)
    write_warehouse(tmp_path, nights=12)
    moment, (config, recording) = FIRST_NIGHT + 11 * DAY + 2 * HOUR, opened(tmp_path)
    expected = forecasts(tmp_path, moment - 6 * DAY, moment, 6 * HOUR)[-1:]

    tape = Tape(recording, "recording")
    first = Engine(config).tick(moment, [tape.advance(moment)])
    restarted = Engine(config, Saved({}, {"recording": ([node for _, node in first.nodes], first.edges["recording"])}))
    restarted.restore(Records.of([record for record in first.instances if record.watched_until > moment]))
    past, tried = (
        restarted.baselines.history,
        sorted((it for it in first.instances if it.attempts), key=lambda it: it.key),
    )
    past.await_past()
    for count, names in past.wanted().items():
        for name in names:
            past.restore([record for record in tried if record.key.node == name][-count:])
    past.take_past()
    restarted.tick(moment, [tape.advance(moment)])
    assert lines_of(restarted) == expected


def test_training_elsewhere_and_a_restart_give_the_replays_forecast(tmp_path):
    write_warehouse(tmp_path, nights=12)
    moment, jobs = FIRST_NIGHT + 11 * DAY + HOUR, []
    expected, (config, recording) = forecasts(tmp_path, moment, moment), opened(tmp_path)

    def later(job):
        jobs.append((pickle.dumps(job), Future()))
        return jobs[-1][1]

    engine, tape = Engine(config, background=later), Tape(recording, "recording")
    first = engine.tick(moment, [tape.advance(moment)])
    ((job, future),) = jobs
    future.set_result(pickle.loads(job)())
    second = engine.tick(moment, [tape.advance(moment)])
    assert lines_of(engine) == expected

    graphs = {"recording": ([node for _, node in reversed(first.nodes)], first.edges["recording"])}
    restarted = Engine(config, Saved(first.memory | second.memory, graphs), later)
    restarted.restore(Records.of([record for record in first.instances if record.watched_until > moment]))
    for batch in (first.instances[::2], first.instances[::-1]):
        restarted.baselines.history.restore(batch)
    restarted.tick(moment, [tape.advance(moment)])
    assert lines_of(restarted) == expected

    hurried = Engine(config, Saved(first.memory | second.memory, graphs), later)
    hurried.restore(Records.of([record for record in first.instances if record.watched_until > moment]))
    hurried.baselines.history.await_past()
    hurried.baselines.history.restore(first.instances[::2])
    hurried.tick(moment, [tape.advance(moment)])
    assert hurried.baselines.open_cycles
    assert lines_of(hurried) == lines_of(Engine(config))
    hurried.baselines.history.restore(first.instances[1::2])
    hurried.baselines.history.take_past()
    hurried.tick(moment, [tape.advance(moment)])
    assert lines_of(hurried) == expected


def examples(truth, count=400, seed=0):
    random, table = np.random.default_rng(seed), np.zeros(count, EXAMPLE)
    middle = random.uniform(3000, 9000, count)
    for name, share in (("p10", 0.9), ("p25", 0.95), ("p50", 1), ("p75", 1.05), ("p90", 1.1)):
        table[name] = share * middle
    table["plain"], table["usual"] = middle * random.uniform(0.5, 1.5, (2, count))
    table["weight"], table["unfinished"], table["day"] = 1, 1, np.arange(count) // 20
    table["actual"] = truth(table) * random.normal(1, 0.15, count)
    return table


def test_the_learned_part_removes_a_bias():
    correction, later = fit_correction(examples(lambda it: 1.12 * it["p50"])), examples(lambda it: it["p50"], seed=1)
    assert fmean(correction.middle(later) / later["p50"]) == pytest.approx(1.12, abs=0.02)


def test_the_learned_part_stays_out_where_there_is_nothing_to_learn():
    correction = fit_correction(examples(lambda it: it["p50"]))
    assert (correction.basis, correction.weights) == ("p50", ())


def test_a_plain_method_that_has_done_better_takes_over():
    assert fit_correction(examples(lambda it: it["usual"])).basis == "usual"


def test_a_range_that_was_too_narrow_is_widened_to_hold_four_in_five():
    later = examples(lambda it: it["p50"], seed=2)

    def coverage(correction):
        low, high = correction.quantiles(later)[:, np.isin(LEVELS, (0.1, 0.9))].T
        return np.mean((low <= later["actual"]) & (later["actual"] <= high))

    assert coverage(Correction()) < 0.7
    assert coverage(fit_correction(examples(lambda it: it["p50"]))) == pytest.approx(0.8, abs=0.06)


def test_a_nodes_attempts_are_at_hand_while_another_thread_sorts_the_history():
    night = Night()
    for at in ("01:00", "02:00"):
        night.attempt("load", at, at, at)
        night.until(at)
    history = night.engine.baselines.history
    with history.edition()._lock:
        found = history.attempts_of(np.array([0]))
    assert found["scheduled"].tolist() == history.attempts()["scheduled"].tolist()
    assert len(found) == 2
