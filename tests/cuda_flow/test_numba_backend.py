import sys

import numpy as np
import pytest

from cuda_flow import Parameters, numba_backend, tvl1
from cuda_flow.cpu.scratch import compute_scratch_layout
from cuda_flow.cpu.simd import get_lane_count
from cuda_flow.self_test import create_test_pair
from tests.support import run_command


def sample_bicubic(planes, x, y):
    """Return the Catmull-Rom samples of `planes` [C, H, W] at (x, y), with clamped borders."""

    def list_taps(positions, size):
        for offset in range(-1, 3):
            indices = np.floor(positions).astype(int) + offset
            distance = np.abs(positions - indices)
            coefficients = [1.5, -2.5, 0, 1] if offset in (0, 1) else [-0.5, 2.5, -4, 2]
            yield indices.clip(0, size - 1), np.polyval(coefficients, distance)

    return sum(
        planes[:, rows, columns] * row_weights * column_weights
        for rows, row_weights in list_taps(y, planes.shape[1])
        for columns, column_weights in list_taps(x, planes.shape[2])
    )


def compute_reference_flow(frames, parameters):
    """Return single-scale TV-L1 flow [H, W, 2] in float64, without the stopping rule."""
    first, second = frames.astype(float)
    y, x = np.indices(first.shape)
    padded = np.pad(second, 1, "edge")
    dx = (padded[1:-1, 2:] - padded[1:-1, :-2]) / 2
    dy = (padded[2:, 1:-1] - padded[:-2, 1:-1]) / 2
    flow, x_duals, y_duals = np.zeros((3, 2, *first.shape))
    max_step = parameters.lambda_ * parameters.theta
    dual_step = parameters.tau / parameters.theta
    for _ in range(parameters.warps):
        samples = sample_bicubic(np.stack([second, dx, dy]), x + flow[0], y + flow[1])
        gradient = samples[1:]
        offset = samples[0] - first - (gradient * flow).sum(0)
        squared_norm = np.maximum((gradient**2).sum(0), 1e-12)
        for _ in range(parameters.iterations):
            step = -(offset + (gradient * flow).sum(0)) / squared_norm
            divergence = np.diff(x_duals, axis=2, prepend=0) + np.diff(y_duals, axis=1, prepend=0)
            flow = flow + step.clip(-max_step, max_step) * gradient + parameters.theta * divergence
            x_steps = dual_step * np.diff(flow, axis=2, append=flow[:, :, -1:])
            y_steps = dual_step * np.diff(flow, axis=1, append=flow[:, -1:])
            divisor = 1 + np.hypot(x_steps, y_steps)
            x_duals = (x_duals + x_steps) / divisor
            y_duals = (y_duals + y_steps) / divisor
    return flow.transpose(1, 2, 0)


# Rows shorter than a vector or the pipeline, with and without padding; several bands and sweeps.
@pytest.mark.parametrize("size", [(1, 9), (9, 1), (7, 16), (6, 17), (5, 47), (70, 96), (12, 2100)])
@pytest.mark.parametrize("weights", [{}, {"tau": 0.1, "theta": 0.7, "lambda_": 0.05}])
def test_flow_matches_numpy_reference(size, weights):
    parameters = Parameters(scales=1, warps=2, iterations=14, epsilon=1e-9, **weights)
    frames = create_test_pair(width=size[1], height=size[0])
    actual = tvl1(frames, "cpu", parameters=parameters)[0]
    np.testing.assert_allclose(actual, compute_reference_flow(frames, parameters), atol=2e-3)


@pytest.mark.parametrize(
    ("features", "expected"),
    [("+avx,+avx2,+avx512f", 16), ("+avx2,-avx512f", 8), ("-avx,+sse2", 4), ("+neon", 4)],
)
def test_lane_count_follows_target_features(features, expected):
    assert get_lane_count(features) == expected


@pytest.mark.parametrize("size", [(1, 1), (5, 15), (33, 47)])
def test_kernel_writes_only_inside_its_buffer(size, monkeypatch):
    frames = np.random.default_rng(0).integers(256, size=(2, *size), dtype=np.uint8)
    _, buffer_size = compute_scratch_layout(Parameters().compute_pyramid_sizes(*size))
    guard_size = 4096
    memory = np.full(buffer_size + 2 * guard_size, -7, np.float32)
    monkeypatch.setattr(numba_backend, "_buffer_pool", [memory[guard_size:-guard_size]])
    tvl1(frames, "cpu")
    assert (memory != -7).any()
    assert (memory[:guard_size] == -7).all()
    assert (memory[-guard_size:] == -7).all()


@pytest.mark.parametrize("size", [(2, 2), (5, 15), (9, 16), (21, 17), (33, 47)])
@pytest.mark.slow
def test_flow_does_not_depend_on_uninitialized_memory(size, monkeypatch):
    frames = np.random.default_rng(0).integers(256, size=(2, *size), dtype=np.uint8)

    def solve_with_buffer(fill_value):
        buffer = np.full(1 << 18, fill_value, np.float32)
        monkeypatch.setattr(numba_backend, "_buffer_pool", [buffer])
        return tvl1(frames, "cpu", backend="numba")

    expected = solve_with_buffer(0)
    assert expected.any()
    assert np.array_equal(solve_with_buffer(np.nan), expected)


CACHE_STATS_SCRIPT = """
import numpy
from cuda_flow import numba_backend, tvl1

tvl1(numpy.zeros((2, 9, 9), "uint8"), "cpu")
stats = numba_backend.solve_pair.stats
print(len(stats.cache_misses), len(stats.cache_hits))
"""


@pytest.mark.slow
def test_second_process_loads_kernels_from_cache(tmp_path):
    tvl1(np.zeros((2, 8, 8), np.uint8), "cpu")
    output = run_command(sys.executable, "-c", CACHE_STATS_SCRIPT, cwd=tmp_path)
    assert output.split() == ["0", "1"]
