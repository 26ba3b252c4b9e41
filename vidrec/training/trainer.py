"""The training loop, both for a head on cached features and for a network end to end."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from data_manifest.schema import ClipSample
from vidrec.backbones.runtime import create_out_of_memory_error
from vidrec.errors import DataError
from vidrec.prefetch import prefetch
from vidrec.settings.schema import Training

# (example indices, random generator for augmentation) -> (x [B, T, …], mask [B, T])
type BatchLoader = Callable[[np.ndarray, np.random.Generator], tuple[Tensor, Tensor]]

MAX_GRADIENT_NORM = 20.0
MOMENTUM = 0.9
WARMUP_FRACTION = 0.05  # relative to the total step count
STEP_DECAY_MILESTONES = (0.5, 0.8)  # fractions of all steps
PARTNER_SEARCH_BATCH_SIZE = 1024
# Cosine similarities span a range of 2, so each penalty dominates the terms below it.
SAME_VIEWPOINT_PENALTY = 3
SAME_VIDEO_PENALTY = 6


@dataclass(frozen=True)
class Examples:
    """A training set, whose inputs are loaded one batch at a time."""

    load_batch: BatchLoader
    labels: np.ndarray
    viewpoints: Sequence[str] | None = None  # partners for the pair loss should differ in this
    is_io_bound: bool = False  # prefetch in a background thread, even when training on the CPU


def list_viewpoints(videos: Sequence[ClipSample], settings: Training) -> list[str] | None:
    """Return each video's value in the column `partner_differs_in`; None if that is unset."""
    column = settings.partner_differs_in
    if not column:
        return None
    viewpoints = [video.get_value(column) for video in videos]
    if not any(viewpoints):
        raise DataError(
            f"partner_differs_in: no video has a value for {column}", code="empty-partner-column"
        )
    return viewpoints


def choose_partners(
    embeddings: Tensor, labels: np.ndarray, viewpoints: Sequence[str] | None
) -> np.ndarray:
    """Return, for each video, the index of its nearest neighbor by cosine within its class.

    A neighbor with another viewpoint is preferred. The only video of a class is its own partner.
    """
    unit_vectors = functional.normalize(embeddings.float(), dim=1)
    _, inverse_indices = np.unique(viewpoints or [""] * len(labels), return_inverse=True)
    viewpoint_ids = torch.from_numpy(inverse_indices)
    partners = np.arange(len(labels))
    for label in np.unique(labels):
        candidates = torch.from_numpy(np.flatnonzero(labels == label))
        for queries in candidates.split(PARTNER_SEARCH_BATCH_SIZE):
            is_same_viewpoint = viewpoint_ids[queries, None] == viewpoint_ids[candidates]
            is_same_video = queries[:, None] == candidates
            penalty = SAME_VIEWPOINT_PENALTY * is_same_viewpoint
            penalty += SAME_VIDEO_PENALTY * is_same_video
            similarity = unit_vectors[queries] @ unit_vectors[candidates].T
            partners[queries.numpy()] = candidates[(similarity - penalty).argmax(1)].numpy()
    return partners


def compute_learning_rate_factor(schedule: str, progress: float) -> float:
    """Return the factor on the base rate at `progress`, the completed fraction of all steps."""
    warmup_factor = min(1.0, progress / WARMUP_FRACTION)
    if schedule == "steps":
        decay_count = sum(progress > milestone for milestone in STEP_DECAY_MILESTONES)
        return warmup_factor * 0.1**decay_count
    return warmup_factor * 0.5 * (1 + math.cos(math.pi * progress))


def _create_optimizer(
    parameters: Sequence[nn.Parameter], settings: Training
) -> torch.optim.Optimizer:
    """Return an optimizer that applies weight decay only to matrices and convolution kernels."""
    decayed_parameters = [parameter for parameter in parameters if parameter.ndim > 1]
    undecayed_parameters = [parameter for parameter in parameters if parameter.ndim <= 1]
    groups = [
        {"params": decayed_parameters, "weight_decay": settings.weight_decay},
        {"params": undecayed_parameters, "weight_decay": 0.0},
    ]
    if settings.optimizer != "adamw":
        return torch.optim.SGD(groups, settings.rate, MOMENTUM)
    can_fuse = all(parameter.is_contiguous() for parameter in parameters)
    # `fused=False` would also disable the `foreach` implementation.
    return torch.optim.AdamW(groups, settings.rate, fused=True if can_fuse else None)


class Trainer:
    """Trains a model whose `forward(x, mask)` returns a `HeadOutput`.

    Each epoch is seeded independently, so training that resumes from a checkpoint is reproducible.
    """

    def __init__(
        self,
        model: nn.Module,
        examples: Examples,
        settings: Training,
        seed: int,
        device: str,
        loss: Callable[[Tensor, Tensor], Tensor] = functional.cross_entropy,
    ) -> None:
        example_count = len(examples.labels)
        if example_count < 2:
            raise DataError(
                f"training requires at least 2 videos, got {example_count}", code="too-few-videos"
            )
        self.model = model.to(device)
        self.examples = examples
        self._settings = settings
        self._seed = seed
        self._device = torch.device(device)
        self._compute_loss = loss
        batch_size = settings.batch or min(max(example_count // 16, 8), 256)
        # Batch normalization requires at least two examples in each batch.
        self._steps_per_epoch = min(math.ceil(example_count / batch_size), example_count // 2)
        self._parameters = [
            parameter for parameter in model.parameters() if parameter.requires_grad
        ]
        self.optimizer = _create_optimizer(self._parameters, settings)
        self.scaler = torch.amp.GradScaler(enabled=False)
        self.embeddings: Tensor | None = None  # the latest of each video, for `choose_partners`

    def train_epoch(self, epoch: int) -> float:
        """Train for the zero-based `epoch`, and return its mean classification loss."""
        settings = self._settings
        labels = torch.from_numpy(self.examples.labels)
        rng = np.random.default_rng([self._seed, epoch])
        torch.manual_seed(int(rng.integers(2**62)))
        batches = np.array_split(rng.permutation(len(labels)), self._steps_per_epoch)
        input_batches = batches
        if settings.pair_loss:
            if self.embeddings is None:
                self.embeddings = self._embed_examples(epoch)
            partners = choose_partners(
                self.embeddings, self.examples.labels, self.examples.viewpoints
            )
            input_batches = [np.concatenate([batch, partners[batch]]) for batch in batches]
        self.model.train()
        total_loss = torch.zeros((), device=self._device)
        for step, inputs in enumerate(self._load_batches(input_batches, rng)):
            progress = (epoch + (step + 0.5) / self._steps_per_epoch) / settings.epochs
            rate = settings.rate * compute_learning_rate_factor(settings.schedule, progress)
            for group in self.optimizer.param_groups:
                group["lr"] = rate
            indices = batches[step]
            total_loss += self.train_step(inputs, labels[indices], indices) * len(indices)
        if not total_loss.isfinite():
            raise DataError(
                f"training diverged in epoch {epoch + 1}: lower `rate` from {settings.rate}",
                code="training-diverged",
            )
        return total_loss.item() / len(labels)

    def train_step(self, inputs: Sequence[Tensor], labels: Tensor, indices: np.ndarray) -> Tensor:
        """Update the model once on the examples `indices`, and return the classification loss.

        With the pair loss, `inputs` holds those examples followed by their partners.
        """

        def compute_gradients() -> Tensor:
            self.optimizer.zero_grad()
            logits, embeddings, _ = self.model(*inputs)
            class_loss = self._compute_loss(logits[: len(indices)], labels.to(self._device))
            total_loss = class_loss
            if self.embeddings is not None:
                anchors, partners = embeddings.chunk(2)
                pair_loss = functional.mse_loss(anchors, partners)
                total_loss = class_loss + self._settings.pair_loss * pair_loss
                self.embeddings[indices] = anchors.detach().float().to(self.embeddings.device)
            self.scaler.scale(total_loss).backward()
            return class_loss.detach()

        loss = self._retry_on_out_of_memory(compute_gradients, len(inputs[0]))
        try:
            self.scaler.unscale_(self.optimizer)
            foreach = True if self._device.type == "cpu" else None  # None: PyTorch's default
            nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM, foreach=foreach)
            self.scaler.step(self.optimizer)
        except torch.OutOfMemoryError as error:
            raise create_out_of_memory_error("the optimizer's state", self._device) from error
        self.scaler.update()
        return loss

    def _load_batches(
        self, batches: Sequence[np.ndarray], rng: np.random.Generator
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield (x, mask) on the training device, for each array of example indices."""
        inputs: Iterator[tuple[Tensor, Tensor]]
        inputs = (self.examples.load_batch(indices, rng) for indices in batches)
        if self.examples.is_io_bound or self._device.type != "cpu":
            inputs = prefetch(inputs)
        for x, mask in inputs:
            yield x.to(self._device), mask.to(self._device)

    @torch.no_grad()
    def _embed_examples(self, epoch: int) -> Tensor:
        """Return float32 [examples, D] on the CPU."""
        batches = np.array_split(np.arange(len(self.examples.labels)), self._steps_per_epoch)
        rng = np.random.default_rng([self._seed, epoch, 1])
        self.model.eval()
        return torch.cat([self._embed_batch(inputs) for inputs in self._load_batches(batches, rng)])

    def _embed_batch(self, inputs: Sequence[Tensor]) -> Tensor:
        embeddings = self._retry_on_out_of_memory(
            lambda: self.model(*inputs).embedding, len(inputs[0])
        )
        return embeddings.float().cpu()

    def _retry_on_out_of_memory(self, function: Callable[[], Tensor], batch_size: int) -> Tensor:
        """Return `function()`, halving the model's `micro_batch_size` until it fits in memory."""
        while True:
            try:
                return function()
            except torch.OutOfMemoryError as error:
                micro_batch_size = getattr(self.model, "micro_batch_size", 1) or batch_size
                if micro_batch_size == 1:
                    raise create_out_of_memory_error(
                        "training on one video at a time", self._device
                    ) from error
            self.model.micro_batch_size = micro_batch_size // 2  # type: ignore[assignment]
