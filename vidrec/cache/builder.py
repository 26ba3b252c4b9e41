"""Computing the missing entries of a cached stage and of the stages that it depends on."""

from collections.abc import Mapping

from vidrec.cache import failures
from vidrec.cache.cached_frames import VideoCache
from vidrec.cache.dependencies import execute_stages, filter_streams
from vidrec.cache.entries import compute_missing_entries
from vidrec.cache.namespaces import DECODE, EXTRACT_FEATURES, EXTRACT_FLOW, FINETUNE
from vidrec.cache.stage_base import CachedStage, Entry, ScannedVideos, StageResult
from vidrec.errors import DataError
from vidrec.migrations.format1_cache import invalidate_format1_entries
from vidrec.runtime.jobs import Runner, select_shard
from vidrec.settings.schema import Stream
from vidrec.storage.cache_namespace import CacheIndex
from vidrec.storage.ownership import hide_from_git
from vidrec.workspace.workspace import Workspace


def build_stage(
    workspace: Workspace, runner: Runner, stage_name: str, stream_name: str | None = None
) -> list[StageResult]:
    """Compute the missing cache entries of a stage and its dependencies, for one stream or all.

    Return the results in dependency order; there are none if no stream uses the stage. With
    `runner.shard`, only that shard's entries are computed, and nothing is written to artifacts/.
    """
    videos = ScannedVideos.read(workspace)
    streams = filter_streams(workspace.select_streams(stream_name), stage_name)
    if not streams:
        return []
    shard_ids = _select_shard_ids(videos, runner.shard)
    all_units = videos.colour_units | videos.depth_units
    unsharded_names = _list_unsharded_stages(stage_name, streams)
    cache = VideoCache.from_workspace(workspace, runner.compute)
    checked_ids = all_units.keys() if unsharded_names else shard_ids
    invalidate_format1_entries(workspace, runner, cache, [all_units[id_] for id_ in checked_ids])

    def build_shard_entries(stage: CachedStage) -> StageResult:
        entries = stage.list_entries()
        is_target = stage.name == stage_name
        if stage.name in unsharded_names:
            owners = set(all_units)
        elif stage.is_per_video:
            owners = shard_ids
        elif is_target or not runner.shard:
            owners = select_shard(entries, runner.shard)
        else:
            _require_complete_stage(stage, entries)
            owners = set(entries)
        return _build_entries(stage, entries, owners, cache, runner, is_target=is_target)

    return execute_stages(videos, stage_name, streams, workspace.fetch_weights, build_shard_entries)


def _select_shard_ids(videos: ScannedVideos, shard: tuple[int, int] | None) -> set[str]:
    """Return the ids that this shard processes.

    They depend only on the manifest, so that a video is in the same shard in every stage.
    """
    depth_ids = [unit_id for unit_id in videos.depth_units if unit_id not in videos.colour_units]
    return select_shard(videos.colour_units, shard) | select_shard(depth_ids, shard)


def _list_unsharded_stages(stage_name: str, streams: Mapping[str, Stream]) -> list[str]:
    """Return the stages that every shard needs in full, because fine-tuning reads all videos."""
    tuned_streams = filter_streams(streams, FINETUNE)
    if stage_name not in (FINETUNE, EXTRACT_FEATURES) or not tuned_streams:
        return []
    return [DECODE, EXTRACT_FLOW] if filter_streams(tuned_streams, EXTRACT_FLOW) else [DECODE]


def _require_complete_stage(stage: CachedStage, entries: Mapping[str, Entry]) -> None:
    """Raise `DataError` if an entry is missing, as every shard would otherwise compute it."""
    assert stage.namespace
    index = CacheIndex(stage.namespace, stage.workspace.state_directory)
    summaries, unverified_names = index.classify_entries(entries)
    if len(summaries) + len(unverified_names) < len(entries):
        raise DataError(
            f"{stage.title} is unfinished: run `vidrec {stage.name}` before these shards",
            code="incomplete-stage",
        )


def _build_entries(
    stage: CachedStage,
    entries: Mapping[str, Entry],
    owners: set[str],
    cache: VideoCache,
    runner: Runner,
    *,
    is_target: bool,
) -> StageResult:
    """Compute the missing entries of `owners`. `is_target` is False for a dependency."""
    assert stage.namespace
    workspace = stage.workspace
    known_failures = dict(stage.upstream_failures)
    if stage.index_file and stage.can_hang and not is_target:
        known_failures |= workspace.read_failures(stage.index_file.path)
    items = {
        name: entry.item
        for name, entry in entries.items()
        if entry.owner in owners and entry.owner not in known_failures
    }
    hide_from_git(workspace.cache_directory / stage.name)
    summaries, reasons = compute_missing_entries(
        runner,
        stage.create_job(cache),
        stage.namespace,
        items,
        state_directory=workspace.state_directory,
        is_current=lambda name, _: stage.is_entry_current(name, runner.compute.precision),
        logs_when_complete=is_target,
    )
    new_failures = {entries[name].owner: reason for name, reason in reasons.items()}
    result = StageResult.from_entries(stage, entries, summaries, known_failures | new_failures)
    if stage.index_file is None:
        if new_failures:
            raise DataError(f"{stage.title}: {min(new_failures.values())}", code="stage-failed")
        return result

    rows = failures.list_index_rows(result, depth=stage.index_file.is_depth)
    failures.log_new_failures(stage.title, rows, known_failures)
    if not runner.shard:
        if is_target or not stage.index_file.path.exists():
            failures.write_index(stage.index_file, result, rows)
        failures.check_remaining_videos(stage, rows)
    return result
