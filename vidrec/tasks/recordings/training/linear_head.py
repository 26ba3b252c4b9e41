"""Training of a linear head. The problem is convex and small, so L-BFGS solves it on the CPU."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vidrec.bouts.label_groups import UNKNOWN, LabelGroups
from vidrec.settings.schema import HeadSettings
from vidrec.tasks.recordings.heads.temporal import LinearHead
from vidrec.tasks.recordings.training.folds import TrainingSpan
from vidrec.tasks.recordings.training.state_loss import StateLoss

MAX_EXAMPLE_COUNT = 40_000
STEPS_PER_READ = 4096
BIAS_DECAY = 1e-4  # bounds the bias of a state that has no example


def _collect_examples(spans: Sequence[TrainingSpan]) -> tuple[Tensor, Tensor]:
    """Return vectors [N, D] and targets [N, label groups] of evenly spaced labelled steps."""
    view_count = spans[0].recording.features.view_count
    labelled_count = sum(span.count_labelled_steps() for span in spans)
    stride = math.ceil(labelled_count * view_count / MAX_EXAMPLE_COUNT)
    vectors = []
    targets = []
    for recording, span_start, span_stop in spans:
        features = recording.features
        for start in range(span_start, span_stop, STEPS_PER_READ):
            stop = min(start + STEPS_PER_READ, span_stop)
            batch_targets = recording.targets[start:stop]
            rows = np.flatnonzero((batch_targets != UNKNOWN).any(1))[::stride]
            for view in range(view_count):
                vectors.append(features.read_steps(start, stop, view)[rows])
                targets.append(batch_targets[rows])
    return torch.from_numpy(np.concatenate(vectors)), torch.from_numpy(np.concatenate(targets))


def fit_linear_head(
    spans: Sequence[TrainingSpan], label_groups: LabelGroups, settings: HeadSettings
) -> tuple[LinearHead, list[float]]:
    """Return the head and the loss at each evaluation."""
    vectors, targets = _collect_examples(spans)
    head = LinearHead(vectors.shape[1], len(label_groups.states))
    head.set_statistics(vectors.mean(0), vectors.std(0, correction=0))
    inputs = head.standardize(vectors)[None]
    targets = targets.long()[None]
    state_loss = StateLoss(label_groups, spans, "cpu")
    optimizer = torch.optim.LBFGS(
        head.parameters(), max_iter=settings.epochs, line_search_fn="strong_wolfe"
    )
    losses = []

    def compute_gradients() -> Tensor:
        optimizer.zero_grad()
        loss = state_loss(state_loss.normalize_logits(head.classifier(inputs)), targets)
        losses.append(loss.item())
        objective = loss * len(label_groups.names)  # a sum, so each group has the same penalty
        objective += settings.weight_decay * head.classifier.weight.square().sum()
        objective += BIAS_DECAY * head.classifier.bias.square().sum()
        objective.backward()
        return objective

    optimizer.step(compute_gradients)
    return head, losses
