"""Tables in delimited text and in sheets: finding the header, and reading the rows below it."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

from data_manifest.errors import DataError
from data_manifest.io.csv_files import unescape_formula
from data_manifest.io.text import normalize_text, read_text
from data_manifest.io.workbook import Sheet
from data_manifest.schema import SourceLocation

MAX_PREAMBLE_LINES = 50
MAX_HEADER_CHARACTERS = 100_000
SEPARATORS = ",;\t|"

type Record = tuple[SourceLocation, list[str]]
type Row = tuple[SourceLocation, dict[str, str]]
type HeaderPredicate = Callable[[list[str]], bool]


@lru_cache(maxsize=1024)  # each row's first cell is compared with the header
def normalize_column_name(title: str) -> str:
    """Convert `Video Path` to `video_path`, and `Start (s)` to `start_s`."""
    return re.sub(r"[\W_]+", "_", normalize_text(title).casefold()).strip("_")


def _normalize_cells(cells: Iterable[str]) -> list[str]:
    return [unescape_formula(normalize_text(cell)) for cell in cells]


@dataclass(frozen=True)
class Table:
    """A header and the data below it, which `read_records` or `read_rows` can iterate once."""

    location: SourceLocation  # the header's location
    titles: list[str]  # the header as written
    preamble: list[list[str]]  # the rows above the header
    separator: str  # empty for a sheet
    raw_records: Iterator[Record]

    @cached_property
    def header(self) -> list[str]:
        return [*map(normalize_column_name, self.titles)]

    def check_unique_columns(self) -> None:
        counts = Counter(filter(None, self.header))
        if duplicates := [name for name, count in counts.items() if count > 1]:
            raise DataError(
                f"{self.location}: two columns are named {min(duplicates)}", code="ambiguous-column"
            )

    def read_records(self) -> Iterator[Record]:
        """Yield one cell per column for each row, except blank rows and repeated headers."""
        width = len(self.header)
        for location, raw_cells in self.raw_records:
            cells = _normalize_cells(raw_cells)
            if self.separator and any(cells[width:]):
                raise DataError(
                    f"{location}: {len(cells)} cells under {width} columns; "
                    f"put quotation marks around a cell that contains {self.separator!r}",
                    code="malformed-table",
                )
            pairs = zip(cells, self.header, strict=False)
            repeats_header = all(normalize_column_name(cell) == name for cell, name in pairs)
            if any(cells) and not repeats_header:
                yield location, cells[:width] + [""] * (width - len(cells))

    def read_rows(self) -> Iterator[Row]:
        """Yield the cells of each record by column name."""
        self.check_unique_columns()
        for location, cells in self.read_records():
            pairs = zip(self.header, cells, strict=True)
            yield location, {name: cell for name, cell in pairs if name}


def find_sheet_table(
    location: SourceLocation, sheet: Sheet, is_header: HeaderPredicate
) -> Table | None:
    """Return the table below the first row that `is_header` accepts."""
    records = ((location._replace(row=number), cells) for number, cells in sheet)
    preamble: list[list[str]] = []
    for row_location, cells in itertools.islice(records, MAX_PREAMBLE_LINES):
        if is_header([*map(normalize_column_name, cells)]):
            return Table(row_location, _normalize_cells(cells), preamble, "", records)
        preamble.append(_normalize_cells(cells))
    return None


def find_text_table(
    path: Path, is_header: HeaderPredicate, encoding: str | None = None
) -> Table | None:
    """Return the table below the first line that `is_header` accepts with one of SEPARATORS."""
    file = io.StringIO(read_text(path, encoding), newline=None)
    numbered_lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
    preamble_lines: list[str] = []
    for number, line in itertools.islice(numbered_lines, MAX_PREAMBLE_LINES):
        for separator in SEPARATORS:
            titles = _split_line(line, separator)
            if is_header([*map(normalize_column_name, titles)]):
                preamble = [_split_line(text, separator) for text in preamble_lines]
                records = _parse_records(path, file, number, separator)
                location = SourceLocation(path, line=number)
                return Table(location, titles, preamble, separator, records)
        if not line.startswith("sep="):  # Excel's separator hint
            preamble_lines.append(line)
    return None


def _split_line(line: str, separator: str) -> list[str]:
    reader = csv.reader([line[:MAX_HEADER_CHARACTERS]], delimiter=separator, skipinitialspace=True)
    return _normalize_cells(next(reader))


def _parse_records(
    path: Path, lines: Iterable[str], header_line: int, separator: str
) -> Iterator[Record]:
    is_exhausted = False

    def read_remaining_lines() -> Iterator[str]:
        nonlocal is_exhausted
        yield from lines
        is_exhausted = True

    reader = csv.reader(read_remaining_lines(), delimiter=separator, skipinitialspace=True)
    location = SourceLocation(path, line=header_line + 1)
    try:
        for cells in reader:
            if is_exhausted:  # the reader looks past the last line only inside quotation marks
                raise csv.Error("a quotation mark is never closed")
            yield location, cells
            location = SourceLocation(path, line=header_line + reader.line_num + 1)
    except csv.Error as error:
        raise DataError(f"{location}: {error}", code="malformed-table") from error
