"""The description of a job, and the interface that maps it over items."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, Protocol

from vidrec.compute import ComputeOptions

CHECKPOINT_SUFFIX = ".checkpoint"  # appended to the name of the cache entry that is in progress


class WorkloadType(Enum):
    """The resource that limits a job, which determines a worker's concurrency."""

    FILES = "files"  # one item per CPU thread
    FLOW = "flow"  # one item at a time on a CPU, and many on a GPU
    NETWORK = "network"  # like FLOW, but on PyTorch's device
    TRAINING = "training"  # one item per worker


@dataclass(frozen=True)
class Job:
    """A function to apply to many items, and the data needed to schedule it and show progress."""

    title: str
    workload: WorkloadType
    function: Callable[[Any], Any]  # must be picklable
    unit: str = "videos"
    get_size: Callable[[Any], float] = field(default=lambda item: 1)  # in `unit`
    get_cost: Callable[[Any], float] | None = None  # relative time; by default, the size
    required_paths: Sequence[Path] = ()  # must exist on every worker
    get_checkpoint_path: Callable[[Any], Path] | None = None  # set if items are resumable


class Runner(Protocol):
    """Executes jobs, locally or on a cluster."""

    compute: ComputeOptions
    shard: tuple[int, int] | None  # (I, N), with I from 0

    def is_sequential(self, job: Job, item_count: int) -> bool:
        """Return whether `map` would run that many items one at a time, in this process."""

    def map[T](self, job: Job, items: Sequence[T]) -> Iterator[tuple[T, Any]]:
        """Yield each item with its result or `VideoError`, in any order. Other errors propagate."""


def select_shard(keys: Iterable[str], shard: tuple[int, int] | None) -> set[str]:
    """Return the keys of shard (I, N): every Nth, so that sizes differ by at most 1.

    All shards must be given the same `keys` in the same order.
    """
    index, count = shard or (0, 1)
    return set(itertools.islice(keys, index, None, count))
