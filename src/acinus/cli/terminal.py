"""Terminal output: results on standard output, progress bars and messages on standard error."""

import json
from collections.abc import Iterable, Sequence
from typing import Self

import rich.progress
from rich import box
from rich.console import Console
from rich.table import Table

from acinus.cli.command import Command
from acinus.cli.parser import replace_parameters_with_flags
from acinus.progress import Progress

MAX_PRINTED_ROWS = 40
UNLIMITED_WIDTH = 10_000


def create_plain_console(stderr: bool = False) -> Console:
    """Return a console that prints users' text verbatim, with no markup and no line wrapping."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


class TerminalProgress(Progress):
    """Prints a command's messages, and a bar for each running task if standard error is a terminal."""

    def __init__(self, command: Command, is_quiet: bool) -> None:
        self._command = command
        self._is_quiet = is_quiet
        self._console = create_plain_console(stderr=True)
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            disable=is_quiet or not self._console.is_terminal,
        )
        self._bar_id_by_task: dict[str, rich.progress.TaskID] = {}

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def update(self, task: str, fraction: float) -> None:
        """Set the bar of `task` to `fraction`, and remove it at 1."""
        if fraction < 1:
            if task not in self._bar_id_by_task:
                self._bar_id_by_task[task] = self._bars.add_task(task, total=1)
            self._bars.update(self._bar_id_by_task[task], completed=fraction)
        elif task in self._bar_id_by_task:
            self._bars.remove_task(self._bar_id_by_task.pop(task))

    def note(self, message: str) -> None:
        """Print an informational message, unless `--quiet` was given."""
        if not self._is_quiet:
            self._print_message(message)

    def warn(self, message: str) -> None:
        """Print a warning."""
        self._print_message(f"warning: {message}", style="yellow")

    def fail(self, message: str) -> None:
        """Print the error of one item of a batch."""
        self._print_message(f"error: {message}", style="red")

    def _print_message(self, message: str, style: str | None = None) -> None:
        self._console.print(replace_parameters_with_flags(message, self._command), style=style)


def print_message(text: str) -> None:
    """Print one line of a result."""
    create_plain_console().print(text)


def print_json(content: object) -> None:
    """Print a result as indented JSON."""
    print(json.dumps(content, indent=2))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table whose first column is left-aligned and whose other columns are right-aligned."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        table.add_column(header, justify="right" if index else "left")
    for row in rows:
        table.add_row(*row)
    console = create_plain_console()
    # A number truncated to fit the window would mislead.
    console.width = UNLIMITED_WIDTH
    console.print(table)


def format_optional(value: float | None, format_spec: str) -> str:
    """Format a number with `format_spec`, or return "n/a" for None."""
    return "n/a" if value is None else format(value, format_spec)
