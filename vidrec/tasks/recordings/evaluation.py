"""The evaluate stage for recordings: decode each split's test intervals, and write the outputs."""

from collections.abc import Mapping
from typing import Any

from data_manifest.schema import TEST, VAL
from vidrec.bouts.label_groups import LabelGroups, is_trained_on
from vidrec.cache.failures import read_failed_videos
from vidrec.errors import DataError
from vidrec.model.writer import write_model
from vidrec.storage.artifacts import ALL_VIDEOS, FIRST_SPLIT
from vidrec.tasks.evaluation import write_label_errors, write_predictions
from vidrec.tasks.head_jobs import StreamScores, read_split_scores
from vidrec.tasks.recordings.bout_classification import classify_true_bouts
from vidrec.tasks.recordings.decoder_fitting import fit_decoders
from vidrec.tasks.recordings.learning_curve import compute_learning_curve
from vidrec.tasks.recordings.report import write_recording_report
from vidrec.tasks.recordings.scoring import IntervalPrediction, Scorer
from vidrec.tasks.recordings.summary import RecordingEvaluation, SplitResult
from vidrec.training.fusion import FUSED
from vidrec.versions import get_provenance
from vidrec.workspace.workspace import Workspace


def evaluate_split(
    scorer: Scorer, split: str | None, scores: Mapping[str, StreamScores]
) -> SplitResult:
    """Fit the decoder on held-out time, and decode the test intervals. Split None has none."""
    label_groups = LabelGroups.from_manifest(scorer.manifest, split)
    held_out = []
    test_intervals = []
    for scored_interval in scorer.list_scored_intervals(label_groups, scores):
        subset = scored_interval.interval.subsets.get(split or "")
        if subset == VAL or is_trained_on(scored_interval.interval, split):
            held_out.append(scored_interval)
        elif subset == TEST:
            test_intervals.append(scored_interval)
    if not held_out:
        raise DataError(f"split {split}: all training recordings failed", code="no-usable-samples")
    if split is not None and not test_intervals:
        raise DataError(f"split {split}: all test recordings failed", code="no-usable-samples")
    decoders = fit_decoders(scorer.settings, label_groups, held_out)
    predictions = []
    for scored_interval in test_intervals:
        has_no_box = scored_interval.find_missing_boxes(scorer.settings.step_seconds)
        bouts = {}
        for name, decoder in decoders.items():
            is_ood = decoder.find_ood_steps(scored_interval.novelties, len(scored_interval.targets))
            fused_scores = decoder.fuse_scores(scored_interval.logits)
            bouts[name] = decoder.decode_bouts(
                fused_scores, *scored_interval.interval.bounds, is_uncertain=is_ood | has_no_box
            )
        predictions.append(IntervalPrediction(split or "", scored_interval, decoders[FUSED], bouts))
    return SplitResult(decoders[FUSED], predictions)


def evaluate_recordings(workspace: Workspace) -> dict[str, Any]:
    """Write the model, the tables and the report, and return the metrics."""
    manifest = workspace.read_recording_manifest()
    scorer = Scorer(manifest, workspace.settings)
    results = {
        split: evaluate_split(scorer, split, read_split_scores(workspace, index))
        for index, split in enumerate(manifest.splits)
    }
    evaluation = RecordingEvaluation(scorer, results)
    failures = read_failed_videos(workspace)
    metrics = evaluation.compute_metrics(workspace.read_scan_record(), len(failures))
    first_decoder = results[manifest.splits[FIRST_SPLIT]].decoder
    metrics["learning_curve"] = compute_learning_curve(workspace, scorer, first_decoder)
    metrics |= get_provenance(_save_model(workspace, evaluation, metrics))

    evaluation.write_bouts(workspace.artifacts_directory)
    bout_predictions, label_errors = classify_true_bouts(evaluation.predictions)
    write_predictions(workspace, bout_predictions)
    write_label_errors(workspace, label_errors)
    write_recording_report(workspace, evaluation, metrics, label_errors, failures)
    return metrics


def _save_model(
    workspace: Workspace, evaluation: RecordingEvaluation, metrics: Mapping[str, Any]
) -> str:
    """Write the model of the first split or of all recordings, and return its id."""
    scorer = evaluation.scorer
    if workspace.get_saved_split() == ALL_VIDEOS:
        split = "all"
        decoder = evaluate_split(scorer, None, read_split_scores(workspace, ALL_VIDEOS)).decoder
        predictions = evaluation.predictions
    else:
        split = scorer.manifest.splits[FIRST_SPLIT]
        decoder, predictions = evaluation.results[split]
    recording_count = len({prediction.scored.interval.path for prediction in predictions})
    task_fields = {
        "classes": scorer.manifest.behaviours,
        "split": split,
        "test": scorer.compute_metrics(predictions) | {"videos": recording_count},
        "decoder": decoder,
        "validation": evaluation.validation,
        "subjects": workspace.read_scan_record().get("subjects"),
    }
    return write_model(workspace, metrics, decoder.weights, task_fields)
