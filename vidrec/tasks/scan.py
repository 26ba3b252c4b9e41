"""The scan of a workspace: its videos, their content ids, labels, groups and splits."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from data_manifest.errors import ScanWarning, warn_about
from data_manifest.io.content_hash import compute_content_ids
from data_manifest.io.json_files import read_json_cache
from data_manifest.manifest import Manifest
from data_manifest.recordings import Coverage
from data_manifest.scan import BoxOptions, ScanOptions, ScanResult
from data_manifest.schema import Sample
from data_manifest.splits.automatic import DEFAULT_TEST_FRACTION, MAX_CROSS_VALIDATED_SAMPLES
from data_manifest.splits.strategies import SplitOptions
from vidrec.cache import namespaces
from vidrec.cache.failures import check_failure_limit
from vidrec.errors import VideoError
from vidrec.runtime.jobs import Runner
from vidrec.settings.schema import Settings
from vidrec.storage import ownership
from vidrec.storage.artifacts import BOX_PREVIEW
from vidrec.storage.files import delete_managed_paths, guarded_write, write_json
from vidrec.tasks.registry import get_task
from vidrec.versions import FORMAT_VERSION
from vidrec.workspace.labels import discover_workspace_videos, get_label_options
from vidrec.workspace.workspace import Workspace

if TYPE_CHECKING:
    from data_manifest.splits.group_inference import InferredGroups

logger = logging.getLogger(__name__)

SCAN_SETTINGS = {
    "group_pattern",
    "columns",
    "test_share",
    "test_column",
    "test_values",
    "seed",
    "find_groups",
    "task",
    "unlabelled",
    "step",
    "annotations",
    "scaling",
    "still_tolerance",
    "region",
    "flip",
}
RAW_STREAM_SUFFIXES = (".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg")


def scan_workspace(workspace: Workspace, runner: Runner) -> None:
    """Write manifest.csv and scan.json, and log a summary and the warnings."""
    settings = workspace.settings
    result = build_manifest(workspace, runner, is_dry_run=False)
    manifest = result.manifest
    warnings = result.warnings + _check_frame_rates(workspace, manifest)
    with guarded_write(workspace.artifacts_directory / "manifest.csv") as temporary_path:
        manifest.write(temporary_path)
    if result.content_history:
        write_json(_get_history_path(workspace), result.content_history, indent=None)

    flow_id = None
    if namespaces.uses_flow(workspace):
        flow_id = namespaces.get_flow_plan(workspace).namespace.id
    metadata = {
        "format_version": FORMAT_VERSION,
        "settings": settings.model_dump(include=SCAN_SETTINGS),
        "how_split": result.split_method,
        "cross_validated": _is_cross_validated(result),
        "trains_on_all": _trains_on_all_samples(result, settings),
        "notes": [str(warning) for warning in warnings],
        "warning_codes": [warning.code for warning in warnings],
        "coverage": result.coverage._asdict() if result.coverage else None,
        "set_aside": result.failures,
        # DVC tracks neither the content of weight files nor the use of flow. These ids cover both.
        "weight_files": _compute_weight_ids(workspace),
        "flow": flow_id,
    }
    if result.tracks_by_path:
        from vidrec.model.saved_subjects import SavedSubjects

        saved_subjects = SavedSubjects.from_tracks(result.tracks_by_path.values())
        metadata["subjects"] = saved_subjects.model_dump(mode="json")
    task = get_task(settings.task)
    if coder_agreement := task.measure_coder_agreement(result, settings):
        metadata["coder_agreement"] = coder_agreement
    write_json(workspace.artifacts_directory / "scan.json", metadata)
    contents = task.describe_manifest(manifest)
    logger.info("scan: %s, %s", contents, _describe_splits(result))
    if result.coverage:
        logger.info("scan: %s", _describe_coverage(result.coverage))
    _update_box_preview(workspace, result)
    for warning in warnings:
        logger.warning("scan: %s [%s]", warning, warning.code)


def _update_box_preview(workspace: Workspace, result: ScanResult) -> None:
    path = workspace.artifacts_directory / BOX_PREVIEW.name
    if result.tracks_by_path:
        from vidrec.report.box_preview import write_box_preview

        durations = {sample.path: sample.recording_seconds for sample in result.manifest.samples}
        write_box_preview(path, workspace.video_root, result.tracks_by_path, durations)
        logger.info("scan: check the subjects' names and boxes in artifacts/%s", path.name)
    elif path.exists() and ownership.is_managed(path):
        delete_managed_paths(path)


def _get_box_options(workspace: Workspace) -> BoxOptions | None:
    if not workspace.settings.boxes:
        return None
    from vidrec.video.reader import read_frame_size

    return BoxOptions(workspace.resolve_paths(workspace.settings.boxes), read_frame_size)


def _compute_weight_ids(workspace: Workspace) -> list[str]:
    """Return the sorted content ids of the readable weight files that the streams name."""
    files = {stream.backbone.weights for stream in workspace.settings.streams.values()}
    paths = [str(workspace.resolve_path(file)) for file in files if file]
    results = compute_content_ids(paths, workspace.state_directory / "weights.json")
    return sorted(result for result in results.values() if isinstance(result, str))


def _get_history_path(workspace: Workspace) -> Path:
    return workspace.state_directory / "labelled_content.json"


def _is_cross_validated(result: ScanResult) -> bool:
    return result.is_split_automatic and len(result.manifest.splits) > 1


def _trains_on_all_samples(result: ScanResult, settings: Settings) -> bool:
    """Return whether the saved model trains on every sample, or on those of the first split."""
    samples = result.manifest.samples
    is_large = not settings.test_share and len(samples) > MAX_CROSS_VALIDATED_SAMPLES
    is_split_for_scoring = _is_cross_validated(result) or (result.is_split_automatic and is_large)
    if is_split_for_scoring and not settings.is_tuned:
        return True
    return get_task(settings.task).requires_training_on_all_samples(result.manifest)


def _describe_splits(result: ScanResult) -> str:
    count = len(result.manifest.splits)
    if _is_cross_validated(result):
        return f"cross-validated in {count} folds {result.split_method}"
    return f"{count} splits {result.split_method}" if count > 1 else f"split {result.split_method}"


def _describe_coverage(coverage: Coverage) -> str:
    coded_minutes, background_minutes, excluded_minutes = (seconds / 60 for seconds in coverage)
    return (
        f"{coded_minutes:,.1f} minutes coded with a behaviour, "
        f"{background_minutes:,.1f} minutes background, "
        f"{excluded_minutes:,.1f} minutes excluded"
    )


def _check_frame_rates(workspace: Workspace, manifest: Manifest) -> list[ScanWarning]:
    """Return a warning that lists the raw streams without timestamps, if there are any."""
    paths = []
    for path in sorted({sample.path for sample in manifest.samples}):
        if path.lower().endswith(RAW_STREAM_SUFFIXES):
            from vidrec.video.reader import probe_video

            with suppress(VideoError):  # the decode stage reports the cause
                if not probe_video(workspace.video_root / path).has_frame_rate:
                    paths.append(path)
    description = f"videos without a frame rate, read at {workspace.settings.fps or 25:g} fps"
    return warn_about(paths, description, code="missing-frame-rate")


def build_manifest(workspace: Workspace, runner: Runner, *, is_dry_run: bool) -> ScanResult:
    """Scan the videos and labels. A dry run writes no splits.csv, and logs at debug level."""
    log_level = logging.DEBUG if is_dry_run else logging.INFO
    settings = workspace.settings

    def infer_groups(samples: Sequence[Sample]) -> "InferredGroups":
        from vidrec.workspace import grouping

        return grouping.infer_groups(workspace, runner, samples)

    def check_failures(failures: Mapping[str, str], video_count: int) -> None:
        for name, reason in failures.items():
            logger.log(log_level, "scan: skipped %s: %s", name, reason)
        check_failure_limit("scan", failures, video_count, settings.max_failed)

    def log_file_count(count: int) -> None:
        logger.log(log_level, "scan: %s new or changed files to read", f"{count:,}")

    column_patterns = dict(settings.columns)
    if settings.group_pattern:
        column_patterns["group"] = settings.group_pattern
    options = ScanOptions(
        SplitOptions(
            workspace.root / "splits.csv",
            settings.test_share or (DEFAULT_TEST_FRACTION if settings.is_tuned else None),
            settings.seed,
            settings.test_column,
            settings.test_values,
            infer_groups if settings.find_groups else None,
            not is_dry_run,
        ),
        workspace.resolve_paths(settings.labels),
        get_label_options(workspace.settings.annotations),
        column_patterns,
        check_failures,
        unlabelled_is_background=settings.unlabelled == "background",
        content_history=read_json_cache(_get_history_path(workspace)),
        boxes=_get_box_options(workspace),
        pools_subjects=settings.pool_subjects,
    )
    videos, warnings = discover_workspace_videos(workspace, log_file_count)
    result = get_task(settings.task).build_manifest(videos, options)
    if result.tracks_by_path:
        from vidrec.workspace.tracks import write_tracks

        # A dry run writes them too, so that any stage works after the cache was deleted.
        all_videos = result.tracks_by_path.values()
        tracks = [track for video in all_videos for track in video.tracks.values()]
        write_tracks(workspace.state_directory, tracks, deletes_others=not is_dry_run)
    warnings += warn_about(
        settings.list_unused_keys(), "settings that only clips use", code="unused-settings"
    )
    return replace(result, warnings=warnings + result.warnings)
