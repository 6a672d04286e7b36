import networkx as nx
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from monitor.diagnosis_view import diagnose_node
from rules.model import Edge, Node, Report, Status
from tests.support.night import Night, rule


def why(night, when, node):
    night.until(when)
    found = diagnose_node(night.engine, node)
    blockers = [f"{blocker.node}={blocker.reason}" for blocker in found.blockers]
    return " ".join([found.reason, *blockers, *(occupant.node for occupant in found.occupants)])


def test_an_instance_passes_through_the_five_steps():
    night = Night()
    night.nodes(
        *(Node(name, resource_group="etl") for name in ("early", "late", "report", "old", "young")), "elsewhere"
    )
    night.edges("early>report", "late>report")
    night.attempt("early", "01:00", "01:00", "01:20")
    night.attempt("late", "02:00", "02:00", "02:30")
    night.attempt("report", "03:00", "03:40", "03:50")
    for node, started in (("young", "02:50"), ("old", "00:10"), ("elsewhere", "00:05")):
        night.attempt(node, "00:00", started, "03:40")
    assert why(night, "01:10", "report") == "ancestors early=running late=schedule"
    assert why(night, "02:45", "report") == "schedule"
    assert why(night, "03:20", "report") == "resources old young"
    assert why(night, "03:45", "report") == "running"
    assert why(night, "04:00", "report") == "done"
    spent = {step.name: step.seconds for step in diagnose_node(night.engine, "report").steps}
    assert (spent["ancestors"], spent["resources"], spent["execution"]) == (0, 2400, 600)


def test_flaws_in_the_graph_are_reasons():
    night = Night()
    night.edges("vanished>a>b", "p>q>p", "q>r")
    for node in "abpqr":
        night.attempt(node, "01:00")
    assert why(night, "02:00", "b") == "ancestors a=isolated"
    assert why(night, "02:00", "p") == "loop"
    assert why(night, "02:00", "r") == "ancestors q=loop"


def test_a_running_sensor_only_waits_and_a_throttled_task_says_why():
    night = Night()
    night.nodes(Node("sensor", sensor=True))
    night.edges("target>sensor")
    night.attempt("sensor", "01:00", "01:00")
    night.happens(reports=[Report(night.key("target", "01:00"), status=Status.THROTTLED, note="max_active_runs is 1")])
    assert why(night, "02:00", "sensor") == "ancestors target=throttled"
    assert diagnose_node(night.engine, "sensor").blockers[0].message == "max_active_runs is 1"


def test_a_task_that_runs_after_failures_is_not_held_by_one():
    night = Night()
    night.nodes(Node("cleanup", runs_after_failure=True))
    night.edges("a>cleanup", "b>cleanup")
    night.fails("a", "01:10")
    night.attempt("b", "01:00", "01:00", "01:40")
    night.attempt("cleanup", "01:00")
    assert why(night, "01:20", "cleanup") == "ancestors b=running"
    assert why(night, "01:50", "cleanup") == "resources"


def test_an_old_failure_stays_the_cause_of_what_it_still_holds():
    night = Night(step=3600)
    night.happens(edges=[Edge("total", "total", offset=-1)])
    night.fails("total", "01:10")
    for day in range(1, 7):
        night.happens(f"00:00+{day}", reports=[Report(night.key("total", f"01:00+{day}"))])
    assert why(night, "03:00+6", "total") == "ancestors total=failed"


def test_it_lists_the_rules_that_watch_the_instance_with_their_state():
    night = Night(rule("error") + rule("uncompleted", 'by = "06:00"', "due") + rule("error", 'nodes = ["x"]', "other"))
    night.fails("load", "01:10", message="boom")
    night.until("02:00")
    found = diagnose_node(night.engine, "load")
    assert found.message == "boom"
    assert [(watcher.name, watcher.state) for watcher in found.watchers] == [("r", "firing"), ("due", "ok")]


def test_a_chain_fifty_thousand_deep_and_a_node_with_fifty_thousand_children():
    night, size = Night(rule("uncompleted", 'by = "02:00"; nodes = ["leaf*"]'), start="02:00"), 50_000
    chain = ["root", *(f"link{n}" for n in range(size))]
    leaves = [f"leaf{n}" for n in range(size)]
    night.happens(edges=[*map(Edge, chain, chain[1:], strict=False), *(Edge("root", leaf) for leaf in leaves)])
    key = night.key("root", "01:00")
    night.happens(reports=[Report(replace(key, node=name)) for name in chain + leaves])
    night.fails("root", "01:10")
    assert why(night, "02:00", chain[-1]) == "ancestors root=failed"
    assert [(cause.node, cause.blocks) for cause in night.messages[0].causes] == [("root", size)]


pairs = st.tuples(st.integers(0, 11), st.integers(0, 11)).filter(lambda pair: pair[0] < pair[1])
states = st.sampled_from(["pending", "pending", "pending", "succeeded", "skipped", "failed", "running", "frozen"])


@given(st.sets(pairs, max_size=25), st.lists(st.tuples(st.integers(0, 11), states), max_size=30))
def test_blockers_agree_with_networkx_after_any_series_of_changes(edges, changes):
    night = Night(start="02:00")
    night.happens(edges=[Edge(str(up), str(down)) for up, down in edges])
    for node in range(12):
        night.attempt(str(node), "01:00")
    state = dict.fromkeys(range(12), "pending") | dict(changes)
    for position, (node, status) in enumerate(changes):
        night.status(f"02:{position // 3:02}", str(node), "01:00", status)
    night.until("02:10")

    unfinished = nx.DiGraph(list(edges)).subgraph(node for node in state if state[node] not in ("succeeded", "skipped"))
    waiting = nx.DiGraph([(up, down) for up, down in unfinished.edges if state[down] == "pending"])
    waiting.add_nodes_from(state)
    for node in state:
        found = diagnose_node(night.engine, str(node))
        assert {int(blocker.node) for blocker in found.blockers} == {
            other for other in nx.ancestors(waiting, node) if not waiting.in_degree(other)
        }
        assert (found.reason == "ancestors") == bool(waiting.in_degree(node))
