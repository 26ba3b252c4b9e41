"""Detection of tasks that cannot finish within a worker's walltime.

Dask restarts a task whose worker retires and counts no failure, so such a task would restart
indefinitely.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from distributed import Client, Scheduler

# A worker retires between 80% and 90% of its walltime. An attempt that lasted this fraction of
# the walltime therefore had a new worker to itself, and no later attempt will get much longer.
FULL_ATTEMPT_FRACTION = 0.75
# Bounds the restarts of a task that is always assigned to workers that have little time left.
MAX_LOST_WALLTIMES = 3


class Attempt(NamedTuple):
    task_key: str
    seconds: float  # since the task started on this worker


def _list_attempts(dask_scheduler: Scheduler) -> dict[str, list[tuple[str, float]]]:
    """Return the key and duration of each executing task, by worker address."""
    return {
        address: [(task.key, seconds) for task, seconds in worker.executing.items()]
        for address, worker in dask_scheduler.workers.items()
    }


class WalltimeMonitor:
    """Tracks the time that each task has lost to retiring workers."""

    def __init__(self, walltime_seconds: float) -> None:
        self.walltime_seconds = walltime_seconds
        self._attempts_by_worker: dict[str, list[tuple[str, float]]] = {}
        self._lost_seconds: dict[str, float] = defaultdict(float)

    def find_interrupted_attempts(self, client: Client) -> Iterator[Attempt]:
        """Yield the attempts whose worker has left since the previous call."""
        previous_attempts = self._attempts_by_worker
        self._attempts_by_worker = client.run_on_scheduler(_list_attempts)
        for address in previous_attempts.keys() - self._attempts_by_worker.keys():
            yield from map(Attempt._make, previous_attempts[address])

    def record_interruption(self, attempt: Attempt, *, has_new_checkpoint: bool) -> bool:
        """Record the lost time, and return whether the task can still be expected to finish."""
        if has_new_checkpoint:
            self._lost_seconds[attempt.task_key] = 0
            return True
        self._lost_seconds[attempt.task_key] += attempt.seconds
        if attempt.seconds >= FULL_ATTEMPT_FRACTION * self.walltime_seconds:
            return False
        return self._lost_seconds[attempt.task_key] < MAX_LOST_WALLTIMES * self.walltime_seconds
