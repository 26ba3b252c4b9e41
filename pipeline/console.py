"""Log records and progress bars. They use standard error; standard output holds only results."""

import io
import logging
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TextColumn, TimeRemainingColumn
from rich.text import Text

LOGGER_NAMES = ("pipeline", "stages", "vidrec")
LOG_INTERVAL_SECONDS = 30  # between progress messages, if standard error is not a terminal

logger = logging.getLogger(__name__)
console = Console(stderr=True, highlight=False, markup=False, emoji=False)


def escape_control_characters(text: str) -> str:
    """Return `text` with backslash escapes for the characters that a terminal would interpret."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )


class ConsoleHandler(logging.Handler):
    """Prints each record on standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        console.print(escape_control_characters(record.getMessage()), soft_wrap=True)


def configure_standard_streams() -> None:
    """Write UTF-8. On Windows, redirected output would use a code page that lacks most scripts."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)


def configure_logging() -> None:
    """Print the records of vidrec's packages, from level INFO up."""
    for name in LOGGER_NAMES:
        package_logger = logging.getLogger(name)
        package_logger.handlers = [ConsoleHandler()]
        package_logger.setLevel(logging.INFO)
        package_logger.propagate = False  # a dependency may add a handler to the root logger


def format_rate(units_per_second: float) -> str:
    """Return a positive rate as "2.5/s", or as "40.0 s each" if it is below 1."""
    if units_per_second >= 1:
        return f"{units_per_second:,.1f}/s"
    return f"{1 / units_per_second:,.1f} s each"


def _describe_progress(task: Task) -> str:
    """Return the count and rate, as in "4 of 10 videos, 2.5/s"."""
    text = f"{task.completed:,.0f}"
    if task.total:
        text += f" of {task.total:,.0f}"
    text += f" {task.fields['unit']}"
    if task.speed:
        text += f", {format_rate(task.speed)}"
    return text


class _CountAndRateColumn(ProgressColumn):
    """A column of count, unit and rate. Rich's columns show no unit, and rates only in bytes."""

    def render(self, task: Task) -> Text:
        return Text(_describe_progress(task))


@contextmanager
def show_progress(title: str, total: float | None, unit: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a progress bar by an amount in `unit`.

    Without a terminal, progress is logged periodically. A summary is logged on success.
    """
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        _CountAndRateColumn(),
        TimeRemainingColumn(),
        console=console,
        speed_estimate_period=math.inf,  # one item may take hours
        transient=True,
        disable=not console.is_terminal,
    )
    task_id = progress.add_task(escape_control_characters(title), total=total, unit=unit)
    progress.advance(task_id, 0)  # Rich measures the rate from the first sample
    [task] = progress.tasks
    start_time = console.get_time()
    last_log_time = start_time

    def advance_progress(increment: float) -> None:
        nonlocal last_log_time
        progress.advance(task_id, increment)
        if console.is_terminal or console.get_time() - last_log_time <= LOG_INTERVAL_SECONDS:
            return
        last_log_time = console.get_time()
        message = f"{title}: {_describe_progress(task)}"
        if task.time_remaining:
            message += f", {timedelta(seconds=task.time_remaining)} left"
        logger.info(message)

    with progress:
        yield advance_progress
    elapsed_seconds = console.get_time() - start_time
    if round(task.completed) == 1 and unit != "s":
        unit = unit.removesuffix("s")
    summary = f"{title}: {task.completed:,.0f} {unit} in {elapsed_seconds:,.1f} s"
    if task.completed and elapsed_seconds:
        summary += f" ({format_rate(task.completed / elapsed_seconds)})"
    logger.info(summary)
