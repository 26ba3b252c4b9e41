"""Average pooling over snippets, the baseline for the attention heads."""

from torch import Tensor

from vidrec.heads.base import Pooling, compute_weighted_sum


class Average(Pooling):
    def __init__(self, width: int) -> None:
        super().__init__()

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        weights = mask / mask.sum(1, keepdim=True)
        return compute_weighted_sum(weights, x), weights
