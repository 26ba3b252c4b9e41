"""Deleting the cache entries that format 1 computed incorrectly. Each video is checked once."""

import functools
import itertools
import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from data_manifest.io.json_files import read_json_cache
from vidrec.cache.cached_frames import VideoCache
from vidrec.cache.entries import MAX_IN_PROCESS_CHECKS
from vidrec.cache.namespaces import EXTRACT_FLOW, WorkUnit, format_part_name
from vidrec.errors import VideoError
from vidrec.migrations.format1_files import is_format1_path
from vidrec.migrations.format1_video import has_incorrect_flow, has_incorrect_frames
from vidrec.runtime.jobs import Job, Runner, WorkloadType
from vidrec.settings import cache_keys
from vidrec.storage import hdf5
from vidrec.storage.cache_namespace import compute_digest, format_shard_suffix
from vidrec.storage.files import delete_managed_paths, write_json
from vidrec.video.source import VideoSource
from vidrec.workspace.workspace import Workspace

logger = logging.getLogger(__name__)


class _VideoEntries(NamedTuple):
    unit: WorkUnit
    frame_paths: list[Path]  # its frames, and features computed from them
    flow_paths: list[Path]  # its flow, and features computed from that


def _read_namespace_settings(directory: Path) -> dict[str, Any] | None:
    """Return the settings of the first readable entry, if there is one."""
    for path in directory.glob("??/*.h5"):
        with suppress(hdf5.CorruptFileError), hdf5.open_file(path) as file:
            return dict(hdf5.get_json(file, "settings"))
    return None


def _list_derived_directories(workspace: Workspace, source_key: dict[str, Any]) -> list[Path]:
    """Return the namespaces of flow and features whose input has the settings `source_key`."""
    directories = []
    for directory in workspace.cache_directory.glob("extract-*/*/"):
        settings = _read_namespace_settings(directory)
        if settings and source_key.items() <= settings.get("source", settings).items():
            directories.append(directory)
    return directories


def _list_entry_paths(directories: Iterable[Path], video_id: str) -> list[Path]:
    """Return a video's existing entries, with all parts of its flow."""
    paths = []
    for directory in directories:
        for part_index in itertools.count():
            path = directory / video_id[:2] / f"{format_part_name(video_id, part_index)}.h5"
            if not path.exists():
                break
            paths.append(path)
    return paths


def _has_format1_entry(entries: _VideoEntries) -> bool:
    return any(map(is_format1_path, entries.frame_paths + entries.flow_paths))


def _delete_incorrect_entries(cache: VideoCache, entries: _VideoEntries) -> bool:
    """Delete the video's incorrect entries of format 1, and return whether it had any."""
    unit = entries.unit
    frame_paths = list(filter(is_format1_path, entries.frame_paths))
    flow_paths = list(filter(is_format1_path, entries.flow_paths))
    if not frame_paths and not flow_paths:
        return False
    if has_incorrect_frames(VideoSource(unit.path, unit.start, unit.end), cache.options.frames.fps):
        delete_managed_paths(*frame_paths, *flow_paths)
        return True

    def check_flow() -> bool:
        stored_paths = [
            path for path in flow_paths if path.parents[2].name == EXTRACT_FLOW and path.exists()
        ]
        return has_incorrect_flow(cache.open(unit), stored_paths)

    if len(flow_paths) > 0 and hdf5.retry_on_corruption(check_flow):
        delete_managed_paths(*flow_paths)
        return True
    return False


def _find_candidates(
    workspace: Workspace, cache: VideoCache, units: Iterable[WorkUnit]
) -> list[_VideoEntries]:
    """Return the videos that may have entries of format 1 under the workspace's settings."""
    settings = workspace.settings
    frames_key = cache_keys.build_frames_key(settings.frames)
    flow_key = cache_keys.build_flow_key(settings, settings.frames)
    frame_directories = _list_derived_directories(workspace, frames_key)
    frame_directories.append(cache.frames_namespace.directory)
    flow_directories = _list_derived_directories(workspace, flow_key)
    candidates = []
    for unit in units:
        frame_paths = _list_entry_paths(frame_directories, unit.id)
        flow_paths = _list_entry_paths(flow_directories, unit.id)
        if frame_paths or flow_paths:
            candidates.append(_VideoEntries(unit, frame_paths, flow_paths))
    if len(candidates) > MAX_IN_PROCESS_CHECKS:
        return candidates  # the workers read their format versions in parallel
    return list(filter(_has_format1_entry, candidates))


def invalidate_format1_entries(
    workspace: Workspace, runner: Runner, cache: VideoCache, units: Sequence[WorkUnit]
) -> None:
    """Delete the incorrect format 1 entries of `units`. Videos without any are not opened."""
    flow_key = cache_keys.build_flow_key(workspace.settings, workspace.settings.frames)
    record_stem = f"checked.{compute_digest(flow_key)}"
    checked_ids: set[str] = set()
    for path in workspace.state_directory.glob(f"{record_stem}*.json"):
        checked_ids.update(read_json_cache(path))
    new_units = {unit.id: unit for unit in units if unit.id not in checked_ids}
    if not new_units:
        return

    if candidates := _find_candidates(workspace, cache, new_units.values()):
        job = Job(
            "checking the cache",
            WorkloadType.FILES,
            functools.partial(_delete_incorrect_entries, cache),
            required_paths=[workspace.state_directory, workspace.video_root],
        )
        incorrect_count = 0
        for entries, result in runner.map(job, candidates):
            if isinstance(result, VideoError):
                del new_units[entries.unit.id]  # the next run checks it again
            elif result:
                incorrect_count += 1
        if incorrect_count:
            logger.info(
                f"an earlier vidrec decoded {incorrect_count:,} videos incorrectly; "
                "their cache entries will be recomputed"
            )
    record_name = f"{record_stem}{format_shard_suffix(runner.shard)}.json"
    record_path = workspace.state_directory / record_name
    record = read_json_cache(record_path) | dict.fromkeys(sorted(new_units), True)
    write_json(record_path, record, indent=None)
