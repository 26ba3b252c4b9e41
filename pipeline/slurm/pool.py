"""A scheduler in this process, and a constant number of Slurm jobs that each run one worker.

dask-jobqueue's `SLURMCluster` is not used: it never notices a job that ends before its worker
connects, and reports an sbatch error only through a private method.
"""

import itertools
import logging
import os
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import dask
from distributed import Client, Scheduler, SchedulerPlugin, Security, SpecCluster

from pipeline.execution.dask_config import DASK_SETTINGS, LOOPBACK
from pipeline.execution.pool import WorkerPool
from pipeline.slurm import commands, script
from pipeline.slurm.commands import JobId
from vidrec.errors import DataError
from vidrec.workspace.workspace import hide_from_git

STATE_DIRECTORY = Path(".vidrec/slurm")  # for logs and keys; Git ignores it
QUEUE_POLL_SECONDS = 15.0  # squeue is called only while a worker is missing
MAX_START_FAILURES = 3  # consecutive failures; a single failure may be a faulty node

logger = logging.getLogger(__name__)


class WorkerRegistry(SchedulerPlugin):
    """Records every worker that connects, including one that leaves between two polls."""

    def __init__(self) -> None:
        self.address_by_name: dict[str, str] = {}
        self.connected_addresses: set[str] = set()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self.connected_addresses.add(worker)
        self.address_by_name[scheduler.workers[worker].name] = worker

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: object) -> None:
        self.connected_addresses.discard(worker)

    def has_started(self, name: str) -> bool:
        return name in self.address_by_name

    def is_connected(self, name: str) -> bool:
        return self.address_by_name.get(name) in self.connected_addresses


@dataclass
class _WorkerJob:
    worker_name: str
    was_disconnected: bool = False  # at the previous poll


class SlurmPool(WorkerPool):
    """Keeps `job_count` Slurm jobs submitted, and replaces each one that ends."""

    def __init__(
        self,
        client: Client,
        registry: WorkerRegistry,
        job_count: int,
        private_directory: Path,
        tls_paths: Mapping[str, Path],
    ) -> None:
        super().__init__(client)
        self.walltime_seconds = script.get_walltime_seconds()
        scheduler = client.cluster.scheduler
        self._scheduler_address = scheduler.contact_address or scheduler.address
        self._registry = registry
        self._job_count = job_count
        self._script_path = private_directory / "worker.sh"
        self._tls_paths = tls_paths
        self._worker_names = (f"vidrec-{index}" for index in itertools.count())
        self._jobs: dict[JobId, _WorkerJob] = {}
        self._start_failures: list[DataError] = []
        self._next_poll_time = time.monotonic() + QUEUE_POLL_SECONDS

    def submit_missing_jobs(self) -> None:
        log_directory = None if script.has_log_setting() else STATE_DIRECTORY
        while len(self._jobs) < self._job_count:
            name = next(self._worker_names)
            text = script.build_job_script(self._scheduler_address, name, self._tls_paths)
            self._script_path.write_bytes(os.fsencode(text))
            self._jobs[commands.submit_job(self._script_path, log_directory)] = _WorkerJob(name)

    def cancel_jobs(self) -> None:
        try:
            commands.cancel_jobs(self._jobs)
        except DataError as error:
            logger.warning("warning: %s", error)

    def replace_lost_workers(self) -> None:
        if time.monotonic() < self._next_poll_time:
            return
        self._next_poll_time = time.monotonic() + QUEUE_POLL_SECONDS
        try:
            self._remove_ended_jobs()
        except DataError as error:  # a busy controller times out; the next poll tries again
            logger.warning("warning: %s", error)
        if len(self._start_failures) < MAX_START_FAILURES:
            try:
                self.submit_missing_jobs()
            except DataError as error:
                self._record_start_failure(error)
        elif not self._jobs:
            raise self._start_failures[-1]

    def _remove_ended_jobs(self) -> None:
        """Drop the jobs whose worker is gone, and count those that never connected as failures."""
        disconnected_jobs = {}
        for job_id, job in self._jobs.items():
            if self._registry.is_connected(job.worker_name):
                job.was_disconnected = False
            else:
                disconnected_jobs[job_id] = job
        if not disconnected_jobs:
            return
        active_ids = commands.find_active_jobs(disconnected_jobs)
        for job_id, job in disconnected_jobs.items():
            if not self._registry.has_started(job.worker_name):
                if job_id not in active_ids:
                    del self._jobs[job_id]
                    self._record_start_failure(_create_start_error(job_id))
            elif job_id in active_ids and not job.was_disconnected:
                job.was_disconnected = True  # its nanny may be restarting the worker
            else:
                commands.cancel_jobs(active_ids & {job_id})
                del self._jobs[job_id]
                self._start_failures.clear()

    def _record_start_failure(self, error: DataError) -> None:
        logger.warning("warning: %s", error)
        self._start_failures.append(error)


def _create_start_error(job_id: JobId) -> DataError:
    message = f"Slurm job {job_id.number} ended before its worker connected; see "
    log_path = STATE_DIRECTORY / commands.LOG_NAME.format(job_id=job_id.number)
    if log_path.is_file():
        last_line = log_path.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        message += f"{log_path}, which ends with {last_line!r}"
    else:
        message += f"its log, or `sacct --jobs {job_id.number}`"
    return DataError(message, code="slurm-job-failed")


def _create_private_directory() -> tempfile.TemporaryDirectory[str]:
    """Create a directory that the workers can access and that only this user can read."""
    hide_from_git(STATE_DIRECTORY)
    parent = STATE_DIRECTORY
    if configured_directory := script.get_setting("shared-temp-directory"):
        parent = Path(os.path.expandvars(configured_directory)).expanduser()
    return tempfile.TemporaryDirectory(prefix="vidrec-", dir=parent.absolute())


def _write_tls_files(security: Security, directory: Path) -> dict[str, Path]:
    """Return the file for each TLS option of `dask worker`."""
    contents = {
        "tls-ca-file": security.tls_ca_file,
        "tls-cert": security.tls_worker_cert,
        "tls-key": security.tls_worker_key,
    }
    paths = {option: directory / f"{option}.pem" for option in contents}
    for option, path in paths.items():
        path.touch(mode=0o600)
        path.write_text(contents[option], "ascii")
    return paths


def _build_scheduler_options(security: Security) -> dict[str, object]:
    options = {
        "protocol": "tls",
        "security": security,
        "dashboard": False,
        "dashboard_address": f"{LOOPBACK}:0",
    }
    options |= script.get_setting("scheduler-options") or {}
    if "host" not in options:
        options.setdefault("interface", script.get_setting("interface"))
    return options


@contextmanager
def start_slurm_pool(job_count: int) -> Iterator[SlurmPool]:
    """Start a scheduler and submit `job_count` workers. Their jobs are cancelled on exit."""
    if (script.get_setting("processes") or 1) > 1:
        logger.warning("warning: jobqueue.slurm.processes is unused: each job runs one worker")
    security = Security.temporary()
    registry = WorkerRegistry()
    options = _build_scheduler_options(security) | {"plugins": [registry]}
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(DASK_SETTINGS))
        directory = Path(stack.enter_context(_create_private_directory()))
        tls_paths = _write_tls_files(security, directory)
        cluster = SpecCluster(
            scheduler={"cls": Scheduler, "options": options},
            security=security,
            silence_logs=logging.CRITICAL,
        )
        stack.enter_context(cluster)
        client = stack.enter_context(Client(cluster, security=security, set_as_default=False))
        pool = SlurmPool(client, registry, job_count, directory, tls_paths)
        stack.callback(pool.cancel_jobs)
        pool.submit_missing_jobs()
        yield pool
