"""The recordings of one split, with each step assigned to a fold of the training time."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from data_manifest.manifest import RecordingManifest
from data_manifest.schema import AnnotatedInterval
from data_manifest.splits.partition import assign_stratified_parts, find_connected_groups
from vidrec.bouts.label_groups import UNKNOWN, LabelGroups, is_trained_on, is_unlabelled_ignored
from vidrec.bouts.segments import find_true_runs
from vidrec.features.store import FeatureStore
from vidrec.step_grid import count_steps, get_step_slice
from vidrec.tasks.head_jobs import HeadJob
from vidrec.tasks.recordings.heads.step_features import StepFeatures, StepGrid
from vidrec.video.chunks import list_chunk_ids

# The gap between training time and held-out time is the smaller of these two.
MAX_GAP_SECONDS = 10.0
MAX_GAP_FRACTION = 0.025  # relative to the recording's duration
MIN_GROUP_COUNT = 3  # with fewer groups, folds are ranges of time
# Sentinel values of a fold index.
NOT_CODED = -2
NOT_TRAINED = -1


class TrainingRecording(NamedTuple):
    features: StepFeatures
    targets: np.ndarray  # [steps, label groups]
    folds: np.ndarray  # [steps]
    gap_steps: int


class TrainingSpan(NamedTuple):
    """Consecutive steps that a head may train on."""

    recording: TrainingRecording
    start: int
    stop: int

    @property
    def targets(self) -> np.ndarray:
        return self.recording.targets[self.start : self.stop]

    @property
    def is_labelled(self) -> np.ndarray:
        return np.asarray((self.targets != UNKNOWN).any(1))

    def count_labelled_steps(self) -> int:
        return int(self.is_labelled.sum())

    def get_sample_range(self) -> range:
        """Return the indices of the stream's samples that lie in this span; at least one."""
        features = self.recording.features
        rate = features.grid.samples_per_step
        start = min(round(self.start * rate), features.sample_count - 1)
        return range(start, max(start + 1, min(round(self.stop * rate), features.sample_count)))


def list_training_spans(
    recordings: Iterable[TrainingRecording], held_out_fold: int | None
) -> list[TrainingSpan]:
    """Return the spans that have labels and lie outside `held_out_fold` and the test time."""
    training_spans = []
    for recording in recordings:
        is_held_out = (recording.folds == held_out_fold) | (recording.folds == NOT_TRAINED)
        is_excluded = maximum_filter1d(is_held_out, 2 * recording.gap_steps + 1)
        for start, stop in find_true_runs((recording.folds >= 0) & ~is_excluded).tolist():
            span = TrainingSpan(recording, start, stop)
            if span.is_labelled.any():
                training_spans.append(span)
    return training_spans


def select_first_spans(spans: Sequence[TrainingSpan], fraction: float) -> list[TrainingSpan]:
    """Return the leading spans that hold `fraction` of the labelled steps; the last is cut."""
    remaining_count = math.ceil(fraction * sum(span.count_labelled_steps() for span in spans))
    selected_spans = []
    for span in spans:
        labelled_steps = np.flatnonzero(span.is_labelled)
        if len(labelled_steps) >= remaining_count:
            stop = span.start + int(labelled_steps[remaining_count - 1]) + 1
            selected_spans.append(span._replace(stop=stop))
            break
        selected_spans.append(span)
        remaining_count -= len(labelled_steps)
    return selected_spans


def create_span_masks(
    spans: Sequence[TrainingSpan], subsets: Sequence[Sequence[TrainingSpan]]
) -> list[np.ndarray]:
    """Return for each span bool [subsets, steps]: which of its steps lie in each subset."""
    masks = {
        recording.features: np.zeros((len(subsets), len(recording.folds)), bool)
        for recording, _, _ in spans
    }
    for index, subset in enumerate(subsets):
        for recording, start, stop in subset:
            masks[recording.features][index, start:stop] = True
    return [masks[recording.features][:, start:stop] for recording, start, stop in spans]


def _assign_groups_to_folds(
    intervals: Sequence[AnnotatedInterval], manifest: RecordingManifest, fold_count: int, seed: int
) -> dict[str, int]:
    """Return the fold of each recording by key; empty if there are too few groups."""
    groups = find_connected_groups(intervals)
    if len(groups) < MIN_GROUP_COUNT:
        return {}
    key_groups = [sorted({interval.recording_key for interval in group}) for group in groups]
    bout_groups = [
        [bout for key in keys for bout in manifest.recordings[key].list_bout_samples()]
        for keys in key_groups
    ]
    fold_count = min(fold_count, len(groups))
    folds = assign_stratified_parts(bout_groups, [1] * fold_count, seed, {})
    if len(set(folds)) < fold_count:
        folds = [index % fold_count for index in range(len(groups))]
    return {key: fold for keys, fold in zip(key_groups, folds, strict=True) for key in keys}


def load_recordings(
    job: HeadJob, manifest: RecordingManifest, split: str | None, label_groups: LabelGroups
) -> dict[str, TrainingRecording]:
    """Return the recordings whose features are complete, by key and in order of content id."""
    step_seconds = job.settings.step_seconds
    sample_seconds = job.stream.sampling.every
    assert sample_seconds
    store = FeatureStore(job.files.get_features_directory(job.split_index), verify=True)
    chunks_by_key = {}
    training_intervals = []
    for key, recording in manifest.recordings.items():
        intervals = recording.annotated_intervals
        chunk_ids = list_chunk_ids(intervals[0], sample_seconds, depth=job.stream.is_depth)
        if all(chunk_id in store for chunk_id in chunk_ids):
            chunks_by_key[key] = store.get_lazy_sequence(chunk_ids)
            training_intervals += [item for item in intervals if is_trained_on(item, split)]
    fold_count = max(2, job.stream.head.folds)
    fold_by_key = _assign_groups_to_folds(
        training_intervals, manifest, fold_count, job.settings.seed
    )

    recordings = {}
    for key in sorted(chunks_by_key, key=lambda key: manifest.recordings[key].video.content_id):
        recording = manifest.recordings[key]
        step_count = count_steps(recording.duration, step_seconds)
        folds = np.full(step_count, NOT_CODED, np.int8)
        for interval in recording.annotated_intervals:
            fold = 0 if is_trained_on(interval, split) else NOT_TRAINED
            folds[get_step_slice(interval, step_seconds)] = fold
        targets = label_groups.encode_targets(
            recording, step_seconds, ignores_unlabelled=is_unlabelled_ignored(job.settings)
        )
        is_training = folds == 0
        labelled_counts = (targets[is_training] != UNKNOWN).any(1).cumsum()
        time_folds = labelled_counts * fold_count // (labelled_counts.max(initial=0) + 1)
        folds[is_training] = fold_by_key.get(key, time_folds)
        grid = StepGrid(step_count, step_seconds / sample_seconds)
        features = StepFeatures(chunks_by_key[key], grid)
        gap_seconds = min(MAX_GAP_SECONDS, MAX_GAP_FRACTION * recording.duration)
        gap_steps = round(gap_seconds / step_seconds)
        recordings[key] = TrainingRecording(features, targets, folds, gap_steps)
    return recordings
