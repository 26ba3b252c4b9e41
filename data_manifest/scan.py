"""The scan: from videos and label files to a manifest, for either task."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from data_manifest.clips import build_clips
from data_manifest.errors import DataError, ScanWarning, format_truncated_list, warn_about
from data_manifest.labels.bouts import is_behaviour
from data_manifest.labels.formats.base import LabelOptions
from data_manifest.labels.loader import LoadedAnnotations, load_annotations
from data_manifest.labels.resolution import ContentHistory
from data_manifest.manifest import ClipManifest, Manifest, RecordingManifest
from data_manifest.recordings import (
    Coverage,
    build_recordings,
    check_single_subjects,
    compute_coverage,
)
from data_manifest.schema import TRAIN, Annotation, ClipSample, Recording, Sample
from data_manifest.splits.by_time import split_recordings
from data_manifest.splits.strategies import SplitOptions, SplitResult, assign_splits
from data_manifest.videos.collection import VideoCollection, get_failure_reason

if TYPE_CHECKING:  # it imports NumPy, which a scan without boxes does not need
    from data_manifest.subjects.loader import VideoTracks
    from data_manifest.subjects.recordings import SubjectRecordings


class BoxOptions(NamedTuple):
    paths: Sequence[Path]
    read_frame_size: Callable[[Path], tuple[float, float]]  # a video's displayed width and height


@dataclass(frozen=True)
class ScanOptions:
    split_options: SplitOptions
    label_paths: Sequence[Path] = ()
    label_options: LabelOptions = field(default_factory=LabelOptions)
    column_patterns: Mapping[str, str] = field(default_factory=dict)  # may include "group"
    # Receives the reason for each unreadable video, and the video count. It may raise.
    check_failures: Callable[[Mapping[str, str], int], None] = lambda failures, count: None
    # For recordings only:
    unlabelled_is_background: bool = True
    content_history: ContentHistory = field(default_factory=dict)
    boxes: BoxOptions | None = None
    pools_subjects: bool = True  # without boxes; if false, several subjects are an error


@dataclass(frozen=True)
class ScanResult[ManifestType: Manifest]:
    manifest: ManifestType
    split_method: str  # such as "by group"
    is_split_automatic: bool
    failures: Mapping[str, str]  # the reason for each unreadable video
    warnings: list[ScanWarning]
    coverage: Coverage | None = None
    content_history: ContentHistory = field(default_factory=dict)  # input to the next scan
    tracks_by_path: Mapping[str, "VideoTracks"] = field(default_factory=dict)
    # Each coder's annotations of recordings, before the vote.
    annotations: Sequence[Annotation] = ()


def scan_clips(videos: VideoCollection, options: ScanOptions) -> ScanResult[ClipManifest]:
    """Match `videos` with their class labels, and assign the clips to splits."""
    labels = load_annotations(videos, options.label_paths, options.label_options)
    samples, warnings = build_clips(labels.annotations)
    warnings += _warn_of_unlabelled_videos(videos, labels, options)
    class_count = len({sample.label for sample in samples})
    if class_count < 2:
        message = f"{labels.source_name}: two classes are needed, found {class_count}"
        if labels.failures:
            message += f"; skipped {_format_failures(labels.failures)}"
        elif not options.label_paths:
            message += "; put each class in a separate directory, or give --labels"
        raise DataError(message, code="too-few-classes")

    samples, failures = _complete_samples(samples, videos, labels.failures, options)
    warnings += _warn_of_conflicting_duplicates(samples)
    split = assign_splits(samples, options.split_options, videos.matcher, labels.merged_cells_error)
    manifest = ClipManifest(split.samples, split.splits)
    warnings = labels.warnings + warnings + split.warnings
    return ScanResult(manifest, split.method, split.is_automatic, failures, warnings)


def scan_recordings(videos: VideoCollection, options: ScanOptions) -> ScanResult[RecordingManifest]:
    """Match `videos` with their bouts, and assign the recordings to splits."""
    label_options = replace(options.label_options, separates_subjects=bool(options.boxes))
    labels = load_annotations(videos, options.label_paths, label_options, options.content_history)
    recordings, failures, warnings = _build_readable_recordings(videos, labels, options)
    if not (options.boxes or options.pools_subjects):
        check_single_subjects(recordings)
    intervals = [recording.annotated_intervals[0] for recording in recordings]
    intervals, failures = _complete_samples(intervals, videos, failures, options)
    recording_by_path = {recording.video.path: recording for recording in recordings}
    bout_counts = {path: len(recording.bouts) for path, recording in recording_by_path.items()}
    split = split_recordings(
        intervals, bout_counts, options.split_options, videos.matcher, labels.merged_cells_error
    )
    manifest = _create_recording_manifest(recording_by_path, split, options)
    tracks_by_path = {}
    if options.boxes:
        subject_division = _divide_by_subject(manifest, videos, labels, options)
        manifest = replace(manifest, recordings=subject_division.recordings)
        tracks_by_path = subject_division.tracks_by_path
        warnings += subject_division.warnings
    if not manifest.behaviours:
        raise DataError(
            f"{labels.source_name}: no bout of a behaviour remains in the coded time",
            code="too-few-classes",
        )
    return ScanResult(
        manifest,
        split.method,
        split.is_automatic,
        failures,
        labels.warnings + warnings + split.warnings + _warn_of_untrained_behaviours(manifest),
        compute_coverage(
            manifest.recordings.values(), unlabelled_is_background=options.unlabelled_is_background
        ),
        _remove_failed_content(labels.content_history, videos, failures),
        tracks_by_path,
        labels.annotations,
    )


def _divide_by_subject(
    manifest: RecordingManifest,
    videos: VideoCollection,
    labels: LoadedAnnotations,
    options: ScanOptions,
) -> "SubjectRecordings":
    """Divide recordings after they are split, so that all subjects of one are in one subset."""
    from data_manifest.subjects.loader import load_tracks
    from data_manifest.subjects.recordings import divide_by_subject

    assert options.boxes
    tracks_by_path, warnings = load_tracks(
        options.boxes.paths,
        videos,
        manifest.recordings,
        options.boxes.read_frame_size,
        options.label_options.encoding,
    )
    subject_division = divide_by_subject(
        manifest.recordings,
        labels.annotations,
        tracks_by_path,
        options.label_options.label_filter.subjects,
        unlabelled_is_background=options.unlabelled_is_background,
    )
    return subject_division._replace(warnings=warnings + subject_division.warnings)


def _remove_failed_content(
    history: ContentHistory, videos: VideoCollection, failures: Mapping[str, str]
) -> ContentHistory:
    """Return `history` without unreadable videos, so that replacing one is not a change."""
    failed_ids = set(videos.compute_content_ids(failures).values())
    return {key: entry for key, entry in history.items() if entry[0] not in failed_ids}


def _build_readable_recordings(
    videos: VideoCollection, labels: LoadedAnnotations, options: ScanOptions
) -> tuple[list[Recording], dict[str, str], list[ScanWarning]]:
    """Return the recordings before they are split, and the reason for each unreadable one."""
    suffix = f"; skipped {_format_failures(labels.failures)}" if labels.failures else ""
    if not any(annotation.has_times for annotation in labels.annotations):
        raise DataError(
            f"{labels.source_name}: gives no times; `task: recordings` needs a start and an end"
            + suffix,
            code="missing-time",
        )
    if not any(map(is_behaviour, labels.annotations)):
        raise DataError(f"{labels.source_name}: has no behaviour{suffix}", code="too-few-classes")
    failures = dict(labels.failures)
    durations = {}
    for path in sorted({annotation.video.name for annotation in labels.annotations}):
        try:
            durations[path] = videos.read_duration(path)
        except DataError as error:
            failures[path] = get_failure_reason(error)
    recordings, warnings = build_recordings(
        labels.annotations, durations, unlabelled_is_background=options.unlabelled_is_background
    )
    return recordings, failures, _warn_of_unlabelled_videos(videos, labels, options) + warnings


def _create_recording_manifest(
    recordings: Mapping[str, Recording], split: SplitResult, options: ScanOptions
) -> RecordingManifest:
    intervals_by_path = defaultdict(list)
    for interval in split.samples:
        intervals_by_path[interval.path].append(interval)
    split_recordings = {
        path: replace(recordings[path], annotated_intervals=tuple(intervals))
        for path, intervals in intervals_by_path.items()
    }
    return RecordingManifest(split_recordings, split.splits, tuple(options.column_patterns))


def _format_failures(failures: Mapping[str, str]) -> str:
    return format_truncated_list((f"{name}: {reason}" for name, reason in failures.items()), 2)


def _fill_pattern_columns[S: Sample](sample: S, patterns: Mapping[str, str]) -> S:
    """Set each column to what its pattern's groups match in the path, else to the whole match."""
    values = {}
    for column, pattern in patterns.items():
        match = re.search(pattern, sample.path)
        if not match:
            raise DataError(
                f"the {column} pattern {pattern} does not match {sample.path}",
                code="pattern-mismatch",
            )
        values[column] = "/".join(match.groups("")) or match[0]
    group = values.pop("group", sample.group)
    return replace(sample, group=group, metadata={**sample.metadata, **values})


def _complete_samples[S: Sample](
    samples: Sequence[S], videos: VideoCollection, failures: Mapping[str, str], options: ScanOptions
) -> tuple[list[S], dict[str, str]]:
    """Add pattern columns and content ids. Return the readable samples, and all failures."""
    if options.column_patterns:
        samples = [_fill_pattern_columns(sample, options.column_patterns) for sample in samples]
    paths = (path for sample in samples for path in (sample.path, sample.video.depth_path) if path)
    content_ids = videos.compute_content_ids(paths)
    readable_samples = []
    all_failures = dict(failures)
    for sample in samples:
        content_id = content_ids[sample.path]
        if isinstance(content_id, OSError):
            all_failures[sample.name] = get_failure_reason(content_id)
            continue
        depth_id = content_ids.get(sample.video.depth_path)
        video = sample.video._replace(
            content_id=content_id, depth_content_id=depth_id if isinstance(depth_id, str) else ""
        )
        readable_samples.append(replace(sample, video=video))
    options.check_failures(all_failures, len(samples) + len(failures))
    return readable_samples, all_failures


def _warn_of_unlabelled_videos(
    videos: VideoCollection, labels: LoadedAnnotations, options: ScanOptions
) -> list[ScanWarning]:
    used_paths = set(labels.failures)
    for annotation in labels.annotations:
        used_paths.update((annotation.video.name, annotation.depth_path))
    state = "present but not labelled" if options.label_paths else "not in a class directory"
    unused_paths = (path for path in videos.paths if path not in used_paths)
    return warn_about(unused_paths, f"videos {state}", code="unlabelled-videos")


def _warn_of_conflicting_duplicates(samples: Sequence[ClipSample]) -> list[ScanWarning]:
    first_by_id: dict[str, ClipSample] = {}
    conflicts = []
    for sample in samples:
        first = first_by_id.setdefault(sample.get_id(), sample)
        if first.label != sample.label:
            conflicts.append(f"{first.name} is {first.label} and {sample.name} is {sample.label}")
    return warn_about(conflicts, "identical files with two labels", code="conflicting-duplicates")


def _warn_of_untrained_behaviours(manifest: RecordingManifest) -> list[ScanWarning]:
    bouts = [bout for item in manifest.recordings.values() for bout in item.list_bout_samples()]
    warnings = []
    for split in manifest.splits:
        trained_labels = {bout.label for bout in bouts if bout.subsets.get(split) == TRAIN}
        warnings += warn_about(
            (name for name in manifest.behaviours if name not in trained_labels),
            f"behaviours with no training bout in split {split}",
            code="untrained-behaviours",
        )
    return warnings
