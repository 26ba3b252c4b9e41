"""A workspace's inputs to data_manifest: its videos, a video probe, and label options."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from data_manifest.errors import ScanWarning
from data_manifest.io.content_hash import compute_content_ids, get_stat_signature
from data_manifest.io.json_files import read_json_cache
from data_manifest.io.paths import get_name_below
from data_manifest.labels.formats.base import LabelOptions
from data_manifest.labels.label_filter import LabelFilter
from data_manifest.labels.prediction_marker import OutputStatus
from data_manifest.videos.collection import VideoCollection, discover_videos
from vidrec.errors import VideoError
from vidrec.settings.schema import Annotations
from vidrec.storage.cache_namespace import compute_digest
from vidrec.storage.files import write_json
from vidrec.storage.ownership import Ownership, get_ownership
from vidrec.storage.video_paths import is_rendered_output
from vidrec.workspace.workspace import Workspace

OUTPUT_STATUS_BY_OWNERSHIP = {
    Ownership.MANAGED: OutputStatus.UNMODIFIED,
    Ownership.MODIFIED: OutputStatus.MODIFIED,
}


@dataclass(frozen=True)
class CachingVideoProbe:
    """Caches durations and content ids in the workspace, as each requires reading the file."""

    workspace: Workspace
    report_changed_count: Callable[[int], None] | None = None

    def read_frame_times(self, path: Path) -> list[float]:
        from vidrec.video.reader import read_frame_times

        return list(read_frame_times(path, self.workspace.settings.fps).tolist())

    def read_duration(self, path: Path) -> float:
        try:
            key = compute_digest([get_stat_signature(str(path)), self.workspace.settings.fps])
        except OSError as error:
            raise VideoError(path, f"cannot be read: {error.strerror}") from error
        name = get_name_below(path, self.workspace.video_root.absolute())
        cache_file = self.workspace.state_directory / f"length.{compute_digest(name)}.json"
        cache = read_json_cache(cache_file)
        if key not in cache:
            cache = {key: self.read_frame_times(path)[-1]}
            write_json(cache_file, cache)
        return float(cache[key])

    def compute_content_ids(self, paths: Sequence[str]) -> Mapping[str, str | OSError]:
        if not paths:
            return {}
        cache_file = self.workspace.state_directory / "videos.json"
        return compute_content_ids(paths, cache_file, self.report_changed_count)


def discover_workspace_videos(
    workspace: Workspace, report_changed_count: Callable[[int], None] | None = None
) -> tuple[VideoCollection, list[ScanWarning]]:
    root = workspace.video_root
    return discover_videos(
        root,
        CachingVideoProbe(workspace, report_changed_count),
        [
            "" if path == root else get_name_below(path, root)
            for path in workspace.video_directories
        ],
        excluded=[workspace.cache_directory, workspace.artifacts_directory],
        # In a class directory a preview would be a sample. A label file may name one on purpose.
        is_generated=None if workspace.settings.labels else is_rendered_output,
    )


def _get_output_status(path: Path) -> OutputStatus:
    return OUTPUT_STATUS_BY_OWNERSHIP.get(get_ownership(path), OutputStatus.UNRECORDED)


def get_label_options(annotations: Annotations) -> LabelOptions:
    """Convert the section `annotations` of params.yaml for the label readers."""
    return LabelOptions(
        LabelFilter(
            observations=annotations.observations,
            coders=annotations.coders,
            subjects=annotations.subjects,
            tiers=annotations.tiers,
            behaviours=annotations.behaviours,
            rename=annotations.rename,
        ),
        annotations.encoding,
        annotations.frame_rate,
        annotations.accept_changed or (),
        functools.cache(_get_output_status),  # it hashes the file, and is called per observation
    )
