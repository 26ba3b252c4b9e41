import numpy as np
import pytest
import torch

from cuda_flow import UnavailableError, backends, tvl1
from cuda_flow.devices import get_gpu_count
from tests.support import DATA_DIRECTORY, create_texture

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def compute_endpoint_error(actual, expected):
    return np.linalg.norm(actual - expected, axis=-1).mean()


def create_shifted_frames(width, height, *shifts):
    """Return a texture, followed by that texture at each (x, y) of `shifts`."""
    return np.stack([create_texture(width, height, *shift) for shift in [(0, 0), *shifts]])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("width", [64, 81, 95])
@pytest.mark.parametrize("shift", [(1.5, 0), (0, -2), (-0.3, 0.7)])
def test_flow_recovers_known_translation(device, width, shift):
    flow = tvl1(create_shifted_frames(width, 70, shift), device)
    assert flow.shape == (1, 70, width, 2)
    assert flow.dtype == np.float32
    assert compute_endpoint_error(flow[0, 8:-8, 8:-8], shift) < 0.05


@pytest.mark.realdata
@pytest.mark.parametrize("device", DEVICES)
def test_flow_matches_opencv_cuda_reference(device):
    errors = {}
    for path in (DATA_DIRECTORY / "tvl1").glob("*.npz"):
        sample = np.load(path)
        flow = tvl1(sample["frames"], device)
        errors[path.name] = compute_endpoint_error(flow[0], sample["flow"])
    assert len(errors) >= 11
    # One pair's stopping test is at 0.997 of its threshold, where rounding can add 0.011 px.
    assert max(errors.values()) <= 0.015, errors
    assert np.mean(list(errors.values())) <= 0.004, errors


@pytest.mark.parametrize("device", DEVICES)
def test_flow_of_pair_is_independent_of_batch(device, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    frames = create_shifted_frames(50, 40, (1, 0), (1, 3), (-4, 0))
    batch_flow = tvl1(frames, device)
    for index in range(3):
        assert np.array_equal(tvl1(frames[index : index + 2], device)[0], batch_flow[index])
    assert np.array_equal(tvl1(frames, device, pairs=[[2, 3], [0, 1]]), batch_flow[[2, 0]])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (2, 16), (17, 33), (20, 4100)])
def test_flow_is_finite_at_any_size_and_zero_for_identical_frames(device, shape):
    noise = np.random.default_rng(0).integers(0, 256, (2, *shape), np.uint8)
    flow = tvl1(noise[[0, 1, 1]], device)
    assert np.isfinite(flow).all()
    assert not flow[1].any()


@pytest.mark.parametrize("device", DEVICES)
def test_tensor_input_returns_tensor_on_same_device(device):
    frames = create_shifted_frames(40, 32, (1, 0))
    flow = tvl1(torch.from_numpy(frames).to(device), device)
    assert flow.device.type == device
    assert compute_endpoint_error(flow.cpu().numpy(), tvl1(frames, "cpu")) < 0.01


def test_single_frame_returns_empty_flow():
    assert tvl1(np.zeros((1, 20, 30), np.uint8)).shape == (0, 20, 30, 2)


def test_views_and_read_only_arrays_are_accepted():
    frames = create_shifted_frames(40, 32, (1, 0))
    frames.flags.writeable = False
    assert np.array_equal(tvl1(frames[:, :, ::-1]), tvl1(frames[:, :, ::-1].copy()))


@pytest.mark.parametrize("frames", [np.zeros((2, 8, 8)), np.zeros((2, 8, 8, 3), np.uint8)])
def test_invalid_dtype_or_shape_is_rejected(frames):
    with pytest.raises(ValueError, match="uint8"):
        tvl1(frames)


def test_out_of_range_pair_index_is_rejected():
    with pytest.raises(ValueError, match="indices"):
        tvl1(np.zeros((2, 8, 8), np.uint8), pairs=[[1, 2]])


@pytest.mark.skipif(get_gpu_count() > 0, reason="this machine has a GPU")
@pytest.mark.parametrize(
    "kwargs",
    [
        {"device": "cuda"},
        {"backend": "triton"},
        {"backend": "opencv"},
        {"device": "cpu", "backend": "triton"},
    ],
)
def test_unavailable_device_or_backend_raises(kwargs):
    with pytest.raises(UnavailableError):
        tvl1(np.zeros((2, 8, 8), np.uint8), **kwargs)


def test_error_names_missing_c_compiler(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UnavailableError, match="gcc"):
        backends.check_triton("cuda")
