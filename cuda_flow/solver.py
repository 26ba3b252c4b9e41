"""`tvl1`: input validation and dispatch to a back end."""

import sys
from typing import Any

import numpy as np

from cuda_flow.backends import BACKENDS, select_backend
from cuda_flow.parameters import Parameters
from cuda_flow.self_test import verify_against_cpu

MAX_SIDE = 16384


def tvl1(
    frames: Any,
    device: str = "auto",
    *,
    backend: str = "auto",
    parameters: Parameters = Parameters(),  # noqa: B008 (frozen)
    pairs: Any = None,
) -> Any:
    """Return the flow between consecutive grayscale frames, as OpenCV's CUDA TV-L1 computes it.

    uint8 [T, H, W] -> float32 [T-1, H, W, 2], in pixels, x right and y down. The result is an
    array for an array, and a tensor on the same device for a tensor. `pairs`, frame indices
    [P, 2], selects other pairs than consecutive ones. Concurrent calls with arrays share GPU
    batches.
    """
    torch = sys.modules.get("torch")
    if torch and isinstance(frames, torch.Tensor):
        if frames.is_cuda and device in ("auto", "cuda") and backend != "numba":
            device = str(frames.device)
        device, backend = select_backend(device, backend)
        solve_tensors = getattr(BACKENDS[backend].load(), "solve_tensors", None)
        pairs = _resolve_pairs(frames, pairs)
        if solve_tensors and len(pairs):
            verify_against_cpu(device, backend, frames.shape[2])
            return solve_tensors(frames, torch.from_numpy(pairs), parameters, device)
        array = frames.cpu().numpy()
        flow = tvl1(array, device, backend=backend, parameters=parameters, pairs=pairs)
        return torch.from_numpy(flow).to(frames.device)

    frames = np.asarray(frames)
    device, backend = select_backend(device, backend)
    pairs = _resolve_pairs(frames, pairs)
    if not len(pairs):
        return np.empty((0, *frames.shape[1:], 2), np.float32)
    if device != "cpu":
        verify_against_cpu(device, backend, frames.shape[2])
    return BACKENDS[backend].load().solve(frames, pairs, parameters, device)


def solve_quantized(
    frames: np.ndarray,
    device: str,
    *,
    backend: str,
    parameters: Parameters,
    pairs: Any,
    gains: np.ndarray,
) -> np.ndarray:
    """Return `tvl1` times `gains` [P] as int8, converted before it leaves the device.

    `device` and `backend` are results of `select_backend`, and the back end has `can_quantize`.
    """
    pairs = _resolve_pairs(frames, pairs)
    verify_against_cpu(device, backend, frames.shape[2])
    return np.asarray(BACKENDS[backend].load().solve(frames, pairs, parameters, device, gains))


def _resolve_pairs(frames: Any, pairs: Any) -> np.ndarray:
    """Validate both arguments, and return int64 [P, 2]; consecutive frames by default."""
    if frames.ndim != 3 or not str(frames.dtype).endswith("uint8"):
        description = f"{frames.dtype} {list(frames.shape)}"
        raise ValueError(f"frames must be grayscale uint8 [T, H, W], got {description}")
    frame_count, height, width = frames.shape
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
        raise ValueError(f"frame sides must be 1 to {MAX_SIDE} pixels, got {width}×{height}")
    if pairs is None:
        return np.arange(frame_count - 1)[:, None] + np.arange(2)
    pairs = np.asarray(pairs, np.int64)
    if pairs.size and (pairs.shape[1:] != (2,) or pairs.min() < 0 or pairs.max() >= frame_count):
        raise ValueError(f"pairs must be [P, 2] indices of the {frame_count} frames")
    return pairs
