"""Converting annotations to bouts: missing times, point events, and the end of the recording."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from data_manifest.errors import DataError
from data_manifest.labels.spelling import find_reserved_label
from data_manifest.schema import (
    CODED_INTERVAL,
    NO_SUBJECT,
    RESERVED_LABELS,
    UNCERTAIN,
    Annotation,
    Bout,
)

POINT_SECONDS = 0.5  # the duration of the bout that represents a point event
END_TOLERANCE_SECONDS = 1.0  # how far a bout may extend past the end of a recording


def is_behaviour(annotation: Annotation) -> bool:
    return annotation.is_labelled and not find_reserved_label(annotation.label)


def is_point_event(annotation: Annotation) -> bool:
    return annotation.start is not None and annotation.start == annotation.end


def complete_annotations(annotations: Sequence[Annotation]) -> Iterator[Annotation]:
    """Normalize reserved labels, and set the end of each point event to its start.

    A row without an end is a point event if its file has no ends, or if no row of its behaviour has
    a duration. In any other bout of a behaviour, a missing time is an error.
    """
    timed_annotations = [annotation for annotation in annotations if annotation.has_times]
    timed_paths = {
        annotation.video.name for annotation in timed_annotations if is_behaviour(annotation)
    }
    files_with_ends = {item.location.file for item in timed_annotations if item.end is not None}
    row_counts = Counter((item.location.file, item.label) for item in timed_annotations)
    lasting_keys = {
        (item.location.file, item.label)
        for item in timed_annotations
        if item.end is not None and not is_point_event(item)
    }
    for annotation in annotations:
        reserved_label = find_reserved_label(annotation.label)
        if reserved_label:
            annotation = replace(annotation, label=reserved_label)
        file = annotation.location.file
        key = (file, annotation.label)
        if annotation.start is None:
            if is_behaviour(annotation) and annotation.video.name in timed_paths:
                raise _create_missing_time_error(annotation, "start", "0 for the recording's start")
        elif annotation.end is None and reserved_label not in (UNCERTAIN, CODED_INTERVAL):
            is_point_behaviour = key not in lasting_keys and row_counts[key] > 1
            if file not in files_with_ends or is_point_behaviour or not annotation.is_labelled:
                annotation = replace(annotation, end=annotation.start)
            elif not reserved_label:
                raise _create_missing_time_error(annotation, "end", "its start for a point event")
        yield annotation


def _create_missing_time_error(annotation: Annotation, role: str, hint: str) -> DataError:
    return DataError(
        f"{annotation.location}: this bout of {annotation.label} has no {role}; write its {role}, "
        f"or {hint}",
        code="missing-time",
    )


def convert_to_bout(annotation: Annotation, duration: float) -> Bout | None:
    """Return the part of a completed annotation that is in the recording, or None if none is."""
    start = annotation.start or 0.0
    end = duration if annotation.end is None else annotation.end
    is_outside = start > duration + END_TOLERANCE_SECONDS
    if is_outside and annotation.is_labelled and annotation.label != UNCERTAIN:
        raise DataError(
            f"{annotation.location}: {annotation.label} starts at {start:g} s, outside "
            f"{annotation.video.name}, which lasts {duration:.1f} s; if that is not in seconds, "
            "name the column start_ms or start_frame",
            code="time-outside-video",
        )
    if is_point_event(annotation):
        end = start + POINT_SECONDS / 2
        start = max(0, start - POINT_SECONDS / 2)
    end = min(end, duration)
    if start >= end:
        return None
    has_subject = annotation.subject != NO_SUBJECT and annotation.label not in RESERVED_LABELS
    subject = annotation.subject if has_subject else None
    return Bout(round(start, 6), round(end, 6), annotation.label, subject or "")
