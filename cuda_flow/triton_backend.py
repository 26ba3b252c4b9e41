"""TV-L1 on an NVIDIA GPU: the image pyramid, and batches that fit in GPU memory."""

import functools
import math
import os
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import triton
from torch import Tensor
from torch.nn.functional import pad

from cuda_flow.batching import Batcher
from cuda_flow.devices import GPU_PROCESS_COUNT_VARIABLE, UnavailableError
from cuda_flow.parameters import Parameters
from cuda_flow.quantization import scale_to_levels
from cuda_flow.triton_kernel import get_launch_config, solve_level

MAX_BUDGET_BYTES = 7 << 30
MAX_MEMORY_FRACTION = 0.8  # relative to the memory that is available to this process
# Peak memory, in full-size float32 planes.
PLANES_PER_PAIR = 12  # 10 for the state, 2 for the flow
PLANES_PER_FRAME = 7  # the pyramid, the taps and temporaries

_batcher_lock = threading.Lock()


def resize_bilinear(images: Tensor, size: tuple[int, int], steps: tuple[float, float]) -> Tensor:
    """Resize the last two axes. Pixel i samples at i × step: there is no half-pixel offset."""
    for axis in (-2, -1):
        last_index = images.shape[axis] - 1
        output_indices = torch.arange(size[axis], device=images.device, dtype=torch.float32)
        positions = output_indices * steps[axis]
        lower_indices = positions.long().clamp(max=last_index)
        fractions = positions - lower_indices
        if axis == -2:
            fractions = fractions[:, None]
        upper_values = images.index_select(axis, (lower_indices + 1).clamp(max=last_index))
        images = images.index_select(axis, lower_indices).lerp_(upper_values, fractions)
    return images


def compute_taps(images: Tensor) -> Tensor:
    """Return [T, 3, H + 9, W + 9]: `images` [T, H, W] and central differences, edge-padded."""
    padded_images = pad(images[:, None], (1, 1, 1, 1), mode="replicate")[:, 0]
    planes = images.new_empty(len(images), 3, *images.shape[1:])
    planes[:, 0] = images
    planes[:, 1] = (padded_images[:, 1:-1, 2:] - padded_images[:, 1:-1, :-2]).mul_(0.5)
    planes[:, 2] = (padded_images[:, 2:, 1:-1] - padded_images[:, :-2, 1:-1]).mul_(0.5)
    return pad(planes, (4, 5, 4, 5), mode="replicate")


def solve_batch(frames: Tensor, pairs: Tensor, parameters: Parameters) -> Tensor:
    """Return float32 flow [P, H, W, 2], with one kernel launch per level, from coarse to fine."""
    level_ratio = 1 / parameters.scale_step
    pyramid = [frames.float().contiguous()]
    for size in parameters.compute_pyramid_sizes(*frames.shape[1:])[1:]:
        pyramid.append(resize_bilinear(pyramid[-1], size, (level_ratio, level_ratio)))
    flow = pyramid[-1].new_zeros(len(pairs), 2, *pyramid[-1].shape[1:])
    for level in range(len(pyramid)):
        images = pyramid.pop()
        height, width = images.shape[1:]
        if level > 0:
            steps = flow.shape[2] / height, flow.shape[3] / width
            flow = resize_bilinear(flow, (height, width), steps).mul_(level_ratio)
        pitch = triton.cdiv(width, 32) * 32
        column_count, launch_options = get_launch_config(width)
        state = images.new_empty(len(pairs), height * 10 * pitch)
        max_step = parameters.lambda_ * parameters.theta
        dual_step = parameters.tau / parameters.theta
        tolerance = float(parameters.epsilon**2 * height * width)
        solve_level[(len(pairs),)](
            images, compute_taps(images), pairs, flow, state, height, width, pitch,
            max_step, float(parameters.theta), dual_step, tolerance,
            parameters.warps, parameters.iterations, column_count, **launch_options,
        )  # fmt: skip
        del state  # before the next level allocates a larger one
    return flow.permute(0, 2, 3, 1)


def get_memory_budget(device: torch.device) -> int:
    """Return the bytes that one batch may allocate on `device`."""
    if device.type != "cuda":  # Triton's interpreter
        return MAX_BUDGET_BYTES
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    process_count = int(os.environ.get(GPU_PROCESS_COUNT_VARIABLE, 1))
    available_bytes = min(free_bytes + cached_bytes, total_bytes / process_count)
    return min(MAX_BUDGET_BYTES, int(MAX_MEMORY_FRACTION * available_bytes))


def solve_tensors(
    frames: Tensor, pairs: Tensor, parameters: Parameters, device: str, gains: Tensor | None = None
) -> Tensor:
    """Return float32 flow [P, H, W, 2] on the device of `frames`, computed on `device`.

    With `gains` [P], return int8 as `scale_to_levels` describes, converted on `device`.
    """
    height, width = frames.shape[1:]
    dtype = torch.float32 if gains is None else torch.int8
    flow = frames.new_empty(len(pairs), height, width, 2, dtype=dtype)
    plane_count = PLANES_PER_PAIR + PLANES_PER_FRAME * len(pairs.unique()) / len(pairs)
    bytes_per_pair = 4 * plane_count * (height + 9) * (width + 31)
    max_batch_size = max(1, int(get_memory_budget(torch.device(device)) // bytes_per_pair))
    # Batches have equal sizes, since a small last batch would take as long as a full one.
    batch_count = math.ceil(len(pairs) / max_batch_size)
    pending = list(torch.arange(len(pairs)).tensor_split(batch_count))
    with torch.cuda.device(device if device != "cpu" else -1):
        while pending:
            batch = pending.pop()
            rows = slice(int(batch[0]), int(batch[-1]) + 1)
            frame_indices, local_pairs = pairs[rows].unique(return_inverse=True)
            try:
                batch_flow = solve_batch(
                    frames[frame_indices].to(device),
                    local_pairs.contiguous().to(device),
                    parameters,
                )
                if gains is not None:
                    batch_flow = scale_to_levels(batch_flow, gains[rows].to(device)).to(dtype)
                flow[rows].copy_(batch_flow)
                del batch_flow  # before the next batch allocates its memory
            except torch.OutOfMemoryError as error:  # another process has allocated memory
                if len(batch) == 1:
                    raise UnavailableError(
                        f"{device} is out of memory for one pair of {width}×{height}; free some, "
                        "or use the numba back end"
                    ) from error
                pending += batch.tensor_split(2)
    return flow


class FlowRequest(NamedTuple):
    frames: np.ndarray  # [T, H, W]
    pairs: np.ndarray  # [P, 2]: indices into `frames`
    gains: np.ndarray | None  # [P]


def _solve_requests(
    parameters: Parameters, device: str, requests: Sequence[FlowRequest]
) -> list[np.ndarray]:
    """Return the flow of each request. All have one frame size, and all or none have gains."""
    frames, pairs, gains = zip(*requests, strict=True)
    frame_offsets = np.cumsum([0, *map(len, frames[:-1])])
    batch_pairs = [indices + offset for indices, offset in zip(pairs, frame_offsets, strict=True)]
    batch_flow = solve_tensors(
        torch.from_numpy(np.concatenate(frames)),
        torch.from_numpy(np.concatenate(batch_pairs)),
        parameters,
        device,
        None if gains[0] is None else torch.from_numpy(np.concatenate(gains)),
    )
    if len(requests) == 1:
        return [batch_flow.numpy()]
    # A view would keep the whole batch in memory.
    return [flow.numpy().copy() for flow in batch_flow.split(list(map(len, pairs)))]


@functools.cache
def get_batcher(parameters: Parameters, device: str) -> Batcher[FlowRequest, np.ndarray]:
    return Batcher(
        functools.partial(_solve_requests, parameters, device),
        get_key=lambda request: (request.frames.shape[1:], request.gains is None),
    )


def solve(
    frames: np.ndarray,
    pairs: np.ndarray,
    parameters: Parameters,
    device: str,
    gains: np.ndarray | None = None,
) -> np.ndarray:
    """Return `solve_tensors` for arrays. Concurrent calls share batches."""
    # Without the lock, concurrent first calls would each create a batcher with a full budget.
    with _batcher_lock:
        batcher = get_batcher(parameters, device)
    return batcher(FlowRequest(frames, pairs, gains))
