"""The decoder's request handlers, which select frames by time range, frame rate and index."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, dropwhile
from pathlib import Path

import av
import numpy as np

from data_manifest.videos.signatures import is_tiff_stack
from vidrec.video.decoding.color import estimate_gain, get_gain_pixel_format, normalize_color_tags
from vidrec.video.decoding.containers import HeartbeatCallback
from vidrec.video.decoding.conversion import FrameConverter, deinterlace_frames, get_display_size
from vidrec.video.decoding.frame_source import FrameSource
from vidrec.video.decoding.image_sequences import ImageDirectorySource, TiffStackSource
from vidrec.video.decoding.protocol import (
    DecodeRequest,
    UnreadableError,
    VideoProperties,
    check_duration,
)
from vidrec.video.decoding.video_file import VideoFileSource

# A frame may be early by this fraction of 1 / fps, due to timestamp rounding and camera jitter.
JITTER_TOLERANCE = 0.3
RANGE_TOLERANCE_SECONDS = 1e-4
SEEK_TOLERANCE_SECONDS = 1e-5
MIN_GAP_SECONDS = 0.5
MIN_SEEK_SECONDS = 10.0  # an earlier frame is reached by sequential decoding
MIN_LAST_FRAME_SECONDS = 1e-3

type SelectedFrame[Frame] = tuple[float, float, Frame]  # output seconds, source seconds, frame


def handle_query(
    request: DecodeRequest, send_heartbeat: HeartbeatCallback
) -> VideoProperties | list[float]:
    """Return the result of `request.query`."""
    with closing(_open_source(request, send_heartbeat)) as source:
        if request.query == "properties":
            return _read_properties(source)
        if request.query == "estimated_times":
            return _estimate_output_times(source, request)
        times = source.read_times()
        return [*times, times[-1] + max(source.frame_interval, MIN_LAST_FRAME_SECONDS)]


def handle_frame_request(
    request: DecodeRequest, send_heartbeat: HeartbeatCallback
) -> Iterator[tuple[float, np.ndarray | None]]:
    """Yield (output seconds, uint8 [H, W, 3]); None replaces the pixels of unrequested frames."""
    with closing(_open_source(request, send_heartbeat)) as source:
        frames = _decode_range(source, request)
        first = next(frames)
        _, first_source_seconds, first_frame = first
        origin = (request.start or 0) if request.from_start else first_source_seconds
        gain = _get_gain(source, first_frame) if request.use_gain else 1
        converter = FrameConverter(first_frame, source.pixel_aspect, request, gain)

        indices = request.requested_indices
        indexed_frames = enumerate(chain([first], frames))
        should_seek = request.seek_seconds > MIN_SEEK_SECONDS
        if indices and should_seek and (later_frames := _try_seek(source, request, origin)):
            indexed_frames = enumerate(later_frames, indices[0])

        index_set = set(indices or [])
        include_all_times = request.include_all_times or indices == []
        for index, (seconds, _, frame) in indexed_frames:
            if include_all_times:
                yield seconds, converter.convert_frame(frame) if index in index_set else None
            elif indices is None or index in index_set:
                yield seconds, converter.convert_frame(frame)
                if indices and index == indices[-1]:
                    return


def _open_source(request: DecodeRequest, send_heartbeat: HeartbeatCallback) -> FrameSource:
    path = Path(request.path)
    if path.is_dir():
        return ImageDirectorySource(request, send_heartbeat)
    if is_tiff_stack(path):
        return TiffStackSource(request, send_heartbeat)
    return VideoFileSource(request, send_heartbeat)


def _get_gain(source: FrameSource, frame: av.VideoFrame) -> int:
    """Return the gain of the whole source. Only the pixel format of `frame` is used."""
    if get_gain_pixel_format(frame) is None:
        return 1
    return source.get_cached("gain", lambda: estimate_gain(source.sample_frames()))


def _read_properties(source: FrameSource) -> VideoProperties:
    _, frame = next(source.read_frames(0))
    gain = _get_gain(source, frame)
    width, height = get_display_size(frame, source.pixel_aspect)
    return VideoProperties(
        source.delay, gain, source.has_frame_rate, source.is_playable, width, height
    )


def _estimate_output_times(source: FrameSource, request: DecodeRequest) -> list[float]:
    """Return the times that `handle_frame_request` is expected to yield, without decoding."""
    timed_indices = ((seconds, index) for index, seconds in enumerate(source.estimate_times()))
    try:
        frames = _select_frames(timed_indices, request, source.frame_interval)
        return [seconds for seconds, _, _ in frames]
    except UnreadableError:  # the frame request reports the error if it is real
        return [0.0]


def _decode_range(
    source: FrameSource, request: DecodeRequest, origin: float | None = None
) -> Iterator[SelectedFrame[av.VideoFrame]]:
    """Yield the deinterlaced frames that `_select_frames` selects."""
    raw_frames = source.read_frames(request.start or 0)
    frames = ((seconds, normalize_color_tags(frame)) for seconds, frame in raw_frames)
    return _select_frames(deinterlace_frames(frames), request, source.frame_interval, origin)


def _try_seek(
    source: FrameSource, request: DecodeRequest, origin: float
) -> Iterator[SelectedFrame[av.VideoFrame]] | None:
    """Return the frames from the output time `seek_seconds` on; None if no frame has that time."""
    target = request.seek_seconds
    frames = _decode_range(source, replace(request, start=origin + target - 1), origin)
    frames = dropwhile(lambda frame: frame[0] < target - SEEK_TOLERANCE_SECONDS, frames)
    first = next(frames, None)
    if first is None or first[0] >= target + SEEK_TOLERANCE_SECONDS:
        return None
    return chain([first], frames)


def _select_frames[Frame](
    frames: Iterable[tuple[float, Frame]],
    request: DecodeRequest,
    frame_interval: float,
    origin: float | None = None,
) -> Iterator[SelectedFrame[Frame]]:
    """Yield the frames in the requested time range, at most one per 1 / `request.fps` seconds.

    Output times are relative to the source time `origin`. It defaults to `request.start` with
    `request.from_start`, and otherwise to the time of the first selected frame.
    """
    start = request.start or 0
    if request.from_start and origin is None:
        frames = _fill_initial_gap(iter(frames), start)
        origin = start
    last_slot = -1
    seconds = 0.0
    for seconds, frame in frames:
        if request.end is not None and seconds >= request.end - RANGE_TOLERANCE_SECONDS:
            break
        if seconds < start - RANGE_TOLERANCE_SECONDS:
            continue
        if origin is None:
            origin = seconds
        output_seconds = seconds - origin
        check_duration(output_seconds)
        if request.fps:
            slot = math.floor(output_seconds * request.fps + JITTER_TOLERANCE)
            if slot <= last_slot:
                continue
            last_slot = slot
        yield round(output_seconds, 6), seconds, frame
    else:
        if request.end is not None:
            _check_range_end(start, request.end, seconds, frame_interval)
    if origin is None:
        raise UnreadableError("the time range contains no frame")


def _check_range_end(
    start: float, end: float, last_frame_seconds: float, frame_interval: float
) -> None:
    """Reject a time range whose `end` is far beyond the source's last frame."""
    tolerance = max(1, 2 * frame_interval, 0.1 * (end - start))
    if end > last_frame_seconds + tolerance:
        raise UnreadableError(
            f"it ends at {last_frame_seconds:.1f} s, and its time range at {end:g} s; "
            "are the times in another unit?"
        )


def _fill_initial_gap[Frame](
    frames: Iterator[tuple[float, Frame]], start: float
) -> Iterator[tuple[float, Frame]]:
    """Yield the frames from `start` on. If `start` is in a gap, begin with the preceding frame."""
    previous_frame = None
    for seconds, frame in frames:
        if seconds < start - RANGE_TOLERANCE_SECONDS:
            previous_frame = frame
            continue
        if previous_frame is not None and seconds > start + MIN_GAP_SECONDS:
            yield start, previous_frame
        yield seconds, frame
        yield from frames
        return
    if previous_frame is not None:
        yield start, previous_frame
