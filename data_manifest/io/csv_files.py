"""The CSV files that vidrec writes: UTF-8, with no cell that a spreadsheet would evaluate."""

import csv
import io
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from data_manifest.io.atomic import WriteContext, atomic_write

FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")


def escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES):
        return f"'{cell}"
    return cell


def unescape_formula(cell: str) -> str:
    if cell.startswith("'") and cell[1:].startswith(FORMULA_PREFIXES):
        return cell[1:]
    return cell


def write_csv(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Iterable[Any]],
    write_context: WriteContext = atomic_write,
    *,
    is_for_spreadsheet: bool = True,
) -> None:
    """Write a table. On Windows, one with non-ASCII text starts with a byte-order mark.

    Without the mark, Excel decodes a table by the system's code page.
    """
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(escape_formula, header))
    writer.writerows(map(escape_formula, row) for row in rows)
    text = buffer.getvalue()
    needs_mark = is_for_spreadsheet and sys.platform == "win32" and not text.isascii()
    encoding = "utf-8-sig" if needs_mark else "utf-8"
    with write_context(path) as temporary_path:
        temporary_path.write_bytes(text.encode(encoding, "surrogateescape"))


def read_csv(path: Path) -> Iterator[dict[str, str]]:
    """Yield the rows of a file that `write_csv` wrote."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        rows = csv.reader(file)
        header = [*map(unescape_formula, next(rows, []))]
        for row in rows:
            yield dict(zip(header, map(unescape_formula, row), strict=False))
