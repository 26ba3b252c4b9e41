"""The two attention blocks of CatNet (Liu, Wang and Zheng, 2018).

x̄ = x / |x| is never materialized: dividing the T scores and weights by |x| is equivalent, and
cheaper.
"""

import math

import torch
from torch import Tensor, nn

from vidrec.heads.base import Pooling, compute_weighted_sum


def compute_inverse_norms(x: Tensor) -> Tensor:
    """Return 1 / |x| as [B, T], from [B, T, D]."""
    return 1 / torch.linalg.vector_norm(x, dim=2).clamp(min=1e-6)


def compute_dot_products(x: Tensor, key: Tensor) -> Tensor:
    """Return [B, T] from `x` [B, T, D] and `key` [B, D]."""
    return (key[:, None] @ x.mT)[:, 0]


class MaskedSoftmax(nn.Module):
    """A softmax over the snippets that are not padding, with a learned temperature."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(torch.tensor(math.log(scale)))

    def forward(self, scores: Tensor, mask: Tensor) -> Tensor:
        return (scores * self.log_scale.exp()).masked_fill(~mask, -math.inf).softmax(1)


class Adaptive(Pooling):
    """The first block alone: w = softmax(kᵀ x̄), v = Σ w x̄. It is initialized to an average."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.key = nn.Parameter(torch.zeros(width))
        self.softmax = MaskedSoftmax(math.sqrt(width))

    def pool_unit_vectors(
        self, x: Tensor, inverse_norms: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return (v [B, D], w [B, T])."""
        weights = self.softmax(x @ self.key * inverse_norms, mask)
        return compute_weighted_sum(weights * inverse_norms, x), weights

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        summary, weights = self.pool_unit_vectors(x, compute_inverse_norms(x), mask)
        return summary * math.sqrt(len(self.key)), weights  # elements of about unit magnitude


class CatNet(Pooling):
    """Both blocks: k_c = sigmoid(W v + b), c = softmax((k_c - ½)ᵀ x̄), v_c = Σ c x.

    Without the ½, c would initially favor snippets whose features have a large sum.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.adaptive = Adaptive(width)
        self.content = nn.Linear(width, width)
        self.softmax = MaskedSoftmax(4.0)

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        inverse_norms = compute_inverse_norms(x)
        summary, _ = self.adaptive.pool_unit_vectors(x, inverse_norms, mask)
        key = self.content(summary).sigmoid() - 0.5
        weights = self.softmax(compute_dot_products(x, key) * inverse_norms, mask)
        return compute_weighted_sum(weights, x), weights


class PrintedCatNet(Pooling):
    """The equations as published, without softmax: v_c grows with T and with the square of x."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.key = nn.Parameter(torch.randn(width) / math.sqrt(width))
        self.content = nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        inverse_norms = compute_inverse_norms(x) * mask
        summary = compute_weighted_sum(x @ self.key * inverse_norms * inverse_norms, x)
        weights = compute_dot_products(x, self.content(summary).sigmoid()) * mask
        return compute_weighted_sum(weights, x), weights
