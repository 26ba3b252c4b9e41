"""The batch script of a worker, from the user's `jobqueue.slurm` settings for Dask.

dask-jobqueue joins its arguments without quoting. That lets the user's settings contain shell
syntax, such as `$TMPDIR`, so they are passed unchanged. vidrec's own values are quoted.
"""

import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dask
from dask_jobqueue.slurm import SLURMJob

from pipeline.execution.dask_config import LOOPBACK, THREAD_LIMIT_VARIABLES
from vidrec.errors import DataError
from vidrec.jobs import tls

LIFETIME_FRACTION = 0.85  # relative to the walltime
STAGGER_FRACTION = 0.05
DEFAULT_CORE_COUNT = 4
DEFAULT_MEMORY = "16GB"
UNLIMITED_WALLTIMES = ("UNLIMITED", "INFINITE", "-1")


def get_setting(name: str) -> Any:
    """Return `jobqueue.slurm.NAME` from Dask's configuration."""
    return dask.config.get(f"jobqueue.slurm.{name}")


def _get_list_setting(name: str, deprecated_name: str) -> list[str]:
    """Return the setting `name` or, if it is empty, `deprecated_name`, as dask-jobqueue does."""
    return list(get_setting(name) or get_setting(deprecated_name) or [])


def has_log_setting() -> bool:
    """Return whether the user's settings specify the path of a job's output."""
    directives = " ".join(_get_list_setting("job-extra-directives", "job-extra"))
    return bool(get_setting("log-directory") or re.search(r"(^|\s)(-o|--output)", directives))


def get_walltime_seconds() -> int | None:
    """Return the configured walltime, or None if it is unlimited or left to the partition."""
    walltime = get_setting("walltime")
    if walltime is None or str(walltime).upper() in UNLIMITED_WALLTIMES:
        return None
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(walltime))
    if not match:
        raise DataError(
            f"jobqueue.slurm.walltime is {walltime!r}; expected M, M:S, H:M:S, D-H, D-H:M, "
            "D-H:M:S or UNLIMITED",
            code="invalid-walltime",
        )
    days = match[1]
    fields = [int(field) for field in match[2].split(":")]
    units = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
    clock_seconds = sum(field * unit for field, unit in zip(fields, units, strict=False))
    total_seconds = 86400 * int(days or 0) + clock_seconds
    return total_seconds or None  # Slurm treats 0 as unlimited


def _build_worker_arguments(tls_paths: Mapping[str, Path]) -> list[str]:
    arguments = [
        "--protocol=tls",
        *(f"--{option}={path}" for option, path in tls_paths.items()),
        "--no-dashboard",
        f"--dashboard-address={LOOPBACK}:0",
        f"--preload={tls.__name__}",
        f"--preload-nanny={tls.__name__}",
    ]
    if walltime_seconds := get_walltime_seconds():
        arguments.append(f"--lifetime={LIFETIME_FRACTION * walltime_seconds:.0f}s")
        arguments.append(f"--lifetime-stagger={STAGGER_FRACTION * walltime_seconds:.0f}s")
    return arguments


def build_job_script(
    scheduler_address: str, worker_name: str, tls_paths: Mapping[str, Path]
) -> str:
    """Return a worker's batch script. `tls_paths` maps options such as `tls-key` to files."""
    core_count = get_setting("cores") or get_setting("job-cpu") or DEFAULT_CORE_COUNT
    job = SLURMJob(
        shlex.quote(scheduler_address),
        name=shlex.quote(worker_name),
        cores=1,  # one task at a time, with all the cores as its threads
        processes=1,
        job_cpu=get_setting("job-cpu") or core_count,
        memory=get_setting("memory") or DEFAULT_MEMORY,
        python=get_setting("python") or shlex.quote(sys.executable),
        job_script_prologue=[
            # A job inherits the driver's limits. The user's prologue may set others.
            *(f"export {name}={shlex.quote(str(core_count))}" for name in THREAD_LIMIT_VARIABLES),
            # Dask pauses a worker at 80% of its memory until it can spill, which it never can.
            "export DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=False",
            *_get_list_setting("job-script-prologue", "env-extra"),
            "export PYTHONSAFEPATH=1",
        ],
        worker_extra_args=[
            *_get_list_setting("worker-extra-args", "extra"),
            *map(shlex.quote, _build_worker_arguments(tls_paths)),
        ],
    )
    return str(job.job_script())
