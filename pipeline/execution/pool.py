"""The interface between a Dask client and the supervision of its workers."""

from distributed import Client


class WorkerPool:
    """Workers that need no supervision and have no time limit."""

    walltime_seconds: float | None = None  # after which a worker is replaced

    def __init__(self, client: Client) -> None:
        self.client = client

    def replace_lost_workers(self) -> None:
        """Start replacement workers, or raise if none can start. Polled about once a second."""
