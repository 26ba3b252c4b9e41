import numpy as np
import pytest

from data_manifest.schema import Viewport
from data_manifest.subjects.track import SubjectTrack
from vidrec.compute import ComputeOptions
from vidrec.features.subject_features import extract_subject_features, read_subject_snippets
from vidrec.settings.schema import FeatureSettings, Flow, Frames
from vidrec.video.chunks import Chunk
from vidrec.video.decode_options import DecodeOptions
from vidrec.video.flow import NO_MOTION
from vidrec.video.frame_providers import MemoryFrameProvider

FPS = 10
FRAME_SIDE = 100
SUBJECT_SIDE = 20


def create_stream(input_name):
    backbone = (
        {"name": "resnet18", "flow": "picture"} if input_name == "flow" else {"name": "resnet18"}
    )
    sampling = {"every": 0.5, "length": 1, "whole_frame": True}
    return FeatureSettings(input=input_name, backbone=backbone, sampling=sampling)


def create_provider(frames, zoom=1):
    options = DecodeOptions(
        Frames(short_side=None, keep_frames=False), Flow(), ComputeOptions("cpu")
    )
    options = options.apply_viewport(Viewport((0, 0, 1, 1), zoom))
    timed_frames = [(index / FPS, frame) for index, frame in enumerate(frames)]
    return MemoryFrameProvider(options, timed_frames, Chunk(0, len(frames) / FPS, is_final=True))


class MeanEncoder:
    size = 8
    merges_batches = False
    batch_size = 3  # does not divide the number of subjects

    def __call__(self, snippets):
        return snippets.mean((1, 2))


def test_features_are_ordered_by_subject_and_step():
    frames = np.zeros((20, FRAME_SIDE, FRAME_SIDE, 3), np.uint8)
    frames += np.arange(20, dtype=np.uint8)[:, None, None, None]
    frames[:, :, 50:] += 100
    tracks = [SubjectTrack.from_fixed_box([x, 0.1, x + 0.2, 0.3]) for x in (0.6, 0.1)]
    features = extract_subject_features(
        create_provider(frames), create_stream("rgb"), MeanEncoder(), tracks
    )
    assert features[:, :, 0, 0].tolist() == [[102, 107, 112, 117], [2, 7, 12, 17]]


@pytest.mark.parametrize("camera_speed", [0, 10])
def test_box_that_follows_its_subject_keeps_the_motion_relative_to_the_scene(camera_speed):
    provider = create_provider(np.zeros((20, FRAME_SIDE, FRAME_SIDE, 3), np.uint8), zoom=4)
    for index in range(19):
        flow = np.zeros((FRAME_SIDE, FRAME_SIDE, 2), np.int8)
        flow[..., 0] = camera_speed
        flow[40 : 40 + SUBJECT_SIDE, 10 + 3 * index :][:, :SUBJECT_SIDE, 0] += 20
        provider.flows[index] = flow
    boxes = np.array([[0.1, 0.4, 0.3, 0.6], [0.7, 0.4, 0.9, 0.6]])
    track = SubjectTrack(np.array([0.0, 2.0]), boxes)
    images = [image for [image] in read_subject_snippets(provider, create_stream("flow"), [track])]
    assert len(images) == 4
    for image in images:
        assert np.median(image[..., 0]) == pytest.approx(NO_MOTION + 40, abs=2)
        assert image[0, 0, 0] == NO_MOTION


def test_viewport_resolves_the_smallest_crop_without_enlarging_large_frames():
    options = DecodeOptions(Frames(short_side=128), Flow(), ComputeOptions("cpu"))
    options = options.apply_viewport(Viewport((0, 0, 1, 1), 4))
    assert options.frames.short_side == 512
    assert options.get_viewport_solver_side(512) == 320
    assert options.get_viewport_solver_side(200) == 200
    assert options.get_viewport_solver_side(64) == 128
