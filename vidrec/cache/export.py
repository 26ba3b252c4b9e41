"""Exporting tuned weights and features from the cache to artifacts/, where DVC tracks them."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from data_manifest.io.json_files import read_json_cache
from data_manifest.schema import TRAIN
from vidrec.backbones.weights import BackboneSpec
from vidrec.cache import provenance
from vidrec.cache.cached_frames import VideoCache
from vidrec.cache.finetune_stage import FinetuneStage
from vidrec.cache.frame_size import find_region_frame_size
from vidrec.cache.stage_base import StageResult
from vidrec.cache.video_stages import FeatureStage
from vidrec.compute import ComputeOptions
from vidrec.features import store
from vidrec.features.precision import FLOAT32, PRECISION_ATTRIBUTE, is_float32
from vidrec.runtime.jobs import Runner
from vidrec.settings import cache_keys
from vidrec.storage.artifacts import FIRST_SPLIT
from vidrec.storage.files import delete_managed_paths, write_json
from vidrec.versions import FORMAT_VERSION
from vidrec.workspace.workspace import Workspace

DURATION_SAMPLE_COUNT = 51  # clips


def _copy_tensors(source_path: Path, target_path: Path, settings: dict[str, Any]) -> None:
    from vidrec.storage.tensors import read_tensors, write_tensors  # imports PyTorch

    write_tensors(target_path, read_tensors(source_path), settings)


def export_tuned_weights(
    workspace: Workspace, stream_name: str, results: Sequence[StageResult]
) -> None:
    """Copy a stream's tuned weights, if it has any, unless the copies are current.

    `results` are those of `build_stage` for this stream.
    """
    files = workspace.get_stream_files(stream_name)
    finetune = workspace.settings.streams[stream_name].finetune
    settings = cache_keys.dump_stable(finetune) if finetune else {}
    networks: list[BackboneSpec | None] = []
    for result in results:
        if isinstance(result.stage, FinetuneStage):
            networks += result.stage.list_tuned_networks(result).values()
    source_by_target = {}
    content_ids = []
    for split_index, network in enumerate(networks):
        assert network
        assert network.tuned_path
        source_by_target[files.get_tuned_path(split_index)] = network.tuned_path
        content_ids.append(network.content_id)

    def build_record() -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "settings": settings,
            "splits": content_ids,
            "files": provenance.hash_split_files(files.weights_directory),
        }

    if read_json_cache(files.weights_record_path) == build_record():
        return
    delete_managed_paths(files.weights_record_path)  # written last, as it marks the export complete
    delete_managed_paths(
        *(set(files.weights_directory.glob("*.safetensors")) - source_by_target.keys())
    )
    for target_path, source_path in source_by_target.items():
        _copy_tensors(source_path, target_path, settings)
    write_json(files.weights_record_path, build_record())


def _compute_median_duration(result: StageResult, compute: ComputeOptions, *, depth: bool) -> float:
    """Return the seconds of a typical training clip, the timeline's window; 0 without clips."""
    videos = result.stage.videos
    split_name = videos.splits[FIRST_SPLIT]
    training_ids = [
        clip.get_id(depth=depth) for clip in videos.clips if clip.subsets.get(split_name) == TRAIN
    ]
    usable_ids = sorted(clip_id for clip_id in training_ids if clip_id in result.summaries)
    if not usable_ids:
        return 0.0
    cache = VideoCache.from_workspace(videos.workspace, compute)
    units = videos.get_units(depth=depth)
    durations = [
        cache.open(units[clip_id]).seconds[-1] for clip_id in usable_ids[:DURATION_SAMPLE_COUNT]
    ]
    return float(statistics.median(durations))


def export_features(
    workspace: Workspace, runner: Runner, stream_name: str, results: Sequence[StageResult]
) -> None:
    """Write a stream's feature shards for each network, then the record that marks them complete.

    `results` are those of `build_stage` for this stream.
    """
    files = workspace.get_stream_files(stream_name)
    feature_results = [result for result in results if isinstance(result.stage, FeatureStage)]
    delete_managed_paths(files.features_record_path)
    required_paths = {files.index_path}
    namespace_ids = []
    for split_index, result in enumerate(feature_results):
        namespace = result.stage.namespace
        assert namespace
        directory = files.get_features_directory(split_index)
        counts_by_path = store.assign_feature_shards(directory, result.entry_summaries)
        delete_managed_paths(*(set(directory.glob("*.h5")) - counts_by_path.keys()))
        for path, snippet_counts in counts_by_path.items():
            store.write_feature_shard(path, namespace, snippet_counts, runner.compute.precision)
        required_paths |= {directory, *counts_by_path}
        namespace_ids.append(namespace.id)
    delete_managed_paths(*(set(files.features_directory.iterdir()) - required_paths))

    weights = workspace.fetch_weights(stream_name)
    if weights.file and not weights.repository:
        _copy_tensors(weights.file, files.initial_weights_path, {})
    is_depth = workspace.settings.streams[stream_name].is_depth
    median_seconds = _compute_median_duration(feature_results[-1], runner.compute, depth=is_depth)
    record = provenance.build_features_record(
        workspace, stream_name, weights, namespace_ids, median_seconds
    )
    if frame_size := find_region_frame_size(workspace, runner):
        record["region_frame_size"] = frame_size
    if all(map(is_float32, files.features_directory.rglob("*.h5"))):
        record[PRECISION_ATTRIBUTE] = FLOAT32  # heads trained on other features become stale
    write_json(files.features_record_path, record)
