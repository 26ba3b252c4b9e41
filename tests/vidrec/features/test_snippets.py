import random

import numpy as np
import pytest

from tests.support import SPEED, create_scene, encode_video
from vidrec.compute import ComputeOptions
from vidrec.features.flow_images import render_linear_flow
from vidrec.features.sampling import Sampler
from vidrec.features.snippets import (
    CropView,
    list_scoring_views,
    read_snippets,
    sample_random_view,
)
from vidrec.settings.schema import FeatureSettings, Flow, Frames
from vidrec.video import frame_providers
from vidrec.video.decode_options import DecodeOptions
from vidrec.video.source import VideoSource

DECODE_OPTIONS = DecodeOptions(Frames(short_side=120), Flow(), ComputeOptions("cpu"))


def create_stream(input="flow", **sampling):
    return FeatureSettings(
        input=input, backbone={"name": "resnet18", "flow": "stack"}, sampling=sampling
    )


def test_snippets_stay_inside_video_and_segments():
    rng = random.Random(0)
    assert Sampler(4, 1).sample_uniform(100) == [(12,), (37,), (62,), (87,)]
    assert Sampler("all", 3).sample_uniform(4) == [(0, 1, 2), (1, 2, 3)]
    assert Sampler(1, 4).sample_uniform(2) == [(0, 0, 1, 1)]
    assert Sampler(2, 2, spread=True).sample_uniform(20) == [(2, 7), (12, 17)]
    for _ in range(500):
        frame_count = rng.randint(1, 90)
        sampler = Sampler(rng.randint(1, 9), rng.randint(1, 20), rng.random() < 0.5)
        for snippets in (
            sampler.sample_uniform(frame_count),
            sampler.sample_random(frame_count, rng),
        ):
            assert np.shape(snippets) == sampler[:2]
            assert snippets == sorted(snippets)
            assert np.min(snippets) >= 0
            assert np.max(snippets) < frame_count
        assert [i // 10 for (i,) in Sampler(3, 1).sample_random(30, rng)] == [0, 1, 2]


@pytest.mark.parametrize("fps", [10, 25, 60])
def test_flow_is_independent_of_frame_rate_and_flip_negates_x(tmp_path, fps):
    source = VideoSource(encode_video(tmp_path / "a.mp4", fps=fps))
    provider = frame_providers.open_frame_provider(source, DECODE_OPTIONS)
    [snippet] = read_snippets(provider, create_stream(), [(2, 3, 4, 5, 6)])
    for flip, sign in ((False, 1), (True, -1)):
        stack = CropView(0.5, 0.5, flip=flip).apply(snippet, create_stream(), 32)
        pixels = (np.median(stack, (0, 1)) - 128) * 20 / 127
        np.testing.assert_allclose(pixels, [sign * SPEED * 120 / 25, 0] * 5, atol=0.17)


def test_file_provider_matches_memory_provider(tmp_path, monkeypatch):
    source = VideoSource(encode_video(tmp_path / "a.mp4"))
    memory_provider = frame_providers.open_frame_provider(source, DECODE_OPTIONS)
    monkeypatch.setattr(frame_providers, "IN_MEMORY_BYTES", 1)
    file_provider = frame_providers.open_frame_provider(source, DECODE_OPTIONS)
    assert isinstance(file_provider, frame_providers.FileFrameProvider)
    assert np.array_equal(file_provider.seconds, memory_provider.seconds)
    snippets = [(0, 1), (3, 9), (3, 9), (4, 17)]
    for stream in (create_stream(), create_stream("rgb")):
        expected = list(read_snippets(memory_provider, stream, snippets))
        actual = list(read_snippets(file_provider, stream, snippets))
        assert np.array_equal(actual, expected)


def test_single_frame_has_zero_flow():
    provider = frame_providers.MemoryFrameProvider(DECODE_OPTIONS, [(0.0, create_scene()[0])])
    snippets = Sampler.from_stream(create_stream(snippets=1)).sample_uniform(0)
    [snippet] = read_snippets(provider, create_stream(), snippets)
    assert np.shape(snippet) == (5, 120, 160, 2)
    assert (np.array(snippet) == 128).all()


def test_flow_image_subtracts_camera_motion():
    flow = np.full((16, 16, 2), 10, np.int8)
    flow[:4, :4] += np.int8([19, -25])  # 3 and -4 pixels
    image = render_linear_flow([flow] * 5)
    assert image[8, 8].tolist() == [128, 128, 0]
    np.testing.assert_allclose(image[0, 0] / 255, [3 / 20 + 0.5, -4 / 20 + 0.5, 5 / 10], atol=0.01)


def test_ten_crops_are_centre_and_corners_with_flips():
    stream = create_stream(crops=10)
    views = list_scoring_views(stream)
    corners = set()
    for view in views:
        rows, columns = view.get_crop_slices((256, 340), stream)
        corners.add((rows.start, columns.start, view.flip))
    offsets = [(16, 58), (0, 0), (0, 116), (32, 0), (32, 116)]
    assert corners == {(*offset, flip) for offset in offsets for flip in (False, True)}


def test_scale_jitter_keeps_sides_at_most_one_scale_apart():
    rng = random.Random(0)
    views = [sample_random_view(create_stream(), rng) for _ in range(200)]
    sizes = {(view.width, view.height) for view in views}
    scales = (1, 0.875, 0.75)
    assert sizes == {
        (width, height) for width in scales for height in scales if abs(width - height) < 0.2
    }


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv", "a.ts"])
@pytest.mark.parametrize("start", [None, 1.03])
def test_seek_returns_same_frames_as_full_decode(tmp_path, name, start):
    path = encode_video(
        tmp_path / name, create_scene((32, 24), fps=30, seconds=16), "-c:v libx264 -g 40", 30
    )
    source = VideoSource(path, start)
    settings = Frames(short_side=24)
    times, all_frames = map(np.array, zip(*source.read_frames(settings), strict=True))
    requested_indices = [301, 302, 303, 310, len(all_frames) - 1]
    actual = list(source.seek_frames(settings, times, requested_indices))
    assert np.array_equal(actual, all_frames[requested_indices])
