"""The time budget and the transitions of one timeline."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from data_manifest.intervals import Interval
from vidrec.statistics.estimators import divide_or_nan
from vidrec.statistics.timelines import Timeline

TIME_DIGITS = 6  # the decimal places of bout times


class TimeBudget(NamedTuple):
    """The measures of one timeline, each float [behaviours, bins] with NaN where undefined."""

    seconds: np.ndarray
    bout_count: np.ndarray  # counts the bouts that start in the bin
    fraction: np.ndarray  # relative to `coded_seconds`
    bouts_per_minute: np.ndarray  # relative to `coded_seconds`
    latency: np.ndarray  # from the start of the bin to the first bout that starts in it
    # From the start of the bin to its end or its first uncertain time, if no bout starts earlier.
    censored_at: np.ndarray
    coded_seconds: np.ndarray
    uncertain_seconds: np.ndarray


def get_bin_edges(observed_interval: Interval, bin_seconds: float | None) -> np.ndarray:
    """Return the ends of `observed_interval`, and the multiples of `bin_seconds` between them."""
    if bin_seconds is None:
        return np.array(observed_interval)
    indices = np.arange(
        math.floor(observed_interval.start / bin_seconds), observed_interval.end / bin_seconds
    )
    edges = (indices * bin_seconds).round(TIME_DIGITS)
    return np.unique(np.append(edges, observed_interval).clip(*observed_interval))


def _compute_cumulative_length(intervals: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the length of the union of `intervals` [n, 2], sorted by start, before each time."""
    if not len(intervals):
        return np.zeros(times.shape)
    ends = np.maximum.accumulate(intervals[:, 1])
    starts = np.maximum(intervals[:, 0], np.append(-np.inf, ends[:-1]))
    lengths = np.append(0, np.cumsum(ends - starts))
    last_indices = (starts.searchsorted(times, "right") - 1).clip(0)
    last_starts = starts[last_indices]
    return np.asarray(
        lengths[last_indices] + times.clip(last_starts, ends[last_indices]) - last_starts
    )


def _find_onsets(bouts: np.ndarray, coded_intervals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each bout's first coded time, or NaN, and the index of its coded interval."""
    starts, ends = bouts.T
    is_point = starts == ends
    # A point event on the last instant of an interval belongs to it.
    indices = np.where(
        is_point,
        coded_intervals[:, 1].searchsorted(starts),
        coded_intervals[:, 1].searchsorted(starts, "right"),
    )
    onsets = np.maximum(starts, np.append(coded_intervals[:, 0], np.inf)[indices])
    return np.where((onsets < ends) | (onsets == starts), onsets, np.nan), indices


def _find_coded_ends(coded_intervals: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the first time from each of `times` that is not coded."""
    intervals = np.vstack([coded_intervals, [np.inf, np.inf]])[
        coded_intervals[:, 1].searchsorted(times, "right")
    ]
    return np.where(intervals[:, 0] <= times, intervals[:, 1], times)


def compute_time_budget(
    timeline: Timeline, behaviours: Sequence[str], edges: np.ndarray
) -> TimeBudget:
    """Return the measures of `behaviours` over the coded time of each bin between `edges`.

    Overlapping bouts are counted separately, and their common time once.
    """
    intervals_by_label = defaultdict(list)
    for bout in timeline.bouts:
        intervals_by_label[bout.label].append((bout.start, bout.end))
    coded_intervals = np.reshape(timeline.coded, (-1, 2))
    coded_edges = _compute_cumulative_length(coded_intervals, edges)
    bin_starts = edges[:-1]
    coded_seconds, seconds, counts, first_onsets = np.zeros((4, len(behaviours), len(bin_starts)))
    for index, behaviour in enumerate(behaviours):
        if not timeline.includes_behaviour(behaviour):
            continue
        bouts = np.reshape(sorted(intervals_by_label[behaviour]), (-1, 2))
        coded_seconds[index] = np.diff(coded_edges)
        # On a clock that runs only in coded time, the union of the bouts is their coded part.
        seconds[index] = np.diff(
            _compute_cumulative_length(
                _compute_cumulative_length(coded_intervals, bouts), coded_edges
            )
        )
        onsets, _ = _find_onsets(bouts, coded_intervals)
        onsets = np.append(np.sort(onsets[np.isfinite(onsets)]), np.inf)
        first_indices = onsets.searchsorted(bin_starts)
        counts[index] = np.diff(first_indices, append=len(onsets) - 1)
        first_onsets[index] = onsets[first_indices]

    is_coded = coded_seconds.round(TIME_DIGITS) > 0
    censoring_times = np.minimum(_find_coded_ends(coded_intervals, bin_starts), edges[1:])
    is_censored = (counts == 0) | (censoring_times < first_onsets)
    return TimeBudget(
        np.where(is_coded, seconds, np.nan),
        np.where(is_coded, counts, np.nan),
        divide_or_nan(seconds, coded_seconds * is_coded),
        divide_or_nan(60 * counts, coded_seconds * is_coded),
        np.where(is_coded & (counts > 0), first_onsets - bin_starts, np.nan),
        np.where(is_coded & is_censored, censoring_times - bin_starts, np.nan),
        coded_seconds,
        np.diff(edges) - coded_seconds,
    )


def _list_transitions(timeline: Timeline) -> Iterator[tuple[str, str]]:
    bouts = sorted(timeline.bouts)
    coded_intervals = np.reshape(timeline.coded, (-1, 2))
    onsets, indices = _find_onsets(
        np.reshape([bout[:2] for bout in bouts], (-1, 2)), coded_intervals
    )
    previous_label = ""
    previous_index = None
    for bout, onset, index in zip(bouts, onsets.tolist(), indices.tolist(), strict=True):
        if math.isfinite(onset):
            if index == previous_index:
                yield previous_label, bout.label
            previous_label = bout.label
            previous_index = index


def count_transitions(timeline: Timeline) -> Counter[tuple[str, str]]:
    """Count the labels of bouts that start one after the other with no uncertain time between."""
    return Counter(_list_transitions(timeline))
