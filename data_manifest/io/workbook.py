"""The sheets of an Excel workbook, as rows of text."""

import datetime
import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import iterparse

from data_manifest.errors import DataError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
MAX_UNPACKED_BYTES = 128 << 20
# Appended to a time that shows no seconds: Excel parses a typed 1:05 as 1 hour and 5 minutes.
HOURS_AND_MINUTES_SUFFIX = " (h:mm)"

type Sheet = list[tuple[int, list[str]]]  # the number and the cells of each non-empty row
type _SparseRows = dict[int, dict[int, str]]  # keyed by row number, then by column number


def read_sheets(path: Path) -> dict[str, Sheet]:
    """Return the sheets by title. A hidden sheet has no rows, and an empty one is omitted."""
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # about styles and drop-down lists
            zipfile.ZipFile(path) as archive,
        ):
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise DataError(
                    f"{path}: unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20} MB; "
                    "save it as CSV",
                    code="limit-exceeded",
                )
            return dict(_read_workbook(path, archive))
    except DataError:
        raise
    except Exception as error:  # openpyxl propagates whatever its zip and XML readers raise
        raise DataError(
            f"{path}: cannot be read as a workbook ({error})", code="malformed-file"
        ) from error


def _read_workbook(path: Path, archive: zipfile.ZipFile) -> Iterator[tuple[str, Sheet]]:
    from openpyxl import load_workbook

    # Without `read_only`, openpyxl creates an object for every cell of a merged range.
    with (
        closing(load_workbook(path, read_only=True)) as formulas,
        closing(load_workbook(path, read_only=True, data_only=True)) as values,
    ):
        for sheet in values.worksheets:
            if sheet.sheet_state != "visible":
                yield sheet.title, []
            elif rows := _read_cells(path, sheet, formulas[sheet.title]):
                _fill_merged_cells(rows, _read_merged_ranges(archive, sheet))
                yield sheet.title, [(number, _make_dense(cells)) for number, cells in rows.items()]


def _read_cells(path: Path, values: Any, formulas: Any) -> _SparseRows:
    """Return the non-empty cells as text. Raise `DataError` for a formula without a result."""
    values.reset_dimensions()  # the stated dimensions are often wrong
    formulas.reset_dimensions()
    rows: _SparseRows = {}
    for value_row, formula_row in zip(values.iter_rows(), formulas.iter_rows(), strict=True):
        for cell, formula in zip(value_row, formula_row, strict=True):
            if cell.value is not None:
                text = _format_cell(cell.value, cell.number_format)
                rows.setdefault(cell.row, {})[cell.column] = text
            elif formula.data_type == "f" and cell.data_type == "n":
                raise DataError(
                    f"{path}, sheet {values.title}, cell {formula.coordinate}: the formula has no "
                    "stored result; open the file in a spreadsheet program and save it",
                    code="formula-without-result",
                )
    return rows


def _read_merged_ranges(archive: zipfile.ZipFile, sheet: Any) -> Iterator[str]:
    """Yield references such as `A1:A4`, which openpyxl does not offer for a read-only sheet."""
    with archive.open(sheet._worksheet_path) as file:  # noqa: SLF001
        for _, element in iterparse(file):
            if element.tag.endswith("}mergeCell"):
                yield element.attrib["ref"]
            element.clear()


def _fill_merged_cells(rows: _SparseRows, merged_ranges: Iterator[str]) -> None:
    """Copy the value of each merged range to those of its rows that are not empty."""
    from openpyxl.utils import range_boundaries

    row_numbers = list(rows)
    for reference in merged_ranges:
        column, first_row, _, last_row = range_boundaries(reference)
        if text := rows.get(first_row, {}).get(column):
            first_index = bisect_left(row_numbers, first_row)
            for number in row_numbers[first_index : bisect_right(row_numbers, last_row)]:
                rows[number][column] = text


def _make_dense(cells: dict[int, str]) -> list[str]:
    return [cells.get(column, "") for column in range(1, max(cells) + 1)]


def _format_cell(value: Any, number_format: str) -> str:
    """Return a cell's value as text, as the spreadsheet displays it."""
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        hours_and_minutes = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
        if not seconds and "s" not in number_format.lower():
            return hours_and_minutes + HOURS_AND_MINUTES_SUFFIX
        return f"{hours_and_minutes}:{seconds:09.6f}".rstrip("0").rstrip(".")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        width = len(number_format) if re.fullmatch("0+", number_format) else 0  # 1, shown as 01
        return f"{value:.15g}".zfill(width)
    return str(value)
