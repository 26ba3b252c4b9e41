"""Verification of a back end on a synthetic frame pair with known motion."""

import functools

import numpy as np

from cuda_flow.backends import BACKENDS
from cuda_flow.devices import UnavailableError
from cuda_flow.parameters import Parameters

TEST_DISPLACEMENT = 1.25, -0.5  # pixels: x, y
TEST_HEIGHT = 20
TEST_PARAMETERS = Parameters(scales=2, warps=2, iterations=8)
PARITY_TOLERANCE = 0.01  # mean endpoint error, in pixels


def create_test_pair(width: int, height: int) -> np.ndarray:
    """Return uint8 [2, H, W]: a texture, and that texture shifted by `TEST_DISPLACEMENT`."""
    x_frequencies, y_frequencies, offsets = np.random.default_rng(0).uniform(
        -0.6, 0.6, (3, 24, 1, 1)
    )
    y, x = np.mgrid[:height, :width]
    frames = []
    for shift_x, shift_y in ((0, 0), TEST_DISPLACEMENT):
        phases = x_frequencies * (x - shift_x) + y_frequencies * (y - shift_y) + 9 * offsets
        frames.append(128 + 12 * np.sin(phases).sum(0))
    return np.array(frames).clip(0, 255).astype(np.uint8)


def compute_endpoint_error(flow: np.ndarray, expected: np.ndarray | tuple[float, float]) -> float:
    """Return the mean Euclidean distance between flow vectors [..., 2], in pixels."""
    return float(np.linalg.norm(flow - expected, axis=-1).mean())


@functools.cache
def verify_against_cpu(device: str, backend: str, width: int) -> None:
    """Raise `UnavailableError` if the back end's flow differs from the CPU's on a test pair.

    A kernel is compiled for each GPU and frame width, so each combination is verified once.
    """
    frames = create_test_pair(width, TEST_HEIGHT)
    pairs = np.array([[0, 1]])
    actual = BACKENDS[backend].load().solve(frames, pairs, TEST_PARAMETERS, device)
    expected = BACKENDS["numba"].load().solve(frames, pairs, TEST_PARAMETERS, "cpu")
    error = compute_endpoint_error(actual, expected)
    if not error <= PARITY_TOLERANCE:  # also true for NaN
        raise UnavailableError(
            f"on {device}, the {backend} back end's flow is {error:.3g} px from the CPU's; "
            "use the numba back end, and report this with the output of `vidrec doctor`"
        )
