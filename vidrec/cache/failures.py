"""A stage's index of completed and failed videos, and the limit on failures."""

import logging
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from data_manifest.errors import format_truncated_list
from data_manifest.io.csv_files import read_csv
from data_manifest.manifest import sort_labels
from data_manifest.splits.partition import check_trainable_splits
from vidrec.cache.namespaces import list_cached_samples
from vidrec.cache.stage_base import CachedStage, IndexFile, StageResult
from vidrec.errors import DataError
from vidrec.storage.files import write_csv
from vidrec.video.chunks import ChunkSample
from vidrec.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

NO_DEPTH_REASON = "has no depth video"
MAX_LOGGED_FAILURES = 20


class IndexRow(NamedTuple):
    video: str
    id: str
    amount: int | str  # the number of frames, pairs or snippets; empty for a failure
    reason: str  # empty for a success


def list_index_rows(result: StageResult, *, depth: bool) -> list[IndexRow]:
    """Return a row for each video that is complete or has failed, in manifest order."""
    rows = []
    for sample in result.stage.videos.samples:
        if depth and not sample.video.depth_content_id:
            rows.append(IndexRow(sample.name, "", "", NO_DEPTH_REASON))
            continue
        video_id = sample.get_id(depth=depth)
        if video_id in result.failures:
            rows.append(IndexRow(sample.name, video_id, "", result.failures[video_id]))
        elif video_id in result.summaries:
            rows.append(IndexRow(sample.name, video_id, result.summaries[video_id], ""))
    return rows


def write_index(index_file: IndexFile, result: StageResult, rows: Sequence[IndexRow]) -> None:
    """Write `rows`, followed by the rows of the depth videos if `index_file` has those."""
    if index_file.appends_depth_rows:
        depth_rows = [row for row in list_index_rows(result, depth=True) if row.id]
        rows = [*rows, *depth_rows]
    write_csv(index_file.path, index_file.spec.fields, rows)


def log_new_failures(title: str, rows: Sequence[IndexRow], known_ids: Container[str]) -> None:
    failures = {row.video: row.reason for row in rows if row.reason and row.id not in known_ids}
    for name, reason in list(failures.items())[:MAX_LOGGED_FAILURES]:
        logger.warning("%s: skipping %s: %s", title, name, reason)
    if len(failures) > MAX_LOGGED_FAILURES:
        omitted_count = len(failures) - MAX_LOGGED_FAILURES
        logger.warning(f"{title}: skipping {omitted_count:,} more; see `vidrec status`")


def check_remaining_videos(stage: CachedStage, rows: Sequence[IndexRow]) -> None:
    """Raise `DataError` if too many videos failed, or a class has no clip left to train on."""
    failures = {row.video: row.reason for row in rows if row.reason}
    if not failures:
        return
    videos = stage.videos
    max_fraction = stage.workspace.settings.max_failed
    check_failure_limit(stage.title, failures, len(videos.samples), max_fraction, videos.unit_name)
    if videos.clips:
        remaining_clips = [clip for clip in videos.clips if clip.name not in failures]
        classes = sort_labels(clip.label for clip in videos.clips)
        check_trainable_splits(remaining_clips, videos.splits, classes)


def check_failure_limit(
    title: str,
    failures: Mapping[str, str],
    total_count: int,
    max_fraction: float,
    unit_name: str = "videos",
) -> None:
    """Raise `DataError` if `failures`, reasons by name, exceed `max_fraction` of `total_count`."""
    if len(failures) > max_fraction * total_count:
        examples = (f"{name} ({reason})" for name, reason in failures.items())
        raise DataError(
            f"{title}: {len(failures):,} of {total_count:,} {unit_name} failed, more than "
            f"max_failed ({max_fraction:.0%}): {format_truncated_list(examples, 3)}",
            code="too-many-failures",
        )


def read_failed_videos(workspace: Workspace) -> dict[str, str]:
    """Return the reason, by name, for each video that failed in the scan or in any stream.

    A failed chunk counts as a failure of its whole recording.
    """
    stream_failures = {}
    for stream_name in workspace.settings.streams:
        for row in read_csv(workspace.get_stream_files(stream_name).index_path):
            if row["reason"]:
                stream_failures[row["video"]] = row["reason"]
    failures = dict(workspace.read_scan_record()["set_aside"])
    if stream_failures:
        samples = list_cached_samples(workspace.read_manifest())
        recording_paths = {
            sample.name: sample.path for sample in samples if isinstance(sample, ChunkSample)
        }
        for name, reason in stream_failures.items():
            failures[recording_paths.get(name, name)] = reason
    return failures
