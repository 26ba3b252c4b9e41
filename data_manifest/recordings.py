"""Conversion of annotations to recordings: their bouts, and the time to train on and score."""

import itertools
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from data_manifest.errors import DataError, ScanWarning, format_truncated_list, warn_about
from data_manifest.intervals import (
    Interval,
    intersect_intervals,
    merge_intervals,
    subtract_intervals,
    sum_seconds,
)
from data_manifest.labels.bouts import END_TOLERANCE_SECONDS, complete_annotations, is_behaviour
from data_manifest.labels.consensus import compute_consensus
from data_manifest.labels.coverage import (
    CoderTimeline,
    build_timelines,
    find_stated_intervals,
    infer_tier_ethograms,
)
from data_manifest.labels.formats.base import CODER_COLUMNS
from data_manifest.labels.spelling import get_spelling_key
from data_manifest.manifest import SUBJECT_COLUMN
from data_manifest.schema import (
    BACKGROUND,
    CODED_INTERVAL,
    UNCERTAIN,
    AnnotatedInterval,
    Annotation,
    AnnotationKind,
    Authorship,
    Bout,
    Recording,
    VideoFile,
)

BOUT_LEVEL_COLUMNS = {"duration", "tier", SUBJECT_COLUMN, *CODER_COLUMNS}
MIN_CODED_FRACTION = 1 / 50  # if all bouts end earlier, their times may be minutes

# The description of each warning that concerns single recordings, by code.
WARNINGS = {
    "consensus": "recordings with several coders, whose majority counts",
    "combined-codings": "recordings whose files, observations or coders complement each other",
    "predicted-labels": "recordings whose labels began as a model's",
    "scan-sampling": "recordings coded by scan sampling, of which only the samples are used",
    "uncoded-edges": f"long starts and ends without a bout, excluded (add {CODED_INTERVAL} rows "
    "if they were coded)",
    "outside-coded-interval": f"recordings with bouts outside their {CODED_INTERVAL} rows, which "
    "are not used",
    "uncoded-behaviours": "recordings whose ethogram lacks behaviours, which count as not coded",
    "uncoded-recordings": "recordings omitted, as none of their time is coded",
    "trimmed-bouts": "bouts that end well after their recording, and are trimmed",
}


class Coverage(NamedTuple):
    """The total coded, background and excluded time of the labelled recordings."""

    coded_seconds: float  # time that has a behaviour
    background_seconds: float
    excluded_seconds: float


def group_annotations(
    annotations: Sequence[Annotation], paths: Container[str]
) -> dict[str, list[Annotation]]:
    """Return the completed annotations of each of `paths` that has any."""
    annotations_by_path = defaultdict(list)
    for annotation in infer_tier_ethograms(list(complete_annotations(annotations))):
        if annotation.video.name in paths:
            annotations_by_path[annotation.video.name].append(annotation)
    return annotations_by_path


def check_single_subjects(recordings: Iterable[Recording]) -> None:
    """Raise if a recording has bouts of several subjects, which would be merged."""
    for recording in recordings:
        subjects = {bout.subject for bout in recording.bouts} - {""}
        if len(subjects) > 1:
            raise DataError(
                f"{recording.video.path} has bouts of {len(subjects)} subjects "
                f"({format_truncated_list(sorted(subjects))}). Give --boxes for bouts of each "
                "subject, or --set pool_subjects=true for bouts of any subject",
                code="ambiguous-subjects",
            )


def build_recordings(
    annotations: Sequence[Annotation],
    durations: Mapping[str, float],
    *,
    unlabelled_is_background: bool,
) -> tuple[list[Recording], list[ScanWarning]]:
    """Return the recordings that have a duration, in order of path.

    Each has one annotated interval, and no content id yet.
    """
    annotations_by_path = group_annotations(annotations, durations)
    builder = RecordingBuilder.from_annotations(
        annotations_by_path, unlabelled_is_background=unlabelled_is_background
    )
    recordings = []
    for path, recording_annotations in sorted(annotations_by_path.items()):
        if recording := builder.build_recording(recording_annotations, round(durations[path], 6)):
            recordings.append(recording)
        else:
            builder.warning_items["uncoded-recordings"].append(path)
    warnings = []
    for code, description in WARNINGS.items():
        warnings += warn_about(builder.warning_items[code], description, code=code)
    warnings += _check_time_unit(recordings)
    warnings += _check_varying_columns(annotations, recordings)
    return recordings, warnings


@dataclass(frozen=True)
class RecordingBuilder:
    behaviours_by_coder: Mapping[str, set[str]]  # over all recordings
    unlabelled_is_background: bool
    warning_items: dict[str, list[str]]  # keyed by code

    @classmethod
    def from_annotations(
        cls,
        annotations_by_path: Mapping[str, Sequence[Annotation]],
        *,
        unlabelled_is_background: bool,
    ) -> Self:
        behaviours_by_coder = defaultdict(set)
        for annotation in filter(is_behaviour, itertools.chain(*annotations_by_path.values())):
            behaviours_by_coder[get_spelling_key(annotation.coder)].add(annotation.label)
        return cls(behaviours_by_coder, unlabelled_is_background, defaultdict(list))

    def build_recording(
        self, annotations: Sequence[Annotation], duration: float
    ) -> Recording | None:
        """Return the recording with its bouts and coded time, or None if no time is coded."""
        path = annotations[0].video.name
        stated_by_coder = find_stated_intervals(annotations, duration)
        stated_intervals = merge_intervals(itertools.chain(*stated_by_coder.values()))
        timelines = build_timelines(annotations, duration, stated_by_coder)
        available_intervals = merge_intervals(
            part for item in timelines for part in item.available_intervals
        )
        covered_intervals = available_intervals
        if self.unlabelled_is_background:
            covered_intervals = merge_intervals(
                part for item in timelines for part in item.covered_intervals
            )
        if stated_intervals:
            covered_intervals = intersect_intervals(covered_intervals, stated_intervals)
        uncoded_behaviours = self._find_uncoded_behaviours(timelines)
        if not covered_intervals or (
            uncoded_behaviours and uncoded_behaviours == self._list_behaviours()
        ):
            return None

        # What the file itself excludes is marked uncertain. Other edges are cut off.
        bounds = Interval(
            covered_intervals[0].start
            if covered_intervals[0].start > available_intervals[0].start
            else 0.0,
            covered_intervals[-1].end
            if covered_intervals[-1].end < available_intervals[-1].end
            else duration,
        )
        consensus = compute_consensus(timelines, self.behaviours_by_coder)
        bouts = consensus.bouts + self._list_background_bouts(timelines, stated_intervals)
        uncertain_intervals = consensus.uncertain_intervals + subtract_intervals(
            [bounds], covered_intervals
        )
        bouts = clamp_bouts(bouts, bounds)
        if not bouts:
            if not self.unlabelled_is_background:
                return None
            bouts = [Bout(start, end, BACKGROUND) for start, end in covered_intervals]
        bouts += clamp_bouts(
            (Bout(start, end, UNCERTAIN) for start, end in uncertain_intervals), bounds
        )

        is_scan_sampled = any(timeline.is_scan_sampled for timeline in timelines)
        is_cut = bounds != (0, duration)
        bout_intervals = (bout.interval for bout in consensus.bouts)
        conditions = {
            "consensus": consensus.has_vote,
            "combined-codings": sum(bool(item.bouts) for item in timelines) > 1
            and not consensus.has_vote,
            "predicted-labels": any(annotation.is_predicted for annotation in annotations),
            "scan-sampling": is_scan_sampled and self.unlabelled_is_background,
            "outside-coded-interval": stated_intervals
            and subtract_intervals(bout_intervals, stated_intervals),
            "uncoded-behaviours": uncoded_behaviours,
        }
        for code, is_applicable in conditions.items():
            if is_applicable:
                self.warning_items[code].append(path)
        if is_cut and not (stated_intervals or is_scan_sampled):
            item = f"{path} outside {bounds.start:.0f} to {bounds.end:.0f} s"
            self.warning_items["uncoded-edges"].append(item)
        self.warning_items["trimmed-bouts"] += _describe_overlong_bouts(annotations, duration)

        subjects = {bout.subject for bout in bouts if bout.is_behaviour}
        interval = self._create_interval(annotations, duration, bounds, subjects)
        return Recording((interval,), tuple(sorted(set(bouts))), uncoded_behaviours)

    def _list_behaviours(self) -> frozenset[str]:
        return frozenset(itertools.chain(*self.behaviours_by_coder.values()))

    def _find_uncoded_behaviours(self, timelines: Sequence[CoderTimeline]) -> frozenset[str]:
        timelines = [timeline for timeline in timelines if timeline.ethograms]
        labels = {bout.label for timeline in timelines for bout in timeline.bouts}
        return frozenset(
            behaviour
            for behaviour in self._list_behaviours() - labels
            if timelines
            and not any(timeline.includes_behaviour(behaviour) for timeline in timelines)
        )

    def _list_background_bouts(
        self, timelines: Sequence[CoderTimeline], stated_intervals: Sequence[Interval]
    ) -> list[Bout]:
        """Return background that no row labels as such. It may overlap bouts of behaviours."""
        intervals = stated_intervals
        if self.unlabelled_is_background:
            intervals = [
                interval for timeline in timelines for interval in timeline.reviewed_intervals
            ]
        return [Bout(start, end, BACKGROUND) for start, end in intervals]

    def _create_interval(
        self,
        annotations: Sequence[Annotation],
        duration: float,
        bounds: Interval,
        subjects: set[str],
    ) -> AnnotatedInterval:
        """Return the annotated interval, with the attributes that the annotations agree on."""
        if not self.unlabelled_is_background:
            annotations = [item for item in annotations if item.kind is not AnnotationKind.REVIEWED]
        annotations = sorted(annotations, key=lambda item: (item.start or 0, item.end or 0))
        path = annotations[0].video.name
        cells = defaultdict(set)
        subsets = defaultdict(set)
        for annotation in annotations:
            for name, cell in annotation.columns.items():
                cells[name].update([cell] if cell else [])
            for split, subset in annotation.subsets.items():
                subsets[split].add(subset)
        metadata = {name: min(values) for name, values in cells.items() if len(values) == 1}
        if len(subjects) > 1:
            metadata.pop(SUBJECT_COLUMN, None)
        depth_paths = {annotation.depth_path for annotation in annotations}
        is_whole = bounds == (0, duration)
        return AnnotatedInterval(
            video=VideoFile(path, depth_path=_get_only_value(path, "depth videos", depth_paths)),
            start=None if is_whole else bounds.start,
            end=None if is_whole else round(bounds.end, 6),
            group=_get_only_value(path, "groups", {annotation.group for annotation in annotations}),
            subsets={
                split: _get_only_value(path, "subsets", values) for split, values in subsets.items()
            },
            metadata=metadata,
            is_training_only=any(
                annotation.coding.authorship is Authorship.UNCHANGED_PREDICTION
                for annotation in annotations
            ),
            recording_seconds=duration,
        )


def _get_only_value(path: str, attribute: str, values: set[str]) -> str:
    values = values - {""}
    if len(values) > 1:
        raise DataError(
            f"{path} has several {attribute} ({format_truncated_list(sorted(values))}), but a "
            "recording is trained on or tested as a whole; give all its rows the same",
            code="conflicting-rows",
        )
    return min(values, default="")


def clamp_bouts(bouts: Iterable[Bout], bounds: Interval) -> list[Bout]:
    clamped = (
        bout._replace(
            start=round(max(bout.start, bounds.start), 6), end=round(min(bout.end, bounds.end), 6)
        )
        for bout in bouts
    )
    return [bout for bout in clamped if bout.start < bout.end]


def _describe_overlong_bouts(annotations: Iterable[Annotation], duration: float) -> list[str]:
    return [
        f"{annotation.video.name}: {annotation.label} to {annotation.end:g} of {duration:.0f} s"
        for annotation in annotations
        if is_behaviour(annotation) and (annotation.end or 0) > duration + END_TOLERANCE_SECONDS
    ]


def _check_time_unit(recordings: Sequence[Recording]) -> list[ScanWarning]:
    fractions = (bout.end / item.duration for item in recordings for bout in item.bouts)
    if max(fractions, default=1) >= MIN_CODED_FRACTION:
        return []
    description = (
        f"all bouts are in the first {MIN_CODED_FRACTION:.0%} of their recordings; if the times "
        "are minutes, name the columns start_min and end_min"
    )
    return [ScanWarning(description, code="possible-minutes")]


def _check_varying_columns(
    annotations: Iterable[Annotation], recordings: Iterable[Recording]
) -> list[ScanWarning]:
    nonempty_columns = {
        name for item in annotations for name, cell in item.metadata.items() if cell
    }
    retained_columns = {name for recording in recordings for name in recording.metadata}
    return warn_about(
        sorted(nonempty_columns - retained_columns - BOUT_LEVEL_COLUMNS),
        "columns that vary within recordings, and are not used",
        code="varying-columns",
    )


def compute_coverage(
    recordings: Iterable[Recording], *, unlabelled_is_background: bool
) -> Coverage:
    total_seconds = 0.0
    usable_seconds = 0.0
    coded_seconds = 0.0
    for recording in recordings:
        bouts = recording.bouts
        usable = subtract_intervals(
            (interval.bounds for interval in recording.annotated_intervals),
            (bout.interval for bout in bouts if bout.label == UNCERTAIN),
        )
        if not unlabelled_is_background:
            usable = intersect_intervals(usable, (bout.interval for bout in bouts))
        behaviour_intervals = (bout.interval for bout in bouts if bout.is_behaviour)
        total_seconds += recording.duration
        usable_seconds += sum_seconds(usable)
        coded_seconds += sum_seconds(intersect_intervals(usable, behaviour_intervals))
    return Coverage(
        round(coded_seconds, 3),
        round(max(0.0, usable_seconds - coded_seconds), 3),
        round(max(0.0, total_seconds - usable_seconds), 3),
    )
