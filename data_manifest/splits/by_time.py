"""Splitting recordings: as whole videos if there are enough of them, and otherwise by time."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from data_manifest.errors import DataError, ScanWarning, warn_about
from data_manifest.labels.formats.base import DEFAULT_SPLIT
from data_manifest.schema import MULTI_VIEW_SUFFIX, SESSION_COLUMN, TEST, TRAIN, AnnotatedInterval
from data_manifest.splits.partition import FOLD_COUNT, find_connected_groups
from data_manifest.splits.strategies import (
    SplitOptions,
    SplitResult,
    assign_splits,
    check_testable,
    warn_of_unchanged_predictions,
)
from data_manifest.videos.path_matching import PathMatcher

MIN_RECORDING_COUNT = 3  # required to hold out whole recordings


def split_recordings(
    intervals: Sequence[AnnotatedInterval],
    bout_counts: Mapping[str, int],
    options: SplitOptions,
    matcher: PathMatcher,
    merged_cells_error: DataError | None,
) -> SplitResult[AnnotatedInterval]:
    """Assign subsets, given one interval and a bout count for each recording."""
    # splits.csv names whole recordings, so that its rows do not depend on the labels.
    recordings = [replace(interval, start=None, end=None) for interval in intervals]
    check_testable(recordings)
    testable_recordings = [recording for recording in recordings if not recording.is_training_only]
    is_specified = (
        options.test_column
        or options.split_file.exists()
        or any(recording.subsets for recording in recordings)
    )
    if not is_specified:
        inference = None
        if options.infer_groups and not any(recording.group for recording in recordings):
            inference = options.infer_groups(recordings)
            testable_recordings = [
                replace(recording, group=group)
                for recording, group in zip(recordings, inference.groups, strict=True)
                if not recording.is_training_only
            ]
        if (
            len(testable_recordings) < MIN_RECORDING_COUNT
            or len(find_connected_groups(testable_recordings)) < 2
        ):
            original_by_id = inference.original_by_id if inference else None
            retained_intervals = _remove_simultaneous_recordings(
                intervals, bout_counts, original_by_id or {}
            )
            return _split_by_time(intervals, retained_intervals, options.test_fraction)
    result = assign_splits(recordings, options, matcher, merged_cells_error)
    interval_by_path = {interval.path: interval for interval in intervals}
    samples = [
        replace(interval_by_path[sample.path], group=sample.group, subsets=sample.subsets)
        for sample in result.samples
    ]
    return replace(
        result, samples=samples, method=result.method.replace("by video", "by recording")
    )


def _remove_simultaneous_recordings(
    intervals: Sequence[AnnotatedInterval],
    bout_counts: Mapping[str, int],
    original_by_id: Mapping[str, str],
) -> list[AnnotatedInterval]:
    """Keep the recording with the most bouts from each set of copies or views of one session."""
    seen_keys: set[str] = set()
    retained_paths = set()
    for interval in sorted(
        intervals, key=lambda interval: (interval.is_training_only, -bout_counts[interval.path])
    ):
        keys = {original_by_id.get(interval.content_id, interval.content_id)}
        session = interval.metadata.get(SESSION_COLUMN, "")
        if session.endswith(MULTI_VIEW_SUFFIX):
            keys.add(session)
        if seen_keys.isdisjoint(keys):
            seen_keys |= keys
            retained_paths.add(interval.path)
    return [interval for interval in intervals if interval.path in retained_paths]


def _divide_interval(
    interval: AnnotatedInterval, fractions: Sequence[float], test_parts: Mapping[str, int]
) -> list[AnnotatedInterval]:
    """Divide `interval` at `fractions` of its length. Each split tests the part with its index."""
    if interval.is_training_only:
        return [replace(interval, subsets=dict.fromkeys(test_parts, TRAIN))]
    start, end = interval.bounds
    inner_boundaries = (round(start + fraction * (end - start), 2) for fraction in fractions)
    parts = []
    for index, bounds in enumerate(itertools.pairwise([start, *inner_boundaries, end])):
        subsets = {split: TEST if index == part else TRAIN for split, part in test_parts.items()}
        parts.append(replace(interval, start=bounds[0], end=bounds[1], subsets=subsets))
    return parts


def _split_by_time(
    intervals: Sequence[AnnotatedInterval],
    retained_intervals: Sequence[AnnotatedInterval],
    test_fraction: float | None,
) -> SplitResult[AnnotatedInterval]:
    """Test each part of every retained interval in turn or, with `test_fraction`, only its end."""
    fractions = [index / FOLD_COUNT for index in range(1, FOLD_COUNT)]
    test_parts = {str(index + 1): index for index in range(FOLD_COUNT)}
    if test_fraction:
        fractions = [1 - test_fraction]
        test_parts = {DEFAULT_SPLIT: 1}
    retained_paths = {interval.path for interval in retained_intervals}
    warnings = warn_about(
        (interval.path for interval in intervals if interval.path not in retained_paths),
        "copies or further views omitted, as they would leak in a split by time",
        code="simultaneous-recordings",
    )
    warnings += warn_of_unchanged_predictions(retained_intervals)
    description = (
        "there are too few recordings or groups to hold one out, so time intervals are tested, "
        "with a gap on either side. The score applies to more of these same recordings"
    )
    warnings.append(ScanWarning(description, code="split-by-time"))
    parts = [
        part
        for item in retained_intervals
        for part in _divide_interval(item, fractions, test_parts)
    ]
    return SplitResult(parts, list(test_parts), "by time", is_automatic=True, warnings=warnings)
