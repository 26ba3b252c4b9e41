"""Attention over the patches of a feature map, with one query that selects the actor.

The query is a ridge regression from a patch's features to how much that patch changes over time
in the training recordings. It then recognizes an actor by appearance, also one that never moves.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

CHANGE_EXPONENT = 4  # concentrates the regression's target on the patches that change most
RIDGE = 0.03  # relative to the mean variance of a channel
LOGIT_DEVIATION = 2.5  # the standard deviation of a map's attention logits on the training data


def convert_to_patches(feature_maps: np.ndarray) -> Tensor:
    """Convert [..., D, h, w] to float32 [..., h × w, D]."""
    return torch.from_numpy(np.array(feature_maps)).float().flatten(-2).mT


def fit_query(windows: Iterable[np.ndarray]) -> Tensor:
    """Return the query [D], from windows of consecutive maps, each [samples, D, h, w]."""
    gram = torch.zeros((), dtype=torch.float64)
    correlation = torch.zeros((), dtype=torch.float64)
    patch_count = 0
    for window in windows:
        patches = convert_to_patches(window)
        change = (patches - patches.median(0).values).norm(dim=2)
        target = (change / change.amax(1, keepdim=True).clamp(min=1e-6)) ** CHANGE_EXPONENT
        centered_patches = (patches - patches.mean(1, keepdim=True)).flatten(0, 1)
        gram = gram + (centered_patches.T @ centered_patches).double()
        correlation = correlation + (centered_patches.T @ target.flatten()).double()
        patch_count += len(centered_patches)
    penalty = (RIDGE * gram.diag().mean() + 1e-9) * torch.eye(len(gram))
    query = torch.linalg.solve(gram + penalty, correlation)
    deviation = (query @ gram @ query / patch_count).sqrt()
    return (query * LOGIT_DEVIATION / deviation.clamp(min=1e-9)).float()


def pool_patches(feature_maps: np.ndarray, query: Tensor) -> np.ndarray:
    """Return the attention-weighted mean of maps [..., D, h, w], as float16 [..., D]."""
    patches = convert_to_patches(feature_maps)
    weights = (patches @ query).softmax(-1)
    return (weights[..., None, :] @ patches)[..., 0, :].half().numpy()


def compute_attention_peaks(feature_maps: np.ndarray, query: Tensor) -> Tensor:
    """Return each map's highest attention logit minus its mean one, from [samples, D, h, w]."""
    logits = convert_to_patches(feature_maps) @ query
    return logits.amax(1) - logits.mean(1)
