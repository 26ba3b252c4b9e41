"""Ranking of clips by the probability that their label is wrong."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit

from data_manifest.manifest import ClipManifest
from data_manifest.schema import ClipSample
from data_manifest.splits.partition import create_folds
from vidrec.tasks.clips.regression_trainer import RegressionTrainer, exclude_videos
from vidrec.tasks.clips.scoring import SplitResult
from vidrec.tasks.evaluation import LabelErrorCandidate
from vidrec.training.fusion import FUSED, fit_class_fusion, fuse_scores
from vidrec.workspace.workspace import Workspace


def _cross_validate_regressions(
    workspace: Workspace, manifest: ClipManifest
) -> Iterator[tuple[ClipSample, np.ndarray]]:
    """Yield each video with fused logits [classes] from regressions that did not train on it.

    Fine-tuned streams are left out, because their backbones may have trained on the video.
    """
    settings = workspace.settings
    frozen_streams = [name for name, stream in settings.streams.items() if not stream.finetune]
    trainer = RegressionTrainer(workspace, manifest, frozen_streams)
    videos = list(filter(trainer.has_features, manifest.samples))
    if not frozen_streams or not videos:
        return
    folds = create_folds(videos, settings.seed)
    if not folds:
        folds = create_folds(videos, settings.seed, uses_groups=False)
    weights = None
    for fold in folds:
        regressions = trainer.fit(exclude_videos(videos, fold))
        for batch, outputs in trainer.score_batches(regressions, fold):
            scores = np.array([output.class_scores for output in outputs])
            if weights is None:  # one batch suffices to fit the temperature
                labels = np.array(manifest.get_class_indices(batch))
                weights = fit_class_fusion(scores, labels, [1] * len(outputs), keeps_ratios=True)
            yield from zip(batch, fuse_scores(scores, weights), strict=True)


def _iterate_held_out_logits(
    workspace: Workspace, manifest: ClipManifest, results: Sequence[SplitResult]
) -> Iterator[tuple[ClipSample, np.ndarray]]:
    """Yield each video with the mean logits of the regressions and the heads, where it has them."""
    head_logits: dict[str, list[np.ndarray]] = defaultdict(list)
    for result in results:
        for video, logits in zip(result.videos, result.logits[FUSED], strict=True):
            head_logits[video.name].append(logits)
        for video, logits in zip(result.held_out_videos, result.held_out_logits, strict=True):
            head_logits[video.name].append(logits)
    for video, logits in _cross_validate_regressions(workspace, manifest):
        if video.name in head_logits:
            logits = (logits + np.mean(head_logits.pop(video.name), 0)) / 2
        yield video, logits
    for video in manifest.samples:
        if video.name in head_logits:
            yield video, np.mean(head_logits[video.name], 0)


def rank_label_errors(
    workspace: Workspace, manifest: ClipManifest, results: Sequence[SplitResult]
) -> list[LabelErrorCandidate]:
    """Return each video that has held-out scores, the most probable label error first."""
    classes = manifest.classes
    names = (video.name for video in manifest.samples)
    label_by_name = dict(zip(names, manifest.get_class_indices(manifest.samples), strict=True))
    candidates = []
    for video, logits in _iterate_held_out_logits(workspace, manifest, results):
        label = label_by_name[video.name]
        other_logits = logits.copy()
        other_logits[label] = -np.inf
        margin = logits[label] - other_logits.max()
        suggested_label = classes[int(other_logits.argmax())]
        candidates.append(
            (margin, LabelErrorCandidate(video, suggested_label, float(expit(-margin))))
        )
    candidates.sort(key=lambda pair: pair[0])
    return [candidate for _, candidate in candidates]
