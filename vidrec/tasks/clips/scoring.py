"""Fusion of one split's streams on held-out videos, and their scores on its test videos."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from data_manifest.manifest import ClipManifest
from data_manifest.schema import TEST, TRAIN, ClipSample
from vidrec.errors import DataError
from vidrec.settings.schema import Settings
from vidrec.tasks.clips.metrics import compute_accuracies
from vidrec.tasks.head_jobs import StreamScores
from vidrec.training.fusion import FUSED, fit_class_fusion, fuse_scores

SIMILARITY_QUANTILE = 0.02  # sets the threshold, over the correctly classified held-out videos


@dataclass(frozen=True)
class SplitResult:
    split: str
    videos: list[ClipSample]  # the test videos that have scores from every stream
    labels: np.ndarray  # [videos]
    logits: dict[str, np.ndarray]  # keyed by stream and FUSED, [videos, classes]
    similarity: np.ndarray  # [streams, videos, classes]
    weights: dict[str, float]
    similarity_threshold: float
    counts: dict[str, int]  # the numbers of training, held-out and test videos
    held_out_videos: list[ClipSample]  # the videos on which `weights` were fitted
    held_out_logits: np.ndarray  # fused, [held-out videos, classes]
    held_out_top1: dict[str, float]

    def compare_with_labels(self, stream: str = FUSED) -> np.ndarray:
        """Return bool [videos]: whether `stream` predicts the video's label."""
        return np.asarray(self.logits[stream].argmax(1) == self.labels)

    def list_groups(self) -> list[str]:
        """Return each video's group, or its content id if it has none."""
        return [video.group or video.content_id for video in self.videos]


class _StackedScores(NamedTuple):
    logits: np.ndarray  # [streams, videos, classes]
    similarity: np.ndarray  # [streams, videos, classes]
    labels: np.ndarray  # [videos]


class _Fusion(NamedTuple):
    weights: list[float]
    logits: np.ndarray  # [videos, classes], of the videos on which the weights were fitted
    similarity_threshold: float


def _stack_scores(
    manifest: ClipManifest, streams: Mapping[str, StreamScores], videos: list[ClipSample]
) -> _StackedScores:
    logits = []
    similarities = []
    for scores in streams.values():
        row_by_name = {name: row for row, name in enumerate(scores.names)}
        rows = [row_by_name[video.name] for video in videos]
        logits.append(scores.logits[rows])
        similarities.append(scores.similarity[rows])
    labels = np.array(manifest.get_class_indices(videos), np.int64)
    return _StackedScores(np.stack(logits), np.stack(similarities), labels)


def _fit_fusion(scores: _StackedScores, stream_names: Sequence[str], settings: Settings) -> _Fusion:
    initial_weights = [settings.streams[name].weight for name in stream_names]
    weights = fit_class_fusion(
        scores.logits, scores.labels, initial_weights, keeps_ratios=settings.fusion == "fixed"
    )
    logits = fuse_scores(scores.logits, weights)
    correct_rows = np.flatnonzero(logits.argmax(1) == scores.labels)
    if not len(correct_rows):
        return _Fusion(weights, logits, -1.0)
    similarity = fuse_scores(scores.similarity, weights) / sum(weights)
    label_similarity = similarity[correct_rows, scores.labels[correct_rows]]
    return _Fusion(weights, logits, float(np.quantile(label_similarity, SIMILARITY_QUANTILE)))


def evaluate_split(
    manifest: ClipManifest, split: str, streams: Mapping[str, StreamScores], settings: Settings
) -> SplitResult:
    """Fit the fusion of `streams` on the held-out videos, and apply it to the test videos."""
    scored_names = set.intersection(*(set(scores.names) for scores in streams.values()))
    videos = [video for video in manifest.samples if video.name in scored_names]
    held_out_videos = [video for video in videos if video.subsets[split] != TEST]
    test_videos = [video for video in videos if video.subsets[split] == TEST]
    if not test_videos:
        raise DataError(f"split {split}: all test videos failed", code="no-usable-samples")
    held_out = _stack_scores(manifest, streams, held_out_videos)
    fusion = _fit_fusion(held_out, list(streams), settings)
    held_out_top1 = {}
    if held_out_videos:
        for name, logits in zip([*streams, FUSED], [*held_out.logits, fusion.logits], strict=True):
            held_out_top1[name] = compute_accuracies(logits, held_out.labels)["top1"]
    test = _stack_scores(manifest, streams, test_videos)
    test_logits = dict(zip(streams, test.logits, strict=True))
    test_logits[FUSED] = fuse_scores(test.logits, fusion.weights)
    return SplitResult(
        split=split,
        videos=test_videos,
        labels=test.labels,
        logits=test_logits,
        similarity=test.similarity,
        weights=dict(zip(streams, fusion.weights, strict=True)),
        similarity_threshold=fusion.similarity_threshold,
        counts={
            "train": len(manifest.get_subset(split, TRAIN)),
            "held_out": len(held_out_videos),
            "test": len(test_videos),
        },
        held_out_videos=held_out_videos,
        held_out_logits=fusion.logits,
        held_out_top1=held_out_top1,
    )


def pool_folds(folds: Sequence[SplitResult], settings: Settings) -> SplitResult:
    """Return the folds of a cross-validation as one result, in which each video is tested once.

    The logits are those of the folds. The weights are refitted for the model of all videos.
    """
    videos = [video for fold in folds for video in fold.videos]
    labels = np.concatenate([fold.labels for fold in folds])
    similarity = np.concatenate([fold.similarity for fold in folds], 1)
    logits = {}
    for name in folds[0].logits:
        logits[name] = np.concatenate([fold.logits[name] for fold in folds])
    stream_names = list(folds[0].weights)
    stream_logits = np.stack([logits[name] for name in stream_names])
    fusion = _fit_fusion(_StackedScores(stream_logits, similarity, labels), stream_names, settings)
    return SplitResult(
        split="all",
        videos=videos,
        labels=labels,
        logits=logits,
        similarity=similarity,
        weights=dict(zip(stream_names, fusion.weights, strict=True)),
        similarity_threshold=fusion.similarity_threshold,
        counts=dict.fromkeys(("train", "held_out", "test"), len(videos)),
        held_out_videos=videos,
        held_out_logits=fusion.logits,
        held_out_top1={},
    )
