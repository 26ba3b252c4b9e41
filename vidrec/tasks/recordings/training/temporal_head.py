"""Training of several temporal heads together, on random crops of the training time.

All heads get the same batches, which are read and standardized once. A head's mask hides the steps
that it holds out, both their features and their labels.
"""

import copy
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state
from torch.nn import functional

from vidrec.bouts.label_groups import UNKNOWN, LabelGroups
from vidrec.bouts.segments import find_true_runs
from vidrec.heads.base import HeadOutput
from vidrec.settings.schema import HeadSettings
from vidrec.tasks.recordings.heads.temporal import TemporalHead
from vidrec.tasks.recordings.training.folds import TrainingSpan, create_span_masks
from vidrec.tasks.recordings.training.state_loss import StateLoss
from vidrec.training.trainer import Examples, Trainer

# A crop is as long as the median span, within these bounds, so that little of it is padding.
MIN_CROP_STEPS = 32
MAX_CROP_STEPS = 96
# An epoch's updates grow with the cube root of the labelled steps, as adjacent ones are redundant.
UPDATE_FACTOR = 1.2
MIN_UPDATE_COUNT = 8
DEFAULT_BATCH_SIZE = 8
MAX_LOG_SPEED = 0.4  # a crop is resampled by a factor of up to exp(±this)
BOUT_CROP_FRACTION = 0.3  # these crops lie on a bout of a uniformly chosen behaviour
# The truncated smoothing loss of MS-TCN (Farha and Gall, 2019).
SMOOTHING_WEIGHT = 0.1
MAX_LOG_PROBABILITY_CHANGE = 4.0


class CropSampler:
    """Draws random windows of `spans`, resampled in time, and oversamples rare behaviours."""

    def __init__(
        self, spans: Sequence[TrainingSpan], head_spans: Sequence[Sequence[TrainingSpan]]
    ) -> None:
        self._spans = spans
        self._head_masks = create_span_masks(spans, head_spans)
        median_steps = np.median([span.stop - span.start for span in spans])
        self._crop_steps = int(np.clip(median_steps, MIN_CROP_STEPS, MAX_CROP_STEPS))
        # A row of these tables is (span index, first step, stop step).
        bout_rows = defaultdict(list)
        labelled_rows = []
        for index, span in enumerate(spans):
            for group, states in enumerate(span.targets.T):
                for state in np.unique(states[states > 0]).tolist():
                    runs = find_true_runs(states == state) + span.start
                    bout_rows[group, state].append(np.insert(runs, 0, index, 1))
            runs = find_true_runs(span.is_labelled) + span.start
            labelled_rows.append(np.insert(runs, 0, index, 1))
        self._bout_tables = [np.concatenate(rows) for rows in bout_rows.values()]
        self._labelled_table = np.concatenate(labelled_rows)
        self._cumulative_steps = (self._labelled_table[:, 2] - self._labelled_table[:, 1]).cumsum()
        self.labelled_step_count = int(self._cumulative_steps[-1])

    def _sample_crop(self, rng: np.random.Generator) -> tuple[int, np.ndarray]:
        """Return the span index and the ascending step indices of one crop."""
        if self._bout_tables and rng.random() < BOUT_CROP_FRACTION:
            table = self._bout_tables[rng.integers(len(self._bout_tables))]
            row = table[rng.integers(len(table))]
        else:
            step = rng.random() * self.labelled_step_count
            row = self._labelled_table[self._cumulative_steps.searchsorted(step)]
        span_index, run_start, run_stop = row
        _, start, stop = self._spans[span_index]
        offsets = np.arange(self._crop_steps) - rng.integers(self._crop_steps)
        anchor = rng.uniform(run_start, run_stop)
        positions = anchor + np.exp(rng.uniform(-MAX_LOG_SPEED, MAX_LOG_SPEED)) * offsets
        if positions[0] < start:
            positions += start - positions[0]
        else:
            positions -= min(positions[0] - start, max(0, positions[-1] - stop + 1))
        return span_index, positions[positions < stop].astype(int)

    def sample_examples(self, count: int, feature_width: int, rng: np.random.Generator) -> Examples:
        """Return `count` padded crops. Their features are read on demand.

        The targets are [crops, heads, steps, label groups], and a batch's mask [B, heads, steps].
        """
        crops = [self._sample_crop(rng) for _ in range(count)]
        shape = (count, len(self._head_masks[0]), self._crop_steps)
        masks = np.zeros(shape, np.float32)
        targets = np.full((*shape, self._spans[0].targets.shape[1]), UNKNOWN, np.int64)
        for index, (span_index, steps) in enumerate(crops):
            span = self._spans[span_index]
            masks[index, :, : len(steps)] = self._head_masks[span_index][:, steps - span.start]
            targets[index, :, : len(steps)] = span.recording.targets[steps]
        targets[masks == 0] = UNKNOWN

        def load_batch(indices: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
            x = np.zeros((len(indices), self._crop_steps, feature_width), np.float32)
            for row, index in enumerate(indices):
                span_index, steps = crops[index]
                features = self._spans[span_index].recording.features
                view = int(rng.integers(features.view_count))
                vectors = features.read_steps(steps[0], steps[-1] + 1, view)
                x[row, : len(steps)] = vectors[steps - steps[0]]
            return torch.from_numpy(x), torch.from_numpy(masks[indices])

        return Examples(load_batch, targets)


class StackedHeads(nn.Module):
    """Runs several heads, which share their standardization, in one batched forward pass.

    It maps x [B, T, D] and a mask [B, heads, T] to outputs [B, heads, …].
    """

    def __init__(self, heads: Sequence[TemporalHead]) -> None:
        super().__init__()
        self.template = copy.deepcopy(heads[0]).requires_grad_(requires_grad=False)
        stacked_parameters, _ = stack_module_state(list(heads))
        self._names = list(stacked_parameters)
        self._shapes = [tensor.shape for tensor in stacked_parameters.values()]
        # Flattening the biases exempts them from the trainer's weight decay.
        self.stacks = nn.ParameterList(
            tensor if tensor.ndim > 2 else tensor.flatten()
            for tensor in stacked_parameters.values()
        )

    def get_stacked_parameters(self) -> dict[str, Tensor]:
        """Return each parameter of a head by name, with a leading axis of heads."""
        items = zip(self._names, self.stacks, self._shapes, strict=True)
        return {name: stack.view(shape) for name, stack, shape in items}

    def forward(self, x: Tensor, mask: Tensor) -> HeadOutput:
        def run_head(parameters: dict[str, Tensor], head_mask: Tensor) -> HeadOutput:
            return HeadOutput(*functional_call(self.template, parameters, (x, head_mask)))

        run_heads = torch.vmap(run_head, in_dims=(0, 1), out_dims=1, randomness="same")
        return HeadOutput(*run_heads(self.get_stacked_parameters(), mask))


def fit_temporal_heads(
    spans: Sequence[TrainingSpan],
    head_spans: Sequence[Sequence[TrainingSpan]],
    label_groups: LabelGroups,
    settings: HeadSettings,
    seed: int,
    device: str,
) -> tuple[list[TemporalHead], list[float]]:
    """Return a head for each of `head_spans`, which lie within `spans`, and each epoch's loss."""
    batch_size = settings.batch or DEFAULT_BATCH_SIZE
    settings = settings.model_copy(update={"batch": batch_size, "pair_loss": 0})
    means, variances = np.stack([span.recording.features.compute_moments() for span in spans], 1)
    feature_width = means.shape[1]
    deviation = np.sqrt(variances.mean(0) + means.var(0))
    torch.manual_seed(seed)
    heads = []
    for _ in head_spans:
        head = TemporalHead(feature_width, len(label_groups.states), settings.dropout)
        head.set_statistics(torch.from_numpy(means.mean(0)), torch.from_numpy(deviation))
        heads.append(head)
    stacked_heads = StackedHeads(heads)
    state_loss = StateLoss(label_groups, spans, device)

    def compute_loss(logits: Tensor, targets: Tensor) -> Tensor:
        scores = state_loss.normalize_logits(logits)
        changes = functional.mse_loss(scores[:, 1:], scores[:, :-1].detach(), reduction="none")
        smoothing_loss = changes.clamp(max=MAX_LOG_PROBABILITY_CHANGE**2).mean()
        return state_loss(scores, targets) + SMOOTHING_WEIGHT * smoothing_loss

    def compute_mean_loss(logits: Tensor, targets: Tensor) -> Tensor:
        return torch.vmap(compute_loss, in_dims=1)(logits, targets).mean()

    sampler = CropSampler(spans, head_spans)
    update_count = max(MIN_UPDATE_COUNT, int(UPDATE_FACTOR * np.cbrt(sampler.labelled_step_count)))
    crop_count = batch_size * update_count
    rng = np.random.default_rng(seed)
    examples = sampler.sample_examples(crop_count, feature_width, rng)
    trainer = Trainer(stacked_heads, examples, settings, seed, device, compute_mean_loss)
    losses = []
    for epoch in range(settings.epochs):
        if epoch:
            trainer.examples = sampler.sample_examples(crop_count, feature_width, rng)
        losses.append(trainer.train_epoch(epoch))
    parameters = stacked_heads.get_stacked_parameters()
    for index, head in enumerate(heads):
        state = {name: stack[index] for name, stack in parameters.items()}
        head.load_state_dict(state, strict=False)
    return heads, losses
