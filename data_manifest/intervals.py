"""Set operations on half-open time intervals. Each takes O(n log n) time."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple


class Interval(NamedTuple):
    """The seconds from `start` up to `end`, which may be infinite."""

    start: float
    end: float


ALL_TIME = Interval(0.0, math.inf)


def select_intervals(
    layers: Sequence[Iterable[Interval]], predicate: Callable[[Sequence[int]], object]
) -> list[Interval]:
    """Return the maximal intervals in which `predicate` holds, in order.

    `predicate` receives, for each layer, the number of its intervals that contain the current time.
    It must be false where all counts are 0.
    """
    changes = []
    for layer_index, layer in enumerate(layers):
        for start, end in layer:
            if start < end:
                changes += [(start, layer_index, 1), (end, layer_index, -1)]
    counts = [0] * len(layers)
    selected_intervals = []
    open_start = None
    for time, simultaneous_changes in itertools.groupby(sorted(changes), lambda change: change[0]):
        for _, layer_index, increment in simultaneous_changes:
            counts[layer_index] += increment
        if predicate(counts):
            if open_start is None:
                open_start = time
        elif open_start is not None:
            selected_intervals.append(Interval(open_start, time))
            open_start = None
    return selected_intervals


def merge_intervals(intervals: Iterable[Interval]) -> list[Interval]:
    return select_intervals([intervals], any)


def intersect_intervals(first: Iterable[Interval], second: Iterable[Interval]) -> list[Interval]:
    return select_intervals([first, second], all)


def subtract_intervals(first: Iterable[Interval], second: Iterable[Interval]) -> list[Interval]:
    return select_intervals([first, second], lambda counts: counts[0] and not counts[1])


def sum_seconds(intervals: Iterable[Interval]) -> float:
    """Return the length of the union of `intervals`."""
    return sum(end - start for start, end in merge_intervals(intervals))
