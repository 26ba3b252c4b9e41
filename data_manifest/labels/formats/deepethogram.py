"""DeepEthogram's label tables: a row for each frame, and a column for each behaviour."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from data_manifest.errors import DataError
from data_manifest.intervals import ALL_TIME
from data_manifest.io.tables import Table
from data_manifest.labels.formats.base import LabelSource, ParseContext
from data_manifest.labels.time_columns import END, FRAMES, START
from data_manifest.schema import (
    BACKGROUND,
    Annotation,
    AnnotationKind,
    Coding,
    SourceLocation,
    TimeColumn,
    TimeValue,
    VideoReference,
)

INDEX_COLUMNS = ("", "unnamed_0", "frame", "index")
UNLABELLED_CELL = "-1"


def create_frame_range(frames: range) -> tuple[TimeValue, TimeValue]:
    first = TimeValue(TimeColumn("its frame", START, FRAMES), str(frames[0]), frames[0], 0)
    last = TimeValue(TimeColumn("its frame", END, FRAMES), str(frames[-1]), frames[-1], 0)
    return first, last


def _append_frames(runs: list[range], frames: range) -> None:
    if runs and runs[-1].stop == frames.start:
        runs[-1] = range(runs[-1].start, frames.stop)
    elif frames:
        runs.append(frames)


def _parse_frame_index(cell: str, next_index: int, location: SourceLocation) -> int:
    """Return the frame index in `cell`, which must be at least `next_index`.

    Rows may skip frames, except frame 0: a table that starts at 1 may count from 1.
    """
    match = re.fullmatch(r"(\d{1,12})(\.0*)?", cell)
    if not match or int(match[1]) < next_index or (next_index == 0 and int(match[1]) == 1):
        raise DataError(
            f"{location}: expected frame {next_index}, got {cell[:20]!r}", code="malformed-table"
        )
    return int(match[1])


def _read_runs(
    table: Table, columns: Sequence[int], selected_columns: Sequence[int]
) -> tuple[dict[int, list[range]], list[range], int]:
    """Return the runs of frames for each column, the uncoded runs, and the frame count."""
    runs_by_column: dict[int, list[range]] = {column: [] for column in columns}
    uncoded_runs: list[range] = []
    frame_count = 0
    for location, cells in table.read_records():
        index = frame_count
        if columns[0] > 0:
            index = _parse_frame_index(cells[0], frame_count, location)
        _append_frames(uncoded_runs, range(frame_count, index))
        frame_count = index + 1
        values = {column: re.sub(r"\.0+$", "", cells[column]) for column in columns}
        if invalid_values := set(values.values()) - {"0", "1", UNLABELLED_CELL}:
            raise DataError(
                f"{location}: {min(invalid_values)[:20]!r} is not 0, 1 or -1",
                code="malformed-table",
            )
        if any(values[column] == UNLABELLED_CELL for column in selected_columns):
            _append_frames(uncoded_runs, range(index, frame_count))
            continue
        for column in columns:
            if values[column] == "1":
                _append_frames(runs_by_column[column], range(index, frame_count))
    return runs_by_column, uncoded_runs, frame_count


def _find_reference(path: Path, context: ParseContext) -> VideoReference:
    """Return NAME for `NAME_labels.csv` or, as DeepEthogram does, the directory's only video."""
    name = re.sub(r"_labels(_.*)?$", "", path.stem)
    reference = VideoReference(name, links=(name,))
    videos = context.videos
    if not videos or context.find_video(reference, path):
        return reference
    label_files = [file for file in path.parent.iterdir() if "label" in file.name.casefold()]
    neighbours = [
        file.name
        for file in path.parent.iterdir()
        if (videos.get_relative_path(file.absolute().as_posix()) or "") in videos.matcher
    ]
    if label_files == [path] and len(neighbours) == 1:
        return VideoReference(neighbours[0], links=(neighbours[0],))
    return reference


class DeepEthogramFormat:
    name = "DeepEthogram"
    codes_recordings = True

    def matches(self, source: LabelSource) -> bool:
        label_columns = [name for name in source.header if name not in INDEX_COLUMNS]
        return BACKGROUND in source.header[:2] and len(label_columns) > 1

    def read(self, source: LabelSource, context: ParseContext) -> Iterator[Annotation]:
        table = source.get_table()
        table.check_unique_columns()
        labels = {
            column: table.titles[column]
            for column, name in enumerate(table.header)
            if name not in INDEX_COLUMNS
        }
        label_filter = context.options.label_filter
        selected_columns = [column for column in labels if label_filter.map_label(labels[column])]
        runs_by_column, uncoded_runs, frame_count = _read_runs(table, [*labels], selected_columns)
        video = _find_reference(source.path, context)._replace(frame_count=frame_count)
        location = SourceLocation(source.path, table.location.section)
        coding = Coding(location, confirmed_interval=ALL_TIME, ethogram=frozenset(labels.values()))
        for column, runs in runs_by_column.items():
            for frames in runs:
                time_values = create_frame_range(frames)
                yield Annotation(video, coding, location, labels[column], time_values=time_values)
        for frames in uncoded_runs:
            time_values = create_frame_range(frames)
            yield Annotation(
                video, coding, location, kind=AnnotationKind.UNCODED, time_values=time_values
            )
