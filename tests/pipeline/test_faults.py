"""SIGKILL, Ctrl-C, write errors and concurrent runs, on real processes."""

import functools
import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.support import BIN_DIRECTORY, get_modification_times, list_failed_videos, run_in_session
from vidrec.storage import hdf5

pytestmark = pytest.mark.slow

TIMEOUT_SECONDS = 200
SIGINT_EXIT_STATUS = 130
# Importing these takes longer than a run on the tests' clips.
PRELOADED_MODULES = [
    "torch._dynamo",
    "timm",
    "cuda_flow.numba_backend",
    "stages.run_all",
    "vidrec.tasks.clips.evaluation",
    "vidrec.tasks.clips.report",
]


def start_run(workspace, worker_count=1, **popen_options):
    """Start `vidrec run` in a new process group."""
    return subprocess.Popen(
        [BIN_DIRECTORY / "vidrec", "run", "--workers", str(worker_count)],
        cwd=workspace,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        **popen_options,
    )


def fork_run(workspace):
    """Like `start_run`, but fork a server that has imported the libraries. Returns a `Process`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    process = context.Process(target=run_in_session, args=[["run", "--workers", "1"], workspace])
    process.start()
    return process


@pytest.fixture
def undecoded_workspace(workspace):
    """A workspace in which a run must decode and train, but has flow and features cached."""
    shutil.rmtree(workspace / "cache/decode")
    shutil.rmtree(workspace / "artifacts")
    return workspace


def wait_until(condition, is_running):
    """Poll `condition`, using at most a tenth of a core. Fail if the process exits first."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    cpu_seconds = time.thread_time()
    while not condition():
        assert is_running()
        assert time.monotonic() < deadline
        time.sleep(max(0.002, 10 * (time.thread_time() - cpu_seconds)))
        cpu_seconds = time.thread_time()


def has_files(directory, pattern="**/*.h5", min_count=1):
    return len(list(directory.glob(pattern))) >= min_count


def assert_same_results(workspace, expected_workspace):
    for name in ("predictions.csv", "metrics.json", "model/model.json"):
        expected = (expected_workspace / "artifacts" / name).read_text()
        assert (workspace / "artifacts" / name).read_text() == expected


def test_run_killed_ten_times_keeps_its_cache_and_results(
    unprocessed_workspace, trained_clip_workspace, run_cli
):
    cache = unprocessed_workspace / "cache"
    artifacts = unprocessed_workspace / "artifacts"
    rng = random.Random(0)
    # In every stage: after a random number of cache entries, or when an artifact appears.
    kill_conditions = [
        functools.partial(has_files, cache, min_count=rng.randint(offset + 1, offset + 17))
        for offset in (0, 18, 36, 54, 72, 108)
    ]
    for pattern in ("features/flow/*.h5", "heads/rgb/*", "heads/flow/*", "model"):
        kill_conditions.append(functools.partial(has_files, artifacts, pattern))
    previous_entries = {}
    for condition in kill_conditions:
        process = fork_run(unprocessed_workspace)
        wait_until(condition, process.is_alive)
        time.sleep(rng.uniform(0, 0.01))
        os.killpg(process.pid, signal.SIGKILL)
        process.join()
        assert process.exitcode == -signal.SIGKILL
        entries = get_modification_times(cache)
        assert previous_entries.items() <= entries.items()
        assert all(hdf5.verify_file(path) for path in entries.keys() - previous_entries.keys())
        previous_entries = entries
    run_cli("run", cwd=unprocessed_workspace)
    assert_same_results(unprocessed_workspace, trained_clip_workspace)
    assert not has_files(artifacts, "**/*.partial")


def restore_default_sigint():
    """Restore SIGINT, which a shell's background jobs and their child processes ignore."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def run_custom_command(definition, cwd):
    """Add the function `custom` from the source `definition` to the CLI, and run it."""
    program = f"from pipeline import cli\n{definition}\ncli.app.command()(custom)\ncli.main()"
    return subprocess.run(
        [sys.executable, "-c", program, "custom"],
        cwd=cwd,
        preexec_fn=restore_default_sigint,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )


FINALIZER_INTERRUPT_SCRIPT = """
import signal, time, weakref

def custom():
    weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
    time.sleep(30)
    print("not interrupted")
"""


def test_ctrl_c_in_a_finalizer_stops_the_command(tmp_path):
    process = run_custom_command(FINALIZER_INTERRUPT_SCRIPT, tmp_path)
    assert process.stderr == ""
    assert process.stdout == ""
    assert process.returncode == SIGINT_EXIT_STATUS


WRITE_INTERRUPT_SCRIPT = """
import pathlib, signal, numpy as np
from vidrec.storage import hdf5

def custom():
    signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    for delay in np.random.default_rng(0).uniform(1e-4, 2e-3, 60):
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            while True:
                with hdf5.create_file(pathlib.Path("a.h5"), {}) as file:
                    hdf5.append_rows(file, "rows", np.zeros((4, 4)))
        except KeyboardInterrupt:
            print(end=".")
"""


def test_ctrl_c_during_an_hdf5_write_raises_only_keyboard_interrupt(tmp_path):
    process = run_custom_command(WRITE_INTERRUPT_SCRIPT, tmp_path)
    assert process.stderr == ""
    assert process.stdout == "." * 60
    assert process.returncode == 0


@pytest.mark.parametrize("worker_count", [1, 2])
def test_ctrl_c_prints_no_traceback_and_fails_no_video(
    unprocessed_workspace, run_cli, worker_count
):
    workspace = unprocessed_workspace
    with start_run(workspace, worker_count, preexec_fn=restore_default_sigint) as process:
        wait_until(lambda: has_files(workspace / "cache/decode"), lambda: process.poll() is None)
        os.killpg(process.pid, signal.SIGINT)
        output, _ = process.communicate(timeout=60)
    assert process.returncode == SIGINT_EXIT_STATUS, output
    assert "Traceback" not in output
    assert list_failed_videos(workspace) == []
    run_cli("decode", cwd=workspace)
    assert list_failed_videos(workspace) == []


TRITON_ERROR_SCRIPT = """
import triton

def custom():
    raise RuntimeError("unexpected")
"""


def test_output_ends_with_the_error_and_no_leak_report_of_triton(tmp_path):
    pytest.importorskip("triton")
    process = run_custom_command(TRITON_ERROR_SCRIPT, tmp_path)
    assert process.stderr.endswith("RuntimeError: unexpected\n")
    assert process.returncode == 1


def test_write_error_stops_the_run_and_fails_no_video(
    undecoded_workspace, trained_clip_workspace, run_cli
):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    with start_run(undecoded_workspace, preexec_fn=limit_file_size) as process:
        output, _ = process.communicate()
    assert process.returncode == 1, output
    assert ".h5: File too large" in output
    assert "Traceback" not in output
    assert list_failed_videos(undecoded_workspace) == []
    assert not has_files(undecoded_workspace / "cache", "**/*.partial")
    run_cli("run", cwd=undecoded_workspace)
    assert_same_results(undecoded_workspace, trained_clip_workspace)


def test_second_run_waits_for_the_first(undecoded_workspace, trained_clip_workspace, run_cli):
    first_process = fork_run(undecoded_workspace)
    wait_until(lambda: has_files(undecoded_workspace / "cache/decode"), first_process.is_alive)
    output = run_cli("run", cwd=undecoded_workspace)
    first_process.join()
    assert first_process.exitcode == 0
    assert "waiting" in output
    assert "decode: 0 to do" in output
    assert_same_results(undecoded_workspace, trained_clip_workspace)
