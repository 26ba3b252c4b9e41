"""One stream's model of recordings: from its features to each step's scores and novelty."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.ndimage import median_filter
from torch import Tensor, nn

from vidrec.bouts.label_groups import LabelGroups
from vidrec.storage.tensors import select_by_prefix
from vidrec.tasks.recordings.heads.novelty import NoveltyDetector
from vidrec.tasks.recordings.heads.patch_attention import pool_patches
from vidrec.tasks.recordings.heads.step_features import StepFeatures, StepGrid
from vidrec.tasks.recordings.heads.temporal import CONTEXT_STEPS, LinearHead, StepHead, TemporalHead

STEPS_PER_BATCH = 4096
NOVELTY_WINDOW_SAMPLES = 5  # the width of the median filter


class EncodedChunk(NamedTuple):
    vectors: np.ndarray  # [samples, views, …]: the input of the heads
    novelty: np.ndarray  # [samples]


class StreamOutput(NamedTuple):
    log_probabilities: np.ndarray  # [steps, states]
    novelty: np.ndarray  # [steps]: 0 without a novelty detector


@dataclass(frozen=True)
class StreamModel:
    heads: Sequence[StepHead]
    query: Tensor | None = None  # [D], for `pool_patches`
    novelty_detector: NoveltyDetector | None = None

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        heads: list[StepHead] = []
        while state := select_by_prefix(tensors, str(len(heads))):
            head_class = TemporalHead if "embed.weight" in state else LinearHead
            head = head_class(len(state["centre"]), len(state["classifier.bias"]))
            head.load_state_dict(state)
            heads.append(head)
        detector = None
        if "references" in tensors:
            detector = NoveltyDetector(tensors["references"], tensors.get("peak_scale"))
        return cls(heads, tensors.get("query"), detector)

    def export_arrays(self) -> dict[str, np.ndarray]:
        tensors = nn.ModuleList(self.heads).state_dict()
        tensors["query"] = self.query
        if self.novelty_detector:
            tensors |= self.novelty_detector._asdict()
        return {name: value.cpu().numpy() for name, value in tensors.items() if value is not None}

    def encode_chunk(self, features: np.ndarray) -> EncodedChunk:
        """Reduce [samples, views, …] to what `score` needs, so that no map stays in memory."""
        vectors = features if self.query is None else pool_patches(features, self.query)
        if self.novelty_detector is None:
            return EncodedChunk(vectors, np.zeros(len(features), np.float32))
        novelty = self.novelty_detector.compute_novelty(features[:, 0], self.query)
        return EncodedChunk(vectors, novelty)

    def score(
        self,
        chunks: Iterable[EncodedChunk],
        grid: StepGrid,
        label_groups: LabelGroups,
        crop_count: int,
    ) -> StreamOutput:
        """Score a whole recording from its chunks, in order."""
        vector_chunks, novelty_chunks = zip(*chunks, strict=True)
        features = StepFeatures(vector_chunks, grid)
        probabilities = np.zeros((grid.step_count, len(label_groups.states)), np.float32)
        for start in range(0, grid.step_count, STEPS_PER_BATCH):
            stop = min(start + STEPS_PER_BATCH, grid.step_count)
            for view in range(crop_count):
                for logits in self._compute_logits(features, start, stop, view):
                    # Averaging probabilities keeps a head that never saw a behaviour from
                    # excluding it.
                    probabilities[start:stop] += np.exp(
                        label_groups.compute_log_probabilities(logits)
                    )
        probabilities /= len(self.heads) * crop_count
        novelty = np.concatenate(novelty_chunks)
        novelty = median_filter(novelty, NOVELTY_WINDOW_SAMPLES, mode="nearest")
        positions = grid.get_positions(0, grid.step_count)
        step_novelty = np.interp(positions, np.arange(len(novelty)), novelty)
        return StreamOutput(np.log(probabilities + 1e-7), step_novelty.astype(np.float32))

    @torch.no_grad()
    def _compute_logits(
        self, features: StepFeatures, start: int, stop: int, view: int
    ) -> list[np.ndarray]:
        """Return each head's logits [steps, states] for the steps from `start` to `stop`."""
        context_start = max(0, start - CONTEXT_STEPS)
        context_stop = min(stop + CONTEXT_STEPS, features.grid.step_count)
        vectors = torch.from_numpy(features.read_steps(context_start, context_stop, view))
        all_logits = []
        for head in self.heads:
            x = vectors.to(head.centre.device)[None]
            if head.centring:
                recording_mean = torch.from_numpy(features.compute_moments()[0]).to(x.device)
                x = x - (recording_mean - head.centre)
            logits = head.eval()(x, torch.ones_like(x[..., 0])).logits[0].cpu().numpy()
            all_logits.append(logits[start - context_start : stop - context_start])
        return all_logits
