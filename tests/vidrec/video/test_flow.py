"""Flow keeps the motion of slow cameras, fast pans and sources with duplicate frames."""

from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest

from data_manifest.io.content_hash import compute_content_id
from tests.support import create_texture, encode_video
from vidrec.cache import cached_frames, namespaces
from vidrec.compute import ComputeOptions
from vidrec.features.flow_images import render_linear_flow
from vidrec.features.sampling import Sampler
from vidrec.settings.schema import Flow, Frames
from vidrec.storage.cache_namespace import CacheNamespace
from vidrec.video import frame_providers
from vidrec.video.decode_options import DecodeOptions
from vidrec.video.source import VideoSource

DECODE_OPTIONS = DecodeOptions(Frames(short_side=None), Flow(), ComputeOptions("cpu"))
LOSSLESS_OPTIONS = "-c:v ffv1"


def create_shifted_video(directory, shifts, fps=25, options=LOSSLESS_OPTIONS, size=(96, 64)):
    frames = np.stack([create_texture(*size, shift) for shift in shifts])[..., None].repeat(3, -1)
    return encode_video(directory / "a.mkv", frames, options, fps)


def create_pan_video(directory, shifts):
    """Return a video of blobs that are wide enough for TV-L1 to track large shifts."""
    noise = cv2.GaussianBlur(np.random.default_rng(0).random((256, 340), "f4"), (0, 0), 16)
    blobs = cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX).astype("u1")
    frames = np.stack([np.roll(blobs, shift, 1) for shift in shifts])[..., None].repeat(3, -1)
    return encode_video(directory / "a.mkv", frames, LOSSLESS_OPTIONS)


def extract_median_shifts(run_cli, path):
    """Return each pair's median x flow in pixels, read as docs/formats.md specifies."""
    run_cli("extract-flow", path, "--out", "out", "--set", "short_side=null", cwd=path.parent)
    with h5py.File(path.parent / f"out/{path.name}.h5") as file:
        assert file["flow"].dtype == np.int8
        return np.median(file["flow"][..., 0] * (file.attrs["bound"] / 127), (1, 2))


def open_cached_video(path, samplers=None):
    content_id = compute_content_id(path)
    unit = namespaces.WorkUnit(content_id, str(path), content_id, None, None)
    frames_namespace = CacheNamespace(path.parent, "decode", {})
    flow_plan = namespaces.FlowPlan(CacheNamespace(path.parent, "extract-flow", {}), samplers)
    return cached_frames.VideoCache(DECODE_OPTIONS, frames_namespace, flow_plan, None, Path()).open(
        unit
    )


@pytest.mark.parametrize(("fps", "shift"), [(1, 1), (0.1, -2)])
def test_flow_of_slow_camera_is_not_rounded_to_zero(tmp_path, run_cli, fps, shift):
    path = create_shifted_video(tmp_path, np.arange(6) * shift, fps)
    assert extract_median_shifts(run_cli, path) == pytest.approx([shift * fps / 25] * 5, rel=0.1)
    [flow_values] = open_cached_video(path).read_flow([2])
    assert np.median(flow_values[..., 0]) * 20 / 127 == pytest.approx(shift, rel=0.1)


@pytest.mark.parametrize("shifts", [[0, 26, 52], [0, -2, -26, -28]])
@pytest.mark.slow
def test_flow_of_fast_pan_is_not_clipped(tmp_path, run_cli, shifts):
    path = create_pan_video(tmp_path, shifts)
    assert extract_median_shifts(run_cli, path) == pytest.approx(np.diff(shifts), rel=0.12, abs=0.4)
    flow_values = list(open_cached_video(path).read_flow(range(len(shifts) - 1)))
    cached_shifts = np.median(flow_values, (1, 2))[:, 0] * 20 / 127
    assert cached_shifts == pytest.approx(np.diff(shifts), rel=0.12, abs=0.4)


def test_flow_image_keeps_motion_relative_to_fast_pan():
    flow_values = np.full((16, 16, 2), (190, 0), np.int16)
    flow_values[:4, :4, 0] += 19
    assert render_linear_flow([flow_values] * 5)[[0, 8], [0, 8], 0].tolist() == [166, 128]


@pytest.mark.slow
def test_scene_cut_does_not_widen_bound(tmp_path, run_cli):
    frames = np.stack([create_texture(340, 256, i) for i in range(4)])[..., None].repeat(3, -1)
    frames[2:] = frames[2:, ::-1, ::-1]
    extract_median_shifts(run_cli, encode_video(tmp_path / "a.mkv", frames, LOSSLESS_OPTIONS))
    with h5py.File(tmp_path / "out/a.mkv.h5") as file:
        assert file.attrs["bound"] == 20


@pytest.mark.parametrize("true_fps", [5, 10, 12.5, 15, 20])
@pytest.mark.slow
def test_duplicate_frames_give_constant_flow(tmp_path, run_cli, true_fps):
    shifts = 0.6 * np.floor(np.arange(40) * true_fps / 25 + 1e-6) * 25 / true_fps
    path = create_shifted_video(tmp_path, shifts, options="-c:v libx264 -crf 12 -pix_fmt yuv420p")
    assert np.mean(abs(extract_median_shifts(run_cli, path) - 0.6) < 0.2) > 0.9
    source = VideoSource(path)
    provider = frame_providers.open_frame_provider(source, DECODE_OPTIONS)
    all_flows = list(provider.read_flow(range(39)))
    pair_indices = [0, 1, 30, 38]
    cached_flows = list(open_cached_video(path).read_flow(pair_indices))
    assert np.array_equal(cached_flows, [all_flows[index] for index in pair_indices])


def test_dropped_frames_are_bridged_and_pause_has_zero_flow(tmp_path, run_cli):
    shifts = np.arange(30.0)
    shifts[4::5] -= 1
    actual = extract_median_shifts(run_cli, create_shifted_video(tmp_path, shifts))
    assert actual[:25] == pytest.approx([1] * 25, abs=0.2)
    paused_shifts = [0, 1, 2, 3, 3, 3, 3, 4, 5, 6]
    actual = extract_median_shifts(run_cli, create_shifted_video(tmp_path, paused_shifts))
    assert actual == pytest.approx(np.diff(paused_shifts), abs=0.2)


def test_uncached_pair_is_solved_without_rewriting_entry(tmp_path):
    provider = open_cached_video(create_shifted_video(tmp_path, range(12)), [Sampler(1, 2)])
    list(provider.read_flow([5]))
    [entry_path] = tmp_path.glob("extract-flow/*/*/*.h5")
    modification_time = entry_path.stat().st_mtime_ns
    assert np.median(list(provider.read_flow([0, 5, 9])), (1, 2))[:, 0].tolist() == [6, 6, 6]
    assert entry_path.stat().st_mtime_ns == modification_time
