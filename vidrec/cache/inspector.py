"""The status of a workspace's cache entries, and the estimated size of the missing ones.

This opens no entry and imports no large library, so that `status` is quick.
"""

import shutil
import statistics
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from data_manifest.io.json_files import read_json_cache
from vidrec.cache import provenance
from vidrec.cache.dependencies import execute_stages
from vidrec.cache.namespaces import CACHED_STAGE_NAMES, EXTRACT_FEATURES
from vidrec.cache.stage_base import CachedStage, ScannedVideos, StageResult
from vidrec.errors import VideoError
from vidrec.storage.cache_namespace import CacheIndex
from vidrec.video.chunks import CHUNK_SECONDS
from vidrec.workspace.workspace import Workspace

# Before anything is decoded, a few small files are decoded to estimate the frame count.
SIZE_SAMPLE_COUNT = 200
DECODE_SAMPLE_COUNT = 3
MAX_SAMPLE_BYTES = 50 << 20
DEFAULT_FPS = 30


class StageStatus(NamedTuple):
    title: str
    done_count: int
    failed_count: int
    pending_count: int
    size_bytes: int
    pending_bytes: float  # an estimate


class WorkspaceStatus(NamedTuple):
    stages: list[StageStatus]
    has_current_heads: dict[str, bool]  # keyed by stream
    failures: list[tuple[str, str]]  # each video's name and reason
    free_bytes: int  # on the cache's file system


def inspect_stage(
    stage: CachedStage, read_summary: Callable[[Path], Any] = lambda path: None
) -> StageResult:
    """Return which entries exist. `read_summary` is called on those that no index records."""
    entries = stage.list_entries()
    summaries: dict[str, Any] = {}
    size_bytes = 0
    if stage.namespace:
        index = CacheIndex(stage.namespace, stage.workspace.state_directory)
        summaries, unverified_names = index.classify_entries(entries)
        size_bytes = sum(map(index.get_entry_size, summaries))
        for name in unverified_names:
            path = stage.namespace.get_path(name)
            size_bytes += path.stat().st_size
            summaries[name] = read_summary(path)
    failures = dict(stage.upstream_failures)
    if stage.index_file:
        recorded_failures = stage.workspace.read_failures(stage.index_file.path)
        failures |= {
            owner: recorded_failures[owner]
            for owner, _ in entries.values()
            if owner in recorded_failures
        }
    return StageResult.from_entries(stage, entries, summaries, failures, size_bytes)


def _estimate_frame_count(decode_result: StageResult) -> float:
    """Return the mean over the decoded units, or else an extrapolation by file size."""
    if frame_counts := [count for count in decode_result.summaries.values() if count]:
        return float(statistics.mean(frame_counts))
    videos = decode_result.stage.videos
    settings = videos.workspace.settings
    if videos.has_chunks:
        return CHUNK_SECONDS * (settings.fps or DEFAULT_FPS)
    from vidrec.video.source import VideoSource

    unit_ids = sorted(videos.colour_units)[:SIZE_SAMPLE_COUNT]
    units = [videos.colour_units[unit_id] for unit_id in unit_ids]
    small_units = [unit for unit in units if unit.get_file_size() <= MAX_SAMPLE_BYTES]
    frame_count = 0
    byte_count = 0
    for unit in small_units[:DECODE_SAMPLE_COUNT] or units[:1]:
        with suppress(VideoError):
            source = VideoSource(unit.path, unit.start, unit.end)
            frame_count += len(source.read_frame_times(settings.frames))
            byte_count += unit.get_file_size()
    if not byte_count:
        return 0.0
    return frame_count / byte_count * statistics.mean(unit.get_file_size() for unit in units)


def _list_stage_statuses(results: Sequence[StageResult]) -> list[StageStatus]:
    """Return the status of each stage. `results[0]` must be the result of decoding."""
    frame_count = None
    statuses = []
    for result in results:
        owner_bytes = 0.0
        if result.summaries:
            owner_bytes = result.size_bytes / len(result.summaries)
        elif result.pending_count:
            if frame_count is None:
                frame_count = _estimate_frame_count(results[0])
            owner_bytes = result.stage.estimate_bytes(frame_count)
        status = StageStatus(
            result.stage.title,
            len(result.summaries),
            len(result.failures),
            result.pending_count,
            result.size_bytes,
            owner_bytes * result.pending_count * result.stage.copy_count,
        )
        statuses.append(status)
    return statuses


def _list_failures(videos: ScannedVideos, results: Sequence[StageResult]) -> list[tuple[str, str]]:
    scan_record = read_json_cache(videos.workspace.artifacts_directory / "scan.json")
    failures = list(scan_record.get("set_aside", {}).items())
    reason_by_id: dict[str, str] = {}
    for result in results:
        reason_by_id |= result.failures
    if reason_by_id:
        for sample in videos.samples:
            for video_id in (sample.get_id(), sample.get_id(depth=True)):
                if video_id in reason_by_id:
                    failures.append((sample.name, reason_by_id[video_id]))
    return failures


def get_workspace_status(workspace: Workspace) -> WorkspaceStatus | None:
    """Return the state of each stage as of the last scan, or None before the first scan."""
    if not (workspace.artifacts_directory / "manifest.csv").exists():
        return None
    videos = ScannedVideos.read(workspace)
    streams = workspace.settings.streams
    results = execute_stages(
        videos, EXTRACT_FEATURES, streams, workspace.read_last_weights, inspect_stage
    )
    results.sort(key=lambda result: CACHED_STAGE_NAMES.index(result.stage.name))
    directory = workspace.cache_directory if workspace.cache_directory.exists() else workspace.root
    return WorkspaceStatus(
        _list_stage_statuses(results),
        {name: provenance.has_current_heads(workspace, name) for name in streams},
        _list_failures(videos, results),
        shutil.disk_usage(directory).free,
    )
