"""Execution of batches on a Dask cluster whose workers may join, leave or be misconfigured."""

import functools
import itertools
import logging
import queue
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

from distributed import Future, KilledWorker

from pipeline.execution.pool import WorkerPool
from pipeline.execution.walltime import WalltimeMonitor
from vidrec.compute import ComputeOptions
from vidrec.errors import DataError, VideoError
from vidrec.runtime import worker
from vidrec.runtime.jobs import Job

MAX_SUBMITTED_BATCHES = 2048  # the scheduler never holds the whole of a large stage
POLL_SECONDS = 1.0
RESULT_TIMEOUT_SECONDS = 30.0
KILLED_REASON = "every worker that processed it was killed (out of memory?)"

logger = logging.getLogger(__name__)


class Cluster:
    """Runs jobs on a pool's workers, and forwards their log records to this process."""

    def __init__(self, pool: WorkerPool, compute: ComputeOptions) -> None:
        self._pool = pool
        self._compute = compute
        pool.client.forward_logging("vidrec")

    def prepare_workers(self, job: Job) -> tuple[int, int]:
        """Wait for a worker. Return the worker count and the highest concurrency of a worker.

        Raises `DataError` if a connected worker cannot run `job`.
        """
        replies = self._query_workers(job)
        if not replies:
            logger.info("%s: waiting for a worker", job.title)
        while not replies:
            time.sleep(POLL_SECONDS)
            self._pool.replace_lost_workers()
            replies = self._query_workers(job)
        for address, reply in replies.items():
            if isinstance(reply, DataError):
                raise reply
            if isinstance(reply, Exception):
                raise DataError(
                    f"worker {address} cannot run vidrec {worker.VERSION}: {reply!r}",
                    code="worker-unusable",
                )
        return len(replies), max(replies.values())

    def _query_workers(self, job: Job) -> dict[str, Any]:
        """Return the result or exception of `worker.prepare_worker`, by worker address."""
        requirements = _get_requirements(job, self._compute)
        replies = self._pool.client.run(worker.prepare_worker, requirements, on_error="return")
        # An OSError means that the worker has just disconnected.
        return {
            address: reply for address, reply in replies.items() if not isinstance(reply, OSError)
        }

    def run_batches[T](
        self, job: Job, batches: Sequence[list[T]]
    ) -> Iterator[tuple[list[T], list[Any]]]:
        """Yield each batch with its results.

        Dask attributes a worker's death to all of its tasks, so their items are retried singly.
        """
        retry_items: list[T] = []
        first_pass = _BatchQueue(self._pool, self._compute, job, batches)
        for batch, results in first_pass.run_batches(MAX_SUBMITTED_BATCHES):
            if results is None:
                retry_items += batch
            else:
                yield batch, results
        retries = _BatchQueue(self._pool, self._compute, job, [[item] for item in retry_items])
        for batch, results in retries.run_batches(1):
            yield batch, results or [VideoError("", KILLED_REASON)]


def _get_requirements(job: Job, compute: ComputeOptions) -> worker.WorkerRequirements:
    return worker.WorkerRequirements(worker.VERSION, job.workload, compute, job.required_paths)


@dataclass
class _Task[T]:
    batch: list[T]
    future: Future
    checkpoint_times: list[int]  # at submission, or at the last interruption


class _BatchQueue[T]:
    """One pass over a job's batches."""

    def __init__(
        self, pool: WorkerPool, compute: ComputeOptions, job: Job, batches: Sequence[list[T]]
    ) -> None:
        self._pool = pool
        self._job = job
        self._requirements = _get_requirements(job, compute)
        self._pending_batches = deque(batches)
        self._priorities = itertools.count(0, -1)
        self._tasks: dict[str, _Task[T]] = {}
        self._finished_futures: queue.SimpleQueue[Future] = queue.SimpleQueue()
        self._monitor = WalltimeMonitor(pool.walltime_seconds) if pool.walltime_seconds else None

    def run_batches(self, max_task_count: int) -> Iterator[tuple[list[T], list[Any] | None]]:
        """Yield each batch with its results, or with None if its workers died."""
        next_poll_time = 0.0
        try:
            while self._pending_batches or self._tasks:
                while self._pending_batches and len(self._tasks) < max_task_count:
                    self._submit_batch(self._pending_batches.popleft())
                if time.monotonic() >= next_poll_time:
                    self._handle_interruptions()
                    self._pool.replace_lost_workers()
                    next_poll_time = time.monotonic() + POLL_SECONDS
                try:
                    future = self._finished_futures.get(timeout=POLL_SECONDS)
                except queue.Empty:
                    continue
                if future.key not in self._tasks:  # its batch was split
                    continue
                try:
                    results = self._fetch_results(future)
                except TimeoutError:
                    if future.status == "error":
                        raise
                    # The result was lost with its worker, which may have to be replaced first.
                    self._finished_futures.put(future)
                    continue
                future.release()
                yield self._tasks.pop(future.key).batch, results
        finally:
            for task in self._tasks.values():
                task.future.release()

    def _submit_batch(self, batch: list[T]) -> None:
        # Wrapped, or Dask would search the arguments for tasks of its own.
        call = functools.partial(
            worker.run_remote_batch, self._requirements, self._job.function, batch
        )
        key = f"{self._job.workload.value}-{uuid.uuid4().hex}"
        future = self._pool.client.submit(call, key=key, priority=next(self._priorities))
        future.add_done_callback(self._finished_futures.put)
        self._tasks[key] = _Task(batch, future, self._get_checkpoint_times(batch))

    def _fetch_results(self, future: Future) -> list[Any] | None:
        """Return the results of a finished batch, or None if its workers died."""
        try:
            return list(future.result(RESULT_TIMEOUT_SECONDS))
        except KilledWorker:
            return None
        except CancelledError as error:
            raise DataError(
                f"{self._job.title}: the connection to the scheduler was lost; finished work is "
                "cached, so run the command again",
                code="scheduler-lost",
            ) from error

    def _get_checkpoint_times(self, batch: list[T]) -> list[int]:
        if not self._job.get_checkpoint_path:
            return []
        paths = map(self._job.get_checkpoint_path, batch)
        return [path.stat().st_mtime_ns for path in paths if path.exists()]

    def _handle_interruptions(self) -> None:
        """Split each batch that exceeds the walltime. Raise if a single item exceeds it."""
        if not self._monitor:
            return
        for attempt in self._monitor.find_interrupted_attempts(self._pool.client):
            task = self._tasks.get(attempt.task_key)
            if not task or task.future.status == "finished":
                continue
            checkpoint_times = self._get_checkpoint_times(task.batch)
            has_new_checkpoint = checkpoint_times != task.checkpoint_times
            task.checkpoint_times = checkpoint_times
            if self._monitor.record_interruption(attempt, has_new_checkpoint=has_new_checkpoint):
                continue
            if len(task.batch) == 1:
                raise DataError(
                    f"{self._job.title}: a task was interrupted after {attempt.seconds:,.0f} s and "
                    f"does not fit in a walltime of {self._monitor.walltime_seconds:,.0f} s; "
                    "increase jobqueue.slurm.walltime and run the command again",
                    code="walltime-exceeded",
                )
            del self._tasks[attempt.task_key]
            task.future.cancel()
            self._pending_batches.extendleft([item] for item in task.batch)
