import pytest

from monitor import baseline_views
from monitor.baseline_record import BaselineRecord
from monitor.errors import UserError
from rules.baseline.correction import Correction
from rules.model import Attempt, Instance, Status
from tests.support.usual import chain

KEYS = 'committed = "04:00"; margin = "30m"; events = false'


def clock(moment):
    return moment and f"{moment:%H:%M}"


def test_the_detail_has_the_chain_so_far_and_the_key_path_ahead():
    night = chain(KEYS, step=600)
    night.attempt("load", "01:00", "01:10", "02:10")
    night.attempt("mart", "01:00", "02:10", "02:40")
    night.until("02:20")
    view = baseline_views.detail(night.engine, "report")
    load, mart = view.steps
    assert [clock(time) for time in (load.ready_at, load.started_at, load.ended_at)] == ["01:00", "01:10", "02:10"]
    assert (clock(mart.forecast_end), clock(mart.latest_start), mart.usual_duration) == ("02:40", "03:00", 1800)
    assert [clock(view.trail[at].p50) for at in (0, -1)] == ["02:30", "02:40"]
    assert [landing.slack for landing in view.landings] == [5400] * 12


def test_a_finished_cycle_shows_the_chain_that_decided_it_even_to_a_daemon_that_has_just_started():
    night = chain(KEYS, start="06:00")
    night.attempt("load", "01:00", "01:00", "02:00")
    night.attempt("mart", "01:00", "02:00", "02:30")
    night.until("06:00")
    view = baseline_views.detail(night.engine, "report")
    assert (view.cycle.status, [step.node for step in view.steps]) == ("met", ["load", "mart"])


def test_the_steps_ahead_end_at_the_corrected_forecast():
    night = chain(KEYS)
    night.until("00:00")
    night.engine.baselines.learner.correction = Correction(weights=(1.5, *[0] * 10))
    night.until("00:01")
    view = baseline_views.detail(night.engine, "report")
    assert clock(view.cycle.forecast.p50) > "02:32"
    assert view.steps[-1].forecast_end == view.cycle.forecast.p50


def test_stored_instances_add_the_landings_that_the_forecast_no_longer_keeps():
    night = chain(KEYS)
    night.until("00:00")
    ends = [night.at(f"03:00-{back}") for back in (20, 19)]
    attempts = [Attempt("", None, end - 60, end, Status.SUCCEEDED) for end in ends]
    keys = [night.key("mart", f"01:00-{back}") for back in (20, 19)]
    older = [Instance(key, Status.SUCCEEDED, (it,), it.ended_at, 0) for key, it in zip(keys, attempts, strict=True)]
    known = [record for record in night.outcomes[0].instances if record.key.node == "mart"]
    view = baseline_views.detail(night.engine, "report", stored=older + known)
    assert [landing.slack for landing in view.landings] == [3600] * 2 + [5400] * 12


def test_an_unknown_baseline_or_cycle_is_refused():
    night = chain(KEYS)
    night.until("00:00")
    with pytest.raises(UserError, match='did you mean "report"'):
        baseline_views.detail(night.engine, "reprot")
    with pytest.raises(UserError, match="has no cycle"):
        baseline_views.detail(night.engine, "report", "1999-01-01")


@pytest.mark.parametrize(
    ("load_ends", "mart_ends", "expected"),
    [
        ("02:00", "02:30", {"met": 1, "false_warnings": 0, "error": 0, "average_path_error": 0}),
        ("03:10", "03:20", {"met": 1, "false_warnings": 1}),
        ("03:50", "04:20", {"met": 0, "missed_warnings": 0, "median_lead": 3600}),
    ],
)
def test_the_record_counts_what_was_met_and_what_was_warned_of(load_ends, mart_ends, expected):
    night, record = chain(KEYS), BaselineRecord()
    night.attempt("load", "01:00", "01:00", load_ends)
    night.attempt("mart", "01:00", load_ends, mart_ends)
    for step in range(30):
        night.tick(night.at("00:00") + step * 600)
        record.observe(night.engine)
    (report,) = record.report()
    assert report["cycles"] == 1
    assert {name: report[name] for name in expected} == pytest.approx(expected, abs=15 if "error" in expected else 0)
