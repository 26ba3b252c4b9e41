"""A video file as a `FrameSource`: demuxing, seeking and frame times."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import chain, dropwhile, islice
from typing import Any

import av
import numpy as np

from vidrec.video.decoding.containers import (
    CorruptionStats,
    HeartbeatCallback,
    decode_packets,
    get_declared_duration,
    get_frame_interval,
    measure_corruption,
    open_container,
    read_packets,
)
from vidrec.video.decoding.frame_source import SAMPLE_FRAME_COUNT, FrameSource, TimedFrame
from vidrec.video.decoding.keyframes import (
    Keyframe,
    KeyframeIndex,
    has_one_frame_per_packet,
    index_keyframes_by_count,
)
from vidrec.video.decoding.protocol import DecodeRequest, UnreadableError, check_duration
from vidrec.video.decoding.timestamps import (
    MAX_REORDERED_FRAMES,
    TimestampNormalizer,
    clear_timestamps,
)

SEEK_MARGIN_SECONDS = 3.0
# After a seek by byte offset, the demuxer needs this much data to match timestamps to frames.
SEEK_PREROLL_BYTES = 2**16
MAX_CODEC_DELAY_SECONDS = 0.1  # encoders start the audio up to this long before the video
VERIFIED_FRAME_COUNT = 4 * MAX_REORDERED_FRAMES  # decoded to validate the packets' timestamps

JPEG_STREAM_FORMATS = ("mjpeg", "mpjpeg", "jpeg_pipe")  # never declare a frame rate
ELEMENTARY_STREAM_FORMATS = ("h264", "hevc", "vvc", "obu", "av1", "dnxhd")  # may declare one
ONE_FRAME_PER_PACKET_CODECS = ("h264", "hevc", "vp9", "av1", "ffv1")  # and all intra-only codecs
BROWSER_PIXEL_FORMATS = ("yuv420p", "yuvj420p")
BROWSER_CODECS = {  # keyed by container format and file extension
    ("mov", ".mp4"): ("h264",),
    ("mov", ".m4v"): ("h264",),
    ("mov", ".mov"): ("h264",),
    ("matroska", ".webm"): ("vp8", "vp9"),
}


def _declares_frame_rate(container: Any, stream: Any) -> bool:
    if container.format.name in ELEMENTARY_STREAM_FORMATS:
        return bool(stream.codec_context.framerate)
    return container.format.name not in JPEG_STREAM_FORMATS


def _read_first_frames(frames: Iterator[TimedFrame], format_name: str) -> list[TimedFrame]:
    """Consume and return as many frames as it takes to verify that the file is a video."""
    required_count = 2 if format_name == "jpeg_pipe" else 1
    first_frames = list(islice(frames, required_count))
    if not first_frames:
        raise UnreadableError("none of its frames can be decoded")
    if len(first_frames) < required_count:
        raise UnreadableError("not a video, but a single image")
    return first_frames


class VideoFileSource(FrameSource):
    """A file that FFmpeg demuxes. A "stream time" is a source time plus `_origin_seconds`."""

    def __init__(self, request: DecodeRequest, send_heartbeat: HeartbeatCallback) -> None:
        super().__init__(request, send_heartbeat)
        self._thread_count = request.thread_count
        container, stream = self._open_managed_container()
        self._declared_duration = get_declared_duration(container, stream)
        if request.end is None and request.query != "properties":
            check_duration(self._declared_duration - (request.start or 0))
        self.has_frame_rate = _declares_frame_rate(container, stream)
        if self.has_frame_rate:
            self.frame_interval = get_frame_interval(stream)
        self.pixel_aspect = Fraction(stream.sample_aspect_ratio or 1)
        self._normalizer = TimestampNormalizer(
            self.frame_interval,
            float(stream.time_base),
            may_be_discontinuous=bool(container.format.flags & av.format.Flags.ts_discont.value),
        )

        frames = self._decode_stream(container, stream)
        first_frames = _read_first_frames(frames, container.format.name)
        first_seconds, first_frame = first_frames[0]
        self._has_timestamps = first_frame.pts is not None
        self.delay = self._compute_delay(container, first_seconds)
        self._origin_seconds = first_seconds - self.delay
        self.is_playable = self._is_playable_in_browsers(container, stream, first_frame)
        # The first read reuses this container, by continuing these frames or by seeking in it.
        self._initial_handles = container, stream
        self._initial_frames: Iterator[TimedFrame] | None = chain(first_frames, frames)

    def _compute_delay(self, container: Any, first_frame_seconds: float) -> float:
        """Return the seconds from the file's start to its first frame; 0 for a codec delay."""
        if container.start_time is None or not self._has_timestamps:
            return 0.0
        start_seconds = container.start_time / av.time_base
        if not self._normalizer.may_be_discontinuous:
            start_seconds = max(start_seconds, 0)
        delay = first_frame_seconds - start_seconds
        # AVI timestamps are in decoding order, so B-frames delay the first frame's timestamp.
        reorder_delay = 2 * self.frame_interval if container.format.name == "avi" else 0
        return round(delay, 6) if delay > MAX_CODEC_DELAY_SECONDS + reorder_delay else 0.0

    def _is_playable_in_browsers(self, container: Any, stream: Any, frame: av.VideoFrame) -> bool:
        format_name = container.format.name.partition(",")[0]
        codecs = BROWSER_CODECS.get((format_name, self.path.suffix.lower()), ())
        return (
            stream.codec_context.codec.canonical_name in codecs
            and frame.format.name in BROWSER_PIXEL_FORMATS
            and bool(abs(self._origin_seconds) < MAX_CODEC_DELAY_SECONDS)
        )

    @contextmanager
    def _open_container(self) -> Iterator[tuple[Any, Any]]:
        with open_container(self.path) as (container, stream):
            stream.codec_context.thread_type = "AUTO"
            stream.codec_context.thread_count = self._thread_count
            yield container, stream

    def _open_managed_container(self) -> tuple[Any, Any]:
        """Return a new container and its stream, which `close` closes."""
        return self._exit_stack.enter_context(self._open_container())

    def _acquire_container(self) -> tuple[Any, Any]:
        """Return a container and stream to seek in: the initial ones if unused, else new ones."""
        if self._initial_frames is None:
            return self._open_managed_container()
        self._initial_frames = None
        return self._initial_handles

    @contextmanager
    def _open_at_position(self, position: int) -> Iterator[tuple[Iterator[av.Packet], Any]]:
        """Yield the packets from the byte offset `position` on, and their stream."""
        with self._open_container() as (container, stream):
            seek_position = position - SEEK_PREROLL_BYTES if self._has_timestamps else position
            if seek_position > 0:
                with suppress(av.FFmpegError):  # the fallback is to skip packets from the start
                    container.seek(seek_position, unsupported_byte_offset=True)
            packets = self._read_packets(container, stream)
            if position:
                packets = dropwhile(lambda packet: packet.pos != position, packets)
            yield packets, stream

    def _read_packets(self, container: Any, stream: Any) -> Iterator[av.Packet]:
        return read_packets(container, stream, self._send_heartbeat)

    def _read_all_packets(self) -> Iterator[av.Packet]:
        return self._read_packets(*self._open_managed_container())

    def _read_displayed_packets(self, container: Any, stream: Any) -> Iterator[av.Packet]:
        """Yield the packets that no edit list discards."""
        return (packet for packet in self._read_packets(container, stream) if not packet.is_discard)

    def _measure_corruption(self) -> CorruptionStats:
        with self._open_container() as (container, stream):
            return measure_corruption(self._read_packets(container, stream), stream)

    def _check_corruption(self) -> None:
        """Apply the limit to the whole file, so that the result is the same for any time range."""
        self.get_cached("corruption", self._measure_corruption).check_limit()

    def _decode_stream(self, container: Any, stream: Any) -> Iterator[TimedFrame]:
        """Yield frames with stream times, from the container's current position."""
        packets = self._read_packets(container, stream)
        frames = decode_packets(packets, stream, self._check_corruption)
        if not self.has_frame_rate:
            frames = clear_timestamps(frames)
        return self._normalizer.assign_times(frames)

    def _decode_from_keyframe(self, keyframe: Keyframe) -> Iterator[av.VideoFrame]:
        with self._open_at_position(keyframe.position) as (packets, stream):
            packets = dropwhile(lambda packet: (packet.pos, packet.pts) != keyframe, packets)
            yield from decode_packets(packets, stream, self._check_corruption)

    def _seek_to_time(self, stream_seconds: float) -> Iterator[TimedFrame]:
        """Yield frames with stream times from a keyframe near `stream_seconds`, or nothing."""
        if not self._has_timestamps:
            return self._seek_by_packet_count(stream_seconds)
        if self._normalizer.may_be_discontinuous:
            return self._seek_by_keyframe_index(stream_seconds)
        return self._seek_by_timestamp(stream_seconds)

    def _seek_by_packet_count(self, stream_seconds: float) -> Iterator[TimedFrame]:
        """Yield frames from the preceding keyframe; none unless each packet holds one frame."""
        keyframes = self.get_cached(
            "counted_keyframes",
            lambda: index_keyframes_by_count(self._read_all_packets(), self._normalizer),
        )
        candidates = [keyframe for keyframe in keyframes if keyframe[0] <= stream_seconds]
        if not candidates:
            return
        keyframe_seconds, keyframe_position = candidates[-1]
        for position in (0, keyframe_position):
            with self._open_at_position(position) as (packets, stream):
                if not has_one_frame_per_packet(packets, stream):
                    return
        with self._open_at_position(keyframe_position) as (packets, stream):
            frames = clear_timestamps(decode_packets(packets, stream, self._check_corruption))
            yield from self._normalizer.assign_times(frames, keyframe_seconds)

    def _seek_by_keyframe_index(self, stream_seconds: float) -> Iterator[TimedFrame]:
        index = self.get_cached(
            "keyframe_index", lambda: KeyframeIndex(self._read_all_packets(), self._normalizer)
        )
        if match := index.find_keyframe(stream_seconds, self._decode_from_keyframe):
            keyframe, offset = match
            yield from self._normalizer.assign_times(self._decode_from_keyframe(keyframe), offset)

    def _seek_by_timestamp(self, stream_seconds: float) -> Iterator[TimedFrame]:
        container, stream = self._acquire_container()
        timestamp = int(stream_seconds / stream.time_base)
        if container.format.name == "avi" and not self._declared_duration:
            # The file has no index; FFmpeg builds one from the packets that it has read.
            for packet in self._read_packets(container, stream):
                if (packet.dts or 0) > timestamp:
                    break
        container.seek(timestamp, stream=stream)
        yield from self._decode_stream(container, stream)

    def _try_seek(self, start: float) -> Iterator[TimedFrame] | None:
        """Return frames that begin at or before the source time `start`; None if seeking fails."""
        frames = self._seek_to_time(self._origin_seconds + start - SEEK_MARGIN_SECONDS)
        with suppress(av.FFmpegError):
            first = next(frames, None)
            if first is not None and first[0] - self._origin_seconds <= start:
                return chain([first], frames)
        return None

    def read_frames(self, start: float) -> Iterator[TimedFrame]:
        frames = None
        if start - self.delay > 2 * SEEK_MARGIN_SECONDS:
            frames = self._try_seek(start)
        if frames is None:
            frames = self._initial_frames or self._decode_stream(*self._open_managed_container())
            self._initial_frames = None
        for stream_seconds, frame in frames:
            yield stream_seconds - self._origin_seconds, frame

    def read_times(self) -> list[float]:
        """Return frame times: the packets' if they match the first frames', else by decoding."""
        decoded_times = (seconds for seconds, _ in self.read_frames(0))
        first_times = list(islice(decoded_times, VERIFIED_FRAME_COUNT))
        if len(first_times) == VERIFIED_FRAME_COUNT:
            packet_times = self._read_packet_times()
            if packet_times is not None and packet_times[:VERIFIED_FRAME_COUNT] == first_times:
                return packet_times
        return [*first_times, *decoded_times]

    def _read_packet_times(self) -> list[float] | None:
        """Return the packets' sorted source times; None if they may differ from the frames'."""
        container, stream = self._open_managed_container()
        codec = stream.codec_context.codec
        if codec.canonical_name not in ONE_FRAME_PER_PACKET_CODECS and not codec.intra_only:
            return None
        packets = self._read_displayed_packets(container, stream)
        stream_times = []
        for seconds, offset, _ in self._normalizer.repair_discontinuities(packets):
            if offset:
                return None
            stream_times.append(seconds)
        times = np.sort(stream_times) - self._origin_seconds
        if (np.diff(times) < self._normalizer.min_frame_interval).any():
            return None
        return list(times.tolist())

    def estimate_times(self) -> list[float]:
        def compute_times() -> list[float]:
            packets = self._read_displayed_packets(*self._open_managed_container())
            if not self.has_frame_rate:
                packets = clear_timestamps(packets)
            timed_packets = self._normalizer.repair_discontinuities(packets)
            times = np.sort([seconds for seconds, _, _ in timed_packets])
            return list((times - times[0] + self.delay).tolist())

        return self.get_cached(("estimated_times", self.frame_interval), compute_times)

    def sample_frames(self) -> Iterator[av.VideoFrame]:
        container, stream = self._open_managed_container()
        duration = self._declared_duration or (container.duration or 0) / av.time_base
        is_short = duration < 2 * SAMPLE_FRAME_COUNT * self.frame_interval
        if is_short or self._normalizer.may_be_discontinuous or not self._has_timestamps:
            yield from decode_packets(self._read_packets(container, stream), stream)
            return
        for seconds in np.linspace(self.delay, duration, SAMPLE_FRAME_COUNT):
            timestamp = int((self._origin_seconds + seconds) / stream.time_base)
            with suppress(av.FFmpegError):  # the fallback is the next frame
                container.seek(timestamp, stream=stream)
            with suppress(av.FFmpegError):
                yield from islice(container.decode(stream), 1)
