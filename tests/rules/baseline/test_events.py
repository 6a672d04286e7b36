import pytest

from rules.model import Node
from tests.support.night import Night
from tests.support.usual import baseline, chain, facts, usually

ROOMY = 'committed = "12:00"; margin = "30m"'


def test_a_failure_says_by_when_to_rerun_and_ends_when_the_instance_is_done():
    night = chain(ROOMY, step=600)
    night.fails("load", "01:20", message="disk full")
    night.attempt("load", "01:00", "02:00", "03:00")
    assert night.until("01:30") == ["01:20 ops firing event_error:load"]
    said = facts(night, "event_error")
    assert (night.clock(said.act_by), said.message, said.baselines) == ("10:00", "disk full", ("report",))
    night.until("02:30")
    night.restart()
    assert night.until("03:00") == ["03:00 ops resolved event_error:load"]


def test_a_failure_that_the_scheduler_will_rerun_is_no_event():
    night = chain(ROOMY, step=600)
    night.attempt("load", "01:00", "01:00", "01:20", "retrying")
    assert night.until("01:40") == []


def test_a_second_failure_pages_again():
    night = chain(ROOMY, step=600)
    night.fails("load", "01:20")
    night.attempt("load", "01:00", "01:40", "02:00", "failed")
    assert night.until("02:10") == ["01:20 ops firing event_error:load", "02:00 ops firing event_error:load"]


def test_a_failure_that_came_and_went_between_two_reads_is_a_notice():
    night = chain(ROOMY, step=3 * 3600)
    night.fails("load", "01:10")
    night.attempt("load", "01:00", "01:20", "02:20")
    night.attempt("mart", "01:00", "02:20", "02:50")
    assert night.until("06:00") == ["03:00 ops notice event_error:load"]


def test_a_met_baseline_says_nothing_of_a_rerun_by_hand_that_failed_and_has_recovered():
    night = chain(ROOMY, step=3 * 3600)
    night.attempt("load", "01:00", "01:00", "02:00")
    night.attempt("mart", "01:00", "02:00", "02:30")
    night.attempt("mart", "01:00", "06:30", "06:40", "failed")
    night.attempt("mart", "01:00", "07:00", "07:30")
    assert night.until("15:00") == []


@pytest.mark.parametrize("mended_by", ["a rerun", "marking it done"])
def test_clearing_a_finished_instance_does_not_bring_back_its_old_failure(mended_by):
    night = chain(ROOMY, step=600)
    night.attempt("load", "01:00", "01:00", "02:00")
    night.attempt("mart", "01:00", "02:00", "02:10", "failed")
    if mended_by == "a rerun":
        night.attempt("mart", "01:00", "02:20", "02:50")
    else:
        night.status("02:50", "mart", "01:00", "succeeded")
    assert night.until("03:00") == ["02:10 ops firing event_error:mart", "02:50 ops resolved event_error:mart"]
    night.status("06:00", "mart", "01:00", "pending")
    night.attempt("mart", "01:00", "06:30", "06:40", "failed")
    assert night.until("07:00") == ["06:40 ops firing event_error:mart"]


def test_a_failure_above_a_finished_instance_is_not_covered():
    night = chain(ROOMY, step=600)
    night.edges("source>load")
    night.status("00:10", "load", "01:00", "skipped")
    night.fails("source", "01:20")
    assert night.until("01:30") == []


def test_a_frozen_ancestor_is_told_once_its_time_has_come():
    night = chain(ROOMY, step=600)
    night.status("00:10", "load", "01:00", "frozen")
    night.status("01:30", "load", "01:00", "pending")
    assert night.until("01:40") == ["01:00 ops firing event_frozen:load", "01:30 ops resolved event_frozen:load"]


def test_a_key_instance_is_slow_at_one_and_a_half_times_its_median():
    night = chain(ROOMY, step=600)
    night.attempt("load", "01:00", "01:00", "03:00")
    assert night.until("02:40") == ["02:30 ops firing event_slow:load"]
    assert facts(night, "event_slow").usual == 3600
    assert night.until("03:00") == ["03:00 ops resolved event_slow:load"]


def test_a_run_no_longer_than_the_nodes_slow_nights_is_not_slow():
    night = Night(baseline(ROOMY), step=600)
    usually(night, "mart 01:00 01:00 01:20", days=8)
    usually(night, "mart 01:00 01:00 02:30", days=4, ago=8)
    night.attempt("mart", "01:00", "01:00", "02:20")
    assert night.until("02:30") == []


def test_a_sensor_waits_and_is_never_slow():
    night = Night(baseline(ROOMY), step=600)
    night.nodes(Node("mart", sensor=True))
    usually(night, "mart 01:00 01:00 01:05")
    night.attempt("mart", "01:00", "01:00")
    assert night.until("03:00") == []


def test_events_can_be_turned_off():
    night = chain(ROOMY + "; events = false", step=600)
    night.fails("load", "01:20")
    assert night.until("02:00") == []
