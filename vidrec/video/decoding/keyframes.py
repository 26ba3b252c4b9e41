"""Keyframe indexes for seeking in streams whose timestamps are missing or discontinuous."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import av

from vidrec.video.decoding.containers import decode_packets
from vidrec.video.decoding.timestamps import (
    MAX_REORDERED_FRAMES,
    TimestampNormalizer,
    clear_timestamps,
)

MIN_SPACING_SECONDS = 1.0  # between indexed keyframes


class Keyframe(NamedTuple):
    position: int  # byte offset in the file
    pts: int


type KeyframeDecoder = Callable[[Keyframe], Iterator[av.VideoFrame]]


def index_keyframes_by_count(
    packets: Iterable[av.Packet], normalizer: TimestampNormalizer
) -> list[tuple[float, int]]:
    """Return (seconds, byte offset) of keyframes, assuming that each packet is one frame."""
    keyframes = []
    last_seconds = 0.0
    for seconds, _, packet in normalizer.repair_discontinuities(clear_timestamps(packets)):
        if packet.is_keyframe and packet.pos and seconds >= last_seconds + MIN_SPACING_SECONDS:
            keyframes.append((seconds, packet.pos))
            last_seconds = seconds
    return keyframes


def has_one_frame_per_packet(packets: Iterable[av.Packet], stream: Any) -> bool:
    """Return whether each of the first packets decodes to one frame.

    This is false for field-coded video, and at the start of an open GOP.
    """
    first_packets = list(islice(packets, 2 * MAX_REORDERED_FRAMES))
    return sum(1 for _ in decode_packets(first_packets, stream)) == len(first_packets)


class KeyframeIndex:
    """The keyframes of a stream, in segments that timestamp discontinuities separate.

    A discontinuity can occur anywhere, so the constructor reads all packets, without decoding.
    """

    def __init__(self, packets: Iterable[av.Packet], normalizer: TimestampNormalizer) -> None:
        segments: list[list[Keyframe]] = [[]]
        segment_offset = 0.0
        last_seconds = -math.inf
        for seconds, offset, packet in normalizer.repair_discontinuities(packets):
            if offset != segment_offset:
                segments.append([])
                segment_offset = offset
                last_seconds = -math.inf
            if packet.pts is None or packet.pos is None or not packet.is_keyframe:
                continue
            if seconds >= last_seconds + MIN_SPACING_SECONDS:
                segments[-1].append(Keyframe(packet.pos, packet.pts))
                last_seconds = seconds
        self._normalizer = normalizer
        self._segments = [segment for segment in segments if segment] if segments[0] else []
        self._offsets = [0.0]  # seconds, for each segment; measured on demand

    def find_keyframe(
        self, seconds: float, decode_from: KeyframeDecoder
    ) -> tuple[Keyframe, float] | None:
        """Return the last keyframe at or before `seconds`, and its segment's timestamp offset."""
        match = None
        for index, segment in enumerate(self._segments):
            if index == len(self._offsets) and not self._measure_next_offset(decode_from):
                break
            offset = self._offsets[index]
            for keyframe in segment:
                if keyframe.pts * self._normalizer.time_base + offset > seconds:
                    return match
                match = keyframe, offset
        return match

    def _measure_next_offset(self, decode_from: KeyframeDecoder) -> bool:
        """Record the next segment's offset, and return whether that succeeded.

        The offset depends on which frames around the discontinuity are decodable, so it is
        measured by decoding. On failure, the remaining segments are removed from the index.
        """
        next_index = len(self._offsets)
        previous_offset = self._offsets[-1]
        previous_segment = self._segments[next_index - 1]
        first_pts = self._segments[next_index][0].pts
        frames = decode_from(previous_segment[max(0, len(previous_segment) - 2)])
        for _, offset, frame in self._normalizer.repair_discontinuities(frames, previous_offset):
            if offset != previous_offset and frame.pts == first_pts:
                self._offsets.append(offset)
                return True
        del self._segments[next_index:]
        return False
