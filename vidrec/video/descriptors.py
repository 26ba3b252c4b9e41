"""Compact video descriptors, from which the scan infers sources and detects duplicates."""

import cv2
import numpy as np

from data_manifest.splits.recording_links import RecordingDescriptors
from vidrec.video.decoding.protocol import DecodeRequest
from vidrec.video.reader import decode_frames, read_frame_times

SHORT_SIDE = 32

CLIP_FPS = 25
CLIP_FRAME_INDICES = [0, 6, 12]
COLOR_BIN_COUNT = 6 * 8 * 8
MOTION_GRID_SIZE = 12
CLIP_DESCRIPTOR_SIZE = COLOR_BIN_COUNT + MOTION_GRID_SIZE**2

THUMBNAIL_SIZE = 24
INNER_FRAME_COUNT = 6
RECORDING_DESCRIPTOR_SIZE = 1 + (4 + INNER_FRAME_COUNT) * THUMBNAIL_SIZE**2
SEEK_TOLERANCE_SECONDS = 1e-4


def _create_thumbnail(frame: np.ndarray, size: int) -> np.ndarray:
    return cv2.resize(frame.mean(2), (size, size), interpolation=cv2.INTER_AREA).ravel()


def compute_clip_descriptor(path: str) -> np.ndarray:
    """Return float16: the square root of the color histogram, then a 0.5 s frame difference."""
    request = DecodeRequest(path, CLIP_FPS, SHORT_SIDE, requested_indices=CLIP_FRAME_INDICES)
    frames = [frame for _, frame in decode_frames(request)]
    pixels = cv2.cvtColor(np.concatenate(frames), cv2.COLOR_RGB2YCrCb).reshape(-1, 3).astype(int)
    red, blue = ((pixels[:, 1:] - 88) // 10).clip(0, 7).T
    histogram = np.bincount(pixels[:, 0] // 43 * 64 + red * 8 + blue, minlength=COLOR_BIN_COUNT)
    change = _create_thumbnail(frames[-1], MOTION_GRID_SIZE)
    change -= _create_thumbnail(frames[0], MOTION_GRID_SIZE)
    change /= np.linalg.norm(change) + 1e-3
    return np.concatenate([np.sqrt(histogram / len(pixels)), change]).astype(np.float16)


def compute_recording_descriptor(path: str) -> np.ndarray:
    """Return the duration in seconds, then thumbnails, as one float32 vector.

    The thumbnails are of the first two frames, the last two, and evenly spaced ones between.
    """
    boundaries = read_frame_times(path)
    start_times = boundaries[:-1]
    last_index = len(start_times) - 1
    inner_times = np.linspace(boundaries[0], boundaries[-1], INNER_FRAME_COUNT + 2)[1:-1]
    inner_indices = start_times.searchsorted(inner_times, "right") - 1
    thumbnails = []
    for index in [0, min(1, last_index), max(0, last_index - 1), last_index, *inner_indices]:
        start = float(start_times[index]) - SEEK_TOLERANCE_SECONDS
        [(_, frame)] = decode_frames(
            DecodeRequest(path, None, SHORT_SIDE, max(0, start), requested_indices=[0])
        )
        thumbnails.append(_create_thumbnail(frame, THUMBNAIL_SIZE))
    return np.concatenate([boundaries[-1:], *thumbnails], dtype=np.float32)


def unpack_recording_descriptors(rows: np.ndarray) -> RecordingDescriptors:
    """Unpack a row of `compute_recording_descriptor` for each recording; zeros if unreadable."""
    durations = np.where(rows[:, 0] > 0, rows[:, 0], np.nan)
    thumbnails = rows[:, 1:].reshape(len(rows), -1, THUMBNAIL_SIZE**2)
    return RecordingDescriptors(durations, *np.split(thumbnails, [2, 4], 1))
