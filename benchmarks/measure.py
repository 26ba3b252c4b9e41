"""Measurement of a call or a command, and its output as a Markdown row."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

POLL_SECONDS = 0.2


class ResourceUsage(NamedTuple):
    seconds: float  # wall time
    cpu_seconds: float  # user and system time, including workers and decoders
    megabytes: float  # peak resident memory of the command's process
    tree_megabytes: float  # the same, including workers and decoders


def get_cpu_seconds() -> float:
    """Return the user and system time of this process, and of its children that have exited."""
    return sum(os.times()[:4])


def _get_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


@contextlib.contextmanager
def limit_cores(core_count: int) -> Iterator[dict[str, str]]:
    """Pin this process and its new children to `core_count` cores, and yield their environment.

    Without pinning, a single worker's decoder would use a second core.
    """
    process = psutil.Process()
    cores = process.cpu_affinity()
    process.cpu_affinity(cores[:core_count])
    try:
        yield {"OMP_NUM_THREADS": str(core_count)}
    finally:
        process.cpu_affinity(cores)


def time_call(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the shortest wall time of `repeat_count` calls, in seconds."""
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def run_command(*arguments: object, cwd: Path, env: dict[str, str] | None = None) -> ResourceUsage:
    """Run and measure a command. If it fails, raise `RuntimeError` with its output."""
    environment = dict(os.environ)
    environment.pop("VIDREC_CACHE", None)
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment.update(env or {})
    cwd.mkdir(exist_ok=True)
    log_path = cwd / ".log"
    peak_bytes = 0
    peak_tree_bytes = 0
    start_cpu_seconds = _get_child_cpu_seconds()
    start = time.perf_counter()
    with log_path.open("w") as log_file:
        process = psutil.Popen(
            list(map(str, arguments)),
            cwd=cwd,
            env=environment,
            stdout=log_file,
            stderr=subprocess.STDOUT,
        )
        while True:
            try:
                exit_status = process.wait(POLL_SECONDS)
                break
            except psutil.TimeoutExpired:
                with contextlib.suppress(psutil.Error):
                    processes = [process, *process.children(recursive=True)]
                    sizes = [item.memory_info().rss for item in processes]
                    peak_bytes = max(peak_bytes, sizes[0])
                    peak_tree_bytes = max(peak_tree_bytes, sum(sizes))
    if exit_status:
        raise RuntimeError(log_path.read_text())
    return ResourceUsage(
        time.perf_counter() - start,
        _get_child_cpu_seconds() - start_cpu_seconds,
        peak_bytes / 1e6,
        peak_tree_bytes / 1e6,
    )


def print_row(title: str, value: float, baseline: float, unit: str, baseline_name: str) -> None:
    """Print a comparison. For times and rates, a ratio above 1 means faster than the baseline."""
    ratio = baseline / value if unit == "s" else value / baseline
    cells = [title, f"{value:,.2f} {unit}", f"{baseline_name}: {baseline:,.2f}", f"{ratio:.2f}×"]
    print(f"| {' | '.join(cells)} |", flush=True)
