"""The table of back ends, their availability checks, and back end selection."""

import functools
import importlib.util
import os
import shutil
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuda_flow.devices import UnavailableError, get_device_index, get_gpu_count, resolve_device


def check_triton(device: str) -> None:
    """Raise `UnavailableError` unless Triton can run on `device`.

    Triton compiles a C launcher on first use, and its error does not name a missing compiler.
    """
    if not importlib.util.find_spec("triton"):
        raise UnavailableError("flow on a GPU needs Triton, which comes with PyTorch on Linux only")
    if not any(shutil.which(name) for name in (os.environ.get("CC", "gcc"), "clang")):
        raise UnavailableError(
            "flow on a GPU needs a C compiler: install gcc, or use the numba back end"
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise UnavailableError(
            "flow on a GPU needs Python's headers: install python3-dev (Debian, Ubuntu) or "
            "python3-devel (Fedora), or use the numba back end"
        )
    resolve_device(device)


def get_triton_problem() -> str:
    """Return why Triton cannot use a GPU that PyTorch can use; empty if it can, or none exists."""
    try:
        if get_gpu_count():
            check_triton("cuda")
    except UnavailableError as error:
        return str(error)
    return ""


def check_opencv(device: str) -> None:
    from cuda_flow import opencv_backend

    opencv_backend.check_availability(get_device_index(device))


@dataclass(frozen=True)
class Backend:
    device: str  # the device type: cpu or cuda
    # The module defines solve(uint8 [T, H, W], indices [P, 2], parameters, device), which returns
    # float32 [P, H, W, 2]. It may define solve_tensors, the equivalent for PyTorch tensors.
    module: str
    check: Callable[[str], None] = lambda device: None  # raises `UnavailableError`
    can_quantize: bool = False  # whether `solve` also takes `gains`, and then returns int8

    def load(self) -> Any:
        return importlib.import_module(self.module)


BACKENDS = {
    "triton": Backend("cuda", "cuda_flow.triton_backend", check_triton, can_quantize=True),
    "numba": Backend("cpu", "cuda_flow.numba_backend"),
    "opencv": Backend("cuda", "cuda_flow.opencv_backend", check_opencv),
}


@functools.cache
def select_backend(device: str = "auto", backend: str = "auto") -> tuple[str, str]:
    """Resolve `auto`, and return (device, back end). Raise `UnavailableError` if it cannot run."""
    if backend not in ("auto", *BACKENDS):
        raise ValueError(f"backend must be auto or one of {', '.join(BACKENDS)}, got {backend!r}")
    if backend == "auto":
        device = "cpu" if device == "auto" and get_triton_problem() else resolve_device(device)
        backend = "numba" if device == "cpu" else "triton"
    device_type = BACKENDS[backend].device
    device = device_type if device == "auto" else device
    if device.partition(":")[0] != device_type:
        raise UnavailableError(f"the {backend} back end runs on {device_type}, not on {device}")
    BACKENDS[backend].check(device)
    return device, backend
