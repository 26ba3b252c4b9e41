"""Tables of boxes: `video,subject,time,left,top,right,bottom`, in text files and workbooks."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from data_manifest.errors import DataError, ScanWarning, warn_about
from data_manifest.io.tables import Table, find_sheet_table, find_text_table
from data_manifest.io.workbook import WORKBOOK_SUFFIXES, read_sheets
from data_manifest.labels.formats.table import COLUMN_NAMES as LABEL_COLUMN_NAMES
from data_manifest.labels.time_columns import TIME_LIKE_NAME, parse_number, parse_seconds
from data_manifest.schema import SourceLocation
from data_manifest.subjects.box_series import BoxSeries

# The column names for each role. The role's own name takes precedence over the others.
COLUMN_NAMES = {
    "video": LABEL_COLUMN_NAMES["video"],
    "subject": "subject subject_id individual animal participant track track_id id name",
    "time": "time time_s time_sec time_seconds seconds t",
    "frame": "frame frame_index frame_idx",
    "left": "left left_px x1 xmin x_min",
    "top": "top top_px y1 ymin y_min",
    "right": "right right_px x2 xmax x_max",
    "bottom": "bottom bottom_px y2 ymax y_max",
    "width": "width width_px w",
    "height": "height height_px h",
}
MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-"}

type _Cells = Mapping[str, str]  # keyed by role
type _Sample = tuple[SourceLocation, float | None, list[float]]  # a row's time and box


def _find_roles(header: Sequence[str]) -> dict[str, list[str]]:
    """Return the columns that could have each role, for the roles that have any."""
    roles = {}
    for role, names in COLUMN_NAMES.items():
        if columns := [name for name in names.split() if name in header]:
            roles[role] = [role] if role in columns else columns
    return roles


def _is_header(header: list[str]) -> bool:
    roles = _find_roles(header).keys()
    has_size = roles >= {"right", "bottom"} or roles >= {"width", "height"}
    return has_size and roles >= {"subject", "left", "top"}


def _choose_columns(table: Table) -> dict[str, str]:
    """Return the column of each role that is used."""
    columns = {}
    for role, names in _find_roles(table.header).items():
        if len(names) > 1:
            raise DataError(
                f"{table.location}: {' and '.join(names)} could each be the {role}; "
                f"name one of them {role}",
                code="ambiguous-column",
            )
        columns[role] = names[0]
    unused_roles = ["width", "height"]
    if not columns.keys() >= {"right", "bottom"}:
        unused_roles = ["right", "bottom"]
    if "time" in columns:
        unused_roles.append("frame")
    elif "frame" not in columns:
        for name in filter(TIME_LIKE_NAME.fullmatch, table.header):
            raise DataError(
                f"{table.location}: the column {name} would not be used; give the time of each "
                "box in a column `time`, in seconds, or `frame`, counted from 0",
                code="unused-time-column",
            )
    return {role: name for role, name in columns.items() if role not in unused_roles}


def _parse_box(cells: _Cells, location: SourceLocation, separator: str) -> list[float]:
    """Return left, top, right and bottom; all NaN if the row has no coordinates."""
    roles = ("left", "top", *(("right", "bottom") if "right" in cells else ("width", "height")))
    if all(cells[role].casefold() in MISSING_VALUES for role in roles):
        return [math.nan] * 4
    box = []
    for role in roles:
        value = parse_number(cells[role].removesuffix("px").strip(), separator)
        if value is None:
            raise DataError(
                f"{location}: {role} is {cells[role][:50]!r}; write a number of pixels, such as "
                "1200 or 87.5",
                code="invalid-box",
            )
        box.append(value)
    if "width" in cells:
        box[2] += box[0]
        box[3] += box[1]
    if box[0] >= box[2] or box[1] >= box[3]:
        raise DataError(
            "{}: left={:g}, top={:g}, right={:g}, bottom={:g} is not a box; ".format(location, *box)
            + "left must be below right, and top below bottom, with 0, 0 at the top left corner",
            code="invalid-box",
        )
    return box


def _parse_time(cells: _Cells, location: SourceLocation, separator: str) -> float | None:
    text = cells.get("time") or cells.get("frame") or ""
    if text.casefold() in MISSING_VALUES:
        return None
    if "time" in cells:
        return parse_seconds(text, location, separator)
    if not re.fullmatch(r"\d{1,12}([.,]0)?", text):
        raise DataError(
            f"{location}: frame is {text[:50]!r}; write a frame index, counted from 0",
            code="invalid-time",
        )
    return float(text.replace(",", "."))


def _create_series(video: str, subject: str, samples: Sequence[_Sample]) -> BoxSeries:
    """Return one subject's boxes in order of time. Raise `DataError` for two at one time."""
    box_by_time: dict[float | None, list[float]] = {}
    for location, time, box in samples:
        previous_box = box_by_time.setdefault(time, box)
        is_conflict = previous_box is not box and not np.array_equal(
            previous_box, box, equal_nan=True
        )
        if is_conflict or (None in box_by_time and len(box_by_time) > 1):
            raise DataError(
                f"{location}: {subject} already has another box at this time in "
                f"{video or 'every recording'}; a blank video means every recording, and a blank "
                "time all of it",
                code="conflicting-boxes",
            )
    boxes = np.array(list(box_by_time.values()))
    series = BoxSeries(samples[0][0], (video,) if video else (), subject, boxes)
    if None in box_by_time:
        return series
    times = np.array(list(box_by_time), np.float64)
    order = times.argsort()
    return series._replace(boxes=boxes[order], times=times[order])


def _read_table(table: Table) -> tuple[list[BoxSeries], list[ScanWarning]]:
    columns = _choose_columns(table)
    samples: dict[tuple[str, str], list[_Sample]] = defaultdict(list)
    for location, row in table.read_rows():
        cells = {role: row[name] for role, name in columns.items()}
        box = _parse_box(cells, location, table.separator)
        if cells["subject"]:
            time = _parse_time(cells, location, table.separator)
            samples[cells.get("video", ""), cells["subject"]].append((location, time, box))
        elif not math.isnan(box[0]):
            raise DataError(
                f"{location}: the box has no subject; fill in every row, also those of a merged "
                "cell",
                code="missing-subject",
            )
    all_series = [_create_series(*key, rows) for key, rows in samples.items()]
    if any(series.video_names for series in all_series):
        for series in all_series:
            if series.times is not None and not series.video_names:
                raise DataError(
                    f"{series.location}: has a time but no video, while other rows name one; "
                    "fill in every row, also those of a merged cell",
                    code="missing-video-name",
                )
    # A box at the edge may reach beyond the frame, but no box in pixels stays this small.
    is_in_pixels = any((series.boxes > 2).any() for series in all_series)
    warnings = warn_about(
        (name for name in table.header if name and name not in columns.values()),
        f"columns of {table.location.file.name} that are not used",
        code="unused-box-columns",
    )
    return [
        series._replace(has_frame_indices="frame" in columns, is_in_pixels=is_in_pixels)
        for series in all_series
    ], warnings


def read_box_table(path: Path, encoding: str | None) -> tuple[list[BoxSeries], list[ScanWarning]]:
    """Return the boxes of a text file, or of all sheets of a workbook; none without a header."""
    tables = {}
    if path.name.lower().endswith(WORKBOOK_SUFFIXES):
        for title, sheet in read_sheets(path).items():
            location = SourceLocation(path, f"sheet {title}")
            tables[title] = find_sheet_table(location, sheet, _is_header)
    elif table := find_text_table(path, _is_header, encoding):
        tables[""] = table
    all_series = []
    warnings = warn_about(
        (title for title, table in tables.items() if not table),
        f"skipped sheets of {path.name}, which are hidden or have no boxes",
        code="skipped-sheets",
    )
    for table in filter(None, tables.values()):
        table_series, table_warnings = _read_table(table)
        all_series += table_series
        warnings += table_warnings
    return all_series, warnings
