"""The metrics and predictions of clips, over the test videos of all splits."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from data_manifest.manifest import ClipManifest
from vidrec.tasks.clips.metrics import compute_accuracies, compute_wilson_interval
from vidrec.tasks.clips.scoring import SplitResult
from vidrec.tasks.evaluation import MAX_COLUMN_VALUES, SamplePrediction
from vidrec.training.fusion import FUSED
from vidrec.versions import FORMAT_VERSION


class AccuracyEstimate(NamedTuple):
    """A top-1 accuracy with the bounds of its 95% confidence interval."""

    top1: float
    low: float
    high: float


def estimate_top1(results: Sequence[SplitResult], stream: str) -> AccuracyEstimate:
    """Return the mean accuracy over `results`, in which splits of any size have equal weight."""
    correct_flags_by_split = [result.compare_with_labels(stream) for result in results]
    is_correct = np.concatenate(correct_flags_by_split)
    groups = [group for result in results for group in result.list_groups()]
    low, high = compute_wilson_interval(is_correct, groups)
    mean = float(np.mean([correct_flags.mean() for correct_flags in correct_flags_by_split]))
    shift = mean - float(is_correct.mean())
    return AccuracyEstimate(mean, max(0.0, low + shift), min(1.0, high + shift))


def average_accuracies(results: Sequence[SplitResult]) -> dict[str, Any]:
    """Return the mean accuracies over `results`, under `fused` and by name under `streams`."""
    means: dict[str, dict[str, float]] = {}
    for name in results[0].logits:
        splits = [compute_accuracies(result.logits[name], result.labels) for result in results]
        means[name] = {}
        for key in splits[0]:
            means[name][key] = float(np.mean([accuracies[key] for accuracies in splits]))
    fused_means = means.pop(FUSED)
    return {FUSED: fused_means, "streams": means}


def compute_top1_by_value(
    results: Sequence[SplitResult], column: str
) -> dict[str, dict[str, float]]:
    """Return the fused accuracy and video count for each value of `column`, or of `label`."""
    correct_flags_by_value = defaultdict(list)
    groups_by_value = defaultdict(list)
    for result in results:
        rows = zip(result.videos, result.compare_with_labels(), result.list_groups(), strict=True)
        for video, is_correct, group in rows:
            value = video.label if column == "label" else video.get_value(column)
            correct_flags_by_value[value].append(is_correct)
            groups_by_value[value].append(group)
    table = {}
    for value in sorted(correct_flags_by_value):
        correct_flags = np.array(correct_flags_by_value[value])
        low, high = compute_wilson_interval(correct_flags, groups_by_value[value])
        top1 = float(correct_flags.mean())
        table[value] = {"top1": top1, "low": low, "high": high, "videos": len(correct_flags)}
    return table


def compute_metrics(
    manifest: ClipManifest,
    results: Sequence[SplitResult],
    overall_results: Sequence[SplitResult],
    split_method: str,
    failure_count: int,
) -> dict[str, Any]:
    """Return the contents of metrics.json. `overall_results` are `results`, or the pooled folds."""
    intervals = {}
    for name in results[0].logits:
        estimate = estimate_top1(overall_results, name)
        intervals[name] = {"low": estimate.low, "high": estimate.high}
    splits = {}
    for result in results:
        splits[result.split] = average_accuracies([result]) | {
            "weights": result.weights,
            "held_out_top1": result.held_out_top1,
            "counts": result.counts,
        }
    tables = {column: compute_top1_by_value(results, column) for column in manifest.columns}
    return average_accuracies(overall_results) | {
        "splits": splits,
        "counts": {
            "videos": len(manifest.samples),
            "classes": len(manifest.classes),
            "set_aside": failure_count,
        },
        "how_split": split_method,
        "cross_validated": len(overall_results) < len(results),
        "top1_interval": intervals,
        "by": {
            column: table for column, table in tables.items() if 1 < len(table) <= MAX_COLUMN_VALUES
        },
        "format_version": FORMAT_VERSION,
    }


def list_predictions(
    results: Sequence[SplitResult], classes: Sequence[str]
) -> list[SamplePrediction]:
    """Return the most probable classes of each test video in each split."""
    predictions = []
    for result in results:
        probabilities = [softmax(result.logits[name], -1) for name in (FUSED, *result.weights)]
        for video, *rows in zip(result.videos, *probabilities, strict=True):
            best_classes = [(classes[row.argmax()], float(row.max())) for row in rows]
            predictions.append(SamplePrediction(video, result.split, best_classes))
    return predictions
