"""Merges the requests of concurrent callers into one batch, to fill a GPU with short videos."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future


class Batcher[Request, Result]:
    """Queues requests while the device is busy. The next thread to get the lock serves them all.

    `process` returns a result for each of its requests, which have equal values of `get_key`.
    """

    def __init__(
        self,
        process: Callable[[Sequence[Request]], Sequence[Result]],
        get_key: Callable[[Request], Hashable],
    ) -> None:
        self._process = process
        self._get_key = get_key
        self._device_lock = threading.Lock()
        self.pending_requests: deque[tuple[Request, Future[Result]]] = deque()

    def __call__(self, request: Request) -> Result:
        """Return the result of `request`, possibly computed by another thread."""
        future: Future[Result] = Future()
        self.pending_requests.append((request, future))
        with self._device_lock:
            if not future.done():
                self._process_pending_requests()
        return future.result()

    def _process_pending_requests(self) -> None:
        batches_by_key = defaultdict(list)
        while self.pending_requests:
            request, future = self.pending_requests.popleft()
            batches_by_key[self._get_key(request)].append((request, future))
        for batch in batches_by_key.values():
            requests, futures = zip(*batch, strict=True)
            try:
                results = self._process(requests)
            except BaseException as error:
                for future in futures:
                    future.set_exception(error)
                continue
            for future, result in zip(futures, results, strict=True):
                future.set_result(result)
