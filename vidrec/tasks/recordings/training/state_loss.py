"""The classification loss of the heads for recordings."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vidrec.bouts.label_groups import UNKNOWN, LabelGroups
from vidrec.tasks.recordings.training.folds import TrainingSpan

PRIOR_STEP_COUNT = 10.0


class StateLoss:
    """Cross-entropy per label group, weighted by the inverse root of each state's step count."""

    def __init__(
        self, label_groups: LabelGroups, spans: Sequence[TrainingSpan], device: str
    ) -> None:
        step_counts = label_groups.count_states([span.targets for span in spans])
        weights = (step_counts + PRIOR_STEP_COUNT) ** -0.5
        self._weights = torch.tensor(weights, dtype=torch.float32, device=device)
        self._columns = label_groups.columns

    def normalize_logits(self, logits: Tensor) -> Tensor:
        """Return log probabilities, normalized within each label group."""
        return torch.cat([logits[..., columns].log_softmax(-1) for columns in self._columns], -1)

    def __call__(self, log_probabilities: Tensor, targets: Tensor) -> Tensor:
        """Return the loss of [B, T, states] against `targets` [B, T, label groups]."""
        offsets = targets.new_tensor([columns.start for columns in self._columns])
        states = targets.clamp(min=0) + offsets
        weights = self._weights[states] * (targets != UNKNOWN)
        total_weights = weights.sum((0, 1)).clamp(min=1e-12)  # a group may be uncoded in a batch
        return -((log_probabilities.gather(2, states) * weights).sum((0, 1)) / total_weights).mean()
