"""How far a sample is from the training recordings: in appearance, or by showing no actor."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vidrec.tasks.recordings.heads.patch_attention import compute_attention_peaks, pool_patches
from vidrec.tasks.recordings.heads.step_features import average_maps

# A sample shows no actor if its attention peak is below this fraction of this quantile of the
# labelled training samples' peaks. If those include an empty scene, no sample is below it.
MIN_PEAK_FRACTION = 0.6
PEAK_QUANTILE = 0.02


def _embed_samples(features: np.ndarray, query: Tensor | None) -> Tensor:
    """Return unit vectors [kinds, samples, D]: of the scene and, given a query, of the actor."""
    vectors = [average_maps(features)]
    if query is not None:
        vectors.append(average_maps(pool_patches(features, query)))
    return functional.normalize(torch.from_numpy(np.stack(vectors)), dim=2)


class NoveltyDetector(NamedTuple):
    """The field names are keys of saved models."""

    references: Tensor  # `_embed_samples` of training samples
    peak_scale: Tensor | None = None  # an attention peak p has the novelty peak_scale / p

    @classmethod
    def fit(
        cls,
        samples: np.ndarray,
        labelled_samples: np.ndarray,
        query: Tensor | None,
        threshold: float,
    ) -> Self:
        """Fit to features [samples, …]. A sample without an actor will exceed `threshold`."""
        references = _embed_samples(samples, query).half()
        if query is None:
            return cls(references)
        peaks = compute_attention_peaks(labelled_samples, query)
        min_peak = MIN_PEAK_FRACTION * peaks.quantile(PEAK_QUANTILE)
        return cls(references, threshold * min_peak)

    def compute_novelty(self, features: np.ndarray, query: Tensor | None) -> np.ndarray:
        """Return [samples], on the scale of the cosine distance to the nearest reference."""
        cosines = _embed_samples(features, query) @ self.references.float().mT
        novelty = 1 - cosines.amax(2).amin(0)
        if query is not None and self.peak_scale is not None:
            peaks = compute_attention_peaks(features, query).clamp(min=1e-6)
            novelty = novelty.maximum((self.peak_scale / peaks).clamp(max=1))
        return novelty.numpy()
