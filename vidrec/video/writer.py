"""Encoding of small H.264 videos that all common browsers play."""

import itertools
from collections.abc import Iterable
from fractions import Fraction
from typing import BinaryIO

import av
import numpy as np

TIME_BASE = Fraction(1, 1000)
NOMINAL_FPS = 25  # the frames' timestamps determine the actual rate


def _round_down_to_even(size: int) -> int:
    """Return the nearest size, at least 2, that 4:2:0 chroma subsampling allows."""
    return max(2, size // 2 * 2)


def write_mp4(
    file: BinaryIO, frames: Iterable[tuple[float, np.ndarray]], quality: int = 28
) -> None:
    """Encode (seconds, uint8 [H, W, 3] RGB) `frames`. `quality` is x264's CRF: lower is better."""
    frames = iter(frames)
    first_seconds, first_pixels = next(frames)
    height = _round_down_to_even(first_pixels.shape[0])
    width = _round_down_to_even(first_pixels.shape[1])
    options = {"crf": str(quality), "preset": "veryfast", "threads": "1", "bf": "0", "g": "50"}
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", NOMINAL_FPS, options)
        stream.codec_context.height = height
        stream.codec_context.width = width
        stream.codec_context.time_base = TIME_BASE
        pts = -1
        for seconds, pixels in itertools.chain([(first_seconds, first_pixels)], frames):
            cropped_pixels = np.ascontiguousarray(pixels[:height, :width])
            frame = av.VideoFrame.from_ndarray(cropped_pixels, "rgb24")
            pts = max(pts + 1, round(seconds / TIME_BASE))
            frame.pts = pts
            frame.time_base = TIME_BASE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
