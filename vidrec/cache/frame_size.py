"""The frame size to which a `region` in pixels refers."""

from data_manifest.errors import format_truncated_list
from data_manifest.io.json_files import read_json_cache
from vidrec.cache.stage_base import ScannedVideos
from vidrec.errors import DataError, VideoError
from vidrec.runtime.jobs import Job, Runner, WorkloadType
from vidrec.storage.files import write_json
from vidrec.video.region import FrameSize, format_size, is_in_pixels
from vidrec.workspace.workspace import Workspace


def _read_frame_sizes(workspace: Workspace, runner: Runner) -> dict[str, FrameSize]:
    """Return the size of each readable video, by path. Sizes are cached by content id."""
    from vidrec.video.reader import probe_video

    videos = ScannedVideos.read(workspace)
    units = [*videos.colour_units.values(), *videos.depth_units.values()]
    content_by_path = {unit.file: unit.content_id for unit in units}
    cache_path = workspace.state_directory / "frame_sizes.json"
    size_by_content = read_json_cache(cache_path)
    paths = [path for path, content in content_by_path.items() if content not in size_by_content]
    if paths:
        job = Job(
            "reading frame sizes",
            WorkloadType.FILES,
            probe_video,
            required_paths=[workspace.video_root],
        )
        for path, result in runner.map(job, paths):
            if not isinstance(result, VideoError):  # decode reports it
                size_by_content[content_by_path[path]] = [result.width, result.height]
        write_json(cache_path, size_by_content, indent=None)
    return {
        path: tuple(size_by_content[content])
        for path, content in content_by_path.items()
        if content in size_by_content
    }


def find_region_frame_size(workspace: Workspace, runner: Runner) -> FrameSize | None:
    """Return the size of all videos if `region` is in pixels. Raise `DataError` if they differ."""
    if not is_in_pixels(workspace.settings.region):
        return None
    path_by_size = {size: path for path, size in _read_frame_sizes(workspace, runner).items()}
    if len(path_by_size) > 1:
        examples = format_truncated_list(
            f"{path} is {format_size(size)}" for size, path in path_by_size.items()
        )
        raise DataError(
            f"region is in pixels, but the videos differ in size: {examples}; "
            "give region as fractions from 0 to 1",
            code="region-size-mismatch",
        )
    return next(iter(path_by_size), None)
