"""The table that gives each recording or subject its experimental conditions."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from data_manifest.errors import ScanWarning, format_truncated_list, warn_about
from data_manifest.io.tables import Table, find_sheet_table, find_text_table
from data_manifest.io.workbook import WORKBOOK_SUFFIXES, read_sheets
from data_manifest.labels.formats.table import COLUMN_NAMES
from data_manifest.labels.spelling import get_spelling_key
from data_manifest.schema import SourceLocation
from vidrec.analysis.video_names import match_names
from vidrec.errors import DataError
from vidrec.statistics.timelines import TimelineKey

VIDEO_COLUMNS = (*COLUMN_NAMES["video"].split(), "recording", "media_file", "media_file_name")
SUBJECT_COLUMN = "subject"


class Conditions(NamedTuple):
    columns: list[str]  # names in the table's spelling
    values: dict[TimelineKey, list[str]]  # for every timeline; blank if the table lacks it
    warnings: list[ScanWarning]


def _is_header(names: list[str]) -> bool:
    has_key = not {*VIDEO_COLUMNS, SUBJECT_COLUMN}.isdisjoint(names)
    return has_key and len(set(names) - {""}) > 1


def _open_table(path: Path, encoding: str) -> Table:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        candidates = [
            find_sheet_table(SourceLocation(path, f"sheet {title}"), sheet, _is_header)
            for title, sheet in read_sheets(path).items()
        ]
    else:
        candidates = [find_text_table(path, _is_header, encoding)]
    tables = list(filter(None, candidates))
    if not tables:
        raise DataError(
            f"{path}: has no header with the column video or subject, and a column for each "
            "condition",
            code="unknown-format",
        )
    if len(tables) > 1:
        sheets = format_truncated_list(table.location.section for table in tables)
        raise DataError(f"{path}: has several tables ({sheets}); keep one", code="ambiguous-sheet")
    return tables[0]


def _read_rows(
    table: Table, video_column: str, subject_column: str, columns: Sequence[str]
) -> dict[TimelineKey, list[str]]:
    """Return the cells of `columns`. An empty part of a key matches every video or subject."""
    rows: dict[TimelineKey, list[str]] = {}
    for location, row in table.read_rows():
        key = TimelineKey(row.get(video_column, ""), row.get(subject_column, ""))
        cells = [row[column] for column in columns]
        if not any(key):
            raise DataError(
                f"{location}: names no {video_column or subject_column}; fill in every row, also "
                "those of a merged cell",
                code="missing-video-name",
            )
        if rows.setdefault(key, cells) != cells:
            raise DataError(
                f"{location}: {str(key).strip()} has other conditions in an earlier row",
                code="conflicting-rows",
            )
    return rows


def _warn_of_similar_values(
    columns: Sequence[str], values: Collection[list[str]]
) -> list[ScanWarning]:
    """Return a warning that lists similar values, which may be distinct, as genotypes are."""
    spellings = defaultdict(set)
    for cells in values:
        for column, cell in zip(columns, cells, strict=True):
            spellings[column, get_spelling_key(cell)].add(cell)
    return warn_about(
        (" and ".join(sorted(cells)) for cells in spellings.values() if len(cells) > 1),
        "conditions that differ only in letter case, spacing or punctuation, and count separately",
        code="similar-conditions",
    )


def read_conditions(
    path: Path, keys: Collection[TimelineKey], reserved_columns: Collection[str], encoding: str
) -> Conditions:
    """Return the conditions of the timelines `keys`.

    Where the labels have no subjects, `subject` beside `video` is a condition like any other.
    """
    table = _open_table(path, encoding)
    video_column = next((name for name in VIDEO_COLUMNS if name in table.header), "")
    subject_column = SUBJECT_COLUMN
    titles = dict(zip(table.header, table.titles, strict=True))
    if video_column and SUBJECT_COLUMN in titles and not any(key.subject for key in keys):
        subject_column = ""
        titles[SUBJECT_COLUMN] += "_"
    columns = [name for name in table.header if name not in ("", video_column, subject_column)]
    for title in (titles[name] for name in columns):
        if title.casefold() in reserved_columns:
            raise DataError(
                f"{table.location}: the results have their own column {title}; rename this one",
                code="ambiguous-column",
            )
    rows = _read_rows(table, video_column, subject_column, columns)
    if not rows:
        raise DataError(f"{path}: has a header and no rows", code="no-matching-conditions")
    matches = match_names({key.video for key in keys}, {key.video for key in rows} - {""})

    values = {}
    used_keys = set()
    for key in keys:
        videos = [matches[key.video].name, ""] if key.video in matches else [""]
        candidates = itertools.starmap(TimelineKey, itertools.product(videos, (key.subject, "")))
        values[key] = [""] * len(columns)
        for index, row_key in enumerate(filter(rows.__contains__, candidates)):
            cell_pairs = zip(values[key], rows[row_key], strict=True)
            merged_cells = [specific or general for specific, general in cell_pairs]
            if index == 0 or merged_cells != values[key]:
                used_keys.add(row_key)
            values[key] = merged_cells
    if not used_keys:
        raise DataError(
            f"{path}: none of its rows ({format_truncated_list(map(str, rows), 2)}) matches the "
            f"labels, which have {format_truncated_list(map(str, keys), 2)}",
            code="no-matching-conditions",
        )
    warnings = warn_about(
        (str(key) for key, cells in values.items() if not all(cells)),
        f"recordings that lack a condition in {path}",
        code="missing-conditions",
    )
    warnings += warn_about(
        (str(key).strip() for key in rows if key not in used_keys),
        f"rows of {path} that match no recording or subject, match several, or are overridden",
        code="unused-conditions",
    )
    titled_columns = [titles[name] for name in columns]
    return Conditions(
        titled_columns, values, warnings + _warn_of_similar_values(columns, values.values())
    )
