"""The evaluation of a workspace, and the outputs that both tasks write."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from data_manifest.schema import ClipSample
from vidrec.cache import provenance
from vidrec.storage.artifacts import (
    CONFUSION,
    METRICS,
    PREDICTIONS,
    SUMMARY,
    SUSPECTS,
    TRAINING_CURVES,
)
from vidrec.storage.files import write_csv, write_json
from vidrec.tasks.head_jobs import TrainingCurve
from vidrec.tasks.registry import get_task
from vidrec.training.fusion import FUSED
from vidrec.workspace import run_history
from vidrec.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

MAX_COLUMN_VALUES = 50  # a column with more distinct values is an id or a measurement

type StreamCurves = Mapping[str, Sequence[TrainingCurve]]  # keyed by stream, one for each split


class SamplePrediction(NamedTuple):
    """The predicted label and its probability for one test clip or true bout."""

    sample: ClipSample
    split: str
    predictions: Sequence[tuple[str, float]]  # the fusion's, then each stream's

    @property
    def fused_label(self) -> str:
        return self.predictions[0][0]


class LabelErrorCandidate(NamedTuple):
    video: ClipSample
    suggested: str  # the most probable other label
    score: float  # p(suggested) / (p(suggested) + p(label))


def evaluate_workspace(workspace: Workspace) -> dict[str, Any]:
    """Write the model, the metrics, the tables and the report, and return the metrics."""
    curves = {
        name: provenance.read_heads_record(workspace, name)["curves"]
        for name in workspace.settings.streams
    }
    splits = workspace.read_manifest().splits
    logger.info("evaluate: %d to do", len(splits))
    metrics = get_task(workspace.settings.task).evaluate(workspace, curves)
    _write_training_curves(workspace.artifacts_directory, curves, splits)
    _write_metrics(workspace.artifacts_directory, metrics)
    run_history.record_run(workspace, metrics)
    return metrics


def write_predictions(workspace: Workspace, samples: Sequence[SamplePrediction]) -> None:
    """Write predictions.csv, and the pairs of labels from which DVC plots a confusion matrix."""
    header = list(PREDICTIONS.fields)
    for name in workspace.settings.streams:
        header += [f"{name}_predicted", f"{name}_score"]
    rows = []
    for sample, split, predictions in samples:
        row: list[str | float] = [sample.name, split, sample.label]
        for label, probability in predictions:
            row += [label, round(probability, 6)]
        rows.append(row)
    write_csv(workspace.artifacts_directory / PREDICTIONS.name, header, rows)
    label_pairs = ((item.sample.label, item.fused_label) for item in samples)
    write_csv(workspace.artifacts_directory / CONFUSION.name, CONFUSION.fields, label_pairs)


def write_label_errors(workspace: Workspace, candidates: Sequence[LabelErrorCandidate]) -> None:
    """Write suspects.csv."""
    rows = (
        [video.name, video.label, suggested_label, round(score, 6)]
        for video, suggested_label, score in candidates
    )
    write_csv(workspace.artifacts_directory / SUSPECTS.name, SUSPECTS.fields, rows)


def _write_training_curves(directory: Path, curves: StreamCurves, splits: Sequence[str]) -> None:
    rows = []
    for name, split_curves in curves.items():
        for split, curve in zip(splits, split_curves, strict=True):
            series = f"{name}, split {split}"
            for point in curve:
                rows.append([series, point["epoch"], point["loss"], point.get("held_out_top1")])
    write_csv(directory / TRAINING_CURVES.name, TRAINING_CURVES.fields, rows)


def _write_metrics(directory: Path, metrics: Mapping[str, Any]) -> None:
    """Write metrics.json, and summary.json with one metric, as DVC shows each as a column."""
    write_json(directory / METRICS.name, metrics)
    key = next(iter(metrics[FUSED]))
    streams = {name: {key: round(scores[key], 4)} for name, scores in metrics["streams"].items()}
    summary = {FUSED: {key: round(metrics[FUSED][key], 4)}, "streams": streams}
    write_json(directory / SUMMARY.name, summary)
