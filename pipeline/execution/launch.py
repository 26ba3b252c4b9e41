"""Start-up of local or Slurm workers, and connection to an existing Dask cluster."""

import importlib.util
import logging
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from distributed import Client, Nanny, Scheduler, Security, SpecCluster

from cuda_flow.devices import GPU_PROCESS_COUNT_VARIABLE, get_cpu_thread_count, get_gpu_count
from pipeline.execution.dask_config import DASK_SETTINGS, LOOPBACK, THREAD_LIMIT_VARIABLES
from pipeline.execution.pool import WorkerPool
from vidrec.compute import ComputeOptions
from vidrec.errors import DataError
from vidrec.jobs import tls

# Ctrl-C reaches the whole process group. The driver handles it, and stops the workers.
IGNORE_SIGINT_PRELOAD = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
STARTUP_TIMEOUT_SECONDS = 300


def build_worker_environments(worker_count: int, compute: ComputeOptions) -> list[dict[str, str]]:
    """Return each worker's environment variables: an equal part of the cores, and one GPU."""
    thread_count = max(1, get_cpu_thread_count() // worker_count)
    shared_variables = dict.fromkeys(THREAD_LIMIT_VARIABLES, str(thread_count))
    shared_variables["PYTHONSAFEPATH"] = "1"  # keeps the current directory off `sys.path`
    gpu_count = get_gpu_count() if compute.device in ("auto", "cuda") else 0
    shared_variables[GPU_PROCESS_COUNT_VARIABLE] = str(math.ceil(worker_count / max(gpu_count, 1)))
    if not gpu_count:
        return [shared_variables] * worker_count
    all_gpu_ids = ",".join(map(str, range(gpu_count)))
    gpu_ids = os.environ.get("CUDA_VISIBLE_DEVICES", all_gpu_ids).split(",")
    return [
        shared_variables | {"CUDA_VISIBLE_DEVICES": gpu_ids[index % gpu_count]}
        for index in range(worker_count)
    ]


@contextmanager
def _preserve_environment() -> Iterator[None]:
    """Restore `os.environ` on exit. A nanny writes its worker's variables into it."""
    original_environment = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - original_environment.keys():
            del os.environ[name]
        os.environ.update(original_environment)


def _create_local_cluster(
    environments: list[dict[str, str]], security: Security, scratch_directory: str
) -> SpecCluster:
    """Start a scheduler, and one single-threaded worker for each environment."""
    scheduler_options: dict[str, Any] = {
        "host": LOOPBACK,
        "protocol": "tls",
        "security": security,
        "dashboard": False,
        "dashboard_address": f"{LOOPBACK}:0",
    }
    worker_options = scheduler_options | {
        "nthreads": 1,
        "memory_limit": 0,
        "local_directory": scratch_directory,
        "silence_logs": logging.CRITICAL,
        "preload": [IGNORE_SIGINT_PRELOAD, tls.__name__],
    }
    workers = {
        index: {"cls": Nanny, "options": worker_options | {"env": environment}}
        for index, environment in enumerate(environments)
    }
    scheduler = {"cls": Scheduler, "options": scheduler_options}
    return SpecCluster(workers, scheduler, security=security, silence_logs=logging.CRITICAL)


@contextmanager
def start_local_pool(worker_count: int, compute: ComputeOptions) -> Iterator[WorkerPool]:
    """Start workers on loopback, with temporary TLS keys so that other users cannot connect."""
    tls.dask_setup()
    environments = build_worker_environments(worker_count, compute)
    pre_spawn_environment = dict(environments[0])
    pre_spawn_environment.pop("CUDA_VISIBLE_DEVICES", None)
    settings = DASK_SETTINGS | {
        "distributed.nanny.pre-spawn-environ": pre_spawn_environment,
        "distributed.scheduler.worker-ttl": None,
    }
    security = Security.temporary()
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(settings))
        scratch_directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="vidrec-"))
        with _preserve_environment():
            cluster = _create_local_cluster(environments, security, scratch_directory)
            stack.enter_context(cluster)
            client = stack.enter_context(Client(cluster, security=security, set_as_default=False))
            client.wait_for_workers(worker_count, timeout=STARTUP_TIMEOUT_SECONDS)
        yield WorkerPool(client)


@contextmanager
def open_remote_pool(address: str, job_count: int | None) -> Iterator[WorkerPool]:
    """Connect to the Dask scheduler at `address`; for `slurm`, submit `job_count` workers."""
    tls.dask_setup()
    if address == "slurm":
        if not importlib.util.find_spec("dask_jobqueue"):
            raise DataError(
                "Slurm needs the extra `slurm`: pip install dask-jobqueue", code="missing-extra"
            )
        from pipeline.slurm.pool import start_slurm_pool

        with start_slurm_pool(job_count or 1) as pool:
            yield pool
        return
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DataError(
            f"cannot connect to a Dask scheduler at {address}: {error}",
            code="scheduler-unreachable",
        ) from error
    with client:
        yield WorkerPool(client)
