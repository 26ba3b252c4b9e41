"""An observation of BORIS (Friard and Gamba, 2016), as its projects and its tables describe it.

An observation has one clock. The files of a player follow each other on it, and further players
run in parallel with the first.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from data_manifest.errors import DataError
from data_manifest.intervals import ALL_TIME, Interval
from data_manifest.io.tables import normalize_column_name
from data_manifest.io.text import normalize_text
from data_manifest.labels.events import Event, pair_events
from data_manifest.labels.formats.base import CODER_COLUMNS, ParseContext, create_bout_annotation
from data_manifest.labels.prediction_marker import Provenance, parse_marker
from data_manifest.schema import (
    BACKGROUND,
    MULTI_VIEW_SUFFIX,
    UNCERTAIN,
    Annotation,
    AnnotationKind,
    Authorship,
    Bout,
    Coding,
    SourceLocation,
    VideoReference,
)

UNLIMITED = Interval(-math.inf, math.inf)
TOLERANCE_SECONDS = 1.0  # how far an event may extend past the end of a file


class MediaFile(NamedTuple):
    video: VideoReference
    start: float  # on the observation's clock
    end: float


class EventAttributes(NamedTuple):
    subject: str
    modifier: str


type LocatedBout = tuple[SourceLocation, Bout]  # on the observation's clock


@dataclass(frozen=True)
class Observation:
    location: SourceLocation
    description: str
    variables: Mapping[str, object]  # BORIS's independent variables
    media: Sequence[MediaFile]
    bouts: Sequence[LocatedBout]
    playable_interval: Interval = UNLIMITED  # the first player's interval
    stated_interval: Interval | None = None  # the coder's limits for the observation
    is_scan_sampled: bool = False
    ethogram: frozenset[str] | None = None
    predicted_subjects: Sequence[str] = ()  # all that a model coded, also those without bouts

    @property
    def coder(self) -> str:
        values = {normalize_column_name(name): value for name, value in self.variables.items()}
        coders = (normalize_text(str(values.get(name) or "")) for name in CODER_COLUMNS)
        return next(filter(None, coders), "")

    def find_bouts_outside_media(self) -> list[LocatedBout]:
        return [
            (location, bout)
            for location, bout in self.bouts
            if not any(_overlaps_file(bout, file) for file in self.media)
        ]


def create_reference(name: str, duration: float | None = None) -> VideoReference:
    """Return a reference to a media file, whose path may be relative to the project."""
    name = normalize_text(name)
    return VideoReference(name, links=(name,), duration=duration or None)


def concatenate_media(
    videos: Sequence[VideoReference], durations: Sequence[float], start: float
) -> list[MediaFile]:
    boundaries = itertools.pairwise(itertools.accumulate(durations, initial=start))
    return [MediaFile(video, *bounds) for video, bounds in zip(videos, boundaries, strict=True)]


def select_observations(names: Iterable[str], context: ParseContext) -> list[str]:
    names = list(names)
    context.observations.update(names)
    selected_names = context.options.label_filter.observations
    return [name for name in names if selected_names is None or name in selected_names]


def warn_of_empty_observation(name: str, context: ParseContext) -> None:
    context.add_warning(name, "observations with no video or no event", code="empty-observations")


def pair_observation_events(
    events: Iterable[Event[EventAttributes]], context: ParseContext
) -> list[LocatedBout]:
    """Pair events as BORIS does: separately for each subject, behaviour and modifier."""
    label_filter = context.options.label_filter
    event_series = defaultdict(list)
    for event in events:
        event_series[event.label, event.payload].append(event)
    bouts = []
    for (label, attributes), series in event_series.items():
        try:
            pairs = list(pair_events(series))
        except DataError:
            if label_filter.map_label(label) and label_filter.selects_subject(attributes.subject):
                raise
            pairs = [(event, event) for event in series]  # the filter removes them
        for first, last in pairs:
            bouts.append((first.location, Bout(first.time, last.time, label, attributes.subject)))
    return bouts


def _overlaps_file(bout: Bout, file: MediaFile) -> bool:
    if bout.start == bout.end:
        return file.start <= bout.start < file.end
    return max(bout.start, file.start) < min(bout.end, file.end)


def _get_session(media: Sequence[MediaFile]) -> str:
    if len(media) < 2:
        return ""
    session = min(file.video.name for file in media)
    if any(second.start < first.end for first, second in itertools.pairwise(media)):
        return session + MULTI_VIEW_SUFFIX
    return session


def _get_coded_interval(observation: Observation, file: MediaFile) -> Interval:
    """Return the part of `file` that the coder could see, on the file's clock."""
    playable_start, playable_end = observation.playable_interval
    if playable_end > file.end - TOLERANCE_SECONDS:
        playable_end = math.inf
    stated_start, stated_end = observation.stated_interval or UNLIMITED
    start = max(playable_start, stated_start, file.start) - file.start
    return Interval(round(start, 6), round(min(playable_end, stated_end) - file.start, 6))


def _get_confirmed_interval(observation: Observation, provenance: Provenance) -> Interval:
    """Return the time that was certainly coded, on the observation's clock."""
    if provenance.authorship is not Authorship.PERSON:
        return UNLIMITED
    start = min(bout.start for _, bout in observation.bouts)
    end = max(bout.end for _, bout in observation.bouts)
    stated_start, stated_end = observation.stated_interval or UNLIMITED
    return Interval(
        stated_start if math.isfinite(stated_start) else start,
        stated_end if math.isfinite(stated_end) else end,
    )


def convert_observation(observation: Observation, context: ParseContext) -> Iterator[Annotation]:
    """Yield annotations on each file's own clock. A bout continues from one file into the next."""
    status = context.options.get_output_status(observation.location.file)
    bouts = [bout for _, bout in observation.bouts]
    provenance = parse_marker(observation.description, bouts, status)
    confirmed_interval = _get_confirmed_interval(observation, provenance)
    session = _get_session(observation.media)
    active_subjects = {normalize_text(bout.subject) for bout in bouts}
    inactive_subjects = [
        name for name in observation.predicted_subjects if name not in active_subjects
    ]
    for file in observation.media:
        video = file.video
        if len(observation.media) == 1:
            video = video._replace(content_id=provenance.content_id)
        confirmed_in_file = Interval(
            confirmed_interval.start - file.start, confirmed_interval.end - file.start
        )
        coding = Coding(
            observation.location,
            observation.coder,
            provenance.authorship,
            _get_coded_interval(observation, file),
            ALL_TIME if confirmed_interval == UNLIMITED else confirmed_in_file,
            observation.is_scan_sampled,
            observation.ethogram,
            session=session,
        )
        has_bouts = False
        for location, bout in observation.bouts:
            if _overlaps_file(bout, file):
                has_bouts = True
                interval = (bout.start - file.start, min(bout.end, file.end) - file.start)
                annotation = create_bout_annotation(
                    video, coding, location, bout.label, interval, subject=bout.subject
                )
                if annotation.label == UNCERTAIN and not context.options.separates_subjects:
                    annotation = replace(annotation, subject=None, metadata={})
                yield annotation
        if context.options.separates_subjects and video.duration:
            for name in inactive_subjects:
                yield create_bout_annotation(
                    video,
                    coding,
                    observation.location,
                    BACKGROUND,
                    (0, video.duration),
                    subject=name,
                )
        is_coded_to_end = confirmed_interval.start < file.end <= confirmed_interval.end
        is_entered = confirmed_interval.start < file.end and file.start < confirmed_interval.end
        if not observation.is_scan_sampled and (is_coded_to_end or (is_entered and not has_bouts)):
            yield Annotation(video, coding, observation.location, kind=AnnotationKind.REVIEWED)
        elif not has_bouts:
            yield Annotation(video, coding, observation.location, kind=AnnotationKind.LISTED)
