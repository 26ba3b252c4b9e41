"""Combining several coders' timelines of one recording by majority."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from data_manifest.intervals import (
    Interval,
    intersect_intervals,
    merge_intervals,
    select_intervals,
    subtract_intervals,
)
from data_manifest.labels.coverage import CoderTimeline
from data_manifest.schema import BACKGROUND, Bout

MIN_OVERLAP_FRACTION = 0.25  # relative to the shorter of two bouts that record the same event


class Consensus(NamedTuple):
    bouts: list[Bout]
    uncertain_intervals: list[Interval]
    has_vote: bool


def _find_double_codings(timelines: Sequence[CoderTimeline]) -> Iterator[tuple[int, int]]:
    """Yield the indices of timelines that record the same event, which one coder would not do."""
    entries = [(bout, index) for index, item in enumerate(timelines) for bout in item.bouts]
    latest_bouts: dict[tuple[str, str], tuple[Bout, int]] = {}  # the bout that ends last so far
    for bout, index in sorted(entry for entry in entries if entry[0].is_behaviour):
        key = (bout.label, bout.subject)
        other_bout, other_index = latest_bouts.setdefault(key, (bout, index))
        overlap = min(bout.end, other_bout.end) - bout.start
        if overlap > MIN_OVERLAP_FRACTION * min(
            bout.end - bout.start, other_bout.end - other_bout.start
        ):
            yield index, other_index
        if bout.end > other_bout.end:
            latest_bouts[key] = (bout, index)


def _find_panels(
    timelines: Sequence[CoderTimeline], behaviours_by_coder: Mapping[str, set[str]]
) -> list[list[CoderTimeline]]:
    """Partition the timelines into panels with the same behaviours. Panels are additive.

    Named coders form one panel unless they have no behaviour in common in the whole data set.
    """
    from scipy.cluster.hierarchy import DisjointSet

    panels = DisjointSet(range(len(timelines)))
    for pair in _find_double_codings(timelines):
        panels.merge(*pair)
    named_indices = [index for index, timeline in enumerate(timelines) if timeline.coder]
    for pair in itertools.combinations(named_indices, 2):
        first, second = (behaviours_by_coder.get(timelines[index].coder) for index in pair)
        if not first or not second or first & second:
            panels.merge(*pair)
    return [[timelines[index] for index in sorted(panel)] for panel in panels.subsets()]


def _count_votes(
    voters: Sequence[CoderTimeline], intervals: Sequence[Sequence[Interval]]
) -> tuple[list[Interval], list[Interval]]:
    """Return where a majority marks one label, and where neither it nor its absence has one.

    `intervals` are each voter's bouts of that label. A voter votes only on the time that they
    coded, and abstains where they marked it uncertain.
    """
    present_intervals = []
    supporting_intervals = []
    opposed_intervals = []
    for voter, marked_intervals in zip(voters, intervals, strict=True):
        present_intervals += merge_intervals(voter.covered_intervals + voter.uncertain_intervals)
        certain_intervals = subtract_intervals(voter.covered_intervals, voter.uncertain_intervals)
        supporting_intervals += intersect_intervals(certain_intervals, marked_intervals)
        opposed_intervals += subtract_intervals(certain_intervals, marked_intervals)
    layers = [present_intervals, supporting_intervals, opposed_intervals]
    accepted_intervals = select_intervals(layers, lambda counts: 2 * counts[1] > counts[0])
    undecided_intervals = select_intervals(
        layers, lambda counts: 0 < counts[0] >= 2 * max(counts[1:])
    )
    return accepted_intervals, undecided_intervals


def _compute_majority_vote(panel: Sequence[CoderTimeline]) -> Consensus:
    """Return the bouts that most coders marked, and the time on which they have no majority."""
    intervals: dict[tuple[str, str], dict[int, list[Interval]]] = defaultdict(dict)
    for index, timeline in enumerate(panel):
        for bout in timeline.bouts:
            intervals[bout.label, bout.subject].setdefault(index, []).append(bout.interval)
    # Intervals in which most coders abstain.
    _, uncertain_intervals = _count_votes(panel, [[] for _ in panel])
    bouts = []
    for (label, subject), intervals_by_index in intervals.items():
        indices = [
            index
            for index, timeline in enumerate(panel)
            if label == BACKGROUND or _is_voter(timeline, label, subject)
        ]
        accepted_intervals, undecided_intervals = _count_votes(
            [panel[index] for index in indices],
            [intervals_by_index.get(index, []) for index in indices],
        )
        bouts += [Bout(start, end, label, subject) for start, end in accepted_intervals]
        if label != BACKGROUND:  # one coder may mark the background that another leaves blank
            uncertain_intervals += undecided_intervals
    return Consensus(bouts, merge_intervals(uncertain_intervals), has_vote=True)


def _is_voter(timeline: CoderTimeline, label: str, subject: str) -> bool:
    """Return whether this coder coded `label` for `subject`.

    A coder who has bouts only of other subjects did not code this one.
    """
    follows_subject = not timeline.subjects or subject in timeline.subjects
    return follows_subject and (not timeline.ethograms or timeline.includes_behaviour(label))


def compute_consensus(
    timelines: Sequence[CoderTimeline], behaviours_by_coder: Mapping[str, set[str]]
) -> Consensus:
    """Return the bouts that have a majority, and the time that is uncertain."""
    panels = _find_panels(timelines, behaviours_by_coder) if len(timelines) > 1 else [timelines]
    bouts = []
    uncertain_intervals = []
    for panel in panels:
        if len(panel) > 1:
            result = _compute_majority_vote(panel)
        else:
            result = Consensus(panel[0].bouts, panel[0].uncertain_intervals, has_vote=False)
        bouts += result.bouts
        uncertain_intervals += result.uncertain_intervals
    return Consensus(bouts, uncertain_intervals, has_vote=len(panels) < len(timelines))
