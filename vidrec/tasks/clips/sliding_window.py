"""Overlapping windows over a recording, and the segments that their scores give."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from vidrec.bouts.segments import Segment
from vidrec.errors import VideoError
from vidrec.video.decode_options import DecodeOptions
from vidrec.video.frame_providers import MemoryFrameProvider
from vidrec.video.source import VideoSource

MIN_WINDOW_SECONDS = 0.5
MAX_DEFAULT_WINDOW_SECONDS = 10.0
MAX_WINDOW_SECONDS = 60.0
# At a scene cut, the mean absolute difference between thumbnails (0 to 255) exceeds both this
# minimum and this multiple of the previous difference.
MIN_CUT_DIFFERENCE = 15
MIN_CUT_RATIO = 3
DEPTH_END_TOLERANCE_SECONDS = 2.0  # how much earlier than the colour video a depth video may end

type TimedFrame = tuple[float, np.ndarray]


class ScoredWindow(NamedTuple):
    start: float
    end: float
    probabilities: np.ndarray  # [classes]
    is_in_distribution: bool  # as similar to its best class as that class's training videos


def _detect_cuts(frames: Iterable[TimedFrame]) -> Iterator[tuple[float, np.ndarray, bool]]:
    """Yield (seconds, frame, whether the frame is the first after a scene cut)."""
    previous_thumbnail = None
    previous_difference = 0.0
    for seconds, frame in frames:
        thumbnail = cv2.resize(frame[::4, ::4], (16, 16), interpolation=cv2.INTER_AREA)
        difference = 0.0
        if previous_thumbnail is not None:
            difference = float(cv2.absdiff(thumbnail, previous_thumbnail).mean())
        is_cut = difference > max(MIN_CUT_DIFFERENCE, MIN_CUT_RATIO * previous_difference)
        yield seconds, frame, is_cut
        previous_thumbnail = thumbnail
        previous_difference = difference


def _drop_frames_before(buffer: deque[TimedFrame], seconds: float) -> int:
    """Remove the frames that precede the one displayed at `seconds`, and return their count."""
    dropped_count = 0
    while len(buffer) > 1 and buffer[1][0] <= seconds:
        buffer.popleft()
        dropped_count += 1
    return dropped_count


def read_windows(
    source: VideoSource, options: DecodeOptions, window_seconds: float
) -> Iterator[tuple[float, float, MemoryFrameProvider]]:
    """Yield (start, end, frames) for windows that overlap by half and share computed flow.

    No window spans a scene cut, across which flow is undefined. The last window before a cut or
    the end covers the remainder, so its length may differ by a quarter.
    """
    buffer: deque[TimedFrame] = deque()
    flows: dict[int, np.ndarray] = {}  # keyed by index in `buffer`
    start = 0.0
    frame_interval = 1 / (options.frames.fps or 25)

    def create_window(end: float) -> tuple[float, float, MemoryFrameProvider]:
        provider = MemoryFrameProvider(options, [frame for frame in buffer if frame[0] < end])
        provider.flows = flows
        return start, end, provider

    for seconds, frame, is_cut in _detect_cuts(source.read_frames(options.frames)):
        while seconds - start > 1.25 * window_seconds:
            yield create_window(start + window_seconds)
            start += window_seconds / 2
            offset = _drop_frames_before(buffer, start)
            flows = {index - offset: flow for index, flow in flows.items() if index >= offset}
        if buffer:
            frame_interval = seconds - buffer[-1][0]
        if is_cut and seconds - start >= min(MIN_WINDOW_SECONDS, window_seconds / 2):
            yield create_window(seconds)
            start = seconds
            flows = {}
            buffer.clear()
        buffer.append((seconds, frame))
    yield create_window(buffer[-1][0] + frame_interval)


class SynchronizedReader:
    """Reads a depth video sequentially, in the time ranges of the colour video's windows."""

    def __init__(self, source: VideoSource, options: DecodeOptions) -> None:
        self._path = source.path
        self._options = options
        self._frames = source.read_frames(options.frames)
        self._buffer: deque[TimedFrame] = deque()

    def read_range(self, start: float, end: float) -> MemoryFrameProvider:
        """Return the frames displayed from `start` to `end`. `start` must not decrease."""
        buffer = self._buffer
        while not buffer or buffer[-1][0] < end:
            frame = next(self._frames, None)
            if frame is None:
                break
            buffer.append(frame)
        _drop_frames_before(buffer, start)
        last_seconds = buffer[-1][0]
        if last_seconds < start - DEPTH_END_TOLERANCE_SECONDS:
            raise VideoError(self._path, f"ends at {last_seconds:.1f} s, before the colour video")
        first_frame, *later_frames = buffer
        frames = [first_frame, *(frame for frame in later_frames if frame[0] < end)]
        return MemoryFrameProvider(self._options, frames)


def _average_overlaps(windows: Iterable[ScoredWindow]) -> Iterator[ScoredWindow]:
    """Yield the disjoint intervals between window edges, each with the mean of its windows."""
    active_windows: list[ScoredWindow] = []
    position = 0.0
    for next_window in itertools.chain(windows, [None]):
        while active_windows and (next_window is None or position < next_window.start):
            end = min(window.end for window in active_windows)
            if next_window:
                end = min(end, next_window.start)
            if end - position > 1e-6:
                probabilities = np.mean([window.probabilities for window in active_windows], 0)
                is_in_distribution = any(window.is_in_distribution for window in active_windows)
                yield ScoredWindow(position, end, probabilities, is_in_distribution)
            position = end
            active_windows = [window for window in active_windows if window.end > end]
        if next_window:
            position = max(position, next_window.start)
            active_windows.append(next_window)


def merge_windows(
    windows: Iterable[ScoredWindow], classes: Sequence[str], threshold: float, fallback_label: str
) -> list[Segment]:
    """Return consecutive segments, each scored by its mean top probability.

    Time that is out of distribution or below `threshold` gets `fallback_label`.
    """

    def select_label(interval: ScoredWindow) -> str:
        if interval.is_in_distribution and interval.probabilities.max() >= threshold:
            return classes[int(interval.probabilities.argmax())]
        return fallback_label

    segments = []
    for label, intervals in itertools.groupby(_average_overlaps(windows), select_label):
        rows = [(item.start, item.end, item.probabilities.max()) for item in intervals]
        starts, ends, scores = np.array(rows).T.tolist()
        score = float(np.average(scores, weights=np.subtract(ends, starts)))
        segments.append(Segment(round(starts[0], 3), round(ends[-1], 3), label, score))
    return segments
