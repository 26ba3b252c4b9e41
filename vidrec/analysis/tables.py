"""Tidy tables, and the directory that they are written to."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from vidrec.storage.files import write_csv
from vidrec.storage.ownership import check_managed_paths

AGREEMENT_FILE_NAMES = ("agreement.html", "agreement.csv", "paired_totals.csv", "confusion.csv")


class Table(NamedTuple):
    """`pandas.DataFrame(table.rows, columns=table.columns)` converts it. None is a blank cell."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]


def write_tables(directory: Path, tables: Mapping[str, Table], page_name: str) -> list[Path]:
    """Write nothing unless the page may be replaced too. Return its path, then the tables'."""
    paths = [directory / name for name in (page_name, *tables)]
    check_managed_paths(*paths)
    for name, table in tables.items():
        write_csv(directory / name, table.columns, table.rows)
    return paths
