"""An image of recordings with their subjects' boxes, to check which subject has which name."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.patches import Rectangle

from data_manifest.subjects.loader import VideoTracks
from vidrec import figures
from vidrec.errors import VideoError
from vidrec.video.chunks import sample_uniform_indices
from vidrec.video.reader import read_frames

MAX_RECORDING_COUNT = 6
CANDIDATE_TIME_COUNT = 9
FRAME_SHORT_SIDE = 540
WIDTH_INCHES = 9


def _draw_recording(axes: Any, video_path: Path, video: VideoTracks, duration: float) -> None:
    """Draw the earliest of a few frames in which the most subjects have a box."""
    times = (np.arange(CANDIDATE_TIME_COUNT) + 0.5) * duration / CANDIDATE_TIME_COUNT
    missing_counts = sum(track.find_missing_boxes(times) for track in video.tracks.values())
    time = times[np.argmin(missing_counts), None]
    width, height = video.frame_size
    with suppress(VideoError):  # the decode stage reports the cause
        for _, frame in read_frames(
            video_path, 1, FRAME_SHORT_SIDE, start=time[0], end=time[0] + 1
        ):
            axes.imshow(frame, extent=(0, width, height, 0))
    for index, (name, track) in enumerate(video.tracks.items()):
        if track.find_missing_boxes(time)[0]:
            continue
        left, top, right, bottom = track.interpolate_boxes(time)[0] * np.tile(video.frame_size, 2)
        colour = f"C{index}"
        size = (right - left, bottom - top)
        axes.add_patch(Rectangle((left, top), *size, fill=False, color=colour, linewidth=2))
        background = {"color": colour, "pad": 1}
        axes.text(left, top, name, color="white", va="top", bbox=background, clip_on=True)
    title = video_path.name.encode(errors="replace").decode()  # it may hold lone surrogates
    axes.set(title=f"{title} at {time[0]:.1f} s", xlim=(0, width), ylim=(height, 0))


def write_box_preview(
    path: Path,
    video_root: Path,
    tracks_by_path: Mapping[str, VideoTracks],
    durations: Mapping[str, float],
) -> None:
    """Write a PNG with one frame of each of a few recordings, on axes in pixels."""
    names = [name for name, video in tracks_by_path.items() if video.tracks]
    indices = sample_uniform_indices(len(names), min(len(names), MAX_RECORDING_COUNT))
    names = [names[index] for index in indices]
    frame_sizes = [tracks_by_path[name].frame_size for name in names]
    heights = [0.6 + WIDTH_INCHES * min(1, height / width) for width, height in frame_sizes]
    with figures.save_figure(path, WIDTH_INCHES, sum(heights)) as placeholder_axes:
        figure = placeholder_axes.figure
        figure.clear()
        all_axes = figure.subplots(len(names), squeeze=False, height_ratios=heights)[:, 0]
        for axes, name in zip(all_axes, names, strict=True):
            _draw_recording(axes, video_root / name, tracks_by_path[name], durations[name])
