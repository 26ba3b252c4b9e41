"""TV-L1 on the CPU: distributes frame pairs over threads, which run the kernel in `cpu`."""

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from cuda_flow.cpu.constants import compute_constants
from cuda_flow.cpu.scratch import compute_scratch_layout
from cuda_flow.cpu.simd import CACHE_LINE_FLOATS
from cuda_flow.cpu.solver import solve_pair
from cuda_flow.devices import get_cpu_thread_count
from cuda_flow.parameters import Parameters

# Scratch buffers are reused between calls, since page faults on new memory are slow.
MAX_POOLED_BUFFER_BYTES = 256 << 20
_buffer_pool: list[np.ndarray] = []


def _acquire_buffer(size: int) -> np.ndarray:
    """Return at least `size` uninitialized, cache-aligned floats, from the pool if possible."""
    with suppress(IndexError):
        buffer = _buffer_pool.pop()
        if len(buffer) >= size:
            return buffer
    buffer = np.empty(size + CACHE_LINE_FLOATS, np.float32)  # NumPy requests huge pages
    return buffer[-buffer.ctypes.data // buffer.itemsize % CACHE_LINE_FLOATS :]


def solve(frames: np.ndarray, pairs: np.ndarray, parameters: Parameters, device: str) -> np.ndarray:
    """Return float32 flow [P, H, W, 2] from uint8 `frames` [T, H, W] and indices `pairs` [P, 2]."""
    frames = np.require(frames, requirements=["C", "W"])  # so that one signature is compiled
    height, width = frames.shape[1:]
    flow = np.empty((len(pairs), height, width, 2), np.float32)
    level_sizes = parameters.compute_pyramid_sizes(height, width)
    layout, buffer_size = compute_scratch_layout(level_sizes)
    sizes = np.array(level_sizes)
    constants = compute_constants(parameters)
    pending_indices = iter(range(len(pairs)))  # shared by the threads

    def solve_pending_pairs() -> None:
        buffer = _acquire_buffer(buffer_size)
        for index in pending_indices:
            first_frame = frames[pairs[index, 0]]
            second_frame = frames[pairs[index, 1]]
            solve_pair(first_frame, second_frame, sizes, constants, buffer, layout, flow[index])
        if buffer.nbytes <= MAX_POOLED_BUFFER_BYTES:
            _buffer_pool.append(buffer)

    thread_count = min(get_cpu_thread_count(), len(pairs))
    with ThreadPoolExecutor(thread_count) as pool:
        try:
            futures = [pool.submit(solve_pending_pairs) for _ in range(thread_count - 1)]
            solve_pending_pairs()
            for future in futures:
                future.result()
        finally:
            # Exhaust the iterator, so that the threads start no further pair after Ctrl-C.
            deque(pending_indices, maxlen=0)
    return flow
