"""The GPU kernel without a GPU: run in Triton's interpreter, and compiled for real GPUs."""

import sys

import numpy as np
import pytest

from cuda_flow import Parameters, tvl1
from tests.support import create_texture, run_command

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.slow

FAST_PARAMETERS = Parameters(scales=2, warps=2, iterations=6, epsilon=0.05)
INTERPRETER_SCRIPT = f"""
import numpy, torch
from cuda_flow import Parameters, triton_backend
triton_backend.MAX_BUDGET_BYTES = 1  # one batch per pair
frames = torch.from_numpy(numpy.load("frames.npy"))
pairs = torch.tensor([[0, 1], [2, 1]])
numpy.save("separate.npy", triton_backend.solve_tensors(frames, pairs, {FAST_PARAMETERS}, "cpu"))
numpy.save("batched.npy", triton_backend.solve_batch(frames, pairs, {FAST_PARAMETERS}))
"""


def test_interpreted_kernel_matches_cpu_kernel(tmp_path):
    frames = np.stack(
        [create_texture(23, 20, *shift) for shift in [(0, 0), (0.4, -0.2), (0.45, -0.2)]]
    )
    np.save(tmp_path / "frames.npy", frames)
    run_command(
        sys.executable, "-c", INTERPRETER_SCRIPT, cwd=tmp_path, env={"TRITON_INTERPRET": "1"}
    )
    expected = tvl1(frames, "cpu", parameters=FAST_PARAMETERS, pairs=[[0, 1], [2, 1]])
    assert np.abs(expected).mean() > 0.05
    np.testing.assert_allclose(np.load(tmp_path / "separate.npy"), expected, atol=1e-3)
    assert np.array_equal(np.load(tmp_path / "separate.npy"), np.load(tmp_path / "batched.npy"))


@pytest.mark.parametrize(("capability", "width"), [(80, 20), (80, 340), (90, 340), (90, 3840)])
def test_kernel_compiles_within_launch_limits(capability, width):
    from triton.backends.compiler import GPUTarget

    from cuda_flow.triton_kernel import get_launch_config, solve_level

    columns, options = get_launch_config(width)
    argument_types = [
        "*fp32",
        "*fp32",
        "*i64",
        "*fp32",
        "*fp32",
        *["i32"] * 3,
        *["fp32"] * 4,
        "i32",
        "i32",
        "constexpr",
    ]
    source = triton.compiler.ASTSource(
        solve_level,
        dict(zip(solve_level.arg_names, argument_types, strict=True)),
        {"COLUMNS": columns},
    )
    kernel = triton.compile(source, GPUTarget("cuda", capability, 32), options)
    assert kernel.asm["cubin"]
    assert "fma.rn" in kernel.asm["ptx"]
    assert kernel.metadata.num_warps <= 32
    assert kernel.metadata.shared <= 48 << 10
