"""Batching videos' features, and running a trained head on them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vidrec.heads.base import Head

MAX_SNIPPETS = 512  # per video; a longer video is subsampled uniformly
MAX_BATCH_ELEMENTS = 1 << 22
MAX_VECTOR_BATCH_SIZE = 256  # videos
MAX_MAP_BATCH_SIZE = 16  # videos, for features with spatial dimensions


class Scores(NamedTuple):
    logits: np.ndarray  # [videos, classes]
    similarity: np.ndarray  # [videos, classes]: cosine of the embedding and the class's weights


def select_snippet_indices(snippet_count: int) -> slice | np.ndarray:
    """Return an index that selects at most `MAX_SNIPPETS` evenly spaced snippets."""
    if snippet_count <= MAX_SNIPPETS:
        return slice(None)
    return np.arange(MAX_SNIPPETS) * snippet_count // MAX_SNIPPETS


def pad_batch(videos: Sequence[np.ndarray], view_indices: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return (float32 [B, T, …], mask [B, T]) from one view of each float16 [T, views, …]."""
    sequences = [
        video[select_snippet_indices(len(video)), view_index]
        for video, view_index in zip(videos, view_indices, strict=True)
    ]
    lengths = np.array([len(sequence) for sequence in sequences])
    batch = np.empty((len(sequences), lengths.max(), *sequences[0].shape[1:]), np.float16)
    for row, sequence in zip(batch, sequences, strict=True):
        row[: len(sequence)] = sequence
    mask = np.arange(batch.shape[1]) < lengths[:, None]
    batch[~mask] = 0
    return torch.from_numpy(batch).float(), torch.from_numpy(mask)


def _choose_batch_size(videos: Sequence[np.ndarray]) -> int:
    if not videos:
        return 1
    max_element_count = max(video[:MAX_SNIPPETS, 0].size for video in videos)
    limit = MAX_VECTOR_BATCH_SIZE if videos[0].ndim == 3 else MAX_MAP_BATCH_SIZE
    return min(max(1, MAX_BATCH_ELEMENTS // max_element_count), limit)


@torch.no_grad()
def score_videos(head: Head, videos: Sequence[np.ndarray], crop_count: int) -> Scores:
    """Return each video's scores, averaged over its first `crop_count` views before any softmax."""
    head.eval()
    class_vectors = functional.normalize(head.classifier.weight, dim=1)
    logits = np.zeros((len(videos), len(class_vectors)), np.float32)
    similarity = np.zeros_like(logits)
    batch_size = _choose_batch_size(videos)
    for start in range(0, len(videos), batch_size):
        rows = slice(start, start + batch_size)
        batch = videos[rows]
        for view_index in range(crop_count):
            features, mask = pad_batch(batch, [view_index] * len(batch))
            output = head(features.to(class_vectors.device), mask.to(class_vectors.device))
            cosines = functional.normalize(output.embedding, dim=1) @ class_vectors.T
            logits[rows] += output.logits.cpu().numpy() / crop_count
            similarity[rows] += cosines.cpu().numpy() / crop_count
    return Scores(logits, similarity)


@torch.no_grad()
def compute_attention(head: Head, video: np.ndarray) -> np.ndarray:
    """Return the attention weights on the center crop, as [T] or [T, h, w]."""
    return np.asarray(head.eval()(*pad_batch([video], [0])).attention[0])
