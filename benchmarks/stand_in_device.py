"""python -m benchmarks.stand_in_device ARGUMENT...: `vidrec`, with a GPU that takes no time.

Flow and features are prepared arrays, so only the host's work remains. The libraries are imported
first, and the CPU and wall seconds of the rest are written to `USAGE_FILE_NAME`.
"""

import functools
import importlib
import json
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.measure import get_cpu_seconds
from vidrec.runtime.process import configure_process

USAGE_FILE_NAME = "host_usage.json"
BACKEND_NAME = "stand-in"
PRELOADED_MODULES = (
    "pipeline.cli",
    "vidrec.backbones.auto_model",
    "vidrec.backbones.timm_model",
    "vidrec.backbones.xclip",
    "vidrec.cache.builder",
    "vidrec.standalone.extract",
)
FLOW_DEVIATION = 3  # quantization levels; smooth random flow compresses about as real flow does
FLOW_CELL_PIXELS = 32


@functools.cache
def _create_flow(height: int, width: int) -> Any:
    import cv2
    import numpy as np

    grid_shape = height // FLOW_CELL_PIXELS + 1, width // FLOW_CELL_PIXELS + 1, 2
    grid = np.random.default_rng(0).normal(0, FLOW_DEVIATION, grid_shape)
    return cv2.resize(grid, (width, height)).round().astype(np.int8)


def solve(frames: Any, pairs: Any, parameters: Any, device: str, gains: Any) -> Any:
    """Return int8 [P, H, W, 2], as a back end with `can_quantize` does."""
    return _create_flow(*frames.shape[1:])[None].repeat(len(pairs), 0)


def _install_device(stack: ExitStack) -> None:
    from cuda_flow import backends, solver
    from vidrec.backbones import runtime
    from vidrec.backbones.runtime import Encoder
    from vidrec.compute import ComputeOptions

    real_forward = Encoder.forward
    lock = threading.Lock()

    def repeat_first_features(encoder: Any, snippets: Any) -> Any:
        """Encode one snippet for each network, which gives the shape of its features."""
        with lock:
            if not hasattr(encoder, "first_features"):
                encoder.first_features = real_forward(encoder, snippets[:1])
        return encoder.first_features.repeat_interleave(len(snippets), 0)

    backend = backends.Backend("cuda", __name__, can_quantize=True)
    stack.enter_context(patch.dict(backends.BACKENDS, {BACKEND_NAME: backend}))
    for target, name, replacement in (
        # To PyTorch, cpu:0 is the CPU; vidrec takes its code path for a GPU.
        (ComputeOptions, "resolve_torch_device", lambda _: "cpu:0"),
        (ComputeOptions, "resolve_flow_backend", lambda _: ("cuda", BACKEND_NAME)),
        (runtime, "select_dtype", lambda *_: None),  # float16 is slow on a CPU
        (solver, "verify_against_cpu", lambda *_: None),
        (Encoder, "_verify_against_cpu", lambda *_: None),
        (Encoder, "forward", repeat_first_features),
    ):
        stack.enter_context(patch.object(target, name, replacement))


def main() -> None:
    configure_process()
    for name in PRELOADED_MODULES:
        importlib.import_module(name)
    from pipeline import cli
    from vidrec.video.decoding.client import close_idle_decoders

    with ExitStack() as stack:
        _install_device(stack)
        start_cpu_seconds = get_cpu_seconds()
        start_time = time.perf_counter()
        try:
            cli.main()
        finally:
            close_idle_decoders()  # a child's CPU time counts once it has exited
            usage = [get_cpu_seconds() - start_cpu_seconds, time.perf_counter() - start_time]
            Path(USAGE_FILE_NAME).write_text(json.dumps(usage))


if __name__ == "__main__":
    main()
