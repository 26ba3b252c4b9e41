"""Boxes as a file states them, before they are matched to videos."""

from typing import NamedTuple

import numpy as np

from data_manifest.schema import SourceLocation

UNNAMED_SUBJECT = "individual"  # the only subject of a file that names none


class BoxSeries(NamedTuple):
    """The boxes of one subject in one video."""

    location: SourceLocation
    video_names: tuple[str, ...]  # alternatives, the best first; none for every recording
    subject: str
    boxes: np.ndarray  # [N, 4]: left, top, right, bottom; NaN where the subject is absent
    times: np.ndarray | None = None  # [N], increasing; None for a fixed box
    has_frame_indices: bool = False  # `times` count frames from 0, not seconds
    is_from_tracker: bool = False
    is_in_pixels: bool = True  # otherwise in fractions of the frame
