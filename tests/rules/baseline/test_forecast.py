from itertools import pairwise

import pytest

from rules.model import Edge, Node, Report
from tests.support.night import Night
from tests.support.usual import baseline, chain, open_cycle, outlook, usually

LOOSE = 'committed = "20:00"; events = false'


def tonight(night, *nodes, scheduled="01:00"):
    for node in nodes:
        night.attempt(node, scheduled)


@pytest.mark.parametrize("days", [1, 3, 20])
def test_a_regular_history_is_forecast_as_it_was(days):
    night = Night(baseline(LOOSE))
    night.edges("early>mart", "late>mart")
    usually(night, "early 01:00 01:00 02:10", "late 02:00 02:15 02:45", "mart 00:30 02:50 03:30", days=days)
    night.attempt("early", "01:00")
    night.attempt("late", "02:00")
    night.attempt("mart", "00:30")
    assert outlook(night, "00:00") == "safe 03:30 late>mart"


def test_the_range_narrows_as_history_grows():
    widths = []
    for days in (0, 3, 20):
        night = Night(baseline(LOOSE))
        usually(night, "mart 01:00 01:00 01:10", days=days)
        tonight(night, "mart")
        night.until("00:00")
        forecast = open_cycle(night).forecast
        assert forecast.estimated == (days == 0)
        widths.append(forecast.p90 - forecast.p10)
    assert widths[0] > widths[1] > widths[2]


def test_a_duration_that_changes_for_good_is_learned_in_two_nights():
    night = Night(baseline(LOOSE))
    usually(night, "mart 01:00 01:00 01:20", days=20, ago=2)
    usually(night, "mart 01:00 01:00 02:30", days=2)
    tonight(night, "mart")
    assert outlook(night, "00:00") == "safe 02:30 mart"


def test_one_odd_night_does_not_move_the_forecast():
    night = Night(baseline(LOOSE))
    usually(night, "mart 01:00 01:00 01:20", days=20, ago=1)
    usually(night, "mart 01:00 01:00 04:00", days=1)
    tonight(night, "mart")
    assert outlook(night, "00:00") == "safe 01:20 mart"


@pytest.mark.parametrize(("others_stayed_slow", "finish"), [(False, range(20, 21)), (True, range(45, 61))])
def test_one_odd_night_counts_as_far_as_such_nights_have_lasted_on_other_nodes(others_stayed_slow, finish):
    night = Night(baseline(LOOSE))
    others = [f"other{number}" for number in range(12)]
    night.nodes(*(Node(name, workspace=name) for name in others))
    for minutes, days, ago in ((20, 10, 6), (59, 1, 5), (59 if others_stayed_slow else 20, 5, 0)):
        usually(night, *(f"{name} 01:00 01:00 01:{minutes}" for name in others), days=days, ago=ago)
    usually(night, "mart 01:00 01:00 01:20", days=15, ago=1)
    usually(night, "mart 01:00 01:00 01:59", days=1)
    tonight(night, "mart")
    night.until("00:00")
    assert round((open_cycle(night).forecast.p50 - night.at("01:00")) / 60) in finish


def test_a_slight_overrun_is_not_taken_for_the_one_freak_run_on_record():
    night = Night(baseline(LOOSE), start="02:05")
    usually(night, "mart 01:00 01:00 02:00", days=10, ago=11)
    usually(night, "mart 01:00 01:00 09:00", days=1, ago=10)
    usually(night, "mart 01:00 01:00 02:00", days=10)
    night.attempt("mart", "01:00", "01:00")
    night.until("02:05")
    forecast = open_cycle(night).forecast
    assert forecast.p50 < night.at("03:00")
    assert forecast.p90 > night.at("04:00")


def test_a_return_to_normal_after_two_empty_runs_is_not_replayed_as_a_sixtyfold_overrun():
    night = Night(baseline(LOOSE), start="02:20")
    for ended, days, ago in (("02:00", 10, 20), ("01:01", 2, 18), ("02:00", 1, 17), ("01:01", 2, 15), ("02:00", 15, 0)):
        usually(night, f"mart 01:00 01:00 {ended}", days=days, ago=ago)
    night.attempt("mart", "01:00", "01:00")
    night.until("02:20")
    assert open_cycle(night).forecast.p90 < night.at("05:00")


def test_each_time_of_day_has_its_own_duration():
    night = Night(baseline('within = "5h"'), step=1800)
    usually(night, "mart 01:00 01:00 01:05", "mart 07:00 07:00 09:00")
    night.attempt("mart", "01:00", "01:00", "01:05")
    night.attempt("mart", "07:00")
    assert outlook(night, "00:00") == "safe 01:05 mart"
    assert outlook(night, "02:00") == "safe 09:00 mart"


def test_a_new_nodes_first_runs_count_the_same_day():
    night = Night(baseline('within = "5h"'), start="03:00")
    night.attempt("mart", "01:00", "01:00", "01:40")
    night.attempt("mart", "04:00")
    assert outlook(night, "03:00") == "safe 04:40 mart"
    assert not open_cycle(night).forecast.estimated


def test_nothing_unfinished_ends_before_now_and_an_overrun_keeps_moving_the_finish():
    night = chain(LOOSE, step=600, start="02:00")
    night.attempt("load", "01:00", "01:00")
    middles = []
    for time in ("02:10", "03:00", "05:00"):
        night.until(time)
        forecast = open_cycle(night).forecast
        assert night.at(time) <= forecast.p10 <= forecast.p50 <= forecast.p90
        assert forecast.p50 >= night.at(time) + 1800
        middles.append(forecast.p50)
    assert middles == sorted(set(middles))


def test_a_sensors_wait_for_its_upstream_is_not_counted_twice():
    night = Night(baseline(LOOSE), start="01:30")
    night.nodes("load", Node("wait", sensor=True), "mart")
    night.edges("load>wait>mart")
    usually(night, "load 01:00 01:00 02:00", "wait 01:00 01:00 02:01", "mart 01:00 02:01 02:31")
    night.attempt("load", "01:00", "01:20")
    night.attempt("wait", "01:00", "01:00")
    tonight(night, "mart")
    assert outlook(night, "01:30") == "safe 02:51 load>wait>mart"


def test_a_stranger_that_takes_the_only_slot_delays_the_baseline():
    night = Night(baseline(LOOSE), start="00:55")
    night.nodes(*(Node(name, resource_group="etl") for name in ("hog", "mart")))
    usually(night, "hog 00:10 00:10 01:10", "mart 01:00 01:10 01:30")
    night.attempt("hog", "00:10", "00:50")
    tonight(night, "mart")
    assert outlook(night, "00:55") == "safe 02:10 mart"


@pytest.mark.parametrize(("past_end", "finish"), [("12:10", "01:20"), ("14:00", "03:10")])
def test_a_nodes_first_backfill_holds_its_slot_as_long_as_other_nodes_backfills_did(past_end, finish):
    night = Night(baseline(LOOSE), start="00:55")
    night.nodes(*(Node(name, resource_group="etl") for name in ("hog", "mart")))
    usually(night, *(f"{node} 00:10 00:10 00:20" for node in ("a", "b", "c", "hog")), "mart 01:00 01:00 01:20")
    for node in "abc":
        night.attempt(node, "12:00-3", "12:00-3", f"{past_end}-3", kind="backfill")
    night.attempt("hog", "00:50", "00:50", kind="backfill")
    night.usage("00:00", "etl", 0, capacity=1)
    tonight(night, "mart")
    assert outlook(night, "00:55") == f"safe {finish} mart"


def test_instances_that_all_overrun_reveal_a_slow_night_before_any_has_finished():
    loads = [f"load{number}" for number in range(8)]
    night = Night(baseline(LOOSE), start="01:05")
    night.edges(*(f"{load}>mart" for load in loads))
    for back in range(20, 0, -1):
        minutes = (16, 20, 25)[back % 3]
        runs = [f"{load} 01:00 01:00 01:{minutes}" for load in loads]
        usually(night, *runs, f"mart 03:00 03:00 {3 + minutes // 20:02}:{3 * minutes % 60:02}", days=1, ago=back - 1)
    for load in loads:
        night.attempt(load, "01:00", "01:00")
    tonight(night, "mart", scheduled="03:00")
    night.until("01:05")
    assert open_cycle(night).forecast.p50 == pytest.approx(night.at("04:00"), abs=180)
    night.until("01:24")
    assert open_cycle(night).forecast.p50 > night.at("04:10")


def test_a_stated_capacity_limits_a_pool_that_history_never_filled():
    night = Night(baseline(LOOSE, nodes=["a", "b"]))
    night.nodes(*(Node(name, resource_group="etl") for name in "ab"))
    usually(night, "a 01:00 01:00 01:30", "b 01:00 01:00 01:30")
    tonight(night, "a", "b")
    night.usage("00:00", "etl", 0, capacity=1)
    assert outlook(night, "00:00").startswith("safe 02:00")


def test_a_loop_is_forecast_as_if_cut_and_is_late_in_the_end():
    night = Night(baseline('committed = "04:00"'), step=3600)
    night.edges("a>b>mart>a", "mart>mart")
    tonight(night, "a", "b", "mart")
    assert outlook(night, "00:00") == "safe 01:30 a>b>mart"
    assert night.until("04:00")[-1] == "04:00 ops firing late:report"


@pytest.mark.parametrize("shape", ["chain", "fan"])
def test_a_very_deep_or_very_wide_graph_is_forecast(shape):
    names = [f"n{number}" for number in range(5000)]
    pairs = list(pairwise([*names, "mart"]))
    if shape == "fan":
        pairs = [pair for name in names[1:] for pair in (("n0", name), (name, "mart"))]
    night = Night(baseline(LOOSE))
    reports = [Report(night.key(name, "01:00")) for name in (*names, "mart")]
    night.happens(edges=[Edge(*pair) for pair in pairs], reports=reports)
    night.until("00:01")
    assert not night.engine.baselines.errors
    assert len(open_cycle(night).forecast.key_path) == {"chain": 5001, "fan": 3}[shape]
