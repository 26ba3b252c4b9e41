"""The setting `region`: left, top, right and bottom, in pixels or as fractions of the frame."""

import math
from collections.abc import Sequence

type FrameSize = tuple[float, float]  # width and height as displayed: upright, with square pixels

ASPECT_TOLERANCE = 0.01  # scalers round sizes to even numbers, as in 854×480


def is_in_pixels(region: Sequence[float] | None) -> bool:
    return region is not None and max(region) > 1


def convert_to_fractions(region: Sequence[float], frame_size: FrameSize) -> tuple[float, ...]:
    width, height = frame_size
    left, top, right, bottom = region
    return left / width, top / height, right / width, bottom / height


def has_same_aspect(first: FrameSize, second: FrameSize) -> bool:
    return math.isclose(first[0] / first[1], second[0] / second[1], rel_tol=ASPECT_TOLERANCE)


def format_size(frame_size: FrameSize) -> str:
    return "{:.0f}×{:.0f}".format(*frame_size)
