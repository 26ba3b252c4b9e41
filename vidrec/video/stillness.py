"""Deciding whether an image has changed, for the setting `still_tolerance`."""

import cv2
import numpy as np

WINDOW_SIZE = 3, 3  # pixels; the mean suppresses noise, but not the movement of a small actor
CHANNEL_TOLERANCE_FACTOR = 2  # compression leaves up to twice the noise in a channel as in luma


def _compute_max_difference(reference: np.ndarray, image: np.ndarray) -> float:
    """Return the largest difference of a window's mean, in any channel."""
    differences = cv2.blur(cv2.subtract(image, reference, dtype=cv2.CV_16S), WINDOW_SIZE)
    return cv2.norm(differences, cv2.NORM_INF)


def is_unchanged(reference: np.ndarray, image: np.ndarray, tolerance: float) -> bool:
    """Return whether the luma of two uint8 images differs by at most `tolerance` in every window.

    The images are gray or RGB. A tolerance of 0 requires equal pixels, in any number of channels.
    """
    if reference.shape != image.shape:
        return False
    if not tolerance:
        return np.array_equal(reference, image)
    if cv2.norm(reference, image, cv2.NORM_INF) <= tolerance:  # bounds every mean, and is faster
        return True
    if image.ndim == 3:
        if _compute_max_difference(reference, image) > CHANNEL_TOLERANCE_FACTOR * tolerance:
            return False
        reference = cv2.cvtColor(reference, cv2.COLOR_RGB2GRAY)
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return _compute_max_difference(reference, image) <= tolerance
