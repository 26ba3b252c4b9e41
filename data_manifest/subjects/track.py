"""One subject's box over the time of one recording."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from data_manifest.intervals import Interval, subtract_intervals

# The first and the last box extend to an end of the recording that is at most this far away.
MAX_EDGE_SECONDS = 1.0


def find_times_in_gaps(gaps: Sequence[Interval], times: np.ndarray) -> np.ndarray:
    """Return bool [len(times)]. `gaps` are disjoint and in order."""
    return np.asarray(np.searchsorted(np.ravel(gaps), times, "right") % 2 == 1)


@dataclass(frozen=True, eq=False)
class SubjectTrack:
    """One subject's bounding boxes over time.

    Boxes are left, top, right and bottom, as fractions of the frame. A fixed box has one row.
    """

    times: np.ndarray  # float64 [N], in seconds, increasing
    boxes: np.ndarray  # float64 [N, 4]
    gaps: tuple[Interval, ...] = ()  # intervals in which the subject has no box

    @classmethod
    def from_fixed_box(cls, box: Sequence[float]) -> Self:
        return cls(np.zeros(1), np.array([box], np.float64))

    @classmethod
    def from_samples(
        cls, times: np.ndarray, boxes: np.ndarray, duration: float, max_step_seconds: float
    ) -> Self | None:
        """Return a track that is interpolated between samples, or None if it covers no time.

        It has a gap on either side of a box that is NaN, empty or outside the frame, and between
        samples that are more than `max_step_seconds` apart.
        """
        is_valid = (boxes[:, 2:] > 0).all(1) & (boxes[:, :2] < 1).all(1)
        is_valid &= (boxes[:, :2] < boxes[:, 2:]).all(1)
        is_linked = is_valid[:-1] & is_valid[1:] & (np.diff(times) <= max_step_seconds)
        boundaries = np.flatnonzero(np.diff(is_linked, prepend=False, append=False))
        if not len(boundaries):
            return None
        boundary_times = times[boundaries].round(6)
        if boundaries[0] == 0 and times[0] <= MAX_EDGE_SECONDS:
            boundary_times[0] = 0
        if boundaries[-1] == len(times) - 1 and times[-1] >= duration - MAX_EDGE_SECONDS:
            boundary_times[-1] = math.inf
        covered_intervals = (Interval(*pair) for pair in boundary_times.reshape(-1, 2).tolist())
        gaps = subtract_intervals([Interval(0.0, duration)], covered_intervals)
        return cls(times[is_valid], boxes[is_valid], tuple(gaps))

    @property
    def is_fixed(self) -> bool:
        return len(self.times) == 1

    def interpolate_boxes(self, times: np.ndarray) -> np.ndarray:
        """Return [len(times), 4]. Also in a gap, so that features exist for every step."""
        return np.stack([np.interp(times, self.times, column) for column in self.boxes.T], -1)

    def find_missing_boxes(self, times: np.ndarray) -> np.ndarray:
        """Return bool [len(times)]: whether each time is in a gap."""
        return find_times_in_gaps(self.gaps, times)

    def slice_time(self, start: float, end: float) -> "SubjectTrack":
        """Return a view with the same interpolated boxes from `start` to `end`, and no gaps."""
        first = max(0, int(self.times.searchsorted(start)) - 1)
        rows = slice(first, int(self.times.searchsorted(end)) + 1)
        return SubjectTrack(self.times[rows], self.boxes[rows])

    def compute_id(self) -> str:
        """Return a digest of the boxes and the gaps."""
        values = np.concatenate([self.times, self.boxes.ravel(), np.ravel(self.gaps)])
        return hashlib.sha256(values.astype("<f8").tobytes()).hexdigest()[:32]
