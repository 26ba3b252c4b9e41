"""Training of one stream's model for one split of recordings, with held-out scores."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
from torch import Tensor

from data_manifest.manifest import RecordingManifest
from vidrec.bouts.label_groups import LabelGroups
from vidrec.bouts.segments import find_true_runs
from vidrec.errors import DataError
from vidrec.settings.streams import LINEAR, PATCH_ATTENTION
from vidrec.storage.artifacts import ALL_VIDEOS, FIRST_SPLIT
from vidrec.tasks.head_jobs import HeadJob, HeadTrainingResult, StreamScores
from vidrec.tasks.recordings.heads.novelty import NoveltyDetector
from vidrec.tasks.recordings.heads.patch_attention import fit_query, pool_patches
from vidrec.tasks.recordings.heads.step_features import StepFeatures
from vidrec.tasks.recordings.heads.stream_model import StreamModel, StreamOutput
from vidrec.tasks.recordings.heads.temporal import StepHead
from vidrec.tasks.recordings.learning_curve import SubsetScores
from vidrec.tasks.recordings.training.folds import (
    NOT_TRAINED,
    TrainingRecording,
    TrainingSpan,
    list_training_spans,
    load_recordings,
    select_first_spans,
)
from vidrec.tasks.recordings.training.linear_head import fit_linear_head
from vidrec.tasks.recordings.training.temporal_head import fit_temporal_heads

QUERY_WINDOW_SAMPLES = 40
MAX_QUERY_SAMPLES = 1500
MAX_REFERENCE_COUNT = 1024
LEARNING_CURVE_FRACTIONS = (0.25, 0.5, 1.0)  # relative to the labelled training time

# The head's purpose, then the fold that it holds out or the fraction that it trains on.
type HeadKey = tuple[Literal["fold", "learning_curve", "final"], float]


def _read_windows(
    spans: Sequence[TrainingSpan], window_size: int, max_sample_count: int
) -> Iterator[np.ndarray]:
    """Yield evenly spaced windows of consecutive samples, about `max_sample_count` in total."""
    sample_ranges = [span.get_sample_range() for span in spans]
    stride = math.ceil(sum(map(len, sample_ranges)) / max_sample_count)
    skipped_count = 0  # windows to skip at the start of the next span
    for span, samples in zip(spans, sample_ranges, strict=True):
        starts = samples[::window_size]
        for start in starts[skipped_count::stride]:
            stop = min(start + window_size, samples.stop)
            yield span.recording.features.read_samples(start, stop)
        skipped_count = (skipped_count - len(starts)) % stride


def _fit_novelty_detector(
    job: HeadJob, spans: Sequence[TrainingSpan], query: Tensor | None
) -> NoveltyDetector | None:
    """Return None if the stream has no `head.novelty`."""
    threshold = job.stream.head.novelty
    if threshold is None:
        return None
    labelled_spans = []
    for span in spans:
        for start, stop in (find_true_runs(span.is_labelled) + span.start).tolist():
            labelled_spans.append(TrainingSpan(span.recording, start, stop))
    samples = np.concatenate(list(_read_windows(spans, 1, MAX_REFERENCE_COUNT)))
    labelled_samples = np.concatenate(list(_read_windows(labelled_spans, 1, MAX_REFERENCE_COUNT)))
    return NoveltyDetector.fit(samples, labelled_samples, query, threshold)


def _fit_patch_query(job: HeadJob, spans: Sequence[TrainingSpan]) -> Tensor | None:
    """Return the query that pools the stream's maps; None if the head does not use attention.

    The query uses no labels, so all folds of a split share it.
    """
    if job.stream.head.name not in (LINEAR, PATCH_ATTENTION) or not job.stream.backbone.grid:
        return None
    return fit_query(_read_windows(spans, QUERY_WINDOW_SAMPLES, MAX_QUERY_SAMPLES))


def _fit_heads(
    job: HeadJob,
    spans: Sequence[TrainingSpan],
    spans_by_head: Mapping[HeadKey, Sequence[TrainingSpan]],
    label_groups: LabelGroups,
    query: Tensor | None,
) -> tuple[dict[HeadKey, StepHead], list[float]]:
    """Return a head for each of `spans_by_head`, which lie within `spans`, and training losses."""
    settings = job.stream.head
    pooled_recordings = {recording.features: recording for recording, _, _ in spans}
    if query is not None:
        for features, recording in pooled_recordings.items():
            chunks = [pool_patches(chunk, query) for chunk in features.chunks]
            pooled_features = StepFeatures(chunks, features.grid)
            pooled_recordings[features] = recording._replace(features=pooled_features)

    def pool_spans(subset: Sequence[TrainingSpan]) -> list[TrainingSpan]:
        return [
            TrainingSpan(pooled_recordings[recording.features], start, stop)
            for recording, start, stop in subset
        ]

    head_spans = [pool_spans(subset) for subset in spans_by_head.values()]
    heads: Sequence[StepHead]
    if settings.name == LINEAR:
        results = [fit_linear_head(subset, label_groups, settings) for subset in head_spans]
        heads = [head for head, _ in results]
        _, losses = results[0]
    else:
        device = job.compute.resolve_torch_device()
        heads, losses = fit_temporal_heads(
            pool_spans(spans), head_spans, label_groups, settings, job.seed, device
        )
    return dict(zip(spans_by_head, heads, strict=True)), losses


def _score_recording(
    model: StreamModel, recording: TrainingRecording, label_groups: LabelGroups, crop_count: int
) -> StreamOutput:
    features = recording.features
    return model.score(
        map(model.encode_chunk, features.chunks), features.grid, label_groups, crop_count
    )


def _score_test_recordings(
    job: HeadJob,
    model: StreamModel,
    recordings: Iterable[TrainingRecording],
    label_groups: LabelGroups,
) -> np.ndarray:
    """Return float16 [steps of all recordings, states]; 0 for a recording without test time."""
    all_scores = []
    for recording in recordings:
        scores = np.zeros((len(recording.folds), len(label_groups.states)), np.float16)
        if (recording.folds == NOT_TRAINED).any():
            output = _score_recording(model, recording, label_groups, job.stream.sampling.crops)
            scores[:] = output.log_probabilities
        all_scores.append(scores)
    return np.concatenate(all_scores)


def _score_held_out_steps(
    recording: TrainingRecording,
    fold_models: Mapping[int, StreamModel],
    final_model: StreamModel,
    label_groups: LabelGroups,
    crop_count: int,
) -> StreamOutput:
    """Score each step with the model that held its fold out, or else with `final_model`."""
    step_count = len(recording.folds)
    scores = np.zeros((step_count, len(label_groups.states)), np.float32)
    output = StreamOutput(scores, np.zeros(step_count, np.float32))
    folds = np.where(np.isin(recording.folds, list(fold_models)), recording.folds, NOT_TRAINED)
    for fold in np.unique(folds).tolist():
        model = fold_models.get(fold, final_model)
        model_output = _score_recording(model, recording, label_groups, crop_count)
        is_selected = folds == fold
        output.log_probabilities[is_selected] = model_output.log_probabilities[is_selected]
        output.novelty[is_selected] = model_output.novelty[is_selected]
    return output


def _list_fold_spans(
    recordings: Collection[TrainingRecording], split: str | None
) -> dict[int, list[TrainingSpan]]:
    """Return the spans that remain for training if a fold is held out, for each fold with any."""
    fold_count = max((recording.folds.max() + 1 for recording in recordings), default=0)
    spans_by_fold = {}
    for fold in range(fold_count):
        if spans := list_training_spans(recordings, fold):
            spans_by_fold[fold] = spans
    if not spans_by_fold:
        raise DataError(
            f"split {split}: no fold has labelled time to train on",
            code="insufficient-training-time",
        )
    return spans_by_fold


def train_stream_model(job: HeadJob) -> HeadTrainingResult:
    """Train a model for each fold, and the final model. The scores cover each recording in turn."""
    manifest = RecordingManifest.read(job.manifest_path)
    split = None if job.split_index == ALL_VIDEOS else manifest.splits[job.split_index]
    label_groups = LabelGroups.from_manifest(manifest, split)
    recordings = load_recordings(job, manifest, split, label_groups)
    spans_by_fold = _list_fold_spans(recordings.values(), split)
    all_spans = list_training_spans(recordings.values(), None)
    query = _fit_patch_query(job, all_spans)

    spans_by_head: dict[HeadKey, Sequence[TrainingSpan]] = {
        ("fold", fold): spans for fold, spans in spans_by_fold.items()
    }
    final_keys = list(spans_by_head)
    fractions = LEARNING_CURVE_FRACTIONS if job.split_index == FIRST_SPLIT else ()
    for fraction in fractions:
        spans_by_head["learning_curve", fraction] = select_first_spans(all_spans, fraction)
    if job.stream.head.name == LINEAR:  # a convex model gains nothing from an ensemble
        spans_by_head["final", 1] = all_spans
        final_keys = [("final", 1)]
    heads, losses = _fit_heads(job, all_spans, spans_by_head, label_groups, query)

    fold_models = {
        fold: StreamModel([heads["fold", fold]], query, _fit_novelty_detector(job, spans, query))
        for fold, spans in spans_by_fold.items()
    }
    final_heads = [heads[key] for key in final_keys]
    final_model = StreamModel(final_heads, query, _fit_novelty_detector(job, all_spans, query))
    crop_count = job.stream.sampling.crops
    outputs = [
        _score_held_out_steps(recording, fold_models, final_model, label_groups, crop_count)
        for recording in recordings.values()
    ]
    log_probabilities = np.concatenate([output.log_probabilities for output in outputs])
    similarities = 1 - np.concatenate([output.novelty for output in outputs])
    all_scores = StreamScores(list(recordings), log_probabilities, similarities)

    subset_seconds = []
    subset_logits = []
    for fraction in fractions:
        key: HeadKey = "learning_curve", fraction
        step_count = sum(span.count_labelled_steps() for span in spans_by_head[key])
        subset_seconds.append(job.settings.step_seconds * step_count)
        model = StreamModel([heads[key]], query)
        subset_logits.append(_score_test_recordings(job, model, recordings.values(), label_groups))
    extra_datasets = {}
    if fractions:
        subset_scores = SubsetScores(np.array(subset_seconds), np.stack(subset_logits))
        extra_datasets = subset_scores.get_datasets()
    curve = [{"epoch": index + 1, "loss": loss} for index, loss in enumerate(losses)]
    return HeadTrainingResult(final_model.export_arrays(), all_scores, curve, extra_datasets)
