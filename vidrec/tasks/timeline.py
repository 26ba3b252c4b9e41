"""The request for a recording's timeline, its plan and its result. Imports no PyTorch."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from data_manifest.manifest import sort_labels
from data_manifest.schema import Viewport
from data_manifest.subjects.geometry import compute_viewport
from data_manifest.subjects.track import SubjectTrack
from vidrec.bouts.segments import Segment
from vidrec.video.chunks import Chunk

DEFAULT_THRESHOLD = 0.5

# The named arrays that a predictor computes from one chunk. Only that predictor interprets them.
type ChunkArrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class TimelineOptions:
    """The arguments of `Recognizer.timeline` that apply to every recording. None is the default."""

    window_seconds: float | None = None
    threshold: float | None = None
    background_label: str | None = None

    def get_threshold(self) -> float:
        return DEFAULT_THRESHOLD if self.threshold is None else self.threshold


class TrackedSubjects(NamedTuple):
    """The subjects of one recording."""

    tracks: Mapping[str, SubjectTrack]  # keyed by name, in order of name
    viewport: Viewport

    @classmethod
    def from_tracks(cls, tracks: Mapping[str, SubjectTrack], frame_size: Sequence[float]) -> Self:
        sorted_tracks = {name: tracks[name] for name in sort_labels(tracks)}
        return cls(sorted_tracks, compute_viewport(tracks.values(), frame_size))

    def slice_time(self, start: float, end: float) -> Self:
        """Return only the boxes that a worker needs for the seconds from `start` to `end`."""
        tracks = {name: track.slice_time(start, end) for name, track in self.tracks.items()}
        return self._replace(tracks=tracks)


@dataclass(frozen=True)
class TimelineRequest:
    video_path: Path
    options: TimelineOptions
    depth_path: Path | None = None
    scores_path: Path | None = None  # caches the step scores of a model of recordings
    subjects: TrackedSubjects | None = None  # replace the boxes that the model has saved


class ReviewCandidate(NamedTuple):
    """An interval to code. `priority` is the model's expected error rate in it."""

    start: float
    end: float
    priority: float
    reason: str


@dataclass(frozen=True)
class Timeline:
    segments: list[Segment]
    low_confidence_segments: Sequence[Segment]
    reported_classes: Sequence[str]  # get a row on the timeline page even without a segment
    review_candidates: Sequence[ReviewCandidate] = ()
    step_seconds: float | None = None  # the resolution of the segments, if they lie on a grid
    # With boxes, each subject's own timeline; `segments` is then the concatenation of theirs.
    subject_timelines: Mapping[str, "Timeline"] = field(default_factory=dict)
    track: SubjectTrack | None = None  # set only in one subject's timeline

    def split_by_subject(self) -> Mapping[str, "Timeline"]:
        """Return each subject's timeline; without boxes, this one under ""."""
        return self.subject_timelines or {"": self}


@dataclass(frozen=True)
class TimelinePlan:
    """The independent chunks that remain to be computed for `request`."""

    request: TimelineRequest
    signatures: list[str]  # change with the model, the precision or an input file
    duration_seconds: float
    chunks: Sequence[Chunk] = ()
    cached_timeline: Timeline | None = None  # from saved scores; then `chunks` is empty


def sum_seconds_by_label(segments: Iterable[Segment]) -> dict[str, float]:
    """Return the total duration of each label in descending order, rounded to milliseconds."""
    totals = Counter[str]()
    for segment in segments:
        totals[segment.label] += round(1000 * (segment.end - segment.start))
    return {label: milliseconds / 1000 for label, milliseconds in totals.most_common()}
