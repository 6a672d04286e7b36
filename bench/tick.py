"""A whole tick through the two busiest hours of a night, beside one networkx longest-path pass over the same graph.

With an argument, it measures that recording, which holds its own config.toml.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import networkx as nx

from bench.warehouse import write_recording
from monitor.config import load_config
from monitor.daemon import garbage
from monitor.engine import Engine
from monitor.recording import Tape, read_recording
from monitor.store.ticks import Tick
from rules.model import DAY, HOUR, MINUTE


def measure(folder: Path) -> dict[str, float]:
    garbage.collect_in_small_steps()  # as `dawnwatch run` does
    config = load_config(folder / "config.toml", offline=True)
    recording = read_recording(folder, config.timezone)
    tape, engine = Tape(recording, "bench"), Engine(config)
    midnight = recording.last // DAY * DAY
    engine.tick(midnight + 29 * MINUTE, [tape.advance(midnight + 29 * MINUTE)])
    ticks, changes = [], 0
    for now in range(int(midnight + 30 * MINUTE), int(midnight + 2.5 * HOUR), MINUTE):
        read = tape.advance(now)
        changes += len(read.reports)
        started = time.perf_counter()
        Tick.of(engine.tick(now, [read]))  # encoded for the store, too
        ticks.append(time.perf_counter() - started)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    graph = nx.DiGraph()
    graph.add_weighted_edges_from((e.upstream, e.downstream, 1) for e in engine.snapshot.graph.edges["bench"])
    passes = []
    for _ in range(3):
        started = time.perf_counter()
        nx.dag_longest_path(graph)
        passes.append(time.perf_counter() - started)
    sizes = {"nodes": len(recording.nodes), "rules": len(config.rules), "baselines": len(config.baselines)}
    return sizes | {
        "changes": changes / len(ticks),
        "mean": mean(ticks),
        "worst": max(ticks),
        "networkx": min(passes),
        "mb": megabytes,
    }


def report(found: dict[str, float]) -> None:
    print(
        f"{found['nodes']:,} nodes, {found['rules']} rules, {found['baselines']} baselines,"
        f" {found['changes']:,.0f} changes a tick:"
        f" mean {1000 * found['mean']:.0f} ms, worst {1000 * found['worst']:.0f} ms;"
        f" networkx {1000 * found['networkx']:.0f} ms; ratio {found['mean'] / found['networkx']:.2f};"
        f" peak {found['mb']:.0f} MB with the recording"
    )


def at_size(size: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        write_recording(Path(folder), size, days=12, baselines=size // 500)
        found = json.loads(subprocess.check_output([sys.executable, "-m", "bench.tick", folder, "--json"]))
    report(found)
    return found


if __name__ == "__main__":
    if len(sys.argv) > 1:
        found = measure(Path(sys.argv[1]))
        print(json.dumps(found)) if "--json" in sys.argv else report(found)
    else:
        small, large = at_size(10_000), at_size(100_000)
        slower, larger = large["mean"] / small["mean"], large["mb"] / small["mb"]
        print(f"ten times the nodes: {slower:.1f} x the time, {larger:.1f} x the memory")
