"""Reading a whole recording."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from monitor.errors import UserError
from monitor.recording import cells, tables
from monitor.recording.files import Block, read_file
from monitor.recording.rows import Rows, Table
from monitor.recording.runs import Runs, in_order, read_runs
from notifiers.alerts import Handling
from rules.model import Node, Sample
from rules.words import nearest

_TOTAL = re.compile(r"(?:(?:grand |sub)?totals?|sum|count|合计|总计|小计)[:：]?(?: ?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Recording:
    zone: ZoneInfo
    nodes: list[Node]
    edges: list[tables.DatedEdge]
    runs: Runs
    samples: list[Sample]  # in order of time
    handling: list[tuple[float, Handling]]  # likewise
    first: float | None  # None: it holds no time at all
    last: float | None
    warnings: list[str]
    sources: dict[str, str]  # by node, in an export of several sources


def files_in(folder: Path) -> dict[Table, Path]:
    """The recording's files, whatever the case of their names."""
    try:
        paths = {path.name.lower(): path for path in sorted(folder.iterdir())}
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}: a recording is a folder that holds runs.csv") from None
    if tables.RUNS.file not in paths:
        raise UserError(f"{folder}: there is no runs.csv in it{nearest(tables.RUNS.file, paths)}")
    return {table: paths[table.file] for table in tables.TABLES if table.file in paths}


def read_recording(folder: Path, zone: ZoneInfo, remembered: dict[int, Any] | None = None) -> Recording:
    """Raises UserError with the file, the line and the cause. Given the same `remembered` again and again, it parses
    only the blocks of rows that are new."""
    paths, warnings, sources = files_in(folder), list[str](), dict[str, str]()
    parsed: dict[int, Any] = {} if remembered is None else remembered
    seen = set()

    def blocks[T](table: Table, parse: Callable[[Rows], T]) -> Iterator[tuple[T, Block]]:
        # An export that finds nothing leaves an empty file.
        if table in paths and (table is tables.RUNS or paths[table].stat().st_size):
            for block in read_file(paths[table], table, zone, warnings):
                seen.add(block.digest)
                if block.digest not in parsed:
                    parsed[block.digest] = parse(block.rows())
                yield parsed[block.digest], block

    def items[T](table: Table, parse: Callable[[Rows], list[T]]) -> list[T]:
        return [item for some, _ in blocks(table, parse) for item in some]

    def is_total(table: Table, name: str) -> bool:
        """A spreadsheet's last row, unless a task of that name really exists."""
        if not _TOTAL.fullmatch(name) or name in runs.node:
            return False
        warnings.append(f'{paths[table]}: skipped the row "{name}", which looks like a total and has no runs')
        return True

    runs = Runs.joined([some for some, _ in blocks(tables.RUNS, read_runs)])
    edges = [
        dated
        for dated in items(tables.EDGES, tables.read_edges)
        if not (dated.edge.downstream.isdigit() and is_total(tables.EDGES, dated.edge.upstream))
    ]
    samples = sorted(items(tables.RESOURCES, tables.read_samples), key=lambda sample: sample.at)
    handling = sorted(items(tables.HANDLING, tables.read_handling), key=lambda item: item[0])
    linked = {dated.edge.upstream for dated in edges} | {dated.edge.downstream for dated in edges}
    if tables.NODES in paths and paths[tables.NODES].stat().st_size:
        nodes = _distinct_nodes(blocks(tables.NODES, _sourced_nodes), sources)
        nodes = {
            name: node
            for name, node in nodes.items()
            if node.schedule or name in linked or not is_total(tables.NODES, name)
        }
        runs = _only_of(runs, nodes, lambda text: warnings.append(f"{paths[tables.RUNS]}: {text}"))
    else:
        nodes = {name: Node(name) for name in sorted(linked.union(runs.node.tolist()))}
    for digest in parsed.keys() - seen:
        del parsed[digest]
    other_times = [sample.at for sample in samples] + [at for at, _ in handling]
    run_times = np.fmax(runs.known, np.stack([runs.scheduled, runs.queued, runs.started, runs.ended]))
    times = np.concatenate([*run_times, other_times])
    first, last = (float(np.nanmin(times)), float(np.nanmax(times))) if len(times) else (None, None)
    return Recording(
        zone, list(nodes.values()), edges, in_order(runs), samples, handling, first, last, warnings, sources
    )


def _sourced_nodes(rows: Rows) -> list[tuple[Node, str]]:
    return list(zip(tables.read_nodes(rows), rows.read("source_name", cells.label), strict=True))


def _distinct_nodes(blocks: Iterable[tuple[list[tuple[Node, str]], Block]], sources: dict[str, str]) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    for listed, block in blocks:
        for index, (node, source) in enumerate(listed):
            if source:
                sources[node.name] = source
            if nodes.setdefault(node.name, node) != node:
                raise block.rows().error(f'the node "{node.name}" is also on an earlier line, with other values', index)
    return nodes


def _only_of(runs: Runs, nodes: dict[str, Node], warn: Callable[[str], None]) -> Runs:
    names = runs.node.tolist()
    unlisted = sorted(set(names) - nodes.keys())
    if not unlisted:
        return runs
    listed = np.fromiter(map(nodes.__contains__, names), bool, len(names))
    shown = ", ".join(unlisted[:5]) + (f" and {len(unlisted) - 5:,} more" if len(unlisted) > 5 else "")
    warn(f"skipped {len(runs) - listed.sum():,} of its rows, whose nodes are not among the listed nodes: {shown}")
    return runs[listed]
