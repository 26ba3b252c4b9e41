"""The heads for recordings. Each maps x [B, T, D] and a mask [B, T] to logits [B, T, states].

Attribute names are keys of saved models.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vidrec.heads.base import HeadOutput

HIDDEN_WIDTH = 64
LAYER_COUNT = 5
HIDDEN_DROPOUT = 0.3
CONTEXT_STEPS = 2**LAYER_COUNT  # a score depends on fewer steps than this on either side


class StepHead(nn.Module):
    centre: Tensor
    scale: Tensor
    # 1 in heads of vidrec 0.2.0 that expect features without their recording's mean, else 0.
    centring: Tensor

    def __init__(self, feature_width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(feature_width))
        self.register_buffer("scale", torch.ones(feature_width))
        self.register_buffer("centring", torch.zeros(()))

    def set_statistics(self, mean: Tensor, deviation: Tensor) -> None:
        """Set the standardization. The added term keeps constant channels from amplifying noise."""
        self.centre[:] = mean
        self.scale[:] = deviation + 0.1 * deviation.mean() + 1e-6

    def standardize(self, x: Tensor) -> Tensor:
        return (x - self.centre) / self.scale


class LinearHead(StepHead):
    """Logistic regression on each step alone."""

    def __init__(self, feature_width: int, state_count: int) -> None:
        super().__init__(feature_width)
        self.classifier = nn.Linear(feature_width, state_count)
        nn.init.zeros_(self.classifier.weight)
        nn.init.zeros_(self.classifier.bias)

    def standardize(self, x: Tensor) -> Tensor:
        """Scale to about unit length, so that one weight decay suits every feature width."""
        return super().standardize(x) * x.shape[-1] ** -0.5

    def forward(self, x: Tensor, mask: Tensor) -> HeadOutput:
        hidden = self.standardize(x)
        return HeadOutput(self.classifier(hidden), hidden, mask)


class TemporalHead(StepHead):
    """Residual layers of dilated convolutions over time."""

    def __init__(self, feature_width: int, state_count: int, dropout: float = 0.0) -> None:
        super().__init__(feature_width)
        self.dropout = dropout
        self.embed = nn.Linear(feature_width, HIDDEN_WIDTH)
        layers = range(LAYER_COUNT)
        self.near = nn.ModuleList(nn.Linear(3 * HIDDEN_WIDTH, HIDDEN_WIDTH) for _ in layers)
        self.mix = nn.ModuleList(nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH) for _ in layers)
        self.classifier = nn.Linear(HIDDEN_WIDTH, state_count)

    def _drop_channels(self, x: Tensor, probability: float) -> Tensor:
        """Drop a channel at all steps, as adjacent steps would replace a single dropped value."""
        if not self.training:
            return x
        return x * functional.dropout(torch.ones_like(x[:, :1]), probability)

    def forward(self, x: Tensor, mask: Tensor) -> HeadOutput:
        step_mask = mask[..., None]
        hidden = self.embed(self._drop_channels(self.standardize(x), self.dropout)) * step_mask
        for layer, (convolution, projection) in enumerate(zip(self.near, self.mix, strict=True)):
            dilation = 2**layer
            padded_hidden = functional.pad(hidden, (0, 0, dilation, dilation))
            taps = torch.cat(
                [padded_hidden[:, : -2 * dilation], hidden, padded_hidden[:, 2 * dilation :]], 2
            )
            residual = projection(convolution(taps).relu())
            hidden = (hidden + self._drop_channels(residual, HIDDEN_DROPOUT)) * step_mask
        return HeadOutput(self.classifier(hidden), hidden, mask)
