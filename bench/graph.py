"""Scanning 100,000 nodes, and diagnosing one instance among them."""

import random
import time
from collections.abc import Callable
from functools import partial

from bench.warehouse import FIRST_NIGHT, build
from monitor.config import parse_config
from monitor.diagnosis_view import diagnose_node
from monitor.engine import Engine
from rules.model import HOUR, Attempt, Changes, Edge, InstanceKey, Node, Report, Status


def engine_with(names: list[str], edges: list[Edge]) -> Engine:
    """Nothing has run, but for the first node, which failed."""
    reports = [Report(InstanceKey(name, FIRST_NIGHT)) for name in names]
    reports[0].attempt = Attempt("", None, FIRST_NIGHT, FIRST_NIGHT + 60, Status.FAILED)
    engine, now = Engine(parse_config("")), FIRST_NIGHT + HOUR
    engine.tick(now, [Changes(source="bench", read_at=now, nodes=list(map(Node, names)), edges=edges, reports=reports)])
    return engine


def milliseconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - started)


def main() -> None:
    tables = build(100_000)
    names = [table.name for table in tables]
    edges = [Edge(names[parent], table.name) for table in tables for parent in table.parents]
    engine = engine_with(names, edges)
    # A change to the graph, so that the scan reuses nothing.
    flaws = [Edge(edges[0].downstream, edges[0].upstream), Edge("vanished", names[1])]
    engine.tick(engine.snapshot.now + 1, [Changes(source="bench", edges=flaws)])
    print(f"scan of 100,000 nodes: {milliseconds(engine.scan):.0f} ms, {len(engine.scan())} findings")
    slowest = max(
        milliseconds(partial(diagnose_node, engine, name)) for name in random.Random(1).sample(names[-10_000:], 200)
    )
    print(f"the slowest of 200 diagnoses in the last layer: {slowest:.0f} ms")

    names = [f"n{number}" for number in range(50_001)]
    for shape, edges in (
        ("a chain 50,000 deep", map(Edge, names, names[1:], strict=False)),
        ("50,000 children", (Edge("n0", n) for n in names[1:])),
    ):
        engine = engine_with(names, list(edges))
        engine.scanner.flaws.reset()
        scan, diagnosis = milliseconds(engine.scan), milliseconds(partial(diagnose_node, engine, names[-1]))
        print(f"{shape}: scan {scan:.0f} ms, diagnosis of the last {diagnosis:.0f} ms")


if __name__ == "__main__":
    main()
