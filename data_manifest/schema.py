"""The immutable values of a scan: annotations as read, and the samples built from them."""

import hashlib
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from data_manifest.intervals import ALL_TIME, Interval

# The subsets of a split.
TRAIN = "train"
VAL = "val"
TEST = "test"
UNUSED = "unused"

# Labels that are not behaviours.
BACKGROUND = "background"  # coded time in which no behaviour occurs
UNCERTAIN = "uncertain"  # time that is neither trained on nor scored
CODED_INTERVAL = "coded_interval"  # time in which every behaviour was coded
RESERVED_LABELS = (BACKGROUND, UNCERTAIN, CODED_INTERVAL)

NO_SUBJECT = "No focal subject"  # BORIS's name for the subject of an event that has none
SESSION_COLUMN = "filmed_with"  # recordings with equal values show one session
MULTI_VIEW_SUFFIX = " (several views)"  # ends that value if the recordings are simultaneous


class SourceLocation(NamedTuple):
    """A position in a label file, for messages."""

    file: Path
    section: str = ""  # such as "observation day 1" or "sheet Monday"
    line: int = 0  # 1-based, in a text file
    row: int = 0  # 1-based, in a sheet

    def __str__(self) -> str:
        parts = [str(self.file)]
        if self.section:
            parts.append(self.section)
        if self.line:
            parts.append(f"line {self.line}")
        if self.row:
            parts.append(f"row {self.row}")
        return ", ".join(parts)


class TimeColumn(NamedTuple):
    name: str
    role: str  # "start", "end" or "duration"
    unit: str  # empty if the name states none


class TimeValue(NamedTuple):
    """A parsed cell of a time column."""

    column: TimeColumn
    text: str
    value: float  # seconds, or a frame index
    resolution: float  # seconds per unit of the last digit


class VideoReference(NamedTuple):
    """A label file's name for a video, and the properties that it states for that video."""

    name: str
    links: tuple[str, ...] = ()  # paths to try before `name`: absolute, or from the label file
    content_id: str = ""
    duration: float | None = None
    frame_count: int | None = None
    allows_external_path: bool = False  # the video may be outside the video directories


class Authorship(Enum):
    PERSON = auto()
    CORRECTED_PREDICTION = auto()
    UNCHANGED_PREDICTION = auto()


class Coding(NamedTuple):
    """One coder's work in one table, observation, document or task.

    Times are on the clock of the video that the annotation refers to.
    """

    location: SourceLocation
    coder: str = ""
    authorship: Authorship = Authorship.PERSON
    coded_interval: Interval = ALL_TIME  # nothing outside it was coded
    confirmed_interval: Interval | None = None  # known to be coded, also where it has no bout
    is_scan_sampled: bool = False  # nothing between its bouts was coded
    ethogram: frozenset[str] | None = None  # the selectable behaviours; None if not stated
    tiers: frozenset[str] = frozenset()  # an ELAN document's tiers, including empty ones
    session: str = ""  # the value for SESSION_COLUMN


class AnnotationKind(Enum):
    LABELLED = auto()  # the interval has `label`
    REVIEWED = auto()  # the coder saw the interval, and gave it no selected label
    UNCODED = auto()  # the coder skipped the interval
    LISTED = auto()  # the file names the video, and gives it no label


@dataclass(frozen=True, slots=True)
class Annotation:
    """One statement of a label file. Without `start` and `end`, it is about the whole video."""

    video: VideoReference
    coding: Coding
    location: SourceLocation
    label: str = ""
    start: float | None = None
    end: float | None = None
    kind: AnnotationKind = AnnotationKind.LABELLED
    subject: str | None = None  # None if the file does not distinguish subjects
    tier: str | None = None  # None if the file does not distinguish tiers
    time_values: tuple[TimeValue, ...] = ()  # the cells that give `start` and `end`
    group: str = ""
    depth_path: str = ""
    subsets: Mapping[str, str] = MappingProxyType({})  # keyed by split
    metadata: Mapping[str, str] = MappingProxyType({})  # the other columns

    @property
    def coder(self) -> str:
        return self.coding.coder

    @property
    def subject_name(self) -> str:
        """Empty if it names no subject."""
        return normalize_subject(self.subject)

    @property
    def is_predicted(self) -> bool:
        """Whether it comes from a model's output, corrected or not."""
        return self.coding.authorship is not Authorship.PERSON

    @property
    def is_labelled(self) -> bool:
        return self.kind is AnnotationKind.LABELLED

    @property
    def has_times(self) -> bool:
        return self.start is not None or self.end is not None or bool(self.time_values)

    @property
    def columns(self) -> Mapping[str, str]:
        """The cells that it contributes to the manifest's extra columns."""
        if self.coding.session:
            return {SESSION_COLUMN: self.coding.session, **self.metadata}
        return self.metadata

    @property
    def name(self) -> str:
        return self.video.name + format_time_fragment(self.start, self.end)


def normalize_subject(subject: str | None) -> str:
    """Return the subject's name, or "" for any spelling of "no subject"."""
    return "" if subject is None or subject == NO_SUBJECT else subject


def format_time_fragment(start: float | None, end: float | None) -> str:
    """Return a media fragment such as `#t=3,7.5`, or "" for a whole video."""
    if start is None and end is None:
        return ""
    fragment = f"#t={start or 0:.12g}"
    return fragment if end is None else f"{fragment},{end:.12g}"


class VideoFile(NamedTuple):
    """A video's identity. Paths are relative to the video root, with `/` as separator."""

    path: str
    content_id: str = ""
    depth_path: str = ""
    depth_content_id: str = ""

    def get_content_id(self, depth: bool = False) -> str:  # noqa: FBT001, FBT002
        return self.depth_content_id if depth else self.content_id


class Viewport(NamedTuple):
    """The part of a recording that is decoded, once for all its subjects."""

    region: tuple[float, float, float, float]  # left, top, right, bottom; fractions of the frame
    zoom: float  # the region's short side, divided by that of the smallest subject's crop


class Subject(NamedTuple):
    """An individual that has a box in a recording."""

    name: str
    track_id: str  # a digest of its boxes
    viewport: Viewport


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    """A video, or a time range of one: the unit that is assigned to a subset."""

    video: VideoFile
    start: float | None = None
    end: float | None = None
    group: str = ""
    subsets: Mapping[str, str] = field(default_factory=dict)  # keyed by split
    metadata: Mapping[str, str] = field(default_factory=dict)  # the user's columns
    subject: Subject | None = None  # None for the whole frame
    # Whether its labels are a model's unchanged output. Used to split, and not stored.
    is_training_only: bool = field(default=False, compare=False)

    @property
    def path(self) -> str:
        return self.video.path

    @property
    def content_id(self) -> str:
        return self.video.content_id

    @property
    def time_fragment(self) -> str:
        return format_time_fragment(self.start, self.end)

    @property
    def name(self) -> str:
        return self.recording_key + self.time_fragment

    @property
    def subject_name(self) -> str:
        return self.subject.name if self.subject else ""

    @property
    def recording_key(self) -> str:
        """The path, followed by a fragment such as `#subject=ann` if it is about one subject."""
        return f"{self.path}#subject={self.subject.name}" if self.subject else self.path

    @property
    def stratum(self) -> str:
        """The value by which splits are stratified."""
        return ""

    def get_id(self, depth: bool = False) -> str:  # noqa: FBT001, FBT002
        """Return an id of the content and the time range that is independent of the path."""
        content_id = self.video.get_content_id(depth)
        fragment = self.time_fragment
        if not fragment:
            return content_id
        return hashlib.sha256((content_id + fragment).encode()).hexdigest()[:32]

    def get_value(self, column: str) -> str:
        return self.group if column == "group" else self.metadata.get(column, "")


@dataclass(frozen=True, slots=True, kw_only=True)
class ClipSample(Sample):
    label: str

    @property
    def stratum(self) -> str:
        return self.label


@dataclass(frozen=True, slots=True, kw_only=True)
class AnnotatedInterval(Sample):
    """The part of a recording that is in one subset of each split; by default, all of it."""

    recording_seconds: float

    @property
    def bounds(self) -> Interval:
        end = self.recording_seconds if self.end is None else self.end
        return Interval(self.start or 0.0, end)


class Bout(NamedTuple):
    start: float
    end: float
    label: str
    subject: str = ""
    score: float = 1.0

    @property
    def interval(self) -> Interval:
        return Interval(self.start, self.end)

    @property
    def is_behaviour(self) -> bool:
        return self.label not in RESERVED_LABELS


@dataclass(frozen=True)
class Recording:
    """The labels of one video or, with boxes, of one subject in it."""

    annotated_intervals: tuple[AnnotatedInterval, ...]  # at least one, in order of time
    bouts: tuple[Bout, ...]
    uncoded_behaviours: frozenset[str] = frozenset()  # missing from its coders' ethograms
    box_gaps: tuple[Interval, ...] = ()  # intervals without a box; they are also UNCERTAIN bouts

    @property
    def key(self) -> str:
        return self.annotated_intervals[0].recording_key

    @property
    def subject(self) -> Subject | None:
        return self.annotated_intervals[0].subject

    @property
    def video(self) -> VideoFile:
        return self.annotated_intervals[0].video

    @property
    def duration(self) -> float:
        return self.annotated_intervals[0].recording_seconds

    @property
    def metadata(self) -> Mapping[str, str]:
        return self.annotated_intervals[0].metadata

    def list_bout_samples(self) -> list[ClipSample]:
        """Return a sample for each bout, in the subsets of the interval in which it starts."""
        starts = [interval.bounds.start for interval in self.annotated_intervals]
        samples = []
        for bout in self.bouts:
            interval = self.annotated_intervals[max(0, bisect_right(starts, bout.start) - 1)]
            samples.append(create_bout_sample(interval, bout.label, bout.start, bout.end))
        return samples


def create_bout_sample(interval: Sample, label: str, start: float, end: float) -> ClipSample:
    """Return a labelled time range with the video, group and subsets of `interval`."""
    return ClipSample(
        video=interval.video,
        label=label,
        start=start,
        end=end,
        group=interval.group,
        subsets=interval.subsets,
        subject=interval.subject,
    )


class PredictedRecording(NamedTuple):
    """A model's bouts for one recording, to be written in a label format."""

    name: str
    path: Path
    content_id: str
    duration: float
    frame_rate: float
    bouts: tuple[Bout, ...]
    generator: str = ""  # the model's id and vidrec's version
    subjects: tuple[str, ...] = ()  # all subjects with a box, including those without bouts
