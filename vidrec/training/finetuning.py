"""End-to-end training of a backbone and a head, as in Temporal Segment Networks."""

import hashlib
import logging
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from cuda_flow.devices import get_cpu_thread_count
from vidrec.backbones import runtime
from vidrec.backbones.base import Backbone, build_backbone
from vidrec.backbones.weights import BackboneSpec
from vidrec.compute import ComputeOptions
from vidrec.features.sampling import Sampler
from vidrec.features.snippets import count_sampling_positions, read_snippets, sample_random_view
from vidrec.heads.base import Head, HeadOutput, run_in_micro_batches
from vidrec.runtime.jobs import CHECKPOINT_SUFFIX
from vidrec.settings.schema import FeatureSettings, Finetune
from vidrec.storage.cache_namespace import CacheNamespace
from vidrec.storage.files import delete_managed_paths
from vidrec.storage.hdf5 import CorruptFileError, retry_on_corruption
from vidrec.storage.tensors import read_entry, select_by_prefix, write_entry
from vidrec.training.trainer import BatchLoader, Examples, Trainer
from vidrec.video.frame_providers import FrameProvider

logger = logging.getLogger(__name__)

BATCH_NORM_TYPES = nn.BatchNorm2d, nn.BatchNorm3d
CONTENT_ID_LENGTH = 32  # hexadecimal digits


@dataclass(frozen=True)
class FinetuneJob:
    """The inputs for fine-tuning one stream's backbone on one split."""

    title: str  # the prefix of log messages
    namespace: CacheNamespace
    name: str  # the cache entry in `namespace` that receives the weights
    network: BackboneSpec
    settings: Finetune
    open_clips: Sequence[Callable[[], FrameProvider]]  # one factory per training video
    labels: Sequence[int]
    viewpoints: Sequence[str] | None
    class_count: int
    seed: int
    compute: ComputeOptions

    @property
    def checkpoint_path(self) -> Path:
        return self.namespace.get_path(self.name + CHECKPOINT_SUFFIX)


class EndToEndModel(nn.Module):
    """A backbone under autocast to `autocast_dtype`, followed by a float32 head.

    `partial_bn` freezes all of the backbone's batch normalization layers except the first.
    """

    micro_batch_size: int | None = None  # videos; `Trainer` sets it after running out of memory

    def __init__(
        self,
        backbone: Backbone,
        head: Head,
        autocast_dtype: torch.dtype | None,
        *,
        partial_bn: bool,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = head
        self._autocast_dtype = autocast_dtype
        norms = [module for module in backbone.modules() if isinstance(module, BATCH_NORM_TYPES)]
        self._frozen_norms = norms[1:] if partial_bn else []
        for norm in self._frozen_norms:
            norm.requires_grad_(requires_grad=False)

    def train(self, mode: bool = True) -> Self:  # noqa: FBT001, FBT002 (PyTorch's signature)
        super().train(mode)
        for norm in self._frozen_norms:
            norm.eval()
        return self

    def _encode_snippets(self, snippets: Tensor) -> Tensor:
        with runtime.create_autocast(snippets.device, self._autocast_dtype):
            return self.backbone(snippets)

    def forward(self, snippets: Tensor, mask: Tensor) -> HeadOutput:
        self.head.micro_batch_size = self.micro_batch_size
        inputs = snippets
        if self.micro_batch_size == 1 and not self.backbone.mixes_snippets:
            inputs = snippets.flatten(0, 1)[:, None]  # a micro-batch is then one snippet
        features = run_in_micro_batches(self._encode_snippets, self.micro_batch_size, inputs)
        return self.head(features.reshape(*snippets.shape[:2], *features.shape[2:]), mask)


def sample_training_snippets(
    clip: FrameProvider, stream: FeatureSettings, settings: Finetune, size: int, seed: int
) -> np.ndarray:
    """Return uint8 [segments, …]: a random snippet per segment, all with one random crop."""
    rng = random.Random(seed)
    view = sample_random_view(stream, rng, settings.scale_jitter, settings.flip)
    sampler = Sampler.from_stream(stream)._replace(snippets=settings.segments)
    frame_indices = sampler.sample_random(count_sampling_positions(clip, stream), rng)
    snippets = read_snippets(clip, stream, frame_indices)
    return np.stack([view.apply(snippet, stream, size) for snippet in snippets])


def _create_batch_loader(job: FinetuneJob, size: int, pool: ThreadPoolExecutor) -> BatchLoader:
    """Return a loader that reads the videos of a batch in parallel on `pool`."""

    def load_video(index: int, seed: int) -> np.ndarray:
        clip = job.open_clips[index]()
        return retry_on_corruption(
            lambda: sample_training_snippets(clip, job.network.stream, job.settings, size, seed)
        )

    def load_batch(indices: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        seeds = rng.integers(2**62, size=len(indices)).tolist()
        snippets = torch.from_numpy(np.stack(list(pool.map(load_video, indices, seeds))))
        return snippets, torch.ones(snippets.shape[:2], dtype=torch.bool)

    return load_batch


def _create_trainer(job: FinetuneJob, pool: ThreadPoolExecutor) -> Trainer:
    """Return a trainer for the pretrained backbone with a new head."""
    settings = job.settings
    device = job.compute.resolve_torch_device()
    torch.manual_seed(job.seed)
    backbone = build_backbone(job.network.stream, job.network.weights_path)
    dtype = runtime.select_dtype(job.network.stream, job.compute, training=True)
    load_batch = _create_batch_loader(job, backbone.size, pool)
    first_video, _ = load_batch(np.array([0]), np.random.default_rng(0))
    with torch.no_grad():
        feature_width = backbone(first_video).shape[2]
    head = Head(settings.head, feature_width, job.class_count, settings.dropout)
    model = EndToEndModel(backbone, head, dtype, partial_bn=settings.partial_bn)
    examples = Examples(load_batch, np.array(job.labels), job.viewpoints, is_io_bound=True)
    trainer = Trainer(model, examples, settings, job.seed, device)
    trainer.scaler = torch.amp.GradScaler(torch.device(device).type, enabled=dtype == torch.float16)
    return trainer


def _save_checkpoint(trainer: Trainer, job: FinetuneJob, losses: list[float]) -> None:
    tensors = {f"model.{name}": tensor for name, tensor in trainer.model.state_dict().items()}
    for index, state in trainer.optimizer.state_dict()["state"].items():
        tensors |= {f"optimizer.{index}.{name}": tensor for name, tensor in state.items()}
    if trainer.embeddings is not None:
        tensors["embeddings"] = trainer.embeddings
    metadata = {"losses": losses, "scaler": trainer.scaler.state_dict()}
    write_entry(job.checkpoint_path, tensors, job.namespace.settings, metadata)


def _restore_checkpoint(trainer: Trainer, job: FinetuneJob) -> list[float]:
    """Load the checkpoint into `trainer`, and return its epochs' losses; [] if there is none."""
    try:
        tensors, metadata = read_entry(job.checkpoint_path)
    except CorruptFileError:
        return []
    trainer.model.load_state_dict(select_by_prefix(tensors, "model"))
    optimizer_state = trainer.optimizer.state_dict()
    for key, tensor in select_by_prefix(tensors, "optimizer").items():
        index, name = key.split(".")
        optimizer_state["state"].setdefault(int(index), {})[name] = tensor
    trainer.optimizer.load_state_dict(optimizer_state)
    if metadata["scaler"]:
        trainer.scaler.load_state_dict(metadata["scaler"])
    trainer.embeddings = tensors.get("embeddings")
    return list(metadata["losses"])


def finetune_backbone(job: FinetuneJob) -> str:
    """Train or resume, write the weights to the job's cache entry, and return their content id."""
    epoch_count = job.settings.epochs
    with ThreadPoolExecutor(get_cpu_thread_count()) as pool:
        trainer = _create_trainer(job, pool)
        losses = _restore_checkpoint(trainer, job)
        for epoch in range(len(losses), epoch_count):
            loss = trainer.train_epoch(epoch)
            losses.append(loss)
            _save_checkpoint(trainer, job, losses)
            logger.info("%s: epoch %d of %d, loss %.3f", job.title, epoch + 1, epoch_count, loss)
    state = trainer.model.state_dict()
    digest = hashlib.sha256()
    for tensor in state.values():
        digest.update(tensor.cpu().numpy().tobytes())
    content_id = digest.hexdigest()[:CONTENT_ID_LENGTH]
    write_entry(job.namespace.get_path(job.name), state, job.namespace.settings, content_id)
    delete_managed_paths(job.checkpoint_path)
    return content_id
