"""One recording's features, read at the time steps of its labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch


class StepGrid(NamedTuple):
    """The steps of a recording, relative to the samples of one stream."""

    step_count: int
    samples_per_step: float  # below 1 for a stream that is sampled less often than `step`

    def get_positions(self, start: int, stop: int) -> np.ndarray:
        """Return the centres of these steps as fractional sample indices."""
        return (np.arange(start, stop) + 0.5) * self.samples_per_step - 0.5


def average_maps(features: np.ndarray) -> np.ndarray:
    """Convert [samples, D] or [samples, D, h, w] to float32 [samples, D]."""
    values = torch.from_numpy(np.array(features)).float()  # faster than NumPy's float16 cast
    return (values.mean((2, 3)) if values.ndim > 2 else values).numpy()


class StepFeatures:
    """Features in chunks of [samples, views, …], which may be memory-mapped."""

    def __init__(self, chunks: Sequence[np.ndarray], grid: StepGrid) -> None:
        self.chunks = chunks
        self.grid = grid
        self.view_count: int = chunks[0].shape[1]
        self._offsets = np.cumsum([0, *map(len, chunks)])
        self.sample_count = int(self._offsets[-1])
        self._moments: np.ndarray | None = None

    def read_samples(self, start: int, stop: int, view: int = 0) -> np.ndarray:
        """Return the stored values of samples `start` to `stop`, [samples, …]."""
        first_chunk = int(self._offsets.searchsorted(start, "right")) - 1
        parts = []
        for index in range(first_chunk, int(self._offsets.searchsorted(stop))):
            offset = self._offsets[index]
            parts.append(self.chunks[index][max(0, start - offset) : stop - offset, view])
        return np.concatenate(parts)

    def read_steps(self, start: int, stop: int, view: int = 0) -> np.ndarray:
        """Return float32 [steps, D], interpolated linearly between samples."""
        if self.grid.samples_per_step == 1:
            return average_maps(self.read_samples(start, stop, view))
        positions = self.grid.get_positions(start, stop).clip(0, self.sample_count - 1)
        before = positions.astype(int)
        after = np.minimum(before + 1, self.sample_count - 1)
        vectors = average_maps(self.read_samples(before[0], after[-1] + 1, view))
        fractions = (positions - before).astype(np.float32)[:, None]
        interpolated_vectors = vectors[before - before[0]] * (1 - fractions)
        return np.asarray(interpolated_vectors + vectors[after - before[0]] * fractions)

    def compute_moments(self) -> np.ndarray:
        """Return the mean and the variance over the recording, [2, D]. The result is cached."""
        if self._moments is not None:
            return self._moments
        sums = np.zeros((2, 1))
        for chunk in self.chunks:
            vectors = average_maps(chunk[:, 0]).astype(np.float64)
            sums = sums + np.stack([vectors.sum(0), np.square(vectors).sum(0)])
        mean, mean_square = sums / self.sample_count
        self._moments = np.stack([mean, np.maximum(mean_square - mean**2, 0)]).astype(np.float32)
        return self._moments
