"""Execution of one batch of a job, in the driver's process or on a Dask worker.

It is part of `vidrec` because a user's own pipeline.py may shadow `pipeline` on a worker.
"""

import functools
import logging
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuda_flow import UnavailableError
from cuda_flow.devices import get_cpu_thread_count
from vidrec.compute import ComputeOptions
from vidrec.errors import DataError, VideoError
from vidrec.runtime.jobs import WorkloadType
from vidrec.runtime.process import configure_process
from vidrec.versions import ALGORITHMS, __version__

VERSION = f"{__version__} ({'.'.join(map(str, ALGORITHMS.values()))})"
MIN_GPU_CONCURRENCY = 8  # fewer short videos do not saturate a GPU
MAX_GPU_CONCURRENCY = 24  # more add no throughput
# A Dask worker may have several threads, but they share PyTorch's random generator.
_training_lock = threading.Lock()


@dataclass(frozen=True)
class WorkerRequirements:
    """The version, devices and files that a worker needs for a job."""

    version: str
    workload: WorkloadType
    compute: ComputeOptions
    paths: Sequence[Path]


def get_concurrency(workload: WorkloadType, compute: ComputeOptions) -> int:
    """Return how many items of `workload` this process runs concurrently."""
    if workload is WorkloadType.FILES:
        return get_cpu_thread_count()
    if workload is WorkloadType.FLOW:
        device, _ = compute.resolve_flow_backend()
    else:
        device = compute.resolve_torch_device()
    if device in ("cpu", "mps") or workload is WorkloadType.TRAINING:
        return 1
    return min(max(2 * get_cpu_thread_count(), MIN_GPU_CONCURRENCY), MAX_GPU_CONCURRENCY)


def _run_item(function: Callable[[Any], Any], item: Any) -> Any:
    try:
        return function(item)
    except VideoError as error:
        # A copy without the traceback, which would keep decoded frames in memory.
        return VideoError(error.path, error.reason, error.code)


def run_batch(
    function: Callable[[Any], Any],
    workload: WorkloadType,
    compute: ComputeOptions,
    items: Sequence[Any],
) -> list[Any]:
    """Return `function(item)`, or the `VideoError` that it raised, for each item in order."""
    run_item = functools.partial(_run_item, function)
    try:
        if workload is WorkloadType.TRAINING:
            with _training_lock:
                return list(map(run_item, items))
        thread_count = min(get_concurrency(workload, compute), len(items))
        if thread_count <= 1:
            return list(map(run_item, items))
        with ThreadPoolExecutor(thread_count) as executor:
            return list(executor.map(run_item, items))
    finally:
        torch = sys.modules.get("torch")
        if torch and workload is not WorkloadType.NETWORK:
            torch.cuda.empty_cache()  # the next stage may run in another process


def prepare_worker(requirements: WorkerRequirements) -> int:
    """Configure this Dask worker's process, and return its concurrency for the job.

    Raises `DataError` if the worker does not meet `requirements`.
    """
    configure_process()
    logging.getLogger("vidrec").setLevel(logging.INFO)  # the driver receives the records
    if requirements.version != VERSION:
        raise _create_worker_error(f"runs vidrec {VERSION}, and the driver {requirements.version}")
    for path in requirements.paths:
        if not path.exists():
            raise _create_worker_error(
                f"cannot access {path}; it must be on a shared file system, under the same path"
            )
    try:
        return get_concurrency(requirements.workload, requirements.compute)
    except UnavailableError as error:
        raise _create_worker_error(str(error)) from error


def _create_worker_error(cause: str) -> DataError:
    return DataError(f"worker on {socket.gethostname()}: {cause}", code="worker-unusable")


def run_remote_batch(
    requirements: WorkerRequirements, function: Callable[[Any], Any], items: Sequence[Any]
) -> list[Any]:
    """Call `run_batch` on a Dask worker, which may have joined after the driver's check.

    An unusable worker raises `DataError`, so that its items are not recorded as failed videos.
    """
    prepare_worker(requirements)
    return run_batch(function, requirements.workload, requirements.compute, items)
