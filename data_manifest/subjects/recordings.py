"""Dividing each labelled recording into one recording per subject."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from data_manifest.errors import DataError, ScanWarning, format_truncated_list, warn_about
from data_manifest.intervals import Interval, subtract_intervals, sum_seconds
from data_manifest.labels.bouts import is_behaviour
from data_manifest.labels.spelling import check_subject_spellings
from data_manifest.manifest import SUBJECT_COLUMN, sort_labels
from data_manifest.recordings import RecordingBuilder, clamp_bouts, group_annotations
from data_manifest.schema import (
    CODED_INTERVAL,
    UNCERTAIN,
    Annotation,
    AnnotationKind,
    Bout,
    Coding,
    Recording,
    Subject,
)
from data_manifest.subjects.box_series import UNNAMED_SUBJECT
from data_manifest.subjects.geometry import compute_viewport
from data_manifest.subjects.loader import VideoTracks
from data_manifest.subjects.track import SubjectTrack

MAX_LISTED_SUBJECTS = 40


class SubjectRecordings(NamedTuple):
    recordings: dict[str, Recording]  # keyed by `Recording.key`
    tracks_by_path: dict[str, VideoTracks]  # only subjects that have a recording
    warnings: list[ScanWarning]


def _create_mismatch_error(
    scope: str, labelled_subjects: set[str], tracked_subjects: Iterable[str]
) -> DataError:
    def format_names(names: Iterable[str]) -> str:
        return format_truncated_list(sort_labels(names), MAX_LISTED_SUBJECTS) or "none"

    return DataError(
        f"{scope}: the subjects of the labels ({format_names(labelled_subjects)}) and of the boxes "
        f"({format_names(tracked_subjects)}) differ; use the same names in both, or select some "
        "with annotations.subjects",
        code="subject-mismatch",
    )


def _match_subjects(
    path: str, annotations: Sequence[Annotation], tracks: Mapping[str, SubjectTrack]
) -> tuple[list[Annotation], Mapping[str, SubjectTrack]]:
    """Return the annotations and tracks of one video, such that each bout's subject has a track."""
    labelled_subjects = {item.subject_name for item in annotations if is_behaviour(item)}
    if (
        tracks.keys() == {UNNAMED_SUBJECT}
        and len(labelled_subjects) == 1
        and "" not in labelled_subjects
    ):
        tracks = {min(labelled_subjects): tracks[UNNAMED_SUBJECT]}
    elif len(tracks) == 1 and labelled_subjects == {""}:
        return [replace(item, subject=min(tracks)) for item in annotations], tracks
    if not tracks or not labelled_subjects - {""} <= tracks.keys():
        raise _create_mismatch_error(path, labelled_subjects - {""}, tracks)
    for annotation in annotations:
        if is_behaviour(annotation) and not annotation.subject_name:
            raise DataError(
                f"{annotation.location}: this bout of {annotation.label} has no subject, and "
                f"{path} has boxes for {format_truncated_list(tracks)}; name its subject, or drop "
                "the behaviour with annotations.rename",
                code="missing-subject",
            )
    return list(annotations), tracks


def _codes_every_subject(annotation: Annotation) -> bool:
    is_reviewed_prediction = annotation.is_predicted and annotation.kind is AnnotationKind.REVIEWED
    is_explicit = annotation.label == CODED_INTERVAL or is_reviewed_prediction
    return is_explicit and not annotation.subject_name


def _confirm_coded_time(annotations: Sequence[Annotation]) -> Iterator[Annotation]:
    """Mark the time from a coding's first bout to its last as coded, for each of its subjects."""
    times: dict[Coding, list[float]] = defaultdict(list)
    for annotation in annotations:
        if is_behaviour(annotation) and annotation.start is not None:
            times[annotation.coding] += [annotation.start, annotation.end or annotation.start]
    confirmed_codings = {
        coding: coding._replace(confirmed_interval=Interval(min(values), max(values)))
        for coding, values in times.items()
        if not coding.confirmed_interval
    }
    for annotation in annotations:
        yield replace(
            annotation, coding=confirmed_codings.get(annotation.coding, annotation.coding)
        )


def _select_annotations(annotations: Sequence[Annotation], subject: str) -> list[Annotation]:
    """Return the statements about `subject` or about all subjects; none if it was not coded."""
    codings = {
        item.coding
        for item in annotations
        if _codes_every_subject(item) or (item.subject_name == subject and item.label != UNCERTAIN)
    }
    if not codings:
        return []
    # A coder who coded only other subjects has no vote on this one.
    other_codings = {item.coding for item in annotations if is_behaviour(item)} - codings
    return [
        item
        for item in annotations
        if item.subject_name == subject
        or (not item.subject_name and item.coding not in other_codings)
    ]


def _create_subject_recording(
    pooled_recording: Recording,
    unsplit_recording: Recording,
    subject: Subject,
    gaps: Sequence[Interval],
) -> Recording:
    """Return the bouts of `unsplit_recording`, in the intervals of `pooled_recording`."""
    metadata = {
        **pooled_recording.metadata,
        **unsplit_recording.metadata,
        SUBJECT_COLUMN: subject.name,
    }
    intervals = tuple(
        replace(interval, subject=subject, metadata=metadata)
        for interval in pooled_recording.annotated_intervals
    )
    bounds = Interval(intervals[0].bounds.start, intervals[-1].bounds.end)
    uncoded_intervals = subtract_intervals(
        [bounds], [unsplit_recording.annotated_intervals[0].bounds]
    )
    gap_bouts = clamp_bouts((Bout(start, end, UNCERTAIN) for start, end in gaps), bounds)
    bouts = [
        *unsplit_recording.bouts,
        *(Bout(start, end, UNCERTAIN) for start, end in uncoded_intervals),
    ]
    return Recording(
        intervals,
        tuple(sorted({*clamp_bouts(bouts, bounds), *gap_bouts})),
        unsplit_recording.uncoded_behaviours,
        tuple(bout.interval for bout in gap_bouts),
    )


def divide_by_subject(
    recordings: Mapping[str, Recording],
    annotations: Sequence[Annotation],
    tracks_by_path: Mapping[str, VideoTracks],
    selected_subjects: Sequence[str] | None,
    *,
    unlabelled_is_background: bool,
) -> SubjectRecordings:
    """Return a recording for each coded subject of `recordings`, which are already split."""
    check_subject_spellings(annotations)
    annotations_by_path = group_annotations(annotations, recordings)
    builder = RecordingBuilder.from_annotations(
        annotations_by_path, unlabelled_is_background=unlabelled_is_background
    )
    result = SubjectRecordings({}, {}, [])
    labelled_names: set[str] = set()
    boxed_names: set[str] = set()
    uncoded_items = []
    gap_items = []
    for path, pooled_recording in recordings.items():
        frame_size, tracks = tracks_by_path[path]
        if tracks and selected_subjects is not None:
            names = (*selected_subjects, UNNAMED_SUBJECT)
            tracks = {name: track for name, track in tracks.items() if name in names}
            if not (tracks or any(map(is_behaviour, annotations_by_path[path]))):
                continue
        video_annotations, tracks = _match_subjects(path, annotations_by_path[path], tracks)
        video_annotations = list(_confirm_coded_time(video_annotations))
        labelled_names.update(annotation.subject_name for annotation in video_annotations)
        boxed_names.update(tracks)
        viewport = compute_viewport(tracks.values(), frame_size)
        coded_tracks = {}
        for name in sort_labels(tracks):
            track = tracks[name]
            subject_annotations = _select_annotations(video_annotations, name)
            unsplit_recording = (
                builder.build_recording(subject_annotations, pooled_recording.duration)
                if subject_annotations
                else None
            )
            if not unsplit_recording:
                uncoded_items.append(f"{name} in {path}")
                continue
            subject = Subject(name, track.compute_id(), viewport)
            recording = _create_subject_recording(
                pooled_recording, unsplit_recording, subject, track.gaps
            )
            result.recordings[recording.key] = recording
            coded_tracks[name] = track
            if recording.box_gaps:
                gap_items.append(f"{name} in {path} for {sum_seconds(recording.box_gaps):.1f} s")
        result.tracks_by_path[path] = VideoTracks(frame_size, coded_tracks)
    if not boxed_names - {UNNAMED_SUBJECT} <= labelled_names:
        raise _create_mismatch_error("boxes", labelled_names - {""}, boxed_names)
    warnings = warn_about(
        uncoded_items,
        f"subjects with a box and no label, omitted (add {CODED_INTERVAL} rows if coded)",
        code="uncoded-subjects",
    )
    warnings += warn_about(
        gap_items, "subjects without a box at some time, which is uncertain", code="box-gaps"
    )
    return result._replace(warnings=warnings)
