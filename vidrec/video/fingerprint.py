"""Thumbnail fingerprints, which identify a recording after it was extended or re-encoded."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from vidrec.errors import VideoError
from vidrec.video.decoding.protocol import DecodeRequest
from vidrec.video.reader import decode_frames, read_frame_times

THUMBNAIL_COUNT = 8
THUMBNAIL_SIZE = 16  # pixels a side
DECODE_SHORT_SIDE = 64
DECODE_SECONDS = 0.6  # longer than the decoder's MIN_GAP_SECONDS, so every range has a frame
MAX_PIXEL_DIFFERENCE = 8  # gray levels; encoding noise is smaller, and a moved subject larger


class Fingerprint(NamedTuple):
    duration_seconds: float
    pixels: str  # hexadecimal uint8 [THUMBNAIL_COUNT, THUMBNAIL_SIZE, THUMBNAIL_SIZE]


def _read_thumbnail(path: Path, fps: float | None, seconds: float) -> np.ndarray:
    end = seconds + DECODE_SECONDS
    request = DecodeRequest(
        str(path.absolute()), fps, DECODE_SHORT_SIDE, seconds, end, from_start=True
    )
    (_, frame), *_ = decode_frames(request)  # reading to the end keeps the decoder process reusable
    gray_frame = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    return cv2.resize(gray_frame, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)


def compute_fingerprint(path: Path, fps: float | None, duration_seconds: float) -> Fingerprint:
    """Sample the first `duration_seconds` of a video. `fps` applies if it declares no rate."""
    times = np.linspace(0, duration_seconds, THUMBNAIL_COUNT, endpoint=False).tolist()
    thumbnails = np.stack([_read_thumbnail(path, fps, seconds) for seconds in times])
    return Fingerprint(duration_seconds, thumbnails.tobytes().hex())


def contains_recording(path: Path, fps: float | None, expected: Fingerprint) -> bool:
    """Return whether the video at `path` begins with the whole of the fingerprinted recording."""
    try:
        if read_frame_times(path, fps)[-1] < expected.duration_seconds - DECODE_SECONDS:
            return False
        actual = compute_fingerprint(path, fps, expected.duration_seconds)
    except VideoError:
        return False
    actual_pixels = np.frombuffer(bytes.fromhex(actual.pixels), np.uint8)
    expected_pixels = np.frombuffer(bytes.fromhex(expected.pixels), np.uint8)
    return bool(cv2.absdiff(actual_pixels, expected_pixels).max() <= MAX_PIXEL_DIFFERENCE)
