"""Dask settings for every cluster that vidrec starts."""

from typing import Any

# A task holds memory that Dask cannot spill, and a kernel may block its worker's event loop.
DASK_SETTINGS: dict[str, Any] = {
    "distributed.scheduler.allowed-failures": 1,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.interval": "1h",  # its samples only feed the dashboard
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.large-graph-warning-threshold": "1GB",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
THREAD_LIMIT_VARIABLES = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"
LOOPBACK = "127.0.0.1"
