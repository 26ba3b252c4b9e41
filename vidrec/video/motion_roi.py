"""Finding the region of a wide shot that contains the motion."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

SAMPLE_FRAME_COUNT = 9  # evenly spaced frames that are compared
ANALYSIS_SHORT_SIDE = 96  # pixels
# A change below either threshold is ignored.
NOISE_GRAY_LEVELS = 5
MIN_PEAK_FRACTION = 0.15
OUTLIER_FRACTION = 0.01  # this much of the total change may lie beyond each edge
MARGIN_FACTOR = 1.3
# Fractions of the short side. A larger box adds little to the whole frame.
MIN_BOX_SIDE = 0.3
MAX_BOX_SIDE = 0.65


class BoundingBox(NamedTuple):
    """A square, in fractions of the frame's width, height and short side respectively."""

    left: float
    top: float
    side: float

    def crop(self, image: np.ndarray) -> np.ndarray:
        height, width = image.shape[:2]
        side_length = self.side * min(height, width)
        top = self.top * height
        left = self.left * width
        return image[int(top) : int(top + side_length) + 1, int(left) : int(left + side_length) + 1]


def _compute_change_map(frames: Iterable[np.ndarray]) -> np.ndarray:
    """Return each pixel's largest deviation from its median, less the noise, as float32 [H, W]."""
    thumbnails = []
    for frame in frames:
        scale = ANALYSIS_SHORT_SIDE / min(frame.shape[:2])
        resized_frame = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        thumbnails.append(cv2.cvtColor(resized_frame, cv2.COLOR_RGB2GRAY).astype(np.float32))
    deviations = thumbnails - np.median(thumbnails, 0)
    deviations -= np.median(deviations[:, ::4, ::4], (1, 2), keepdims=True)  # lighting changes
    change = cv2.blur(abs(deviations).max(0), (3, 3))
    threshold = max(NOISE_GRAY_LEVELS, MIN_PEAK_FRACTION * change.max())
    return np.asarray(np.maximum(change - threshold, 0))


def find_motion_box(frames: Iterable[np.ndarray]) -> BoundingBox | None:
    """Return the box around all that changes in `frames`.

    Return None if nothing changes, or too much does, as when the camera moves.
    """
    change = _compute_change_map(frames)
    if not change.any():
        return None
    bounds = []
    for axis in (0, 1):
        cumulative = change.sum(axis).cumsum() / change.sum()
        first, last = cumulative.searchsorted((OUTLIER_FRACTION, 1 - OUTLIER_FRACTION))
        bounds.append((first, last + 1))
    edges = np.array(bounds)  # [[left, right], [top, bottom]]
    side_length = max(MARGIN_FACTOR * np.diff(edges).max(), MIN_BOX_SIDE * ANALYSIS_SHORT_SIDE)
    if side_length > MAX_BOX_SIDE * ANALYSIS_SHORT_SIDE:
        return None
    size = np.array(change.shape[::-1])
    left, top = (edges.mean(1) - side_length / 2).clip(0, size - side_length) / size
    return BoundingBox(float(left), float(top), float(side_length / ANALYSIS_SHORT_SIDE))
