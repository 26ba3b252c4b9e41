"""The crop around each subject, and the region and resolution at which a recording is decoded."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from data_manifest.schema import Viewport
from data_manifest.subjects.track import SubjectTrack

CONTEXT_FRACTION = 0.125  # the margin on each side, relative to a box's width and height
# Viewports are quantized, so that a small correction of a box keeps the cached frames and flow.
REGION_GRID_SIZE = 32
ZOOM_STEPS_PER_OCTAVE = 2


def add_context(boxes: np.ndarray) -> np.ndarray:
    """Return the crops for boxes [N, 4]: with their surroundings, and clipped to the frame."""
    margins = CONTEXT_FRACTION * (boxes[:, 2:] - boxes[:, :2])
    return np.asarray((boxes + np.hstack([-margins, margins])).clip(0, 1))


def compute_viewport(tracks: Iterable[SubjectTrack], frame_size: Sequence[float]) -> Viewport:
    """Return the viewport of a recording whose frames have this width and height."""
    crops = [add_context(track.boxes) for track in tracks]
    top_left = np.min([crop[:, :2].min(0) for crop in crops], 0)
    bottom_right = np.max([crop[:, 2:].max(0) for crop in crops], 0)
    top_left = np.floor(top_left * REGION_GRID_SIZE) / REGION_GRID_SIZE
    bottom_right = np.ceil(bottom_right * REGION_GRID_SIZE) / REGION_GRID_SIZE
    region_short_side = ((bottom_right - top_left) * frame_size).min()
    crop_short_side = min(
        np.median(((crop[:, 2:] - crop[:, :2]) * frame_size).min(1)) for crop in crops
    )
    zoom_steps = round(ZOOM_STEPS_PER_OCTAVE * math.log2(region_short_side / crop_short_side))
    zoom = round(2 ** (zoom_steps / ZOOM_STEPS_PER_OCTAVE), 3)
    left, top = top_left.tolist()
    right, bottom = bottom_right.tolist()
    return Viewport((left, top, right, bottom), zoom)


def compute_crops(track: SubjectTrack, times: np.ndarray, viewport: Viewport) -> np.ndarray:
    """Return the crop at each time, [len(times), 4], as fractions of the viewport's region."""
    top_left, bottom_right = np.reshape(viewport.region, (2, 2))
    crops = add_context(track.interpolate_boxes(times))
    return np.asarray((crops - np.tile(top_left, 2)) / np.tile(bottom_right - top_left, 2))


def crop_image(image: np.ndarray, crop: Sequence[float]) -> np.ndarray:
    """Return a view of at least one pixel. `crop` is in fractions of the image [H, W, …]."""
    height, width = image.shape[:2]
    left = min(round(crop[0] * width), width - 1)
    top = min(round(crop[1] * height), height - 1)
    right = max(round(crop[2] * width), left + 1)
    bottom = max(round(crop[3] * height), top + 1)
    return image[top:bottom, left:right]
