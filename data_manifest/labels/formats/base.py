"""The protocol of a label format, and what its implementations share."""

import json
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from data_manifest.errors import DataError, ScanWarning
from data_manifest.io.tables import Table
from data_manifest.io.text import normalize_text
from data_manifest.labels.label_filter import LabelFilter
from data_manifest.labels.prediction_marker import OutputStatus
from data_manifest.schema import (
    TEST,
    TRAIN,
    UNUSED,
    VAL,
    Annotation,
    AnnotationKind,
    Coding,
    PredictedRecording,
    SourceLocation,
    VideoReference,
)
from data_manifest.videos.collection import VideoCollection
from data_manifest.videos.references import find_video

DEFAULT_SPLIT = "1"
SUBSET_BY_NAME = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
}
CODER_COLUMNS = ("coder", "rater", "observer", "annotator")


@dataclass(frozen=True)
class LabelOptions:
    """The `annotations` settings."""

    label_filter: LabelFilter = field(default_factory=LabelFilter)
    encoding: str = "utf-8"
    frame_rate: float | str | None = None  # Label Studio's rate: a number, or `$FIELD`
    accept_changed: Sequence[str] = ()  # videos that may differ from those that were coded
    get_output_status: Callable[[Path], OutputStatus] = lambda path: OutputStatus.UNRECORDED
    separates_subjects: bool = False  # whether there are boxes


class LabelSource(NamedTuple):
    """A label file, or one sheet of it, parsed as far as its suffix determines."""

    path: Path
    header: Sequence[str] = ()  # normalized column names
    table: Table | None = None  # None while the header is being searched for
    document: Any = None  # parsed JSON

    def get_table(self) -> Table:
        assert self.table
        return self.table


class ParseContext:
    """The options and videos available to a format's parser, and the warnings that it reports."""

    def __init__(self, options: LabelOptions, videos: VideoCollection | None = None) -> None:
        self.options = options
        self.videos = videos
        self.observations: set[str] = set()  # all observation names, selected or not
        self.has_recording_format = False
        self._warning_items: dict[tuple[str, str], dict[str, None]] = {}

    def find_video(self, reference: VideoReference, label_file: Path) -> str | None:
        return find_video(reference, label_file, self.videos) if self.videos else None

    def find_duration(self, reference: VideoReference, label_file: Path) -> float | None:
        """Return the duration of the referenced video, or None if it is absent."""
        path = self.find_video(reference, label_file)
        return self.videos.read_duration(path) if self.videos and path else None

    def add_warning(self, item: object, description: str, *, code: str) -> None:
        """Add `item` to the warning with this description."""
        self._warning_items.setdefault((description, code), {})[str(item)] = None

    def list_warnings(self) -> list[ScanWarning]:
        return [ScanWarning(*key, tuple(items)) for key, items in self._warning_items.items()]


class LabelFormat(Protocol):
    name: str  # used in messages
    codes_recordings: bool  # whether its files imply `task: recordings`

    def matches(self, source: LabelSource) -> bool: ...

    def read(self, source: LabelSource, context: ParseContext) -> Iterable[Annotation]: ...


@runtime_checkable
class WritableLabelFormat(LabelFormat, Protocol):
    option_name: str  # the value of `--format`

    def list_output_paths(self, directory: Path, names: Iterable[str]) -> list[Path]:
        """Return the files for recordings called `names`; for no names, those that all share."""

    def serialize(
        self,
        directory: Path,
        recordings: Sequence[PredictedRecording],
        labels: Sequence[str],
        step_seconds: float | None,
    ) -> Mapping[Path, str]:
        """Return the text of each output file. `labels` are all that the model can predict."""


def parse_subset(text: str, location: SourceLocation) -> str:
    name = text.casefold()
    if name == UNUSED:
        return UNUSED
    if name not in SUBSET_BY_NAME:
        raise DataError(
            f"{location}: the split is {text!r}; it must be train, val, test or unused",
            code="invalid-subset",
        )
    return SUBSET_BY_NAME[name]


def create_subject_annotations(
    video: VideoReference, coding: Coding, subjects: Iterable[str], context: ParseContext
) -> list[Annotation]:
    """Return a `REVIEWED` annotation for each selected one of `subjects`, which have no bouts."""
    if not context.options.separates_subjects:
        return []
    return [
        Annotation(
            video,
            coding,
            coding.location,
            kind=AnnotationKind.REVIEWED,
            subject=name,
            metadata={"subject": name},
        )
        for name in sorted(map(normalize_text, subjects))
        if name and context.options.label_filter.selects_subject(name)
    ]


def create_bout_annotation(
    video: VideoReference,
    coding: Coding,
    location: SourceLocation,
    label: Any,
    interval: Sequence[Any],
    **attributes: str,
) -> Annotation:
    """Validate a bout from a tool's file. `attributes` may be its subject and its tier."""
    start, end = map(float, interval)
    if not (math.isfinite(start + end) and start <= end):
        raise DataError(
            f"{location}: invalid interval for label {label!r}: start={start:g}, end={end:g}; "
            "both must be finite, and start <= end",
            code="invalid-interval",
        )
    if not isinstance(label, str | int) or not normalize_text(str(label)):
        raise DataError(
            f"{location}: the label at {start:g} s is {json.dumps(label)[:50]}, not a name",
            code="invalid-label",
        )
    metadata = {name: normalize_text(value) for name, value in attributes.items()}
    return Annotation(
        video,
        coding,
        location,
        normalize_text(str(label)),
        round(max(start, 0), 6),
        round(max(end, 0), 6),
        subject=metadata.get("subject"),
        tier=metadata.get("tier"),
        metadata=metadata,
    )


def get_relative_link(video: Path, directory: Path) -> str:
    """Return the path of `video` from `directory`; its absolute path if on another drive."""
    video = video.resolve()
    directory = directory.resolve()
    if video.anchor != directory.anchor:
        return video.as_posix()
    return Path(os.path.relpath(video, directory)).as_posix()
