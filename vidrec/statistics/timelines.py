"""Conversion of annotations to one timeline for each subject of each recording."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from data_manifest.intervals import (
    Interval,
    intersect_intervals,
    merge_intervals,
    subtract_intervals,
)
from data_manifest.labels.bouts import convert_to_bout, is_behaviour, is_point_event
from data_manifest.labels.consensus import compute_consensus
from data_manifest.labels.coverage import CoderTimeline, build_timelines, find_stated_intervals
from data_manifest.labels.spelling import get_spelling_key
from data_manifest.schema import Annotation, Authorship, Bout


class TimelineKey(NamedTuple):
    video: str
    subject: str = ""

    def __str__(self) -> str:
        return f"{self.video} ({self.subject})" if self.subject else self.video


@dataclass(frozen=True)
class Timeline:
    """The bouts and coded time of one subject in one recording, in seconds of the video."""

    bouts: Sequence[Bout]  # behaviours only; bouts may overlap, and extend outside `coded`
    observed: Interval  # from the start to the end of the observation
    coded: Sequence[Interval]  # the part of it in which the absence of a bout means absence
    ethogram: frozenset[str] | None = None  # the behaviours that were coded; None for all
    is_combined: bool = False  # from several coders, files or observations
    is_scan_sampled: bool = False
    has_long_edge: bool = False  # a long start or end has no bout, and may not have been coded

    def includes_behaviour(self, behaviour: str) -> bool:
        return self.ethogram is None or behaviour in self.ethogram


type Timelines = dict[TimelineKey, Timeline]


def group_by_coder(annotations: Iterable[Annotation]) -> dict[str, list[Annotation]]:
    """Return each coder's annotations, under the first spelling of the name.

    Rows without a coder apply to every coder of their recording, unless they include behaviours:
    then they form a coding of their own, under "".
    """
    names: dict[str, str] = {}
    groups = defaultdict(list)
    for annotation in annotations:
        name = names.setdefault(get_spelling_key(annotation.coder), annotation.coder)
        groups[name].append(annotation)
    if len(groups) > 1 and not any(map(is_behaviour, groups.get("", ()))):
        shared_items = groups.pop("", [])
        for group in groups.values():
            codings = {annotation.video.name: annotation.coding for annotation in group}
            group += [
                replace(annotation, coding=codings[annotation.video.name])
                for annotation in shared_items
                if annotation.video.name in codings
            ]
    return dict(groups)


def _get_subject(annotation: Annotation) -> str:
    """Return the subject, or "" if there is none or the label filter has rejected it."""
    is_selected = annotation.is_labelled or "subject" in annotation.metadata
    return annotation.subject_name if is_selected else ""


def _group_by_subject(annotations: Iterable[Annotation]) -> dict[str, list[Annotation]]:
    """Return each subject's annotations, including those with neither subject nor behaviour."""
    groups = defaultdict(list)
    shared_items = []
    for annotation in annotations:
        subject = _get_subject(annotation)
        if subject or is_behaviour(annotation):
            groups[subject].append(annotation)
        else:
            shared_items.append(annotation)
    return {subject: group + shared_items for subject, group in groups.items()} or {
        "": shared_items
    }


def _is_model_table(annotation: Annotation) -> bool:
    """Return whether it is a row of a model's table, which lists background as well."""
    is_unchanged = annotation.coding.authorship is Authorship.UNCHANGED_PREDICTION
    return is_unchanged and bool(annotation.time_values)


def _merge_ethograms(coders: Sequence[CoderTimeline]) -> frozenset[str] | None:
    ethograms = [ethogram for coder in coders for ethogram in coder.ethograms]
    if not ethograms or None in ethograms:
        return None
    return frozenset(itertools.chain(*filter(None, ethograms)))


def _restore_point_events(
    bouts: Sequence[Bout], annotations: Sequence[Annotation], duration: float
) -> Sequence[Bout]:
    """Give zero length to the bouts that represent point events, or a consensus of them."""
    points = [item for item in annotations if is_point_event(item) and item.start is not None]
    if not points:
        return bouts
    times = {convert_to_bout(point, duration): point.start for point in points}
    state_labels = {item.label for item in annotations if not is_point_event(item)}
    restored_bouts = []
    for bout in bouts:
        time = times.get(bout)
        if time is None and bout.label not in state_labels:
            time = (bout.start + bout.end) / 2
        restored_bouts.append(bout if time is None else bout._replace(start=time, end=time))
    return restored_bouts


@dataclass(frozen=True)
class TimelineBuilder:
    """Converts annotations to timelines, with the given rules for the coded time."""

    durations: Mapping[str, float]  # keyed by recording name
    ignores_unlabelled: bool = False
    # Whether to guess, as the scan does, that a long start or end without bouts was not coded.
    # That guess shortens latencies, and hides disagreement between coders.
    trims_long_edges: bool = False
    keeps_point_events: bool = False  # as bouts of zero length, not of POINT_SECONDS

    def build_timelines(self, annotations: Iterable[Annotation]) -> Timelines:
        """Return the timelines of completed annotations. Several coders decide by majority."""
        annotations_by_video = defaultdict(list)
        labels_by_coder = defaultdict(set)
        for annotation in annotations:
            annotations_by_video[annotation.video.name].append(annotation)
            if annotation.coder and is_behaviour(annotation):
                labels_by_coder[get_spelling_key(annotation.coder)].add(annotation.label)
        timelines = {}
        for video in sorted(annotations_by_video.keys() & self.durations.keys()):
            for subject, group in sorted(_group_by_subject(annotations_by_video[video]).items()):
                if timeline := self._build_timeline(group, self.durations[video], labels_by_coder):
                    timelines[TimelineKey(video, subject)] = timeline
        return timelines

    def _build_timeline(
        self,
        annotations: Sequence[Annotation],
        duration: float,
        labels_by_coder: Mapping[str, set[str]],
    ) -> Timeline | None:
        """Return the timeline of one subject's annotations, or None if they code no time."""
        stated_by_coder = find_stated_intervals(annotations, duration)
        stated_intervals = merge_intervals(itertools.chain(*stated_by_coder.values()))
        coders = build_timelines(annotations, duration, stated_by_coder)
        available_intervals = merge_intervals(
            part for coder in coders for part in coder.available_intervals
        )
        estimated_intervals = merge_intervals(
            part for coder in coders for part in coder.covered_intervals
        )
        is_scan_sampled = any(coder.is_scan_sampled for coder in coders)
        if stated_intervals:
            available_intervals = intersect_intervals(available_intervals, stated_intervals)
        if not available_intervals:
            return None
        uses_estimate = is_scan_sampled or self.trims_long_edges
        if not (stated_intervals or uses_estimate):
            coders = [
                replace(coder, covered_intervals=coder.available_intervals) for coder in coders
            ]
        consensus = compute_consensus(coders, labels_by_coder)

        coded_intervals = estimated_intervals if uses_estimate else available_intervals
        if (self.ignores_unlabelled and not stated_intervals) or all(
            map(_is_model_table, annotations)
        ):
            coded_intervals = intersect_intervals(
                coded_intervals, (bout.interval for bout in consensus.bouts)
            )
        bouts: Sequence[Bout] = [bout for bout in consensus.bouts if bout.is_behaviour]
        if self.keeps_point_events and not is_scan_sampled:
            bouts = _restore_point_events(bouts, annotations, duration)
        return Timeline(
            bouts,
            Interval(available_intervals[0].start, available_intervals[-1].end),
            subtract_intervals(coded_intervals, consensus.uncertain_intervals),
            _merge_ethograms(coders),
            is_combined=sum(bool(coder.bouts) for coder in coders) > 1,
            is_scan_sampled=is_scan_sampled,
            has_long_edge=bool(subtract_intervals(coded_intervals, estimated_intervals)),
        )


def pool_subjects(timelines: Timelines) -> Timelines:
    """Return one timeline for each recording, in which a bout means "any subject"."""
    pooled_timelines: Timelines = {}
    for (video, _), timeline in timelines.items():
        key = TimelineKey(video)
        if previous_timeline := pooled_timelines.get(key):
            bouts = [*previous_timeline.bouts, *timeline.bouts]
            coded_intervals = intersect_intervals(previous_timeline.coded, timeline.coded)
            timeline = replace(previous_timeline, bouts=bouts, coded=coded_intervals)
        pooled_timelines[key] = timeline
    return pooled_timelines


def list_behaviours(timelines: Iterable[Timeline]) -> list[str]:
    """Return the sorted names of the behaviours that occur."""
    return sorted({bout.label for timeline in timelines for bout in timeline.bouts})
