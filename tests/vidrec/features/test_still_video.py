import cv2
import numpy as np
import pytest

from data_manifest.schema import Viewport
from data_manifest.subjects.track import SubjectTrack
from tests.support import encode_video
from vidrec.compute import ComputeOptions
from vidrec.features.extractor import extract_features, open_chunks
from vidrec.features.sampling import FrameRequirements
from vidrec.features.subject_features import extract_subject_features
from vidrec.settings.cache_keys import build_frames_key
from vidrec.settings.schema import FeatureSettings, Flow, Frames, Settings
from vidrec.video import flow
from vidrec.video.chunks import Chunk
from vidrec.video.decode_options import DecodeOptions
from vidrec.video.frame_providers import MemoryFrameProvider
from vidrec.video.source import VideoSource

FPS = 30
FRAME_COUNT = 90
STEP_COUNT = 12
TOLERANCE = 8
CHUNK = Chunk(0, FRAME_COUNT / FPS, is_final=True)
FRAME_SETTINGS = Frames(fps=FPS, short_side=None, keep_frames="used", still_tolerance=TOLERANCE)
OPTIONS = DecodeOptions(FRAME_SETTINGS, Flow(pairs="used"), ComputeOptions("cpu"))


class CountingEncoder:
    size = 8
    merges_batches = False

    def __init__(self, batch_size=5):
        self.batch_size = batch_size
        self.snippet_count = 0

    def __call__(self, snippets):
        self.snippet_count += len(snippets)
        return snippets.reshape(len(snippets), -1)


def create_stream(input_name):
    return FeatureSettings(
        input=input_name,
        backbone={"name": "resnet18", "flow": "motion"},
        sampling={"every": 0.25, "length": 3 if input_name == "flow" else 1, "whole_frame": True},
    )


def create_still_frames(noise_deviation=1.5):
    rng = np.random.default_rng(0)
    scene = cv2.resize(rng.uniform(60, 140, (6, 8, 3)), (128, 96))
    noise = rng.normal(0, noise_deviation, (FRAME_COUNT, *scene.shape))
    return (scene + noise).round().astype(np.uint8)


def draw_small_actor(frames, first_index):
    """Draw 2×2 pixels, 40 levels brighter, that move by one pixel a frame from `first_index`."""
    for index, frame in enumerate(frames):
        left = 10 + max(0, index - first_index)
        frame[50:52, left : left + 2] += 40


def create_provider(frames, options=OPTIONS):
    return MemoryFrameProvider(options, zip(np.arange(len(frames)) / FPS, frames), CHUNK)  # noqa: B905


@pytest.mark.parametrize("input_name", ["rgb", "flow"])
def test_noisy_compressed_still_video_is_encoded_once(tmp_path, monkeypatch, input_name):
    path = tmp_path / "still.mp4"
    encode_video(path, create_still_frames(), "-c:v libx264 -crf 20 -g 15", fps=FPS)
    monkeypatch.setattr(flow, "tvl1", lambda *_, **__: pytest.fail("flow was solved"))
    stream = create_stream(input_name)
    requirements = FrameRequirements.from_streams([stream])
    [provider] = open_chunks(VideoSource(path), OPTIONS, [CHUNK], requirements)
    encoder = CountingEncoder()
    assert len(extract_features(provider, stream, encoder)) == STEP_COUNT
    assert encoder.snippet_count == 1


def test_small_actor_is_encoded_at_every_step_of_its_movement():
    frames = create_still_frames()
    draw_small_actor(frames, first_index=45)
    provider = create_provider(frames)
    encoder = CountingEncoder()
    extract_features(provider, create_stream("rgb"), encoder)
    assert encoder.snippet_count == 1 + STEP_COUNT // 2
    is_still = [pair.first is pair.second for pair in provider.read_pairs(range(FRAME_COUNT - 1))]
    assert all(is_still[:34])
    assert not any(is_still[45:])


def test_movement_below_the_tolerance_between_adjacent_frames_is_solved():
    frames = np.zeros((FRAME_COUNT, 32, 64, 3), np.uint8)
    for index, frame in enumerate(frames):
        frame[:] = (100 * (10 + 0.1 * index - np.arange(64)).clip(0, 1))[:, None]
    pairs = create_provider(frames).read_pairs(range(FRAME_COUNT - 1))
    assert not any(pair.first is pair.second for pair in pairs)


@pytest.mark.parametrize("batch_size", [1, 5])
def test_slow_drift_never_exceeds_the_tolerance(batch_size):
    levels = np.arange(FRAME_COUNT, dtype=np.uint8) // 2
    frames = np.tile(levels[:, None, None, None], (1, 16, 16, 3))
    encoder = CountingEncoder(batch_size)
    features = extract_features(create_provider(frames), create_stream("rgb"), encoder)
    assert features[:, 0, 0].tolist() == np.repeat([1, 13, 24, 35], 3).tolist()


@pytest.mark.parametrize(
    ("rgb_change", "expected_count"), [((0, 0, 12), 1), ((12, 12, 12), 2), ((20, -10, 0), 2)]
)
def test_colour_noise_is_still_but_a_change_of_luma_or_hue_is_not(rgb_change, expected_count):
    frames = np.full((FRAME_COUNT, 32, 32, 3), 100)
    frames[45:] += rgb_change
    encoder = CountingEncoder()
    extract_features(create_provider(frames.astype(np.uint8)), create_stream("rgb"), encoder)
    assert encoder.snippet_count == expected_count


def test_each_subject_is_compared_separately():
    frames = create_still_frames()
    draw_small_actor(frames, first_index=0)
    provider = create_provider(frames, OPTIONS.apply_viewport(Viewport((0, 0, 1, 1), 1)))
    tracks = [SubjectTrack.from_fixed_box([0, top, 1, top + 0.2]) for top in (0.05, 0.45)]
    encoder = CountingEncoder()
    still, moving = extract_subject_features(provider, create_stream("rgb"), encoder, tracks)
    assert encoder.snippet_count == 1 + STEP_COUNT
    assert len(np.unique(still, axis=0)) == 1
    assert len(np.unique(moving, axis=0)) == STEP_COUNT


def test_tolerance_is_in_keys_and_dumps_only_when_set():
    assert build_frames_key(FRAME_SETTINGS)["still_tolerance"] == TOLERANCE
    assert "still_tolerance" not in build_frames_key(Frames(still_tolerance=None))
    assert "still_tolerance" not in Frames(still_tolerance=None).model_dump()


def test_clips_refuse_a_tolerance():
    with pytest.raises(ValueError, match="need `task: recordings`"):
        Settings(still_tolerance=TOLERANCE, streams={"rgb": {"backbone": {"name": "resnet18"}}})
