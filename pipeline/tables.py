"""Printing of tables in the terminal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from pipeline.console import escape_control_characters
from vidrec.tasks.registry import get_task

UNWRAPPED_WIDTH = 10_000  # so that a log or a pipe gets each row on one line


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    caption: str = "",
    text_column_count: int = 1,
) -> None:
    """Print the first `text_column_count` columns left-aligned, and the others right-aligned."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(
            Text(escape_control_characters(title)),
            justify="left" if index < text_column_count else "right",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(Text(escape_control_characters(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = UNWRAPPED_WIDTH
    console.print(table)
    if caption:
        console.print(Text(escape_control_characters(caption)), soft_wrap=True)


def print_metrics(metrics: dict[str, Any]) -> None:
    """Print a summary of metrics.json, which names its task unless that is `clips`."""
    for table in get_task(metrics.get("task", "clips")).format_metrics(metrics):
        print_table(*table)


def _format_number(value: float | None, spec: str) -> str:
    return "" if value is None else format(value, spec)


def _format_range(limits: Sequence[float | None] | None, spec: str) -> str:
    if not limits or None in limits:
        return ""
    return " to ".join(_format_number(limit, spec) for limit in limits)


def print_agreement(pair: Mapping[str, Any]) -> None:
    """Print the table of one pair of codings, over all subjects."""
    rows = [
        [
            behaviour,
            _format_number(values["kappa"], ".2f"),
            _format_range(values["intervals"]["kappa"], ".2f"),
            _format_number(values["icc"], ".2f"),
            _format_number(values["bias_seconds"], "+.1f"),
            _format_range(values["limits_of_agreement"], ".1f"),
            _format_number(values["time_f1"], ".0%"),
            _format_number(values["bout_f1_50"], ".0%"),
        ]
        for behaviour, values in pair["behaviours"].items()
    ]
    header = ["behaviour", "kappa", "95% interval", "ICC", "bias (s)", "limits (s)"]
    caption = (
        f"a: {pair['a']}, b: {pair['b']}; recordings: {pair['recordings']:,} "
        f"({pair['seconds'] / 60:,.1f} min, summed over subjects). The bias is b minus a. "
        "An interval needs at least 3 recordings"
    )
    print_table([*header, "time F1", "bout F1"], rows, caption)


def format_byte_count(count: float) -> str:
    return decimal(round(count))
