"""Selecting the two frames, and the elapsed time, from which each pair's flow is computed.

These are normally the pair's own frames and timestamps. But a screen recording or a converted
frame rate duplicates frames, and its flow would alternate between zero and double. Each pair is
evaluated with CONTEXT_RADIUS pairs on both sides, so that its flow does not depend on how much of
the video is read. A pair's "change" is its mean squared difference in gray levels.
"""

import itertools
import statistics
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vidrec.video.stillness import is_unchanged

CONTEXT_RADIUS = 10  # pairs
MAX_DUPLICATE_COUNT = 7  # a longer run is a pause
MIN_MOTION_CHANGE = 0.25  # a smaller change is the noise of a still scene
MAX_DUPLICATE_CHANGE = 4.0  # compression changes a duplicate frame by less
# Relative to the change before and after a run; compression leaves about this.
MAX_DUPLICATE_RATIO = 0.04
DROPPED_FRAME_RATIO = 2.2  # times the median change: the duplicate replaced a dropped frame


class GrayFrame(NamedTuple):
    seconds: float
    pixels: np.ndarray  # uint8 [H, W]


def convert_to_gray(seconds: float, frame: np.ndarray) -> GrayFrame:
    return GrayFrame(seconds, cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY))


class FramePair(NamedTuple):
    """The frames of one pair. Where the video is still, both are one object, and flow is zero."""

    first: GrayFrame
    second: GrayFrame
    elapsed_seconds: float  # the duration of the motion between the frames
    frame_interval: float  # the local median of the seconds between the source's frames
    has_duplicate_frames: bool = False  # whether duplicates changed the frames or the duration


class _AdjacentPair(NamedTuple):
    first: GrayFrame
    second: GrayFrame
    change: float


def _find_still_runs(changes: Sequence[float]) -> list[range]:
    """Return the short runs of pairs that change far less than the pairs next to them."""
    pair_count = len(changes)
    runs = []
    start = 0
    while start < pair_count:
        for stop in range(min(start + MAX_DUPLICATE_COUNT, pair_count), start, -1):
            neighbours = [changes[index] for index in (start - 1, stop) if 0 <= index < pair_count]
            neighbour_change = min(neighbours, default=0)
            threshold = min(MAX_DUPLICATE_RATIO * neighbour_change, MAX_DUPLICATE_CHANGE)
            if neighbour_change > MIN_MOTION_CHANGE and max(changes[start:stop]) < threshold:
                runs.append(range(start, stop))
                start = stop
                break
        start += 1
    return runs


def _find_duplicate_pairs(changes: Sequence[float]) -> set[int]:
    """Return the indices of the pairs whose second frame duplicates the first."""
    if min(changes) >= MAX_DUPLICATE_RATIO * max(changes):
        return set()
    runs = _find_still_runs(changes)
    inner_runs = [run for run in runs if run.start and run.stop < len(changes)]
    duplicates: set[int] = set()
    for run in runs:
        is_inner = run in inner_runs
        # A longer run, or one at either end, may be a real pause unless a similar one recurs.
        candidates = runs if is_inner else inner_runs
        is_recurring = any(other != run and abs(len(other) - len(run)) <= 1 for other in candidates)
        if is_recurring or (is_inner and len(run) == 1):
            duplicates.update(run)
    return duplicates


def _resolve_pair(pairs: Sequence[_AdjacentPair], index: int) -> FramePair:
    """Return the frames and the duration that represent the motion of `pairs[index]`."""
    intervals = [pair.second.seconds - pair.first.seconds for pair in pairs]
    frame_interval = statistics.median(intervals[max(0, index - 2) : index + 3])
    duplicates = _find_duplicate_pairs([pair.change for pair in pairs])
    if not duplicates:
        return FramePair(pairs[index].first, pairs[index].second, intervals[index], frame_interval)

    motion_indices = [i for i in range(len(pairs)) if i not in duplicates]
    seconds_since_motion = {
        current: sum(intervals[previous + 1 : current + 1])
        for previous, current in itertools.pairwise([-1, *motion_indices])
    }
    selected_index = next((i for i in motion_indices if i >= index), motion_indices[-1])
    elapsed_seconds = seconds_since_motion[selected_index]
    after_duplicate = [i for i in motion_indices if i - 1 in duplicates]
    if len(after_duplicate) > 1:
        whole_cycles = [i for i in motion_indices if after_duplicate[0] < i <= after_duplicate[-1]]
        other_changes = [pairs[i].change for i in whole_cycles if i not in after_duplicate]
        median_change = statistics.median(other_changes) if other_changes else np.inf
        change_after_duplicate = statistics.median(pairs[i].change for i in after_duplicate)
        if change_after_duplicate < DROPPED_FRAME_RATIO * median_change:
            # No frame was dropped, so the distinct frames were captured at a constant rate.
            elapsed_seconds = statistics.fmean(seconds_since_motion[i] for i in whole_cycles)
    return FramePair(
        pairs[selected_index].first,
        pairs[selected_index].second,
        elapsed_seconds,
        frame_interval,
        has_duplicate_frames=selected_index != index or elapsed_seconds != intervals[index],
    )


def _collapse_still_pair(
    pair: FramePair, context: Sequence[_AdjacentPair], tolerance: int
) -> FramePair:
    """Return `pair` with its first frame twice if nothing changes in it or across its context.

    The ends of the context reveal a movement that is too slow to show between adjacent frames.
    """
    for frame in (pair.second, context[0].first, context[-1].second):
        if not is_unchanged(pair.first.pixels, frame.pixels, tolerance):
            return pair
    return pair._replace(second=pair.first)


def _slide_context(frames: Iterable[GrayFrame]) -> Iterator[tuple[list[_AdjacentPair], int]]:
    """Yield the context of each pair of consecutive `frames`, and the pair's index in it."""
    window: deque[_AdjacentPair] = deque(maxlen=2 * CONTEXT_RADIUS + 1)
    for first, second in itertools.pairwise(frames):
        change = cv2.norm(first.pixels, second.pixels, cv2.NORM_L2SQR) / first.pixels.size
        window.append(_AdjacentPair(first, second, change))
        if len(window) > CONTEXT_RADIUS:
            yield list(window), len(window) - 1 - CONTEXT_RADIUS
    tail = list(window)
    for index in range(max(0, len(tail) - CONTEXT_RADIUS), len(tail)):
        yield tail[max(0, index - CONTEXT_RADIUS) :], min(index, CONTEXT_RADIUS)


def pair_distinct_frames(
    frames: Iterable[GrayFrame], is_requested: Iterable[bool], still_tolerance: int | None
) -> Iterator[FramePair]:
    """Yield the requested pairs of the consecutive `frames`, bridging duplicates."""
    for context, index in itertools.compress(_slide_context(frames), is_requested):
        pair = _resolve_pair(context, index)
        yield _collapse_still_pair(pair, context, still_tolerance) if still_tolerance else pair


def pair_adjacent_frames(frames: Iterable[GrayFrame]) -> Iterator[FramePair]:
    """Yield each frame with the next, duplicate or not. No pair counts as from a slow camera."""
    for first, second in itertools.pairwise(frames):
        yield FramePair(first, second, second.seconds - first.seconds, frame_interval=0)


def resize_pairs(pairs: Iterable[FramePair], scale: float) -> Iterator[FramePair]:
    """Yield `pairs` resized by `scale`. A frame that successive pairs share remains one object."""
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    previous_frames: dict[float, GrayFrame] = {}

    def resize_frame(frame: GrayFrame) -> GrayFrame:
        if frame.seconds in previous_frames:
            return previous_frames[frame.seconds]
        pixels = cv2.resize(frame.pixels, None, fx=scale, fy=scale, interpolation=interpolation)
        return GrayFrame(frame.seconds, pixels)

    for pair in pairs:
        frames = {frame.seconds: resize_frame(frame) for frame in (pair.first, pair.second)}
        previous_frames = frames
        yield pair._replace(first=frames[pair.first.seconds], second=frames[pair.second.seconds])
