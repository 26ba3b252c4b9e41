"""Execution of jobs in this process, or on Dask workers that start when they are first needed."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

from cuda_flow.devices import get_cpu_thread_count, get_gpu_count, get_min_gpu_memory, has_mps
from pipeline.console import show_progress
from vidrec.compute import ComputeOptions
from vidrec.runtime.jobs import Job, WorkloadType
from vidrec.runtime.worker import get_concurrency, run_batch

if TYPE_CHECKING:
    from pipeline.execution.cluster import Cluster

MIN_BATCHES_PER_WORKER = 16  # so that all workers finish at about the same time
MAX_BATCH_ITEMS_PER_THREAD = 8
MIN_ITEMS_FOR_WORKERS = 16  # with fewer, the workers' start-up time dominates
MAX_CPU_WORKERS = 16  # each loads its own PyTorch; additional cores are used as threads
# Python's and HDF5's locks limit the cores that one process can use to feed a GPU.
CORES_PER_GPU_WORKER = 4
BYTES_PER_GPU_WORKER = 10 << 30  # of GPU memory: a recipe's 8 GB, and a CUDA context
MAX_WORKERS_PER_GPU = 4
MIN_ITEMS_PER_GPU_WORKER = 64


def split_into_batches[T](
    job: Job, items: Sequence[T], worker_count: int, concurrency: int
) -> list[list[T]]:
    """Return batches in order of decreasing item cost.

    Expensive items get a batch each. Cheap items are grouped, which reduces scheduler overhead.
    `concurrency` is the number of items that one worker runs concurrently.
    """
    costs = list(map(job.get_cost or job.get_size, items))
    target_cost = sum(costs) / (worker_count * MIN_BATCHES_PER_WORKER)
    max_batch_size = concurrency * MAX_BATCH_ITEMS_PER_THREAD
    if job.workload is WorkloadType.TRAINING:
        max_batch_size = 1
    batches: list[list[T]] = [[]]
    batch_cost = 0.0
    for index in sorted(range(len(items)), key=costs.__getitem__, reverse=True):
        batch = batches[-1]
        needs_dedicated_worker = worker_count > 1 and costs[index] > target_cost
        can_close = len(batch) >= concurrency or needs_dedicated_worker
        is_full = len(batch) >= max_batch_size or (batch_cost >= target_cost and can_close)
        if batch and is_full:
            batches.append([])
            batch_cost = 0.0
        batches[-1].append(items[index])
        batch_cost += costs[index]
    return batches


def count_gpu_workers(gpu_count: int, item_count: int) -> int:
    """Return one worker for each GPU, or several if the cores, memory and items suffice."""
    workers_per_gpu = min(
        get_cpu_thread_count() // (gpu_count * CORES_PER_GPU_WORKER),
        get_min_gpu_memory() // BYTES_PER_GPU_WORKER,
        item_count // (gpu_count * MIN_ITEMS_PER_GPU_WORKER),
        MAX_WORKERS_PER_GPU,
    )
    return gpu_count * max(1, workers_per_gpu)


class DaskRunner:
    """The `Runner` of the command line. As a context manager, it stops its workers on exit.

    `workers` is the number of local processes or Slurm jobs; by default, it depends on the job.
    `scheduler` is the address of a Dask scheduler, or `slurm`.
    """

    def __init__(
        self,
        compute: ComputeOptions,
        workers: int | None = None,
        scheduler: str | None = None,
        shard: tuple[int, int] | None = None,
    ) -> None:
        self.compute = compute
        self.shard = shard
        self._worker_count = workers
        self._scheduler = scheduler
        self._cluster: Cluster | None = None
        self._cluster_size = 0  # the number of local workers
        self._exit_stack = ExitStack()
        if not scheduler and compute != ComputeOptions():
            # An unavailable device or back end is an error even if all results are cached.
            compute.resolve_torch_device()
            if compute.backend != "auto":
                compute.resolve_flow_backend()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._exit_stack.close()

    def describe_devices(self) -> str:
        """Return a message that names the devices on which jobs run."""
        if self._scheduler:
            return f"jobs run on the workers of {self._scheduler}, on device {self.compute.device}"
        return self.compute.describe_devices()

    def is_sequential(self, job: Job, item_count: int) -> bool:
        """Return whether `map` would run that many items one at a time, in this process."""
        if not self._runs_in_process(item_count):
            return False
        return item_count == 1 or get_concurrency(job.workload, self.compute) == 1

    def map[T](self, job: Job, items: Sequence[T]) -> Iterator[tuple[T, Any]]:
        """Yield each item with its result or `VideoError`, in any order, and show progress."""
        if not items:
            return
        total_size = sum(map(job.get_size, items))
        with show_progress(job.title, total_size, job.unit) as advance_progress:
            for batch, results in self._run_batches(job, items):
                advance_progress(sum(map(job.get_size, batch)))
                yield from zip(batch, results, strict=True)

    def _runs_in_process(self, item_count: int) -> bool:
        return not self._scheduler and self._get_local_worker_count(item_count) == 1

    def _get_local_worker_count(self, item_count: int) -> int:
        """Return the number of worker processes; 1 means that this process does the work."""
        if item_count == 1:
            return 1
        if self._worker_count:
            return self._worker_count
        if self.compute.device != "cpu" and (get_gpu_count() or has_mps()):
            if has_mps():
                return 1
            if self._cluster:  # its workers hold the GPU's memory
                return self._cluster_size
            is_single_gpu = ":" in self.compute.device
            return count_gpu_workers(1 if is_single_gpu else get_gpu_count(), item_count)
        worker_count = min(get_cpu_thread_count(), MAX_CPU_WORKERS)
        if self._cluster:
            min_item_count = worker_count
        else:
            min_item_count = max(MIN_ITEMS_FOR_WORKERS, 2 * worker_count)
        return worker_count if item_count >= min_item_count else 1

    def _start_cluster(self, item_count: int) -> "Cluster":
        from pipeline.execution import cluster, launch

        if self._scheduler:
            pool = launch.open_remote_pool(self._scheduler, self._worker_count)
        else:
            self._cluster_size = self._get_local_worker_count(item_count)
            pool = launch.start_local_pool(self._cluster_size, self.compute)
        return cluster.Cluster(self._exit_stack.enter_context(pool), self.compute)

    def _run_batches[T](self, job: Job, items: Sequence[T]) -> Iterator[tuple[list[T], list[Any]]]:
        """Yield each batch of `items` with its results."""
        if self._runs_in_process(len(items)):
            concurrency = get_concurrency(job.workload, self.compute)
            for batch in split_into_batches(job, items, 1, concurrency):
                yield batch, run_batch(job.function, job.workload, self.compute, batch)
            return
        if not self._cluster:
            self._cluster = self._start_cluster(len(items))
        connected_count, concurrency = self._cluster.prepare_workers(job)
        worker_count = max(connected_count, self._worker_count or 1)
        batches = split_into_batches(job, items, worker_count, concurrency)
        yield from self._cluster.run_batches(job, batches)
