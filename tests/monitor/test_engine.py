"""What must hold of the engine as a whole: across restarts, reloads and any poll interval."""

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from monitor.outcome import Announce
from notifiers.alerts import Acknowledge
from rules.calendar import parse_schedule
from rules.model import Attempt, Node, Report, Schedule, Status
from tests.support.night import Night, rule

RULES = (
    rule("error", 'max_alerts = 2; min_interval = "20m"', "error")
    + rule("overtime", 'after = "25m"', "overtime")
    + rule("uncompleted", 'by = "02:00"', "uncompleted")
)
MORE_RULES = rule("error_count", "above = 1", "count") + rule("completed", name="completed")

attempts = st.tuples(st.integers(0, 40), st.integers(1, 45), st.sampled_from(["succeeded", "failed", "retrying"]))
histories = st.lists(st.lists(attempts, max_size=3), min_size=1, max_size=5)


def clock(minutes):
    return f"{1 + minutes // 60:02}:{minutes % 60:02}"


def night_of(history, config, step):
    night = Night(config, start="00:30", step=step)
    night.nodes(*(Node(f"n{number}", schedule=parse_schedule("0 1 * * *")) for number in range(len(history))))
    for number, tries in enumerate(history):
        now = 0
        for wait, took, outcome in tries:
            night.attempt(f"n{number}", "01:00", clock(now + wait), clock(now := now + wait + took), outcome)
    return night


def told(night):
    return {(alert.kind, alert.subject) for message in night.messages for alert in message.alerts}


@given(histories, st.sampled_from([420, 1800, 7200]))
@settings(max_examples=40)
def test_a_coarser_poll_loses_no_failure_overrun_or_missed_deadline(history, step):
    fine, coarse = night_of(history, RULES, 60), night_of(history, RULES, step)
    fine.until("06:00")
    coarse.until("12:00")
    assert told(coarse) == told(fine)
    assert {subject for kind, subject in told(fine) if kind == "error"} == {
        f"n{number}" for number, tries in enumerate(history) if any(each[2] != "succeeded" for each in tries)
    }


@given(histories, st.lists(st.integers(0, 200), max_size=4))
@settings(max_examples=40)
def test_restarts_change_nothing(history, minutes):
    steady, shaken = (night_of(history, RULES + MORE_RULES, 120) for _ in range(2))
    lines = []
    for minute in sorted(minutes):
        lines += shaken.until(clock(minute))
        shaken.restart()
    assert lines + shaken.until("06:00") == steady.until("06:00")


def test_what_happened_while_the_daemon_was_down_is_told():
    night = Night(rule("error"))
    night.fails("broken", "01:10")
    night.fails("mended", "01:10")
    night.attempt("mended", "01:00", "01:20", "01:30")
    night.until("00:30")
    night.restart("09:00+3")
    assert night.until("10:00+3") == ["09:00+3 ops notice error:mended", "09:00+3 ops firing error:broken"]


def test_a_reload_keeps_an_unchanged_rules_alerts_counts_and_acknowledgements():
    kept = rule("error", "max_alerts = 2")
    night = Night(kept + rule("overtime", 'after = "5m"; max_alerts = 9; min_interval = "1h"', "dropped"))
    night.fails("a", "01:02")
    night.attempt("slow", "01:00", "01:00")
    night.until("01:10")
    night.command(Acknowledge(rules=("r",)))
    night.fails("b", "01:17", scheduled="01:15")
    night.until("01:20")
    night.reload(kept)
    assert night.until("04:00") == ["01:47 ops firing error:b"]


def test_a_new_rule_tells_what_is_wrong_now_but_no_history():
    night = Night()
    night.fails("broken", "01:10")
    night.fails("mended", "01:10")
    night.attempt("mended", "01:00", "01:20", "01:30")
    night.attempt("mended", "01:00", "02:20", "02:30")
    night.until("02:00")
    night.reload(rule("error"))
    assert night.until("03:00") == ["02:01 ops firing error:broken"]


def test_moving_a_deadline_ends_its_alert_without_claiming_recovery():
    night = Night(rule("uncompleted", 'by = "02:00"'))
    night.attempt("report", "01:00")
    night.until("02:10")
    night.reload(rule("uncompleted", 'by = "03:00"'))
    assert night.until("04:00") == ["03:00 ops firing uncompleted:report"]


def test_a_node_that_goes_leaves_what_it_finished_in_the_store():
    night = Night(rule("error"))
    night.attempt("load", "01:00", "01:00", "01:10")
    night.attempt("load", "02:00", "02:00")
    night.happens("02:30", nodes=[Node("other")], whole_graph=True)
    night.until("03:00")
    assert list(night._store["instances"]) == [night.key("load", "01:00")]


def test_an_instance_that_is_deleted_takes_its_alert_with_it():
    night = Night(rule("error"))
    night.fails("a", "01:10")
    night.happens("01:30", removed=[night.key("a", "01:00")])
    assert night.until("02:00")[1:] == ["01:30 ops resolved error:a"]


def test_a_rejected_config_is_told_to_the_default():
    night = Night('defaults.notify = ["person:bo"]')
    night.until("01:00")
    night.command(Announce("config_rejected", "dawnwatch.toml", "line 3: unknown key"))
    assert night.until("01:10") == ["01:01 bo notice config_rejected:dawnwatch.toml"]


def test_selectors_owners_and_deadlines_that_come_to_nothing_are_reported():
    night = Night(
        'dependencies = [{ upstream = "typo", downstream = "noon" }]\n'
        + rule("error", 'workflows = ["sale"]', "a")
        + rule("uncompleted", 'by = "06:00"; notify = ["owner"]', "b")
        + rule("resource_usage", 'resource_groups = ["etl"]; above = 1', "c")
    )
    night.nodes(Node("noon", workflow="sales", owner="zed", schedule=parse_schedule("0 12 * * *")))
    night.until("00:01")
    assert night.engine.problems() == [
        'rule "a": workflows "sale" matches nothing; did you mean "sales"?',
        'rule "b": these owners are nobody in [people], so their alerts go to the default: zed',
        'rule "b": 06:00 comes before every instance of noon',
        'rule "c": "etl" matches no resource group whose usage is reported',
        'dependencies: there is no node "typo"',
    ]


def test_records_that_make_no_sense_are_reported_and_stop_nothing():
    night = Night(rule("error"))
    key = night.key("bad", "01:00")
    keys = [replace(key, scheduled_at=float("nan")), replace(key, scheduled_at=1e18), replace(key, part=2**40)]
    night.happens(reports=[*map(Report, keys), Report(key, Attempt(ended_at=float("inf"), outcome=Status.FAILED))])
    night.nodes(Node("odd", schedule=Schedule(cron="0 1 * * *", timezone="Mars/Olympus")))
    night.fails("good", "01:10")
    assert night.until("02:00+1") == ["01:10 ops firing error:good"]
    assert [problem.split(" threw ")[0] for problem in night.engine.problems()] == [
        'source "main": a report on "bad"',
        'the schedule of "odd"',
    ]
