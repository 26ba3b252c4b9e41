"""The coded time of a recording, for each coder and behaviour."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from data_manifest.intervals import (
    Interval,
    intersect_intervals,
    merge_intervals,
    subtract_intervals,
)
from data_manifest.labels.bouts import POINT_SECONDS, convert_to_bout, is_behaviour, is_point_event
from data_manifest.labels.spelling import get_spelling_key
from data_manifest.schema import (
    CODED_INTERVAL,
    UNCERTAIN,
    Annotation,
    AnnotationKind,
    Bout,
    Coding,
)

# The time before the first bout, or after the last, was not coded if it exceeds both limits.
MAX_EDGE_SECONDS = 20.0
MAX_EDGE_TO_GAP_RATIO = 1.5  # relative to the longest gap between two bouts

# Point events are scan samples if there are enough, and most are one period apart.
MIN_SAMPLE_COUNT = 5
MIN_REGULAR_FRACTION = 0.8
PERIOD_TOLERANCE = 0.05


@dataclass
class CoderTimeline:
    """One coder's work on one recording. A file or observation without a coder is one coder."""

    coder: str  # its spelling key
    bouts: list[Bout] = field(default_factory=list)  # behaviours, and explicit background
    reviewed_intervals: list[Interval] = field(default_factory=list)
    uncertain_intervals: list[Interval] = field(default_factory=list)
    available_intervals: list[Interval] = field(default_factory=list)  # not excluded by the file
    covered_intervals: list[Interval] = field(default_factory=list)  # available and coded
    subjects: set[str] = field(default_factory=set)
    ethograms: set[frozenset[str] | None] = field(default_factory=set)  # None is unrestricted
    is_scan_sampled: bool = False

    def includes_behaviour(self, behaviour: str) -> bool:
        return any(ethogram is None or behaviour in ethogram for ethogram in self.ethograms)


def infer_tier_ethograms(annotations: Sequence[Annotation]) -> list[Annotation]:
    """Assign an ethogram to an ELAN document if another has all its tiers and more.

    The behaviours that occur only on the additional tiers were not coded in it.
    """
    tiers_by_label = defaultdict(set)
    documents_by_label = defaultdict(set)
    for annotation in annotations:
        if annotation.coding.tiers and is_behaviour(annotation) and not annotation.is_predicted:
            tiers_by_label[annotation.label].add(annotation.tier)
            documents_by_label[annotation.label].add(annotation.coding.tiers)
    labels = frozenset(annotation.label for annotation in annotations)
    ethograms = {}
    for tiers in {annotation.coding.tiers for annotation in annotations if annotation.coding.tiers}:
        missing_labels = {
            label
            for label, documents in documents_by_label.items()
            if tiers.isdisjoint(tiers_by_label[label]) and any(tiers < other for other in documents)
        }
        if missing_labels:
            ethograms[tiers] = labels - missing_labels
    return [
        replace(item, coding=item.coding._replace(ethogram=ethograms[item.coding.tiers]))
        if item.coding.tiers in ethograms and item.coding.ethogram is None
        else item
        for item in annotations
    ]


def _are_scan_samples(annotations: Iterable[Annotation]) -> bool:
    labelled_annotations = [
        item for item in annotations if item.is_labelled and item.label != UNCERTAIN
    ]
    if not all(map(is_point_event, labelled_annotations)):
        return False
    times = sorted({annotation.start or 0 for annotation in labelled_annotations})
    if len(times) < MIN_SAMPLE_COUNT:
        return False
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    period = statistics.median(gaps)
    regular_count = sum(abs(gap - period) <= PERIOD_TOLERANCE * period for gap in gaps)
    return period > POINT_SECONDS and regular_count >= MIN_REGULAR_FRACTION * len(gaps)


def _estimate_coded_interval(
    evidence: Sequence[Interval], confirmed_interval: Interval | None, available_time: Interval
) -> Interval:
    """Return `available_time` without a long start or end that has no `evidence` of coding."""
    merged_intervals = merge_intervals(evidence)
    gaps = (later.start - earlier.end for earlier, later in itertools.pairwise(merged_intervals))
    max_edge = max(MAX_EDGE_SECONDS, MAX_EDGE_TO_GAP_RATIO * max(gaps, default=0))
    if confirmed_interval:
        merged_intervals.append(confirmed_interval)
    start = min(interval.start for interval in merged_intervals)
    end = max(interval.end for interval in merged_intervals)
    return Interval(
        start if start - available_time.start > max_edge else available_time.start,
        end if available_time.end - end > max_edge else available_time.end,
    )


def _add_coding(
    timeline: CoderTimeline,
    annotations: Sequence[Annotation],
    duration: float,
    stated_intervals: Sequence[Interval],
) -> None:
    """Add the annotations of one coding. `stated_intervals` are its `coded_interval` rows."""
    coding = annotations[0].coding
    evidence = []
    uncertain_intervals = []
    uncoded_intervals = []
    for annotation in annotations:
        bout = convert_to_bout(annotation, duration)
        if not bout or bout.label == CODED_INTERVAL:
            continue
        if annotation.kind is AnnotationKind.UNCODED:
            uncoded_intervals.append(bout.interval)
        elif bout.label == UNCERTAIN:
            uncertain_intervals.append(bout.interval)
        elif annotation.is_labelled:
            timeline.bouts.append(bout)
            evidence.append(bout.interval)
        else:
            timeline.reviewed_intervals.append(bout.interval)
            if annotation.has_times:
                evidence.append(bout.interval)
        if (
            annotation.has_times
            and bout.label != UNCERTAIN
            and (bout.is_behaviour or not bout.label)
        ):
            timeline.subjects.add(bout.subject)
    timeline.uncertain_intervals += uncertain_intervals

    states_interval = any(annotation.label == CODED_INTERVAL for annotation in annotations)
    limits = intersect_intervals([coding.coded_interval], [Interval(0.0, duration)])
    if not limits or not (evidence or states_interval or coding.confirmed_interval):
        return
    available_time = subtract_intervals(limits, uncoded_intervals)
    if stated_intervals:
        coded_intervals = stated_intervals
    elif coding.is_scan_sampled or _are_scan_samples(annotations):
        timeline.is_scan_sampled = True
        coded_intervals = evidence
    elif evidence or coding.confirmed_interval:
        confirmed_interval = coding.confirmed_interval
        coded_intervals = [
            _estimate_coded_interval(evidence + uncertain_intervals, confirmed_interval, limits[0])
        ]
    else:
        return
    timeline.available_intervals += available_time
    timeline.covered_intervals += intersect_intervals(available_time, coded_intervals)
    if evidence or coding.confirmed_interval:
        timeline.ethograms.add(coding.ethogram)


def find_stated_intervals(
    annotations: Iterable[Annotation], duration: float
) -> dict[str, list[Interval]]:
    """Return the `coded_interval` rows by coder key; under "" those without a coder."""
    intervals = defaultdict(list)
    for annotation in annotations:
        if annotation.label == CODED_INTERVAL and (bout := convert_to_bout(annotation, duration)):
            intervals[get_spelling_key(annotation.coder)].append(bout.interval)
    return intervals


def _is_empty_submission(annotations: Iterable[Annotation]) -> bool:
    return not any(annotation.is_labelled or annotation.has_times for annotation in annotations)


def build_timelines(
    annotations: Sequence[Annotation],
    duration: float,
    stated_intervals: Mapping[str, Sequence[Interval]],
) -> list[CoderTimeline]:
    """Return a timeline for each coder of one recording."""
    annotations_by_coding: dict[Coding, list[Annotation]] = defaultdict(list)
    for annotation in annotations:
        annotations_by_coding[annotation.coding].append(annotation)
    has_behaviours = any(map(is_behaviour, annotations))
    timelines: dict[object, CoderTimeline] = {}
    for coding, coding_annotations in annotations_by_coding.items():
        if has_behaviours and _is_empty_submission(coding_annotations):
            continue
        coder = get_spelling_key(coding.coder)
        timeline = timelines.setdefault(coder or coding.location, CoderTimeline(coder))
        intervals = stated_intervals.get(coder) or stated_intervals.get("", ())
        _add_coding(timeline, coding_annotations, duration, intervals)
    return list(timelines.values())
