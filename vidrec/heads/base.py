"""A head pools a video's snippet features into one vector, and classifies that vector."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from vidrec.settings.registry import get_head_kind, load_class


class Pooling(nn.Module):
    """forward(x [B, T, D] or [B, T, D, h, w], mask [B, T]) -> (pooled [B, D], attention).

    `mask` is False on padding, which must not affect the result. The attention is [B, T] over
    snippets, or [B, T, h, w] over spatial positions. The constructor takes the feature width, D.
    """

    needs_maps = False  # set by a user's subclass to receive x with its spatial dimensions


def compute_weighted_sum(weights: Tensor, x: Tensor) -> Tensor:
    """Return [B, D] from `weights` [B, T] and `x` [B, T, D]."""
    return (weights.to(x.dtype)[:, None] @ x)[:, 0]


def run_in_micro_batches(
    function: Callable[..., Any], micro_batch_size: int | None, *inputs: Tensor
) -> Any:
    """Return `function(*inputs)`, computed in micro-batches with activation checkpointing.

    `function` returns a tensor or a tuple of tensors. A size of None runs the whole batch.
    """
    if not micro_batch_size or micro_batch_size >= len(inputs[0]):
        return function(*inputs)
    micro_batches = zip(*(tensor.split(micro_batch_size) for tensor in inputs), strict=True)
    outputs = [checkpoint(function, *batch, use_reentrant=False) for batch in micro_batches]
    if isinstance(outputs[0], tuple):
        return tuple(torch.cat(tensors) for tensors in zip(*outputs, strict=True))
    return torch.cat(outputs)


class HeadOutput(NamedTuple):
    logits: Tensor
    embedding: Tensor
    attention: Tensor


class Head(nn.Module):
    """Pooling, standardization and a linear classifier.

    The standardization lets one learning rate work for every backbone and pooling.
    """

    micro_batch_size: int | None = None  # videos; `Trainer` sets it after running out of memory

    def __init__(self, name: str, width: int, class_count: int, dropout: float = 0.0) -> None:
        super().__init__()
        head_kind = get_head_kind(name)
        self._needs_maps = head_kind.needs_maps
        self.pooling: Pooling = load_class(head_kind.pooling)(width)
        self.standardise = nn.BatchNorm1d(width, eps=1e-4, affine=False)
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Linear(width, class_count)
        nn.init.normal_(self.classifier.weight, std=1e-3)
        nn.init.zeros_(self.classifier.bias)

    def forward(self, x: Tensor, mask: Tensor) -> HeadOutput:
        if x.ndim > 3 and not self._needs_maps:
            x = x.mean((3, 4))
        pooled_features, attention = run_in_micro_batches(
            self.pooling, self.micro_batch_size, x, mask
        )
        embedding = self.standardise(pooled_features)
        return HeadOutput(self.classifier(self.dropout(embedding)), embedding, attention)


def restore_head(name: str, state: Mapping[str, Tensor]) -> Head:
    """Return the head with the state dict `state`, in evaluation mode."""
    class_count, width = state["classifier.weight"].shape
    head = Head(name, width, class_count)
    head.load_state_dict(state)
    return head.eval()
