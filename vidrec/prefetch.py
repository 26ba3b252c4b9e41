"""Overlapping the production and the consumption of a sequence."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch[T](items: Iterable[T]) -> Iterator[T]:
    """Yield `items`, producing each in another thread while the caller uses the previous one."""
    batches = itertools.batched(items, 1)  # wrapped, so that None can mark the end
    with ThreadPoolExecutor(1) as executor:
        next_future = executor.submit(next, batches, None)
        while batch := next_future.result():
            next_future = executor.submit(next, batches, None)
            yield batch[0]
