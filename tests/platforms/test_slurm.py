"""Workers and job arrays on a real one-node Slurm, which `make test-slurm` installs.

Slurm and the commands that use it run in a network namespace that has only loopback.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pipeline import demo
from tests.support import SMALL_CLIP_SETTINGS, build_set_options, run_command

STARTUP_TIMEOUT_SECONDS = 120
UNSHARE_COMMAND = ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
WORKER_SETTINGS = {
    "cores": 1,
    "memory": "4GB",
    "scheduler-options": {"host": "127.0.0.1"},
    "worker-extra-args": ["--host", "127.0.0.1"],
}
SLEEP_SCRIPT = """
import sys, time
from pipeline.execution.runner import DaskRunner
from vidrec.compute import ComputeOptions
from vidrec.runtime.jobs import Job, WorkloadType

with DaskRunner(ComputeOptions("cpu"), scheduler="slurm") as runner:
    job = Job("sleep", WorkloadType.TRAINING, time.sleep)
    results = list(runner.map(job, [int(argument) for argument in sys.argv[1:]]))
print(f"finished {len(results)} tasks")
"""


class Slurm:
    def __init__(self, process, directory):
        self._process = process
        self._directory = directory

    def run_command(self, *arguments, cwd=".", status=0, walltime="UNLIMITED"):
        """Run a program in the cluster's network namespace, and return its output."""
        config_path = self._directory / "jobqueue.yaml"
        settings = WORKER_SETTINGS | {"walltime": walltime}
        config_path.write_text(json.dumps({"jobqueue": {"slurm": settings}}))
        environment = {
            "SLURM_CONF": str(self._directory / "slurm.conf"),
            "DASK_CONFIG": str(config_path),
            "HF_HUB_OFFLINE": "1",
        }
        prefix = ["nsenter", "--net", f"--target={self._process.pid}"]
        return run_command(*prefix, *arguments, cwd=cwd, status=status, env=environment)

    def wait_until(self, condition):
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not condition():
            is_waiting = self._process.poll() is None and time.monotonic() < deadline
            assert is_waiting, (self._directory / "slurm.log").read_text()
            time.sleep(0.5)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("slurm")
    with (directory / "slurm.log").open("w") as log_file:
        process = subprocess.Popen(
            [*UNSHARE_COMMAND, Path(__file__).with_name("start_slurm.sh")],
            env=os.environ | {"SLURM_CONF": str(directory / "slurm.conf")},
            stdout=log_file,
            stderr=subprocess.STDOUT,
        )
    try:
        slurm = Slurm(process, directory)
        slurm.wait_until((directory / "slurmd.pid").exists)
        slurm.wait_until(lambda: "idle" in slurm.run_command("sinfo"))
        yield slurm
    finally:
        process.kill()  # with the first process of a PID namespace, the kernel ends all others
        process.wait()


@pytest.fixture
def slurm(cluster):
    """The cluster. The test must leave no job in its queue."""
    yield cluster
    cluster.wait_until(lambda: not cluster.run_command("squeue", "--noheader"))


@pytest.fixture(scope="module")
def local_workspace(tmp_path_factory, run_cli):
    """A workspace that was trained without Slurm, which also downloads the weights."""
    directory = tmp_path_factory.mktemp("local")
    for action in ("wave", "kick"):
        for actor in range(4):
            path = directory / "videos" / action / f"actor{actor}_front_near.mp4"
            demo.write_video(path, demo.render_clip(action, actor, "front", "near"))
    options = build_set_options(*SMALL_CLIP_SETTINGS)
    run_cli("run", "videos", "--recipe", "fast", *options, cwd=directory)
    return directory


@pytest.fixture
def study_directory(local_workspace, tmp_path):
    """A copy of `local_workspace` without results, whose name has shell and Slurm syntax."""
    ignore_patterns = shutil.ignore_patterns("cache", "artifacts", ".vidrec")
    return shutil.copytree(local_workspace, tmp_path / "my étude $HOME %j", ignore=ignore_patterns)


def read_results(workspace):
    artifacts = workspace / "artifacts"
    paths = [*artifacts.glob("features/*/*.h5"), artifacts / "predictions.csv"]
    return {path.relative_to(artifacts): path.read_bytes() for path in paths}


def count_worker_jobs(directory):
    return len(list(directory.glob(".vidrec/slurm/slurm-*.out")))


def test_slurm_workers_give_the_results_of_a_local_run(slurm, study_directory, local_workspace):
    slurm.run_command("vidrec", "run", "--scheduler", "slurm", "--workers", 2, cwd=study_directory)
    assert count_worker_jobs(study_directory) == 2
    assert read_results(study_directory) == read_results(local_workspace)


def test_job_array_gives_the_results_of_a_local_run(slurm, study_directory, local_workspace):
    slurm.run_command("vidrec", "scan", cwd=study_directory)
    script = "vidrec extract-features --shard $SLURM_ARRAY_TASK_ID/2"
    options = ["--wait", "--array=0-1", "--output=/dev/null"]
    slurm.run_command("sbatch", *options, "--wrap", script, cwd=study_directory)
    output = slurm.run_command("vidrec", "run", cwd=study_directory)
    for stream in ("rgb", "flow"):
        assert f"extract-features {stream}: 0 to do" in output
    assert read_results(study_directory) == read_results(local_workspace)


def test_task_that_outlives_its_worker_restarts_on_a_new_one(slurm, tmp_path):
    # The first worker retires after 48 to 54 s, during the second task.
    arguments = [sys.executable, "-c", SLEEP_SCRIPT, 30, 30]
    output = slurm.run_command(*arguments, cwd=tmp_path, walltime="1")
    assert "finished 2 tasks" in output
    assert count_worker_jobs(tmp_path) == 2


def test_task_longer_than_the_walltime_stops_the_run(slurm, tmp_path):
    arguments = [sys.executable, "-c", SLEEP_SCRIPT, 300]
    output = slurm.run_command(*arguments, cwd=tmp_path, status=1, walltime="1")
    assert "increase jobqueue.slurm.walltime" in output
