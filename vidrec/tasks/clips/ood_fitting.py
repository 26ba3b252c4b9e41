"""Fitting of the saved model's out-of-distribution detector, with thresholds from held-out data."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from data_manifest.manifest import ClipManifest
from data_manifest.schema import TEST, TRAIN, ClipSample
from data_manifest.splits.partition import find_connected_groups, list_held_out_folds
from vidrec.storage.artifacts import ALL_VIDEOS
from vidrec.tasks.clips.out_of_distribution import (
    KernelRegression,
    RegressionOutput,
    compute_in_distribution_scores,
    fit_class_gains,
    fit_thresholds,
)
from vidrec.tasks.clips.regression_trainer import RegressionTrainer, exclude_videos
from vidrec.tasks.clips.scoring import SplitResult
from vidrec.workspace.workspace import Workspace

MIN_HELD_OUT_COUNT = 5
MAX_SUBFOLD_COUNT = 5  # per fold
MAX_SUBFOLD_COST = 3000  # subfolds times training videos; a large set needs no subfolds


class OodDetector(NamedTuple):
    regressions: dict[str, KernelRegression]  # keyed by stream
    thresholds: list[float]  # for the columns of `compute_in_distribution_scores`
    rejection_rate: float  # among correctly classified videos that it did not train on


def _divide_folds(
    folds: Iterable[list[ClipSample]], training_count: int
) -> Iterator[list[ClipSample]]:
    """Yield subfolds of whole groups, as holding out a whole fold biases the scores downwards."""
    subfold_count = min(max(1, MAX_SUBFOLD_COST // training_count), MAX_SUBFOLD_COUNT)
    for fold in folds:
        groups = find_connected_groups(fold)
        for index in range(subfold_count):
            yield [video for group in groups[index::subfold_count] for video in group]


def _concatenate_batches(
    batches: Iterable[tuple[Sequence[ClipSample], list[RegressionOutput]]],
) -> list[RegressionOutput]:
    """Return each stream's output for all videos of `batches`."""
    outputs = []
    for parts in zip(*(batch_outputs for _, batch_outputs in batches), strict=True):
        class_scores = np.concatenate([part.class_scores for part in parts])
        distance = np.concatenate([part.distance for part in parts])
        outputs.append(RegressionOutput(class_scores, distance))
    return outputs


def fit_ood_detector(
    workspace: Workspace, manifest: ClipManifest, result: SplitResult
) -> OodDetector | None:
    """Return the detector for the model of `result`; None with too few correct held-out videos."""
    trainer = RegressionTrainer(workspace, manifest, result.weights)
    has_test_subset = result.split in manifest.splits  # false for pooled folds
    if has_test_subset:
        training_videos = manifest.get_subset(result.split, TRAIN)
        folds = list_held_out_folds(manifest, result.split, workspace.settings.seed)
    else:
        training_videos = list(manifest.samples)
        folds = [manifest.get_subset(split, TEST) for split in manifest.splits]
    held_out_labels = manifest.get_class_indices(result.held_out_videos)
    is_correct = result.held_out_logits.argmax(1) == held_out_labels
    correct_names = {video.name for video in itertools.compress(result.held_out_videos, is_correct)}
    scored_videos: list[ClipSample] = []
    batches: list[tuple[Sequence[ClipSample], list[RegressionOutput]]] = []
    for subfold in _divide_folds(folds, len(training_videos)):
        if videos := [video for video in subfold if video.name in correct_names]:
            regressions = trainer.fit(exclude_videos(training_videos, subfold))
            batches += trainer.score_batches(regressions, videos)
            scored_videos += videos
    if len(scored_videos) < MIN_HELD_OUT_COUNT:
        return None

    held_out_outputs = _concatenate_batches(batches)
    gains = fit_class_gains(held_out_outputs, np.array(manifest.get_class_indices(scored_videos)))
    streams = workspace.settings.streams
    is_appearance_stream = [streams[name].input != "flow" for name in result.weights]

    def compute_scaled_scores(outputs: Sequence[RegressionOutput]) -> np.ndarray:
        if not outputs:
            return np.empty((0, 3))
        scaled_outputs = [
            output._replace(class_scores=output.class_scores * gains) for output in outputs
        ]
        return compute_in_distribution_scores(scaled_outputs, is_appearance_stream)

    in_distribution_scores = compute_scaled_scores(held_out_outputs)
    thresholds = fit_thresholds(in_distribution_scores)
    regressions = trainer.fit(training_videos)
    if has_test_subset:
        correct_videos = list(itertools.compress(result.videos, result.compare_with_labels()))
        test_outputs = _concatenate_batches(trainer.score_batches(regressions, correct_videos))
        in_distribution_scores = compute_scaled_scores(test_outputs)
        if workspace.get_saved_split() == ALL_VIDEOS:
            regressions = trainer.fit(manifest.samples)
    is_rejected = (in_distribution_scores < thresholds).any(1)
    rejection_rate = float(is_rejected.mean()) if len(is_rejected) else 0.0
    scaled_regressions = {
        name: regression._replace(weights=regression.weights * gains)
        for name, regression in regressions.items()
    }
    return OodDetector(scaled_regressions, thresholds, rejection_rate)
