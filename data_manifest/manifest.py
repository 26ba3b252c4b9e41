"""The manifests of clips and of recordings, and their file, manifest.csv.

In the file, a clip is one row. A recording has a row without a label for each annotated interval,
followed by a row for each bout. With boxes, each subject of a video is a recording.
"""

import itertools
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from data_manifest.io.csv_files import read_csv, write_csv
from data_manifest.schema import (
    NO_SUBJECT,
    UNCERTAIN,
    UNUSED,
    AnnotatedInterval,
    Bout,
    ClipSample,
    Recording,
    Sample,
    Subject,
    VideoFile,
    Viewport,
)

COLUMNS = ("video", "label", "group", "start", "end", "depth", "content", "depth_content")
SPLIT_PREFIX = "split:"
DURATION_COLUMN = "recording_seconds"
UNCODED_COLUMN = "uncoded_behaviours"  # a JSON list
TRACK_COLUMN = "subject_track"  # JSON: the track id, the viewport's region, and its zoom
BOX_GAP_COLUMN = "without_box"  # "yes" in the row of an UNCERTAIN bout that is a gap in the track
RESERVED_COLUMNS = (*COLUMNS, DURATION_COLUMN, UNCODED_COLUMN, TRACK_COLUMN, BOX_GAP_COLUMN)
SUBJECT_COLUMN = "subject"  # a bout with an empty cell has the subject of its recording

type _Row = tuple[Sample, str, Mapping[str, str]]  # a sample, its label and its extra cells


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Return the distinct labels in alphabetical order, except that "2" precedes "10"."""
    return sorted(set(labels), key=lambda name: (name.zfill(12 if name.isdecimal() else 0), name))


def list_metadata_columns(samples: Iterable[Sample]) -> list[str]:
    return list(dict.fromkeys(name for sample in samples for name in sample.metadata))


class Manifest[SampleType: Sample](ABC):
    """The base class of both tasks' manifests: samples and the names of their splits."""

    samples: Sequence[SampleType]
    splits: Sequence[str]

    @property
    def columns(self) -> list[str]:
        """The user's columns, such as view and scale."""
        return list_metadata_columns(self.samples)

    def get_subset(self, split: str, *subsets: str) -> list[SampleType]:
        return [sample for sample in self.samples if sample.subsets.get(split) in subsets]

    @abstractmethod
    def _list_rows(self) -> Iterator[_Row]: ...

    def serialize(self) -> Iterator[list[Any]]:
        """Yield the header of manifest.csv, then its rows."""
        rows = list(self._list_rows())
        columns = list(dict.fromkeys(name for _, _, cells in rows for name in cells))
        yield [*COLUMNS, *(SPLIT_PREFIX + split for split in self.splits), *columns]
        for sample, label, cells in rows:
            video = sample.video
            yield [
                *(video.path, label, sample.group, sample.start, sample.end),
                *(video.depth_path, video.content_id, video.depth_content_id),
                *(sample.subsets.get(split, UNUSED) for split in self.splits),
                *(cells.get(name, "") for name in columns),
            ]

    def write(self, path: Path) -> None:
        rows = self.serialize()
        # Its checksum identifies the scan, and must not depend on the operating system.
        write_csv(path, next(rows), rows, is_for_spreadsheet=False)


def _read_samples(path: Path) -> tuple[list[ClipSample], list[str]]:
    """Return each row of the file as a labelled sample, and the names of the splits."""
    samples = []
    splits: list[str] = []
    for row in read_csv(path):
        name, label, group, start, end, depth, content_id, depth_id = map(row.pop, COLUMNS)
        if not splits:
            splits = [key.removeprefix(SPLIT_PREFIX) for key in row if key.startswith(SPLIT_PREFIX)]
        subsets = {split: row.pop(SPLIT_PREFIX + split) for split in splits}
        sample = ClipSample(
            video=VideoFile(name, content_id, depth, depth_id),
            label=label,
            start=float(start) if start else None,
            end=float(end) if end else None,
            group=group,
            subsets=subsets,
            metadata=row,
        )
        samples.append(sample)
    return samples, splits


@dataclass(frozen=True)
class ClipManifest(Manifest[ClipSample]):
    samples: Sequence[ClipSample]
    splits: Sequence[str]

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(*_read_samples(path))

    @property
    def classes(self) -> list[str]:
        return sort_labels(sample.label for sample in self.samples)

    def get_class_indices(self, samples: Iterable[ClipSample]) -> list[int]:
        index_by_name = {name: index for index, name in enumerate(self.classes)}
        return [index_by_name[sample.label] for sample in samples]

    def _list_rows(self) -> Iterator[_Row]:
        return ((sample, sample.label, sample.metadata) for sample in self.samples)


@dataclass(frozen=True)
class RecordingManifest(Manifest[AnnotatedInterval]):
    """The manifest of recordings. Its `samples` are their annotated intervals."""

    recordings: Mapping[str, Recording]  # keyed by `Recording.key`
    splits: Sequence[str]
    # The columns that patterns fill. In the file, they follow DURATION_COLUMN.
    pattern_columns: Sequence[str] = field(default=(), compare=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the recordings of a manifest file. A clip manifest has no recordings."""
        rows, splits = _read_samples(path)
        recordings = {}
        has_subjects = bool(rows) and TRACK_COLUMN in rows[0].metadata

        def get_key(row: ClipSample) -> tuple[str, str]:
            return row.path, row.get_value(SUBJECT_COLUMN) if has_subjects else ""

        for _, recording_rows in itertools.groupby(rows, get_key):
            if recording := _parse_recording(list(recording_rows)):
                recordings[recording.key] = recording
        return cls(recordings, splits)

    @cached_property
    def samples(self) -> list[AnnotatedInterval]:  # type: ignore[override]
        recordings = self.recordings.values()
        return [interval for recording in recordings for interval in recording.annotated_intervals]

    @cached_property
    def subjects(self) -> list[str]:
        """The names of the subjects that have boxes."""
        return sort_labels(sample.subject.name for sample in self.samples if sample.subject)

    @cached_property
    def behaviours(self) -> list[str]:
        bouts = (bout for recording in self.recordings.values() for bout in recording.bouts)
        return sort_labels(bout.label for bout in bouts if bout.is_behaviour)

    def _list_rows(self) -> Iterator[_Row]:
        for recording in self.recordings.values():
            metadata = recording.metadata
            cells = {name: metadata[name] for name in metadata if name not in self.pattern_columns}
            cells[DURATION_COLUMN] = f"{recording.duration:.6f}"
            cells |= metadata
            if recording.uncoded_behaviours:
                uncoded_behaviours = sorted(recording.uncoded_behaviours)
                cells[UNCODED_COLUMN] = json.dumps(uncoded_behaviours, ensure_ascii=False)
            if subject := recording.subject:
                cells[TRACK_COLUMN] = json.dumps([subject.track_id, *subject.viewport])
            for interval in recording.annotated_intervals:
                yield interval, "", cells
            yield from _list_bout_rows(recording)


def _list_bout_rows(recording: Recording) -> Iterator[_Row]:
    inherited_subjects = ("", recording.metadata.get(SUBJECT_COLUMN))
    box_gaps = set(recording.box_gaps)
    for bout, sample in zip(recording.bouts, recording.list_bout_samples(), strict=True):
        cells = {}
        if sample.subject or bout.subject not in inherited_subjects:
            cells[SUBJECT_COLUMN] = sample.subject_name or bout.subject
        if bout.label == UNCERTAIN and bout.interval in box_gaps:
            cells[BOX_GAP_COLUMN] = "yes"
        yield sample, bout.label, cells


def _parse_subject(name: str, track_cell: str) -> Subject:
    track_id, region, zoom = json.loads(track_cell)
    return Subject(name, track_id, Viewport(tuple(region), zoom))


def _parse_recording(rows: Sequence[ClipSample]) -> Recording | None:
    """Return the recording that one video's rows describe, or None if they are clips."""
    interval_rows = [row for row in rows if not row.label]
    if not interval_rows:
        return None
    metadata = {name: cell for name, cell in interval_rows[0].metadata.items() if cell}
    duration = float(metadata.pop(DURATION_COLUMN))
    uncoded_behaviours = frozenset(json.loads(metadata.pop(UNCODED_COLUMN, "[]")))
    boxed_subject = None
    if TRACK_COLUMN in metadata:
        boxed_subject = _parse_subject(metadata[SUBJECT_COLUMN], metadata.pop(TRACK_COLUMN))
    intervals = tuple(
        AnnotatedInterval(
            video=row.video,
            start=row.start,
            end=row.end,
            group=row.group,
            subsets=row.subsets,
            metadata=metadata,
            subject=boxed_subject,
            recording_seconds=duration,
        )
        for row in interval_rows
    )
    bouts = []
    box_gaps = []
    for row in rows:
        if row.label:
            bout = Bout(row.start or 0.0, row.end or 0.0, row.label)
            subject = row.get_value(SUBJECT_COLUMN) or metadata.get(SUBJECT_COLUMN, "")
            if bout.is_behaviour and subject != NO_SUBJECT:
                bout = bout._replace(subject=subject)
            bouts.append(bout)
            if row.get_value(BOX_GAP_COLUMN):
                box_gaps.append(bout.interval)
    return Recording(intervals, tuple(bouts), uncoded_behaviours, tuple(box_gaps))
