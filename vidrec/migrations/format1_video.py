"""Detecting the videos that format 1 decoded or solved incorrectly.

It counted time ranges from the first frame, left 10- and 12-bit video dark, and lost the motion of
slow cameras, fast pans and duplicate frames.
"""

from collections.abc import Iterable
from pathlib import Path

from vidrec.storage import hdf5
from vidrec.video import flow
from vidrec.video.flow_files import read_flow_row
from vidrec.video.frame_providers import FrameProvider
from vidrec.video.reader import probe_video
from vidrec.video.source import VideoSource

FORMAT1_DEFAULT_FPS = 25  # assumed for a file without a frame rate


def has_incorrect_frames(source: VideoSource, fps: float | None) -> bool:
    """Return whether format 1 decoded `source` differently from the current format."""
    properties = probe_video(source.path)
    is_time_range = source.start is not None or source.end is not None
    lacks_frame_rate = not properties.has_frame_rate and source.path.is_file()
    return (
        properties.gain != 1
        or (is_time_range and properties.delay > 0)
        or (lacks_frame_rate and fps not in (None, FORMAT1_DEFAULT_FPS))
    )


def _list_saturated_pairs(path: Path) -> list[int]:
    with hdf5.open_file(path) as file:
        dataset = file["flow"]
        pair_indices = file["pairs"][:].tolist() if "pairs" in file else range(len(dataset))
        return [
            index
            for row, index in enumerate(pair_indices)
            if flow.is_saturated(read_flow_row(dataset, row))
        ]


def has_incorrect_flow(provider: FrameProvider, flow_paths: Iterable[Path]) -> bool:
    """Return whether format 1 lost motion. `flow_paths` show which pairs it may have clipped."""
    fps = provider.options.frames.fps
    for pair in provider.read_pairs(range(len(provider.seconds) - 1)):
        if pair.has_duplicate_frames or flow.is_from_slow_camera(pair, fps):
            return True
    saturated_pairs: set[int] = set()
    for path in flow_paths:
        saturated_pairs.update(_list_saturated_pairs(path))
    return any(pair_flow.scale > 1 for pair_flow in provider.solve_flow(sorted(saturated_pairs)))
