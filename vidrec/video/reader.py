"""Reading a video's frames, frame times and properties through a decoder process."""

import json
import os
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cuda_flow.devices import get_cpu_thread_count
from vidrec.errors import VideoError
from vidrec.video.decoding.client import acquire_decoder, release_decoder
from vidrec.video.decoding.protocol import (
    DEFAULT_FPS,
    REPLY_HEADER,
    DecodeRequest,
    ReplyType,
    VideoProperties,
)

MAX_DECODER_THREADS = 4


def decode_frames(request: DecodeRequest) -> Generator[tuple[float, np.ndarray], None, str]:
    """Yield (seconds, uint8 [H, W, 3]) for `request`, and return the final reply's JSON.

    It reads one frame ahead, so the decoder is released before the last frame is yielded.
    """
    # More threads than cores, because a frame's thread blocks on its reference frames.
    thread_count = min(2 * get_cpu_thread_count() - 1, MAX_DECODER_THREADS)
    decoder = acquire_decoder()
    buffered_frame = None
    try:
        decoder.write_request(replace(request, thread_count=thread_count))
        while True:
            header = decoder.read_bytes(REPLY_HEADER.size)
            reply_type, seconds, height, width = REPLY_HEADER.unpack(header)
            if reply_type == ReplyType.FRAME:
                pixels = np.frombuffer(decoder.read_bytes(height * width * 3), np.uint8)
                if buffered_frame is not None:
                    yield buffered_frame
                buffered_frame = seconds, pixels.reshape(height, width, 3)
            elif reply_type != ReplyType.HEARTBEAT:
                text = str(decoder.read_bytes(width), "utf-8")
                break
    except BaseException:
        decoder.close()
        raise
    release_decoder(decoder)
    if reply_type == ReplyType.ERROR:
        raise VideoError(request.path, text)
    if buffered_frame is not None:
        yield buffered_frame
    return text


def send_request(request: DecodeRequest) -> Any:
    """Return the result of `request.query`, parsed from JSON."""
    try:
        next(decode_frames(request))
    except StopIteration as stop:
        return json.loads(stop.value)


def probe_video(path: str | os.PathLike[str]) -> VideoProperties:
    """Return a video's properties. Raise `VideoError` if its first frame cannot be decoded."""
    request = DecodeRequest(str(Path(path).absolute()), None, None, query="properties")
    return VideoProperties(*send_request(request))


def read_frame_size(path: Path) -> tuple[float, float]:
    """Return the width and height as displayed: upright, and with square pixels."""
    properties = probe_video(path)
    return properties.width, properties.height


def _check_fps(fps: float | None) -> None:
    if fps is not None and not fps > 0:
        raise ValueError(f"fps must be positive or None, got {fps}")


def read_frame_times(path: str | os.PathLike[str], fps: float | None = DEFAULT_FPS) -> np.ndarray:
    """Return [frame count + 1] seconds: each frame's start, then the last frame's end.

    `read_frames(start=times[a], end=times[b])` covers the frames a to b - 1. `fps` applies only
    to a source that declares no frame rate.
    """
    _check_fps(fps)
    request = DecodeRequest(str(Path(path).absolute()), fps, None, query="times")
    return np.array(send_request(request))


def read_frames(
    path: str | os.PathLike[str],
    fps: float | None = 25,
    short_side: int | None = 256,
    *,
    start: float | None = None,
    end: float | None = None,
) -> Iterator[tuple[float, np.ndarray]]:
    """Yield (seconds from the first frame, uint8 [H, W, 3] RGB), upright and with square pixels.

    `path` is a video file, a TIFF stack or a directory of numbered frames. Frames in excess of
    `fps` are dropped, and none is repeated. None keeps the source's frame rate or size. `start`
    and `end` select a time range, in seconds from the start of the file, as a player shows them.
    Raises `VideoError` if the video cannot be read to its end.
    """
    _check_fps(fps)
    if short_side is not None and short_side < 1:
        raise ValueError(f"short_side must be at least 1 or None, got {short_side}")
    start = None if start is None else float(start)
    end = None if end is None else float(end)
    if not np.isfinite(start or 0) or np.isnan(end or 0):
        raise ValueError(f"start and end must be seconds or None, got {start} and {end}")
    request = DecodeRequest(
        str(Path(path).absolute()),
        None if fps is None else float(fps),
        None if short_side is None else int(short_side),
        start,
        end,
        is_quick=True,
    )
    return decode_frames(request)
