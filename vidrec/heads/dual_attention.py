"""Spatial and then channel attention on each snippet's feature map (Zhang et al., 2023)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from vidrec.heads.base import Pooling, compute_weighted_sum

FUSED_WIDTH_MULTIPLE = 8  # CUDA fuses attention only for such widths


class DualAttention(Pooling):
    """Position attention, then channel attention, then the mean.

    With A [C, N]: E = α V softmax(Qᵀ K)ᵀ + A, then F = β softmax(E Eᵀ) E + E.

    The 1×1 convolutions are linear layers on each position. α and β start at 0, as in DANet.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.alpha = nn.Parameter(torch.zeros(()))
        self.beta = nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        features = x.flatten(3).mT  # Aᵀ, as [B, T, N, C]
        position_count = features.shape[2]
        spatial_weights = (self.query(features) @ self.key(features).mT).softmax(-1)
        spatial_output = self.alpha * (spatial_weights @ self.value(features)) + features  # Eᵀ
        # Fused attention does not materialize the C × C matrix.
        padding = -position_count % FUSED_WIDTH_MULTIPLE
        channels = pad(spatial_output.mT, (0, padding)).contiguous()
        channel_output = scaled_dot_product_attention(channels, channels, channels, scale=1.0)
        pooled_channels = (self.beta * channel_output + channels)[..., :position_count].mean(3)
        attention = spatial_weights.mean(2).unflatten(2, x.shape[3:])
        return compute_weighted_sum(mask / mask.sum(1, keepdim=True), pooled_channels), attention
