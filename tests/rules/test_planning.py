from msgspec.structs import replace

from rules import planner
from rules.calendar import parse_schedule
from rules.model import Node, Status
from tests.support.night import Night, rule

NIGHTLY = Node("load", schedule=parse_schedule("0 1 * * *"))
HOURLY = Node("feed", schedule=parse_schedule("@hourly"))


def plans(night):
    snapshot = night.engine.snapshot
    rows = [row for row in snapshot.instances.unfinished() if snapshot.instances.planned[row]]
    return sorted(f"{snapshot.node(row).name} {night.clock(snapshot.instances.scheduled[row])}" for row in rows)


def test_today_is_planned_at_the_start_and_tomorrow_from_23():
    night = Night(start="22:58")
    night.nodes(NIGHTLY)
    night.until("22:59")
    assert plans(night) == ["load 01:00"]
    night.until("23:00")
    assert plans(night) == ["load 01:00", "load 01:00+1"]


def test_a_large_day_is_planned_in_shares_with_what_baselines_need_first_and_is_counted_whole(monkeypatch):
    monkeypatch.setattr(planner, "PLANS_AT_ONCE", 1)
    baseline = '[[baselines]]\nname = "b"\nnodes = ["c"]\ncommitted = "08:00"\n'
    night = Night(rule("instances_generated") + baseline, start="22:58")
    night.nodes(*(replace(NIGHTLY, name=name) for name in "abc"))
    night.attempt("c", "01:00", "01:00", "01:10")
    assert night.until("23:00") == []
    assert [plan for plan in plans(night) if plan.endswith("+1")] == ["c 01:00+1"]
    assert night.until("23:01") == ["23:01 ops notice instances_generated:r"]
    assert night.messages[0].alerts[0].facts.value == 3


def test_a_run_that_is_never_created_is_late_and_its_alert_passes_to_the_real_row():
    night = Night(rule("uncompleted", 'by = "02:00"'))
    night.nodes(NIGHTLY)
    assert night.until("02:30") == ["02:00 ops firing uncompleted:load"]
    assert night.messages[0].causes[0].never_created
    night.attempt("load", "01:00", "02:40", "02:55", run="scheduled_1")
    assert night.until("04:00") == ["02:55 ops resolved uncompleted:load"]


def test_a_plan_is_dropped_once_a_later_instance_is_done():
    night = Night(rule("uncompleted_in_cycle", 'within = "30m"'))
    night.nodes(HOURLY)
    night.attempt("feed", "01:00", "01:00", "01:10")
    assert [line.split()[::2] for line in night.until("01:50")] == [["00:30", "firing"], ["01:10", "resolved"]]
    assert "feed 00:00" not in plans(night)


def test_a_lapsed_plan_keeps_the_days_other_instances_numbered_across_a_restart():
    night = Night(rule("uncompleted_in_cycle", 'cycles = { 3 = "02:30" }'))
    night.nodes(HOURLY)
    night.attempt("feed", "01:00", "01:00", "01:10")
    night.fails("feed", "02:05", scheduled="02:00")
    night.until("01:30")
    night.restart()
    assert night.until("02:50") == ["02:30 ops firing uncompleted_in_cycle:feed"]
    assert night.messages[0].alerts[0].scheduled_at == night.at("02:00")


def test_a_baseline_is_told_late_before_its_plan_lapses_and_the_page_outlives_quiet_hours():
    baseline = 'baselines = [{ name = "b", nodes = ["feed"], within = "90m", quiet_hours = ["00:00-01:45"] }]'
    night = Night(baseline)
    night.nodes(HOURLY)
    night.attempt("feed", "01:00", "01:00", "01:10")
    assert night.until("01:50") == ["01:45 ops notice late:b late:b"]  # the runs of 23:00 and of 00:00


def test_yesterdays_run_is_planned_while_its_next_scheduled_time_is_ahead():
    night = Night(rule("uncompleted_in_cycle"))
    night.nodes(NIGHTLY)
    assert night.until("01:30") == ["01:00 ops firing uncompleted_in_cycle:load"]


def test_yesterday_is_planned_only_where_its_deadline_is_still_ahead():
    night = Night(rule("uncompleted", 'by = "27:00"; nodes = ["load"]'), start="02:00")
    night.nodes(NIGHTLY, replace(NIGHTLY, name="other"))
    assert night.until("02:59") == []
    assert plans(night) == ["load 01:00", "load 01:00-1", "other 01:00"]
    assert night.until("03:30") == ["03:00 ops firing uncompleted:load"]
    night.restart()
    assert night.until("04:00") == []
    assert len(night.engine.ledger.open) == 1


def test_a_deadline_that_passed_while_the_daemon_was_down_is_told():
    night = Night(rule("uncompleted", 'by = "02:00"'), start="12:00-1")
    night.nodes(NIGHTLY)
    night.attempt("load", "01:00-1", "01:00-1", "01:10-1")
    night.until("12:05-1")
    night.restart("00:30+1")
    assert night.until("00:40+1") == ["00:30+1 ops firing uncompleted:load"]


def test_a_changed_schedule_is_planned_again():
    night = Night()
    night.nodes(NIGHTLY)
    night.nodes(replace(NIGHTLY, schedule=parse_schedule("0 4,6 * * *")), when="00:30")
    night.until("00:40")
    assert plans(night) == ["load 04:00", "load 06:00"]


def test_a_task_deployed_in_the_afternoon_did_not_miss_the_morning():
    night = Night(rule("uncompleted", 'by = "02:00"'), start="14:00")
    night.nodes(NIGHTLY, when="15:00")
    assert night.until("16:00") == []
    night.restart()
    assert night.until("02:00+1") == ["02:00+1 ops firing uncompleted:load"]


def test_a_paused_node_is_planned_as_frozen_only_where_it_is_needed_and_no_rule_watches_it():
    night = Night(rule("uncompleted", 'by = "02:00"'))
    paused = replace(NIGHTLY, paused=True)
    night.nodes(NIGHTLY, replace(paused, name="needed"), replace(paused, name="idle"))
    night.edges("needed>load")
    assert night.until("03:00") == ["02:00 ops firing uncompleted:load"]
    assert plans(night) == ["load 01:00", "needed 01:00"]
    assert night.engine.snapshot.status(night.row("needed", "01:00")) == Status.FROZEN
    assert night.causes() == ["needed=frozen"]


def test_schedules_past_the_limit_are_refused_by_name(monkeypatch):
    monkeypatch.setattr("rules.planner.MOST_PLANS_A_DAY", 30)
    night = Night()
    night.nodes(HOURLY, replace(HOURLY, name="surplus"))
    night.until("00:01")
    assert len(plans(night)) == 24
    assert "not planned: surplus" in night.engine.problems()[0]


def test_memory_holds_only_the_window():
    night = Night(step=3600)
    night.nodes(HOURLY)
    night.until("12:00+20")
    assert len(night.engine.snapshot.instances) <= 4 * 24
