import numpy as np
import pytest

from tests.support import create_scene, encode_video
from vidrec.compute import ComputeOptions
from vidrec.settings.schema import Flow, Frames
from vidrec.tasks.clips.sliding_window import (
    ScoredWindow,
    SynchronizedReader,
    merge_windows,
    read_windows,
)
from vidrec.tasks.timeline import sum_seconds_by_label
from vidrec.video.decode_options import DecodeOptions
from vidrec.video.frame_providers import MemoryFrameProvider
from vidrec.video.source import VideoSource

DECODE_OPTIONS = DecodeOptions(Frames(short_side=48), Flow(), ComputeOptions("cpu"))


@pytest.mark.slow
@pytest.mark.parametrize("fps", [25, 0.5])
def test_windows_cover_recording_and_hold_only_their_frames_and_flow(tmp_path, fps):
    frames = create_scene((64, 48), fps=25, seconds=6)[: round(6 * fps)]
    path = encode_video(tmp_path / "a.mp4", frames, fps=fps)
    previous_end = 0
    for start, end, provider in read_windows(VideoSource(path), DECODE_OPTIONS, 1.0):
        assert start <= previous_end < end
        frame_count = len(provider.seconds)
        assert frame_count <= 33
        pair_indices = range(frame_count - 1)
        shared_flow = list(provider.read_flow(pair_indices))
        assert len(provider.flows) == len(pair_indices)
        recomputed_flow = list(super(MemoryFrameProvider, provider).read_flow(pair_indices))
        assert np.array_equal(shared_flow, recomputed_flow)
        previous_end = end
    assert previous_end == pytest.approx(6)


def test_overlapping_windows_are_averaged():
    probabilities = np.array([(0.9, 0.1), (0.9, 0.1), (0.2, 0.8), (0.1, 0.9)])
    windows = [
        ScoredWindow(start, start + 2, row, is_in_distribution=True)
        for start, row in enumerate(probabilities)
    ]
    segments = merge_windows(windows, ["a", "b"], 0.6, "uncertain")
    expected = [(0, 2, "a"), (2, 3, "uncertain"), (3, 5, "b")]
    assert [(segment.start, segment.end, segment.label) for segment in segments] == expected
    assert segments[2].score == pytest.approx(0.875)
    assert sum_seconds_by_label(segments) == {"a": 2, "b": 2, "uncertain": 1}


@pytest.mark.slow
@pytest.mark.parametrize("depth_fps", [25, 10])
def test_depth_stays_synchronized_with_colour_after_scene_cut(tmp_path, depth_fps):
    colour_frames = create_scene((64, 48), seconds=5)
    colour_frames[33:] = 255 - colour_frames[33:]
    colour_path = encode_video(tmp_path / "colour.mp4", colour_frames)
    depth_frames = create_scene((64, 48), depth_fps, seconds=5)
    depth_path = encode_video(tmp_path / "depth.mp4", depth_frames, fps=depth_fps)
    depth_reader = SynchronizedReader(VideoSource(depth_path), DECODE_OPTIONS)
    windows = list(read_windows(VideoSource(colour_path), DECODE_OPTIONS, 1.0))
    assert 1.32 in [start for start, _, _ in windows]
    for start, end, _ in windows:
        seconds = depth_reader.read_range(start, end).seconds
        assert seconds[0] == pytest.approx(start, abs=1.01 / depth_fps)
        assert seconds[-1] == pytest.approx(end, abs=1.01 / depth_fps)
