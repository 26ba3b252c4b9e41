"""The evaluate stage for clips: fuse and score each split's streams, and write the outputs."""

import logging
from collections.abc import Mapping
from typing import Any

from data_manifest.manifest import ClipManifest
from data_manifest.schema import TRAIN, VAL
from data_manifest.splits.partition import create_folds
from vidrec.cache.failures import read_failed_videos
from vidrec.model.writer import write_model
from vidrec.storage.artifacts import ALL_VIDEOS, FIRST_SPLIT, RECORDING_OUTPUTS
from vidrec.storage.files import delete_managed_paths
from vidrec.storage.ownership import is_managed
from vidrec.tasks.clips.label_errors import rank_label_errors
from vidrec.tasks.clips.ood_fitting import OodDetector, fit_ood_detector
from vidrec.tasks.clips.report import ClipEvaluation, write_clip_report
from vidrec.tasks.clips.scoring import SplitResult, evaluate_split, pool_folds
from vidrec.tasks.clips.summary import average_accuracies, compute_metrics, list_predictions
from vidrec.tasks.evaluation import StreamCurves, write_label_errors, write_predictions
from vidrec.tasks.head_jobs import read_split_scores
from vidrec.training.fusion import FUSED
from vidrec.versions import get_provenance
from vidrec.workspace.workspace import Workspace

logger = logging.getLogger(__name__)


def evaluate_clips(workspace: Workspace, curves: StreamCurves) -> dict[str, Any]:
    """Write the model, the tables and the report, and return the metrics."""
    manifest = workspace.read_clip_manifest()
    settings = workspace.settings
    scan_record = workspace.read_scan_record()
    results = [
        evaluate_split(manifest, split, read_split_scores(workspace, index), settings)
        for index, split in enumerate(manifest.splits)
    ]
    overall_results = results
    if scan_record.get("cross_validated"):
        overall_results = [pool_folds(results, settings)]
    saved_result = results[FIRST_SPLIT]
    if workspace.get_saved_split() == ALL_VIDEOS:
        saved_result = overall_results[0]
    detector = fit_ood_detector(workspace, manifest, saved_result)
    label_errors = rank_label_errors(workspace, manifest, results)
    warnings = _check_calibration(manifest, saved_result, settings.seed)
    if detector is None:
        warnings.append(
            "too few held-out videos are classified correctly to detect videos of unknown classes "
            "[no-ood-detector]"
        )
    for warning in warnings:
        logger.warning("evaluate: %s", warning)

    failures = read_failed_videos(workspace)
    split_method = scan_record["how_split"]
    metrics = compute_metrics(manifest, results, overall_results, split_method, len(failures))
    metrics["uncertain_share"] = detector.rejection_rate if detector else 0.0
    metrics |= get_provenance(_save_model(workspace, manifest, saved_result, detector, metrics))
    write_predictions(workspace, list_predictions(results, manifest.classes))
    write_label_errors(workspace, label_errors)
    evaluation = ClipEvaluation(
        classes=manifest.classes,
        results=results,
        overall_results=overall_results,
        label_errors=label_errors,
        metrics=metrics,
        curves=curves,
        failures=failures,
        warnings=scan_record["notes"] + warnings,
    )
    write_clip_report(workspace, evaluation)
    stale_paths = (workspace.artifacts_directory / name for name in RECORDING_OUTPUTS)
    delete_managed_paths(*filter(is_managed, stale_paths))
    return metrics


def _check_calibration(manifest: ClipManifest, result: SplitResult, seed: int) -> list[str]:
    """Return a warning unless the fusion was fitted on groups that the heads did not train on."""
    if not result.held_out_videos:
        return [
            "scores are not calibrated, as no training video can be held out; label more videos "
            "[uncalibrated]"
        ]
    if result.split not in manifest.splits or manifest.get_subset(result.split, VAL):
        return []
    if create_folds(manifest.get_subset(result.split, TRAIN), seed):
        return []
    return [
        "the training videos have too few groups, so scores are calibrated on the same people, "
        "and will be overconfident for others; add a person or source "
        "[calibration-within-groups]"
    ]


def _save_model(
    workspace: Workspace,
    manifest: ClipManifest,
    result: SplitResult,
    detector: OodDetector | None,
    metrics: Mapping[str, Any],
) -> str:
    """Write the model whose fusion and test score are those of `result`, and return its id."""
    task_fields = {
        "classes": manifest.classes,
        "split": result.split,
        "test": average_accuracies([result])[FUSED] | {"videos": len(result.videos)},
        "likeness_floor": result.similarity_threshold,
    }
    ood_arrays = None
    if detector:
        task_fields["familiar_floors"] = detector.thresholds
        ood_arrays = {name: model._asdict() for name, model in detector.regressions.items()}
    return write_model(workspace, metrics, result.weights, task_fields, ood_arrays)
