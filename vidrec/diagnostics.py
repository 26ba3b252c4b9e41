"""The versions, devices and flow back ends of this machine, with a test of each back end."""

import platform
import time
from importlib import metadata
from typing import Any

import torch

from cuda_flow import UnavailableError, tvl1
from cuda_flow.backends import BACKENDS, get_triton_problem, select_backend
from cuda_flow.devices import get_cpu_thread_count, get_gpu_count, get_gpu_problem
from cuda_flow.self_test import TEST_DISPLACEMENT, compute_endpoint_error, create_test_pair
from vidrec.backbones.runtime import get_default_precision_name
from vidrec.compute import ComputeOptions
from vidrec.versions import __version__

PACKAGES = "torch triton numba numpy av opencv-contrib-python-headless timm transformers dask dvc"
TEST_FRAME_SIZE = (340, 256)  # width and height
MAX_ENDPOINT_ERROR = 0.1  # pixels
BORDER_WIDTH = 8  # pixels that are excluded from the error
TIMED_PAIRS_PER_THREAD = 8
TIMED_PAIRS_PER_GPU = 256


def _get_package_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _check_backend(name: str) -> dict[str, Any]:
    """Return the back end's `state`, with its error and speed on a drawn pair, or with `why`."""
    try:
        device, _ = select_backend("auto", name)
    except UnavailableError as error:
        return {"state": "absent", "why": str(error) if get_gpu_count() else "needs an NVIDIA GPU"}
    pair_count = TIMED_PAIRS_PER_GPU
    if device == "cpu":
        pair_count = TIMED_PAIRS_PER_THREAD * get_cpu_thread_count()
    interior = slice(BORDER_WIDTH, -BORDER_WIDTH)
    try:
        frames = create_test_pair(*TEST_FRAME_SIZE)
        flow = tvl1(frames, device, backend=name)
        endpoint_error = compute_endpoint_error(flow[0, interior, interior], TEST_DISPLACEMENT)
        start_time = time.perf_counter()
        tvl1(frames, device, backend=name, pairs=[[0, 1]] * pair_count)
        elapsed_seconds = time.perf_counter() - start_time
    except Exception as error:  # any failure belongs in the report
        return {"state": "broken", "why": f"{type(error).__name__}: {error}"}
    return {
        "state": "works" if endpoint_error <= MAX_ENDPOINT_ERROR else "broken",
        "device": device,
        "error_px": round(endpoint_error, 4),
        "pairs_per_second": round(pair_count / elapsed_seconds),
    }


def _describe_gpu(index: int) -> str:
    gpu = torch.cuda.get_device_properties(index)
    return f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GB, sm_{gpu.major}{gpu.minor}"


def collect_diagnostics() -> dict[str, Any]:
    """Return the report that `vidrec doctor --json` prints."""
    compute = ComputeOptions()
    network_device = compute.resolve_torch_device()
    precision = get_default_precision_name(network_device)
    flow_device, flow_backend = compute.resolve_flow_backend()
    versions = {package: _get_package_version(package) for package in PACKAGES.split()}
    return {
        "versions": {"vidrec": __version__, "python": platform.python_version(), **versions},
        "system": platform.platform(),
        "cpu": {
            "threads": get_cpu_thread_count(),
            "instructions": torch.backends.cpu.get_cpu_capability(),
        },
        "gpus": [_describe_gpu(index) for index in range(get_gpu_count())],
        "networks": {"device": network_device, "precision": precision},
        "flow": {"device": flow_device, "backend": flow_backend},
        "backends": {name: _check_backend(name) for name in BACKENDS},
        "advice": [problem for problem in (get_gpu_problem(), get_triton_problem()) if problem],
    }
