"""Output for people. Names and errors are others' text, so nothing in them is markup or a control code."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text
lazy from rich.progress import Progress

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: str) -> str:
    return _CONTROL.sub(" ", text)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True
        raise BrokenPipeError  # rich would exit with 1


def console() -> Console:
    return _Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)


def say(text: str = "", *, bold: bool = False, colour: str | None = None) -> None:
    click.secho(plain(text), bold=bold or None, fg=colour)


def warn(text: str) -> None:
    click.secho(f"warning: {plain(text)}", fg="yellow", err=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Numbers are aligned right."""
    rows = list(rows)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for position, heading in enumerate(headings):
        is_numeric = bool(rows) and isinstance(rows[0][position], int)
        table.add_column(heading, justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(f"{cell:,}" if isinstance(cell, int) else plain(str(cell))) for cell in row))
    console().print(table)


def waiting(description: str) -> AbstractContextManager[object]:
    """A spinner, on a terminal."""
    return Console(stderr=True).status(description)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float], None]]:
    """On a terminal. Call what it gives with the share that is done."""
    with _bar() as bar:
        task = bar.add_task(description, total=1)
        yield lambda share: bar.update(task, completed=share)


def print_with_progress(steps: Iterable[list[str]], total: int, description: str) -> None:
    """Prints each step's lines. A terminal has a bar below them."""
    shares_terminal = sys.stderr.isatty() and sys.stdout.isatty()
    with _bar() as bar:
        for lines in bar.track(steps, total, description=description):
            if lines and shares_terminal:
                bar.console.out(*lines, sep="\n", highlight=False)
            elif lines:
                click.echo("\n".join(lines).encode())


def _bar() -> Progress:
    return Progress(
        console=Console(stderr=True), transient=True, redirect_stdout=False, disable=not sys.stderr.isatty()
    )
