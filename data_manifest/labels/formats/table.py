"""Generic label tables: a row for each clip, bout or event."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from data_manifest.errors import DataError
from data_manifest.io.tables import Row, Table
from data_manifest.labels.bouts import is_behaviour
from data_manifest.labels.events import Event, EventType, pair_events
from data_manifest.labels.formats import prediction_table
from data_manifest.labels.formats.base import (
    CODER_COLUMNS,
    DEFAULT_SPLIT,
    LabelSource,
    ParseContext,
    parse_subset,
)
from data_manifest.labels.time_columns import (
    END,
    START,
    TimeColumns,
    has_frame_indices,
    resolve_time_range,
)
from data_manifest.manifest import RESERVED_COLUMNS
from data_manifest.schema import (
    Annotation,
    AnnotationKind,
    Coding,
    SourceLocation,
    TimeValue,
    VideoReference,
)

# The column names for each role. The role's own name takes precedence over the others.
COLUMN_NAMES = {
    "video": "video path file filename file_name filepath file_path video_path video_name "
    "video_file videos clip",
    "label": "label class action category class_name activity labels behavior behaviour",
    "split": "split subset set",
    "group": "group group_id",
    "depth": "depth depth_path depth_video",
    "coder": " ".join(CODER_COLUMNS),
}
# The cells by which a log, such as EthoVision's, states the meaning of a row's time.
EVENT_TYPE_PATTERNS = {
    EventType.START: re.compile(r"(state[ _-]?)?(start|begin|onset|on)", re.IGNORECASE),
    EventType.STOP: re.compile(r"(state[ _-]?)?(stop|end|offset|off)", re.IGNORECASE),
    EventType.POINT: re.compile(r"point([ _-]?event)?", re.IGNORECASE),
}


def _find_column(role: str, header: Sequence[str], path: Path) -> str:
    """Return the column that has `role`, or "" if there is none."""
    names = [name for name in COLUMN_NAMES[role].split() if name in header]
    # Beside another candidate, `behaviour` is an ordinary column.
    names = [name for name in names if not name.startswith("behavio")] or names
    if len(names) > 1 and names[0] != role:
        raise DataError(
            f"{path}: {' and '.join(names)} could each be the {role}; name one of them {role}",
            code="ambiguous-column",
        )
    return names[0] if names else ""


def _parse_event_type(cell: str) -> EventType | None:
    for event_type, pattern in EVENT_TYPE_PATTERNS.items():
        if pattern.fullmatch(cell):
            return event_type
    return None


def _find_event_column(names: Sequence[str], rows: Sequence[Row]) -> str:
    """Return the column that marks rows as starts and stops, or "" if there is none."""
    for name in names:
        cells = {row[name] for _, row in rows} - {""}
        event_types = set(map(_parse_event_type, cells))
        # `on` and `off` may equally be the values of a condition, such as the light.
        is_condition = {cell.casefold() for cell in cells} == {"on", "off"} and not re.search(
            "event|stat|type", name
        )
        if {EventType.START, EventType.STOP} <= event_types and not is_condition:
            return name
    return ""


class _RowParser:
    """Converts the rows of one table to annotations."""

    def __init__(self, table: Table, rows: Sequence[Row]) -> None:
        header = table.header
        self._location = table.location
        self._roles = {
            role: _find_column(role, header, table.location.file) for role in COLUMN_NAMES
        }
        split_matches = (re.fullmatch(r"split_?(\d+)", name) for name in header)
        self._split_columns = {match[1]: match[0] for match in split_matches if match}
        if not self._split_columns and self._roles["split"]:
            self._split_columns = {DEFAULT_SPLIT: self._roles["split"]}
        # The coder's column remains metadata too.
        role_columns = {name for role, name in self._roles.items() if role != "coder"}
        role_columns.update(self._split_columns.values())
        other_columns = [name for name in header if name and name not in role_columns]
        labelled_rows = [
            (location, row)
            for location, row in rows
            if row[self._roles["video"]] and row[self._roles["label"]]
        ]
        self._times = TimeColumns(other_columns, labelled_rows, table.separator)
        self.event_column = ""
        if self._times.roles == {START}:
            self.event_column = _find_event_column(other_columns, labelled_rows)
        self._metadata_names = {
            name: f"{name}_" if name in RESERVED_COLUMNS else name
            for name in other_columns
            if name not in self._times.primary_names
        }
        self._codings: dict[str, Coding] = {}

    def parse_row(self, location: SourceLocation, row: Mapping[str, str]) -> Annotation | None:
        """Return the row's annotation, or None if it has neither a video nor a label."""
        cells = {role: row.get(column, "") for role, column in self._roles.items()}
        video = VideoReference(cells["video"])
        coder = cells["coder"]
        if coder not in self._codings:
            self._codings[coder] = Coding(self._location, coder)
        coding = self._codings[coder]
        if not (cells["video"] and cells["label"]):
            if cells["label"] and any(row[name] for name in self._times.primary_names):
                raise DataError(
                    f"{location}: the range labelled {cells['label']!r} names no video; "
                    "fill in every row, also those of a merged cell",
                    code="missing-video-name",
                )
            if not (cells["video"] or cells["label"]):
                return None
            return self._parse_unlabelled_row(Annotation(video, coding, location), row)
        if "\n" in cells["video"] + cells["label"]:
            raise DataError(
                f"{location}: a name spans several lines; is a quotation mark missing?",
                code="malformed-table",
            )
        time_values = self._times.parse_row(row, location)
        start, end = _get_seconds(time_values, location)
        return Annotation(
            video,
            coding,
            location,
            cells["label"],
            start,
            end,
            subject=row.get("subject"),
            tier=row.get("tier"),
            time_values=time_values,
            group=cells["group"],
            depth_path=cells["depth"],
            subsets={
                split: parse_subset(row[column], location)
                for split, column in self._split_columns.items()
            },
            metadata={key: row[name] for name, key in self._metadata_names.items()},
        )

    def _parse_unlabelled_row(self, annotation: Annotation, row: Mapping[str, str]) -> Annotation:
        """Return `annotation` as `UNCODED` if `row` has a time range, and otherwise as `LISTED`."""
        with suppress(DataError):  # a remark below the table may have any text in these columns
            if time_values := self._times.parse_row(row, annotation.location):
                return _resolve_seconds(
                    replace(annotation, kind=AnnotationKind.UNCODED, time_values=time_values)
                )
        return replace(annotation, kind=AnnotationKind.LISTED)


def _check_coders(annotations: Sequence[Annotation]) -> None:
    """Raise if a table has several coders, and a label that could be by any of them."""
    if len({annotation.coder for annotation in annotations} - {""}) < 2:
        return
    for annotation in annotations:
        if is_behaviour(annotation) and not annotation.coder:
            raise DataError(
                f"{annotation.location}: names no coder, while other rows name several; "
                "fill in every row, also those of a merged cell",
                code="missing-coder",
            )


def _get_seconds(
    time_values: Sequence[TimeValue], location: SourceLocation
) -> tuple[float | None, float | None]:
    """Return the start and the end; None for both if they need the video's frame times."""
    if not time_values or has_frame_indices(time_values):
        return None, None
    return resolve_time_range(time_values, location)


def _resolve_seconds(annotation: Annotation) -> Annotation:
    start, end = _get_seconds(annotation.time_values, annotation.location)
    return replace(annotation, start=start, end=end)


def _pair_event_rows(annotations: Sequence[Annotation], column: str) -> Iterator[Annotation]:
    """Combine each start row with its stop row. `column` has the event types."""
    event_series = defaultdict(list)
    for annotation in annotations:
        if not annotation.is_labelled:
            yield annotation
            continue
        event_type = _parse_event_type(annotation.metadata[column])
        if not event_type or not annotation.time_values:
            raise DataError(
                f"{annotation.location}: other rows are state starts and stops, so this one needs "
                f"a time, and start, stop or point under {column}",
                code="unpaired-event",
            )
        time = annotation.time_values[0].value
        key = (annotation.video, annotation.coder, annotation.subject, annotation.label)
        event_series[key].append(
            Event(annotation.location, time, event_type, annotation.label, annotation)
        )
    for events in event_series.values():
        for first, last in pair_events(events):
            end_value = last.payload.time_values[0]
            end_value = end_value._replace(column=end_value.column._replace(role=END))
            metadata = {key: cell for key, cell in first.payload.metadata.items() if key != column}
            time_values = (*first.payload.time_values, end_value)
            yield _resolve_seconds(
                replace(first.payload, time_values=time_values, metadata=metadata)
            )


class TableFormat:
    name = "a table"
    codes_recordings = False

    def matches(self, source: LabelSource) -> bool:
        header = set(source.header)
        return all(header.intersection(COLUMN_NAMES[role].split()) for role in ("video", "label"))

    def read(self, source: LabelSource, context: ParseContext) -> list[Annotation]:
        table = source.get_table()
        rows = list(table.read_rows())
        parser = _RowParser(table, rows)
        annotations = list(filter(None, (parser.parse_row(*row) for row in rows)))
        _check_coders(annotations)
        for annotation in annotations:
            if annotation.kind is AnnotationKind.UNCODED:
                context.add_warning(
                    annotation.location,
                    "time ranges without a label, which count as not coded",
                    code="unlabelled-ranges",
                )
        if parser.event_column:
            annotations = list(_pair_event_rows(annotations, parser.event_column))
        return prediction_table.mark_predictions(annotations, source, context)
