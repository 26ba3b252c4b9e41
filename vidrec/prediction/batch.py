"""Prediction for many videos, with all output files. This is what `vidrec predict` calls.

Output paths are checked before PyTorch is imported. A video that fails does not stop the batch.
With `runner.shard`, a call predicts every Nth video, and its table gets the shard in its name.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from data_manifest.io.atomic import FileInUseError
from vidrec.analysis.tables import AGREEMENT_FILE_NAMES
from vidrec.errors import DataError, VideoError
from vidrec.prediction.output_directory import NameCollisionError
from vidrec.prediction.outputs import TimelineOutputs
from vidrec.prediction.protected_paths import ProtectedPaths
from vidrec.prediction.reference_labels import ReferenceLabels
from vidrec.prediction.results import BatchResult, RecordingResult, record_error, record_file_in_use
from vidrec.prediction.saved_model import SavedModel
from vidrec.runtime.jobs import Runner, select_shard
from vidrec.storage.cache_namespace import format_shard_suffix
from vidrec.storage.ownership import check_managed_paths
from vidrec.storage.video_paths import index_by_output_name
from vidrec.tasks.timeline import TimelineOptions, TimelineRequest

logger = logging.getLogger(__name__)

type NamedPaths = Sequence[tuple[str, Path]]  # as `expand_video_paths` returns them


def _log_model(model: SavedModel) -> None:
    logger.info("model: %s, %s", model.metadata.compute_id(), model.metadata.describe_validation())


def _add_shard_suffix(path: Path | None, shard: tuple[int, int] | None) -> Path | None:
    return path.with_stem(path.stem + format_shard_suffix(shard)) if path else None


def classify_clips(
    runner: Runner,
    model: SavedModel,
    named_paths: NamedPaths,
    *,
    depth_path: Path | None = None,
    table_path: Path | None = None,
) -> BatchResult:
    """Predict one label for each video. `depth_path` is the depth video of a single video."""
    table_path = _add_shard_suffix(table_path, runner.shard)
    if table_path:
        ProtectedPaths.from_directory(Path.cwd()).check_table_path(table_path)
    from vidrec.prediction.clip_table import build_clip_records, write_clip_table
    from vidrec.prediction.jobs import map_clips

    _log_model(model)
    shard_paths = select_shard([str(path) for _, path in named_paths], runner.shard)
    paths = [path for _, path in named_paths if str(path) in shard_paths]
    errors: list[DataError] = []
    predictions = {}
    for index, result in map_clips(runner, model, paths, depth_path):
        if isinstance(result, VideoError):
            record_error(errors, result)
        else:
            predictions[index] = result
    indices = sorted(predictions)
    model_id = model.metadata.compute_id()
    records = build_clip_records(
        [paths[index] for index in indices], [predictions[index] for index in indices], model_id
    )
    if table_path:
        with record_file_in_use(errors):
            write_clip_table(table_path, records, model_id)
    return BatchResult(records, errors)


def predict_timelines(
    runner: Runner,
    model: SavedModel,
    named_paths: NamedPaths,
    output_directory: Path,
    options: TimelineOptions,
    *,
    depth_path: Path | None = None,
    table_path: Path | None = None,
    tool_formats: Sequence[str] = (),
    box_paths: Sequence[Path] = (),
    label_paths: Sequence[Path] = (),
) -> BatchResult:
    """Divide each recording into segments, and write its files to `output_directory`.

    `depth_path` is the depth video of a single recording. `table_path` receives all segments.
    `tool_formats` are keys of `WRITABLE_FORMATS`. `box_paths` replace the model's saved boxes.
    The predictions are scored against `label_paths`, with the files of `vidrec agreement`.
    """
    path_by_name = index_by_output_name(
        named_paths, "give the directory above both, or another --out for each"
    )
    shard_names = select_shard(path_by_name, runner.shard)
    path_by_name = {name: path for name, path in path_by_name.items() if name in shard_names}
    table_path = _add_shard_suffix(table_path, runner.shard)
    protected_paths = ProtectedPaths.from_directory(Path.cwd())
    outputs = TimelineOutputs(output_directory, model, options, tool_formats, protected_paths)
    outputs.check_batch_paths(list(path_by_name), table_path)
    subjects_by_path = {}
    if box_paths:
        from vidrec.prediction.subject_boxes import load_subject_boxes

        all_paths = [path for _, path in named_paths]
        subjects_by_path = load_subject_boxes(
            model.metadata, box_paths, path_by_name.values(), all_paths
        )
    if label_paths:
        check_managed_paths(*(output_directory / name for name in AGREEMENT_FILE_NAMES))
    labels = ReferenceLabels(model, list(path_by_name.values()), label_paths)
    errors: list[DataError] = []
    requests = {}
    for name, path in path_by_name.items():
        subjects = subjects_by_path.get(path)
        if isinstance(subjects, VideoError):
            record_error(errors, subjects)
            continue
        try:
            outputs.check_recording_paths(name, path)
        except DataError as error:
            record_error(errors, error)
        else:
            requests[name] = TimelineRequest(
                path, options, depth_path, outputs.get_scores_path(name), subjects
            )
    if not requests:
        return BatchResult([], errors)
    from vidrec.prediction.jobs import map_recordings

    _log_model(model)
    result_by_name: dict[str, RecordingResult] = {}
    try:
        for name, outcome in map_recordings(runner, model, requests, output_directory):
            if isinstance(outcome, VideoError):
                record_error(errors, outcome)
                continue
            try:
                result_by_name[name] = outputs.write_recording(
                    name, path_by_name[name], outcome, labels
                )
            except (VideoError, NameCollisionError, FileInUseError) as error:
                record_error(errors, error)
    finally:  # also after Ctrl-C, so that the shared files agree with each recording's files
        results = [result_by_name[name] for name in requests if name in result_by_name]
        distinct_results = outputs.update_shared_files(results, errors)
    if table_path:
        with record_file_in_use(errors):
            outputs.write_table(table_path, distinct_results)
    records = [
        record for result in results for record in result.build_records(model.metadata, options)
    ]
    agreement = None
    if label_paths and results:
        try:
            agreement = labels.score_results(distinct_results, output_directory)
        except DataError as error:
            record_error(errors, error)
    return BatchResult(records, errors, agreement)
