"""Checking annotation times against the videos, and converting frame indices to seconds."""

import itertools
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from data_manifest.errors import DataError
from data_manifest.labels.time_columns import DURATION, has_frame_indices, resolve_time_range
from data_manifest.schema import Annotation, AnnotationKind
from data_manifest.videos.collection import VideoCollection, get_failure_reason

# The tolerance between a video and what its label file states. Decoders disagree slightly.
RELATIVE_TOLERANCE = 0.001
DURATION_TOLERANCE_SECONDS = 1.0
FRAME_COUNT_TOLERANCE = 2

SECONDS_PER_HOUR = 3600
MINUTES_AND_SECONDS = re.compile(r"[0-5]?\d:\d\d([.,]\d+)?")
EXCEL_MINUTES_AND_SECONDS = re.compile(r"\d\d:\d\d[.,]\d")  # the number format mm:ss.0


def resolve_times(
    annotations: Sequence[Annotation], videos: VideoCollection, accepted_paths: Container[str]
) -> tuple[list[Annotation], dict[str, str]]:
    """Return the annotations with times in seconds, and the reason for each unreadable video."""
    annotations_by_path = defaultdict(list)
    for annotation in annotations:
        annotations_by_path[annotation.video.name].append(annotation)
    resolved_annotations: list[Annotation] = []
    failures = {}
    for path, video_annotations in annotations_by_path.items():
        needs_frames = any(has_frame_indices(item.time_values) for item in video_annotations)
        states_duration = any(item.video.duration for item in video_annotations)
        hourless_annotations = list(_find_times_without_hours(video_annotations))
        if not (needs_frames or states_duration or hourless_annotations):
            resolved_annotations += video_annotations
            continue
        try:
            frame_times = videos.read_frame_times(path) if needs_frames else ()
            duration = frame_times[-1] if frame_times else videos.read_duration(path)
        except DataError as error:
            failures[path] = get_failure_reason(error)
            continue
        _check_hours(hourless_annotations, duration)
        if path not in accepted_paths:
            for annotation in video_annotations:
                _check_stated_length(annotation, duration, len(frame_times) - 1)
        resolved_annotations += _convert_frame_indices(video_annotations, frame_times)
    return resolved_annotations, failures


def _check_stated_length(annotation: Annotation, duration: float, frame_count: int) -> None:
    """Raise `DataError` if the label file states another duration or frame count."""
    video = annotation.video
    advice = f"Use the video that was coded or, if the labels fit, add {video.name} to "
    advice += "annotations.accept_changed"
    max_difference = DURATION_TOLERANCE_SECONDS + RELATIVE_TOLERANCE * duration
    if video.duration and abs(video.duration - duration) > max_difference:
        raise DataError(
            f"{annotation.coding.location}: the labels are for a duration of {video.duration:g} s, "
            f"but {video.name} lasts {duration:.1f} s. {advice}",
            code="duration-mismatch",
        )
    max_difference = FRAME_COUNT_TOLERANCE + RELATIVE_TOLERANCE * frame_count
    if video.frame_count and abs(video.frame_count - frame_count) > max_difference:
        raise DataError(
            f"{annotation.coding.location}: has rows for {video.frame_count:,} frames, but "
            f"{video.name} has {frame_count:,}, so it may have another frame rate. {advice}",
            code="frame-count-mismatch",
        )


def _convert_frame_indices(
    annotations: Sequence[Annotation], frame_times: Sequence[float]
) -> Iterator[Annotation]:
    """Yield `annotations` in seconds, and mark frames after a per-frame table as uncoded."""
    frame_count = len(frame_times) - 1
    per_frame_annotations = {}  # one from each table that has a row per frame
    for annotation in annotations:
        time_values = annotation.time_values
        if annotation.video.frame_count:
            per_frame_annotations[annotation.coding] = annotation
            first, last = time_values
            if first.value >= frame_count:
                continue
            time_values = (first, last._replace(value=min(last.value, frame_count)))
        if has_frame_indices(time_values):
            start, end = resolve_time_range(time_values, annotation.location, frame_times)
            annotation = replace(annotation, start=start, end=end)
        yield annotation
    for annotation in per_frame_annotations.values():
        row_count = annotation.video.frame_count or 0
        if row_count < frame_count:
            start = round(frame_times[row_count], 6)
            end = round(frame_times[-1], 6)
            yield replace(annotation, label="", kind=AnnotationKind.UNCODED, start=start, end=end)


def _find_times_without_hours(annotations: Sequence[Annotation]) -> Iterator[Annotation]:
    """Yield the annotations of one video whose times may have lost their hour.

    Excel shows 1:01:40.5 as 01:40.5, and saves that in CSV files. The evidence is its number
    format, or a row that starts earlier than the row above.
    """
    timed_annotations = (annotation for annotation in annotations if annotation.time_values)
    for _, table in itertools.groupby(timed_annotations, lambda item: item.coding.location):
        rows = list(table)
        texts = [
            value.text for row in rows for value in row.time_values if value.column.role != DURATION
        ]
        if not all(map(MINUTES_AND_SECONDS.fullmatch, texts)):
            continue
        if all(map(EXCEL_MINUTES_AND_SECONDS.fullmatch, texts)):
            yield from rows
            continue
        for previous, row in itertools.pairwise(rows):
            # A drop of a few minutes is more likely a row that was added late.
            if (previous.start or 0) - (row.start or 0) > SECONDS_PER_HOUR / 4:
                yield row


def _check_hours(annotations: Sequence[Annotation], duration: float) -> None:
    for annotation in annotations:
        if (annotation.start or 0) + SECONDS_PER_HOUR < duration:
            raise DataError(
                f"{annotation.location}: {annotation.time_values[0].text} has no hour, but "
                f"{annotation.video.name} lasts {duration / 60:.0f} minutes, and Excel omits hours "
                "when it saves CSV. Write the times as h:mm:ss, or give the .xlsx file",
                code="missing-hours",
            )
