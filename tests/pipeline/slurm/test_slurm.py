"""Slurm workers, started on loopback by the scripts in fake_slurm/."""

import json
import os
import stat
import sys
from pathlib import Path

import dask
import pytest

from pipeline.execution import cluster, walltime
from pipeline.execution.runner import DaskRunner
from pipeline.slurm import pool, script
from tests.support import run_command
from vidrec import DataError
from vidrec.compute import ComputeOptions
from vidrec.runtime.jobs import Job, WorkloadType

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the fake commands need bash")

FAKE_SLURM_DIRECTORY = Path(__file__).parent / "fake_slurm"
SHELL_SYNTAX_NAME = 'my study\'s $(touch MARK) `touch MARK` $HOME; "%j" *'
ABSOLUTE_VALUE_JOB = Job("test", WorkloadType.NETWORK, abs)
BLOCKING_SCRIPT = """import pathlib, threading
if not pathlib.Path("started").exists():
    pathlib.Path("started").touch()
    pathlib.Path("blocked").touch()
    threading.Event().wait()"""
PRINT_ARGUMENTS_SCRIPT = "import json, sys; print(json.dumps(sys.argv[1:]))"


def configure_slurm(settings):
    return dask.config.set({f"jobqueue.slurm.{name}": value for name, value in settings.items()})


def list_active_jobs():
    return run_command("squeue", cwd=".").split()


@pytest.fixture
def workspace_directory(tmp_path, monkeypatch):
    """The current directory: a Git repository with shell syntax in its name, under fake Slurm."""
    directory = tmp_path / SHELL_SYNTAX_NAME
    directory.mkdir()
    run_command("git", "init", "--quiet", cwd=directory)
    (tmp_path / "jobs").touch()
    monkeypatch.chdir(directory)
    monkeypatch.setenv("FAKE_SLURM_JOBS", str(tmp_path / "jobs"))
    monkeypatch.setenv("PATH", str(FAKE_SLURM_DIRECTORY), prepend=os.pathsep)
    monkeypatch.setattr(pool, "QUEUE_POLL_SECONDS", 0)
    monkeypatch.setattr(cluster, "POLL_SECONDS", 0.1)
    loopback_settings = {
        "scheduler-options": {"host": "127.0.0.1"},
        "worker-extra-args": ["--host", "127.0.0.1"],
    }
    with configure_slurm(loopback_settings):
        yield directory
    run_command("scancel", *list_active_jobs(), cwd=directory)


def run_on_slurm(job, items):
    with DaskRunner(ComputeOptions("cpu"), scheduler="slurm") as runner:
        return dict(runner.map(job, items))


@pytest.mark.slow
def test_workers_start_in_any_directory_and_leave_nothing_for_git(workspace_directory, tmp_path):
    with (
        configure_slurm({"cores": 3}),
        DaskRunner(ComputeOptions("cpu"), scheduler="slurm") as runner,
    ):
        job = Job("test", WorkloadType.NETWORK, os.getenv)
        environment = dict(runner.map(job, ["OMP_NUM_THREADS"]))
        assert environment == {"OMP_NUM_THREADS": "3"}
        job = Job("test", WorkloadType.NETWORK, dask.config.get)
        [(_, pause_fraction)] = runner.map(job, ["distributed.worker.memory.pause"])
        assert pause_fraction is False
        [key_path] = workspace_directory.rglob("tls-key.pem")
        assert stat.S_IMODE(key_path.stat().st_mode) == 0o600
        assert run_command("git", "status", "--porcelain", cwd=workspace_directory) == ""

        run_command("scancel", *list_active_jobs(), cwd=workspace_directory)
        assert dict(runner.map(ABSOLUTE_VALUE_JOB, [-1, -2])) == {-1: 1, -2: 2}

    logs = [path.read_text() for path in workspace_directory.glob(".vidrec/slurm/slurm-*.out")]
    assert ["tls://127.0.0.1" in log for log in logs] == [True, True]
    assert list_active_jobs() == []
    assert list(tmp_path.rglob("MARK")) == []
    assert list(tmp_path.rglob("*.pem")) == []
    assert run_command("git", "status", "--porcelain", cwd=workspace_directory) == ""


@pytest.mark.slow
def test_jobs_that_end_before_connecting_stop_the_run(workspace_directory, tmp_path):
    prologue = {"job-script-prologue": ["echo no such module", "exit 1"]}
    with configure_slurm(prologue), pytest.raises(DataError) as error_info:
        run_on_slurm(ABSOLUTE_VALUE_JOB, [-1])
    assert error_info.value.code == "slurm-job-failed"
    assert "no such module" in str(error_info.value)  # the job's own output
    assert len((tmp_path / "jobs").read_text().split()) == pool.MAX_START_FAILURES


@pytest.mark.slow
def test_output_directive_overrides_the_log_directory(workspace_directory):
    settings = {"job-extra-directives": ["--output=worker.log"], "python": "false"}
    with configure_slurm(settings), pytest.raises(DataError):
        run_on_slurm(ABSOLUTE_VALUE_JOB, [-1])
    assert (workspace_directory / "worker.log").exists()
    assert list(workspace_directory.rglob("*.out")) == []


def test_sbatch_error_stops_the_run(workspace_directory):
    with configure_slurm({"queue": "absent"}), pytest.raises(DataError) as error_info:
        run_on_slurm(ABSOLUTE_VALUE_JOB, [-1])
    assert error_info.value.code == "slurm-command-failed"
    assert "invalid partition" in str(error_info.value)  # sbatch's own output
    assert list(workspace_directory.rglob("*.pem")) == []


@pytest.fixture
def run_until_retirement(workspace_directory, monkeypatch):
    """Return a function that runs one batch of Python statements on one Slurm worker.

    A worker retires when a statement has created the file `blocked`, and each interrupted attempt
    counts as a whole walltime.
    """
    monkeypatch.setattr(walltime, "FULL_ATTEMPT_FRACTION", 0)
    marker_path = workspace_directory / "blocked"

    def run_batch(statements, get_checkpoint_path=None):
        job = Job("test", WorkloadType.NETWORK, exec, get_checkpoint_path=get_checkpoint_path)
        with pool.start_slurm_pool(1) as slurm_pool:
            workers = slurm_pool.client.cluster.scheduler.workers
            replace_lost_workers = slurm_pool.replace_lost_workers
            busy_addresses = []

            def retire_blocked_worker():
                if busy_addresses and marker_path.exists():  # the driver has polled since
                    marker_path.unlink()
                    slurm_pool.client.retire_workers(busy_addresses)
                busy_addresses[:] = [
                    address for address, worker in list(workers.items()) if worker.executing
                ]
                replace_lost_workers()

            slurm_pool.replace_lost_workers = retire_blocked_worker
            slurm_cluster = cluster.Cluster(slurm_pool, ComputeOptions("cpu"))
            results = slurm_cluster.run_batches(job, [statements])
            return sorted(batch for batch, _ in results)

    return run_batch


@pytest.mark.slow
def test_task_that_exceeds_the_walltime_stops_the_run(run_until_retirement):
    with pytest.raises(DataError) as error_info:
        run_until_retirement([BLOCKING_SCRIPT])
    assert error_info.value.code == "walltime-exceeded"


@pytest.mark.slow
def test_task_that_saved_a_checkpoint_resumes(run_until_retirement):
    assert run_until_retirement([BLOCKING_SCRIPT], lambda _: Path("started")) == [[BLOCKING_SCRIPT]]


@pytest.mark.slow
def test_batch_that_exceeds_the_walltime_is_split(run_until_retirement):
    assert run_until_retirement([BLOCKING_SCRIPT, "pass"]) == [[BLOCKING_SCRIPT], ["pass"]]


@pytest.mark.parametrize(
    ("attempts", "expected"),
    [
        ([(10, False), (80, False)], [True, False]),
        ([(70, False)] * 5, [True, True, True, True, False]),
        ([(70, False)] * 4 + [(80, True), (70, False)], [True] * 6),
    ],
)
def test_restarts_without_a_checkpoint_are_limited(attempts, expected):
    monitor = walltime.WalltimeMonitor(100)
    actual = [
        monitor.record_interruption(walltime.Attempt("key", seconds), has_new_checkpoint=is_saved)
        for seconds, is_saved in attempts
    ]
    assert actual == expected


def test_keys_are_written_to_the_configured_directory(workspace_directory, tmp_path, monkeypatch):
    (tmp_path / "shared").mkdir()
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    settings = {"shared-temp-directory": "$SCRATCH/shared", "python": "true"}
    with configure_slurm(settings), pool.start_slurm_pool(1):
        [key_path] = tmp_path.rglob("tls-key.pem")
    assert key_path.is_relative_to(tmp_path / "shared")


def run_job_script(directory, settings, key_path=Path("key")):
    """Return the script's text, and the arguments that it passes to the worker."""
    (directory / "print_arguments.py").write_text(PRINT_ARGUMENTS_SCRIPT)
    with configure_slurm(settings | {"worker-command": "print_arguments"}):
        text = script.build_job_script("tls://[::1]:1", "name", {"tls-key": key_path})
    output = run_command("bash", "-c", text, cwd=directory, env={"PYTHONPATH": str(directory)})
    return text, json.loads(output)


@pytest.mark.parametrize("name", [SHELL_SYNTAX_NAME, "line\ntouch MARK\\"])
def test_script_passes_paths_literally(name, tmp_path, monkeypatch):
    interpreter = tmp_path / name
    interpreter.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(interpreter))
    (tmp_path / "tls:").mkdir()
    (tmp_path / "tls:/1:1").touch()  # matches the address, if that is taken as a pattern

    _, arguments = run_job_script(tmp_path, {}, tmp_path / name / "key")

    assert arguments[0] == "tls://[::1]:1"
    assert f"--tls-key={tmp_path / name}/key" in arguments
    assert not (tmp_path / "MARK").exists()


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("02:00:00", ["--lifetime=6120s", "--lifetime-stagger=360s"]),
        ("1-00", ["--lifetime=73440s", "--lifetime-stagger=4320s"]),
        (100, ["--lifetime=5100s", "--lifetime-stagger=300s"]),
        ("UNLIMITED", []),
        ("infinite", []),
        (0, []),
        (None, []),
    ],
)
def test_workers_retire_before_a_finite_walltime(setting, expected, tmp_path):
    text, arguments = run_job_script(tmp_path, {"walltime": setting})
    assert [argument for argument in arguments if argument.startswith("--lifetime")] == expected
    assert (f"#SBATCH -t {setting}\n" in text) == (setting is not None)


@pytest.mark.parametrize("setting", ["4h", "1:2:3:4", ""])
def test_invalid_walltime_is_refused(setting, workspace_directory, tmp_path):
    with configure_slurm({"walltime": setting}), pytest.raises(DataError) as error_info:
        run_on_slurm(ABSOLUTE_VALUE_JOB, [-1])
    assert error_info.value.code == "invalid-walltime"
    assert (tmp_path / "jobs").read_text() == ""


@pytest.mark.filterwarnings("ignore:.*has been renamed:FutureWarning")
@pytest.mark.parametrize(
    ("prologue_key", "arguments_key", "directives_key"),
    [
        ("job-script-prologue", "worker-extra-args", "job-extra-directives"),
        ("env-extra", "extra", "job-extra"),
    ],
)
def test_script_applies_user_settings(prologue_key, arguments_key, directives_key, tmp_path):
    settings = {
        prologue_key: [f"INTERPRETER='{sys.executable}'", "RESOURCES=GPU=1"],
        arguments_key: ["--resources", "$RESOURCES"],
        directives_key: ["--gres=gpu:1"],
        "python": '"$INTERPRETER"',
        "cores": 6,
        "job-cpu": 12,
    }
    text, arguments = run_job_script(tmp_path, settings)
    lines = text.splitlines()
    assert arguments[arguments.index("--resources") + 1] == "GPU=1"
    assert arguments[arguments.index("--nthreads") + 1] == "1"
    assert "--preload=vidrec.jobs.tls" in arguments
    assert lines[-1].startswith('"$INTERPRETER" -m ')
    assert "#SBATCH --cpus-per-task=12" in lines
    assert "#SBATCH --gres=gpu:1" in lines
