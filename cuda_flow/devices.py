"""Detection of CPU threads and GPUs. PyTorch is imported only if a GPU may be present."""

import ctypes
import functools
import os
import re
import sys
import warnings


class UnavailableError(RuntimeError):
    """The requested device or back end is missing, or cannot run the computation."""


# The environment variable that holds the number of processes sharing this process's GPU.
GPU_PROCESS_COUNT_VARIABLE = "VIDREC_GPU_SHARERS"


def get_cpu_thread_count() -> int:
    """Return OMP_NUM_THREADS if it is set, or else the number of cores this process may use."""
    if limit := os.environ.get("OMP_NUM_THREADS"):
        return max(1, int(limit.split(",")[0]))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def has_driver() -> bool:
    try:
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"))
    except OSError:
        return False


def _supports_capability(capability: tuple[int, int], architectures: list[str]) -> bool:
    """Return whether a build for `architectures`, such as sm_80, runs on that compute capability.

    Machine code (sm_) runs on later GPUs of its generation, and PTX (compute_) on all later GPUs.
    """
    for prefix, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        is_compatible_generation = prefix == "compute" or int(major) == capability[0]
        if is_compatible_generation and (int(major), int(minor)) <= capability:
            return True
    return False


@functools.cache
def get_gpu_problem() -> str:
    """Return why this machine's NVIDIA GPU is unusable; empty if it is usable, or none exists."""
    if not has_driver() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return ""
    import torch

    if not torch.version.cuda:
        return "this PyTorch is built for the CPU alone; install its CUDA build"
    # PyTorch reports an outdated driver or an unsupported GPU only by a warning.
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            if not any("too old" in str(warning.message) for warning in caught_warnings):
                return ""
            return (
                f"the NVIDIA driver is too old for CUDA {torch.version.cuda}; update it, "
                "or install a PyTorch for an older CUDA"
            )
        for index in range(torch.cuda.device_count()):
            major, minor = torch.cuda.get_device_capability(index)
            if not _supports_capability((major, minor), torch.cuda.get_arch_list()):
                return (
                    f"this PyTorch has no code for the {torch.cuda.get_device_name(index)} "
                    f"(sm_{major}{minor}); install a build for another CUDA version, "
                    "or hide that GPU with CUDA_VISIBLE_DEVICES"
                )
    return ""


@functools.cache
def get_gpu_count() -> int:
    """Return the number of usable NVIDIA GPUs."""
    if not has_driver() or get_gpu_problem():
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def get_min_gpu_memory() -> int:
    """Return the total bytes of the smallest usable NVIDIA GPU; 0 if there is none."""
    import torch

    properties = map(torch.cuda.get_device_properties, range(get_gpu_count()))
    return min((gpu.total_memory for gpu in properties), default=0)


@functools.cache
def has_mps() -> bool:
    """Return whether an Apple GPU is available. It runs networks, but not optical flow."""
    if sys.platform != "darwin":
        return False
    import torch

    return torch.backends.mps.is_available()


def resolve_device(device: str) -> str:
    """Resolve `auto`, `cpu`, `cuda` or `cuda:N` to an available device, or raise."""
    if device == "auto":
        return "cuda" if get_gpu_count() else "cpu"
    device_type, _, index = device.partition(":")
    if device != "cpu" and (device_type != "cuda" or not (index or "0").isdecimal()):
        raise ValueError(f"device must be auto, cpu, cuda or cuda:N, got {device!r}")
    if device_type == "cuda" and get_device_index(device) >= get_gpu_count():
        cause = get_gpu_problem() or f"PyTorch finds {get_gpu_count()} NVIDIA GPUs"
        raise UnavailableError(f"device {device} was requested, but {cause}")
    return device


def get_device_index(device: str) -> int:
    """Return N for `cuda:N`, and 0 for `cuda`."""
    return int(device.partition(":")[2] or 0)
