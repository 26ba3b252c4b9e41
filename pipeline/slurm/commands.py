"""Calls of sbatch, squeue and scancel."""

import os
import re
import subprocess
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from vidrec.errors import DataError

LOG_NAME = "slurm-{job_id}.out"


class JobId(NamedTuple):
    number: str
    cluster: str | None  # set where a `--clusters` directive selects one


def _run_command(*arguments: str) -> str:
    """Return the command's standard output."""
    try:
        process = subprocess.run(arguments, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise DataError(
            f"cannot run {arguments[0]}: {error.strerror}; --scheduler slurm needs Slurm's "
            "commands on the PATH",
            code="slurm-command-failed",
        ) from error
    if process.returncode:
        raise DataError(
            f"{arguments[0]} exited with status {process.returncode}: "
            + " ".join(process.stderr.split()),
            code="slurm-command-failed",
        )
    return process.stdout


def _build_cluster_options(job_ids: Collection[JobId]) -> list[str]:
    clusters = sorted({job_id.cluster for job_id in job_ids if job_id.cluster})
    return [f"--clusters={','.join(clusters)}"] if clusters else []


def submit_job(script_path: Path, log_directory: Path | None) -> JobId:
    """Submit the script. With `log_directory`, the job logs to `LOG_NAME` there."""
    options = ["--parsable"]
    if log_directory:
        # An argument, because an `#SBATCH` line cannot quote every path.
        escaped_directory = str(log_directory.absolute()).replace("%", "%%")
        options.append(f"--output={escaped_directory}/{LOG_NAME.format(job_id='%j')}")
    output = _run_command("sbatch", *options, str(script_path))
    match = re.search(r"(\d+)(?:;(\S+))?$", output, re.MULTILINE)
    if not match:
        raise DataError(f"sbatch printed no job id: {output!r}", code="slurm-command-failed")
    return JobId(match[1], match[2])


def find_active_jobs(job_ids: Collection[JobId]) -> set[JobId]:
    """Return the jobs that are pending or running."""
    # `--jobs` would fail for a job that Slurm has already purged.
    options = ["--all", "--noheader", "--format=%i", f"--user={os.getuid()}"]
    numbers = _run_command("squeue", *options, *_build_cluster_options(job_ids)).split()
    return {job_id for job_id in job_ids if job_id.number in numbers}


def cancel_jobs(job_ids: Collection[JobId]) -> None:
    if job_ids:
        numbers = [job_id.number for job_id in job_ids]
        _run_command("scancel", "--quiet", *_build_cluster_options(job_ids), *numbers)
