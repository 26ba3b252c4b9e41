"""Training of one split's head for clips, with cross-validated scores of the training videos."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from data_manifest.manifest import ClipManifest
from data_manifest.schema import TEST, TRAIN, ClipSample
from data_manifest.splits.partition import list_held_out_folds
from vidrec.features.store import FeatureStore
from vidrec.heads.base import Head
from vidrec.heads.inference import pad_batch, score_videos
from vidrec.storage.artifacts import ALL_VIDEOS
from vidrec.storage.tensors import read_tensors, select_by_prefix
from vidrec.tasks.head_jobs import HeadJob, HeadTrainingResult, StreamScores, TrainingCurve
from vidrec.training.trainer import Examples, Trainer, list_viewpoints

SUFFICIENT_HELD_OUT_COUNT = 1000  # videos; enough to fit a few fusion weights
MAX_VALIDATION_COUNT = 500  # videos that are scored after each epoch


class _HeadTrainer:
    """Trains and applies heads on the features of one job's stream and split."""

    def __init__(self, job: HeadJob, manifest: ClipManifest) -> None:
        self._job = job
        self._manifest = manifest
        self._store = FeatureStore(job.files.get_features_directory(job.split_index), verify=True)

    def _get_id(self, video: ClipSample) -> str:
        return video.get_id(self._job.stream.is_depth)

    def select_usable_videos(self, videos: Sequence[ClipSample]) -> list[ClipSample]:
        """Return the `videos` that have features."""
        return [video for video in videos if self._get_id(video) in self._store]

    def _get_features(self, videos: Sequence[ClipSample]) -> Sequence[np.ndarray]:
        return self._store.get_lazy_sequence([self._get_id(video) for video in videos])

    def _get_labels(self, videos: Sequence[ClipSample]) -> np.ndarray:
        return np.array(self._manifest.get_class_indices(videos), np.int64)

    def score_videos(self, head: Head, videos: Sequence[ClipSample]) -> StreamScores:
        scores = score_videos(head, self._get_features(videos), self._job.stream.sampling.crops)
        return StreamScores([video.name for video in videos], *scores)

    def fit_head(
        self, videos: Sequence[ClipSample], validation_videos: Sequence[ClipSample] = ()
    ) -> tuple[Head, TrainingCurve]:
        """Train a head on `videos`. `validation_videos` only add an accuracy to the curve."""
        job = self._job
        settings = job.stream.head
        videos = sorted(videos, key=self._get_id)  # so that file names do not affect the result
        features = self._get_features(videos)

        def load_batch(
            indices: np.ndarray, rng: np.random.Generator
        ) -> tuple[torch.Tensor, torch.Tensor]:
            views = rng.integers(features[0].shape[1], size=len(indices)).tolist()
            return pad_batch([features[index] for index in indices], views)

        torch.manual_seed(job.seed)
        class_count = len(self._manifest.classes)
        head = Head(settings.name, features[0].shape[2], class_count, settings.dropout)
        if job.initial_weights_path:
            head.load_state_dict(select_by_prefix(read_tensors(job.initial_weights_path), "head"))
        examples = Examples(load_batch, self._get_labels(videos), list_viewpoints(videos, settings))
        trainer = Trainer(head, examples, settings, job.seed, job.compute.resolve_torch_device())
        validation_labels = self._get_labels(validation_videos)
        curve = []
        for epoch in range(settings.epochs):
            point = {"epoch": epoch + 1, "loss": trainer.train_epoch(epoch)}
            if validation_videos:
                logits = score_videos(head, self._get_features(validation_videos), 1).logits
                point["held_out_top1"] = float(np.mean(logits.argmax(1) == validation_labels))
            curve.append(point)
        return head, curve


def _export_arrays(head: Head) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy() for name, tensor in head.state_dict().items()}


def _concatenate_scores(parts: Sequence[StreamScores]) -> StreamScores:
    return StreamScores(
        [name for part in parts for name in part.names],
        np.concatenate([part.logits for part in parts]),
        np.concatenate([part.similarity for part in parts]),
    )


def train_clip_head(job: HeadJob) -> HeadTrainingResult:
    """Train a head without each held-out fold to score that fold, then the final head.

    The scores are those of the held-out videos, then the final head's of the test videos. The
    curve is that of the first head.
    """
    manifest = ClipManifest.read(job.manifest_path)
    trainer = _HeadTrainer(job, manifest)
    if job.split_index == ALL_VIDEOS:
        head, curve = trainer.fit_head(trainer.select_usable_videos(manifest.samples))
        return HeadTrainingResult(_export_arrays(head), trainer.score_videos(head, []), curve)
    split = manifest.splits[job.split_index]
    training_videos = trainer.select_usable_videos(manifest.get_subset(split, TRAIN))
    # A fine-tuned backbone has trained on every fold but the first.
    fold_count = 1 if job.stream.finetune else job.stream.head.folds
    scores = []
    held_out_count = 0
    first_curve: TrainingCurve = []
    final_head = None
    for fold in list_held_out_folds(manifest, split, job.settings.seed)[:fold_count]:
        held_out_videos = trainer.select_usable_videos(fold)
        held_out_names = {video.name for video in held_out_videos}
        videos = [video for video in training_videos if video.name not in held_out_names]
        if not held_out_videos or len(videos) < 2 or held_out_count >= SUFFICIENT_HELD_OUT_COUNT:
            continue
        stride = math.ceil(len(held_out_videos) / MAX_VALIDATION_COUNT)
        validation_videos = [] if first_curve else held_out_videos[::stride]
        head, curve = trainer.fit_head(videos, validation_videos)
        first_curve = first_curve or curve
        # If the fold is a separate validation subset, this head has trained on all videos.
        final_head = head if len(videos) == len(training_videos) else None
        held_out_count += len(held_out_videos)
        scores.append(trainer.score_videos(head, held_out_videos))
    if final_head is None:
        final_head, curve = trainer.fit_head(training_videos)
        first_curve = first_curve or curve
    test_videos = trainer.select_usable_videos(manifest.get_subset(split, TEST))
    scores.append(trainer.score_videos(final_head, test_videos))
    return HeadTrainingResult(_export_arrays(final_head), _concatenate_scores(scores), first_curve)
