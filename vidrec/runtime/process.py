"""Process-wide configuration, for processes that run only vidrec: the CLI and its workers.

Importing or calling the library applies none of it.
"""

import atexit
import ctypes
import functools
import gc
import os
import sys

from vidrec.hub import MAX_TIMEOUT_SECONDS

ENVIRONMENT_DEFAULTS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    # Without administrator rights, Windows has no symbolic links, and the hub's client copies.
    "HF_HUB_DISABLE_SYMLINKS_WARNING": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    # Operators that MPS lacks run on the CPU.
    "PYTORCH_ENABLE_MPS_FALLBACK": "1",
    # Huge pages for PyTorch's tensors: faults of small pages can take a third of the CPU time.
    "THP_MEM_ALLOC_ENABLE": "1",
    # By default a waiting OpenMP thread spins for milliseconds, which starves the thread that it
    # waits for on a busy machine. No spinning at all would slow the heads' small operations.
    "GOMP_SPINCOUNT": "1000",
    # Frames are small, and vidrec already processes several videos in parallel.
    "OPENCV_FOR_THREADS_NUM": "1",
}
# Parameter numbers of `mallopt`, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


@functools.cache
def configure_process() -> None:
    """Apply all process-wide settings, once. Call it before PyTorch or the hub's client loads."""
    for name, value in ENVIRONMENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    if cv2 := sys.modules.get("cv2"):  # it has already read the environment
        cv2.setNumThreads(0)
    _limit_hub_timeout()
    _configure_allocator()
    # PyTorch and transformers create a million objects, and a full collection takes 0.3 s.
    gc.set_threshold(20_000, 20, 20)
    atexit.register(_skip_final_collections)


def _limit_hub_timeout() -> None:
    """Cap HF_HUB_ETAG_TIMEOUT, since a very large value overflows in the hub's client."""
    timeout = os.environ.get("HF_HUB_ETAG_TIMEOUT", "")
    if timeout.isdecimal() and int(timeout) > MAX_TIMEOUT_SECONDS:
        os.environ["HF_HUB_ETAG_TIMEOUT"] = str(MAX_TIMEOUT_SECONDS)


def _configure_allocator() -> None:
    """Make glibc retain freed memory.

    Dask has it returned to the system at once, so each layer's tensors would cause page faults.
    """
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):  # musl has none
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)


def _skip_final_collections() -> None:
    """Exempt all objects from the collections at shutdown, which take 2 s with PyTorch loaded.

    Triton reports the remaining objects as leaks, so standard error is closed to it. This handler
    is registered first and runs last, after any traceback has been printed.
    """
    gc.freeze()
    if "triton" in sys.modules:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
