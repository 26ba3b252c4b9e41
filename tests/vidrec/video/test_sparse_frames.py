import numpy as np
import pytest

from tests.support import RED, create_scene, create_texture, encode_video, run_ffmpeg
from vidrec import VideoError
from vidrec.compute import ComputeOptions
from vidrec.features.sampling import FrameRequirements, Sampler
from vidrec.settings.schema import Flow, Frames
from vidrec.video import source as source_module
from vidrec.video.decode_options import DecodeOptions
from vidrec.video.frame_providers import open_frame_provider
from vidrec.video.motion_roi import find_motion_box
from vidrec.video.source import VideoSource
from vidrec.video.sparse_frames import SparseFrameProvider, read_sparse_frames

REQUIREMENTS = FrameRequirements((Sampler(3, 1),), (Sampler(2, 5),))
DECODE_OPTIONS = DecodeOptions(
    Frames(scaling="quick", keep_frames=False), Flow(), ComputeOptions("cpu")
)


@pytest.fixture
def decode_requests(monkeypatch):
    requests = []
    decode_frames = source_module.decode_frames

    def record_request(request):
        requests.append(request)
        return decode_frames(request)

    monkeypatch.setattr(source_module, "decode_frames", record_request)
    return requests


@pytest.mark.parametrize(
    ("name", "options", "fps", "time_range"),
    [
        ("plain.mp4", "-c:v libx264 -bf 3", 25, ()),
        ("fast.mkv", "-c:v libx264", 60, ()),
        ("part.mp4", "-c:v libx264", 30, (1.01, 5)),
        ("repeats.mp4", "-vf fps=25 -c:v libx264 -crf 12", 8, ()),
        ("old.avi", "-c:v mpeg4 -bf 2 -q:v 2", 25, ()),
    ],
)
def test_single_pass_retains_few_frames_and_matches_full_decode(
    tmp_path, decode_requests, name, options, fps, time_range
):
    frames = create_scene((64, 48), fps, 6)
    path = encode_video(tmp_path / name, frames, f"{options} -pix_fmt yuv420p", fps)
    source = VideoSource(path, *time_range)
    sparse_frames = read_sparse_frames(source, DECODE_OPTIONS, REQUIREMENTS.list_required_indices)
    sparse = SparseFrameProvider(DECODE_OPTIONS, sparse_frames, None)
    assert len(decode_requests) == 1
    assert len(sparse_frames.frames) < 28
    complete = open_frame_provider(source, DECODE_OPTIONS)
    indices, pairs = REQUIREMENTS.list_required_indices(complete.seconds, None)
    assert np.array_equal(sparse.seconds, complete.seconds)
    assert np.array_equal([*sparse.read_frames(indices)], [*complete.read_frames(indices)])
    assert np.array_equal([*sparse.read_flow(pairs)], [*complete.read_flow(pairs)])


@pytest.mark.parametrize("estimated_count", [0, 1, 40, 300])
def test_wrong_frame_count_estimate_gives_same_frames(tmp_path, monkeypatch, estimated_count):
    source = VideoSource(encode_video(tmp_path / "a.mp4", create_scene((64, 48), seconds=4)))
    expected = read_sparse_frames(source, DECODE_OPTIONS, REQUIREMENTS.list_required_indices)
    monkeypatch.setattr(
        VideoSource, "estimate_frame_times", lambda *_: np.arange(estimated_count) / 25
    )
    actual = read_sparse_frames(source, DECODE_OPTIONS, REQUIREMENTS.list_required_indices)
    assert actual.frames.keys() == expected.frames.keys()
    assert np.array_equal(actual.pair_table, expected.pair_table)


@pytest.mark.parametrize("size", [(80, 60), (320, 240), (640, 480)])
def test_flow_units_do_not_depend_on_solver_size(tmp_path, size):
    decode_options = DecodeOptions(
        DECODE_OPTIONS.frames, Flow(short_side=128), DECODE_OPTIONS.compute
    )
    path = encode_video(tmp_path / "a.mp4", create_scene(size, seconds=0.4))
    provider = open_frame_provider(VideoSource(path), decode_options)
    [flow] = provider.read_flow([4])
    assert min(flow.shape[:2]) == 128
    assert len(next(provider.read_frames([0]))) == min(size[1], 256)
    assert np.median(flow[..., 0]) * 20 / 127 == pytest.approx(0.2 * 256 / 25, rel=0.1)


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.slow
def test_region_is_cropped_after_rotation(tmp_path, rotation):
    path = encode_video(tmp_path / "a.mp4")
    run_ffmpeg("-i", path, "-c", "copy", "-metadata:s:v", f"rotate={rotation}", tmp_path / "b.mp4")
    source = VideoSource(tmp_path / "b.mp4")
    _, complete = next(source.read_frames(Frames(short_side=None)))
    for region in (
        (10, 20, 70, 60),
        (10 / complete.shape[1], 20 / len(complete), 70 / complete.shape[1], 60 / len(complete)),
    ):
        _, cropped_frame = next(source.read_frames(Frames(short_side=None, region=region)))
        assert np.abs(cropped_frame - complete[20:60, 10:70].astype(int)).mean() < 2
    with pytest.raises(VideoError):
        next(source.read_frames(Frames(region=(0, 0, 500, 50))))


def create_wide_shot(*actors, pan=0):
    """Return 9 frames with a small moving rectangle at each (x, y) of `actors`."""
    gray_frames = np.stack([create_texture(456, 256, pan * index) for index in range(9)])
    frames = gray_frames[..., None].repeat(3, -1)
    for index, frame in enumerate(frames):
        for x, y in actors:
            frame[y : y + 40, x + 2 * index : x + 2 * index + 15] = RED
    return frames


def test_motion_box_contains_small_actor_and_is_none_for_widespread_motion():
    frames = create_wide_shot((400, 30))
    crop = find_motion_box(frames).crop(frames[4])
    assert len(crop) < 100
    assert (crop == RED).all(2).sum() == 40 * 15
    assert find_motion_box(create_wide_shot()) is None
    assert find_motion_box(create_wide_shot((400, 30), pan=2)) is None
    assert find_motion_box(create_wide_shot((400, 30), (20, 200))) is None
