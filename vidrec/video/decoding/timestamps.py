"""Conversion of a stream's timestamps to strictly increasing times in seconds."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import av

MAX_REORDERED_FRAMES = 16  # the limit of H.264
MIN_DISCONTINUITY_SECONDS = 10.0  # a shorter forward jump is a gap in the recording


def clear_timestamps[Item: (av.VideoFrame, av.Packet)](items: Iterable[Item]) -> Iterator[Item]:
    """Yield `items` without the timestamps that FFmpeg generates for a stream that has none."""
    for item in items:
        item.pts = None
        yield item


@dataclass(frozen=True)
class TimestampNormalizer:
    frame_interval: float  # seconds
    time_base: float  # seconds per timestamp unit
    may_be_discontinuous: bool  # as in broadcast streams, where seeking by time is unreliable

    @property
    def min_frame_interval(self) -> float:
        """The minimum difference between consecutive output times, in seconds."""
        return self.frame_interval / 16

    def repair_discontinuities[Item: (av.VideoFrame, av.Packet)](
        self, items: Iterable[Item], offset: float = 0.0
    ) -> Iterator[tuple[float, float, Item]]:
        """Yield (seconds, offset, item), where seconds is the item's timestamp plus the offset.

        Timestamps jump where files were concatenated; the offset changes to cancel each jump.
        An item without a timestamp follows the previous one by `frame_interval`.
        """
        min_delta = -MAX_REORDERED_FRAMES * self.frame_interval
        max_delta = MIN_DISCONTINUITY_SECONDS if self.may_be_discontinuous else math.inf
        latest_seconds = None
        for item in items:
            expected = offset if latest_seconds is None else latest_seconds + self.frame_interval
            seconds = expected if item.pts is None else item.pts * self.time_base + offset
            if latest_seconds is not None and not min_delta < seconds - latest_seconds < max_delta:
                offset = offset + expected - seconds
                seconds = expected
            latest_seconds = seconds if latest_seconds is None else max(latest_seconds, seconds)
            yield seconds, offset, item

    def assign_times[Item: (av.VideoFrame, av.Packet)](
        self, items: Iterable[Item], offset: float = 0.0
    ) -> Iterator[tuple[float, Item]]:
        """Yield (seconds, item) with strictly increasing times.

        In an AVI with B-frames, frames are in display order but their timestamps are not, so the
        timestamps are sorted within a sliding window.
        """
        pending_items: deque[Item] = deque()
        time_heap: list[float] = []
        min_interval = self.min_frame_interval
        last_seconds = -math.inf

        def pop_earliest_item() -> tuple[float, Item]:
            nonlocal last_seconds
            last_seconds = max(heapq.heappop(time_heap), last_seconds + min_interval)
            return last_seconds, pending_items.popleft()

        for seconds, _, item in self.repair_discontinuities(items, offset):
            heapq.heappush(time_heap, seconds)
            pending_items.append(item)
            if len(pending_items) > MAX_REORDERED_FRAMES:
                yield pop_earliest_item()
        while pending_items:
            yield pop_earliest_item()
