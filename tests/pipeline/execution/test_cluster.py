"""Jobs on local workers, on a Dask cluster that the test starts on loopback, and in shards."""

import logging
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from cuda_flow.devices import get_gpu_count
from pipeline.execution import launch
from pipeline.execution.runner import DaskRunner, split_into_batches
from tests.support import BIN_DIRECTORY, get_modification_times, list_failed_videos, read_csv_rows
from vidrec import DataError, VideoError
from vidrec.compute import ComputeOptions
from vidrec.runtime import worker
from vidrec.runtime.jobs import Job, WorkloadType

CPU = ComputeOptions("cpu")
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def create_job(function, **options):
    """Return a job of `function`, which must not be defined here: workers cannot import tests."""
    return Job("test", WorkloadType.NETWORK, function, **options)


def read_feature_files(workspace, stream="*"):
    paths = workspace.glob(f"artifacts/features/{stream}/*.h5")
    return {path.parts[-2:]: path.read_bytes() for path in paths}


@pytest.fixture
def cluster(tmp_path):
    """A scheduler without workers. It has an `address` and a function `start_worker`."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:

        def start_dask(*arguments):
            process = subprocess.Popen(
                [BIN_DIRECTORY / "dask", *arguments, *LOOPBACK_OPTIONS],
                cwd=tmp_path,
                stderr=subprocess.DEVNULL,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start_dask("scheduler", "--port", str(port))
        yield SimpleNamespace(
            address=address,
            start_worker=lambda: start_dask("worker", address, "--nthreads", "1", "--no-nanny"),
        )


def test_replacing_a_worker_mid_run_does_not_change_features(
    unprocessed_workspace, trained_clip_workspace, run_cli, cluster
):
    first_worker = cluster.start_worker()

    def replace_first_worker():
        while len(get_modification_times(unprocessed_workspace / "cache/extract-features")) < 12:
            time.sleep(0.05)
        first_worker.kill()
        cluster.start_worker()

    threading.Thread(target=replace_first_worker, daemon=True).start()
    run_cli("scan", cwd=unprocessed_workspace)
    options = ["--stream", "rgb", "--scheduler", cluster.address]
    run_cli("extract-features", *options, cwd=unprocessed_workspace)
    assert list_failed_videos(unprocessed_workspace) == []
    assert first_worker.poll() is not None
    expected = read_feature_files(trained_clip_workspace, "rgb")
    assert read_feature_files(unprocessed_workspace, "rgb") == expected


@pytest.mark.slow
def test_unusable_worker_is_reported_before_any_item_runs(cluster, tmp_path, monkeypatch):
    cluster.start_worker()
    marker_path = tmp_path / "marker"

    def run_job(device="cpu", required_paths=()):
        job = create_job(os.mkdir, required_paths=required_paths)
        with DaskRunner(ComputeOptions(device), scheduler=cluster.address) as runner:
            list(runner.map(job, [marker_path]))

    def get_error_message(**options):
        with pytest.raises(DataError) as error_info:
            run_job(**options)
        assert error_info.value.code == "worker-unusable"
        return str(error_info.value)

    assert "missing.h5" in get_error_message(required_paths=[tmp_path / "missing.h5"])
    if not get_gpu_count():
        assert "GPU" in get_error_message(device="cuda")
    with monkeypatch.context() as patch:
        patch.setattr(worker, "VERSION", "0.0.1")
        assert "0.0.1" in get_error_message()
    assert not marker_path.exists()
    run_job()
    assert marker_path.exists()


def test_shards_write_disjoint_files_that_the_final_run_reuses(
    unprocessed_workspace, trained_clip_workspace, run_cli
):
    workspace = unprocessed_workspace
    run_cli("scan", cwd=workspace)
    written_paths = []
    for index in range(3):
        times_before = get_modification_times(workspace, "**/*.*")
        run_cli("extract-features", "--shard", f"{index}/3", cwd=workspace)
        changes = get_modification_times(workspace, "**/*.*").items() - times_before.items()
        written_paths += [path for path, _ in changes if path.is_file()]
        assert len(get_modification_times(workspace / "cache/decode")) == 12 * (index + 1)
    assert len(written_paths) == len(set(written_paths))

    cache_times = get_modification_times(workspace / "cache")
    run_cli("extract-features", cwd=workspace)
    assert get_modification_times(workspace / "cache") == cache_times
    assert read_feature_files(workspace) == read_feature_files(trained_clip_workspace)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "darwin", reason="only root may list sockets on macOS")
def test_local_workers_listen_on_loopback_only():
    with DaskRunner(CPU, workers=2) as runner:
        assert dict(runner.map(create_job(abs), [-1, -2])) == {-1: 1, -2: 2}
        driver = psutil.Process()
        listeners = [
            (process.pid, connection.laddr.ip)
            for process in [driver, *driver.children(recursive=True)]
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
    assert len({pid for pid, _ in listeners}) == 3  # the driver and both workers
    assert {address for _, address in listeners} == {"127.0.0.1"}


@pytest.mark.slow
def test_worker_log_records_reach_the_driver(caplog):
    job = create_job(logging.getLogger("vidrec.test").info)
    environment = dict(os.environ)
    with DaskRunner(CPU, workers=2) as runner:
        list(runner.map(job, ["first", "second"]))
        assert dict(os.environ) == environment
        deadline = time.monotonic() + 60
        while not {"first", "second"} <= set(caplog.messages):
            assert time.monotonic() < deadline, caplog.messages
            time.sleep(0.05)
    process_ids = {record.process for record in caplog.records if record.name == "vidrec.test"}
    assert os.getpid() not in process_ids


@pytest.mark.slow
def test_item_that_kills_its_worker_fails_alone():
    fatal_item = "__import__('os')._exit(1)"
    expected = {f"{number} + 1": number + 1 for number in range(20)}
    items = list(expected)
    job = create_job(eval)
    with DaskRunner(CPU, workers=2) as runner:
        results = dict(runner.map(job, [*items[:9], fatal_item, *items[9:]]))
        next_results = dict(runner.map(job, items))
    assert isinstance(results.pop(fatal_item), VideoError)
    assert results == expected
    assert next_results == expected


@pytest.mark.slow
def test_standalone_shards_differ_in_size_by_at_most_one(tmp_path, run_cli):
    (tmp_path / "in").mkdir()
    for index in range(5):
        (tmp_path / f"in/{index}.mp4").write_text(f"not video {index}")
    names_by_shard = []
    for index in range(3):
        run_cli("extract-flow", "in", "-o", "out", "--shard", f"{index}/3", cwd=tmp_path, status=1)
        failures = read_csv_rows(tmp_path / f"out/failures.{index}-of-3.csv")
        names_by_shard.append(sorted(Path(row["video"]).stem for row in failures))
    assert names_by_shard == [["0", "3"], ["1", "4"], ["2"]]


def test_local_workers_divide_the_gpus_and_cores(monkeypatch):
    monkeypatch.setattr(launch, "get_gpu_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setenv("OMP_NUM_THREADS", "16")
    environments = launch.build_worker_environments(2, ComputeOptions())
    assert [environment["CUDA_VISIBLE_DEVICES"] for environment in environments] == ["3", "5"]
    assert [environment["OMP_NUM_THREADS"] for environment in environments] == ["8", "8"]


def test_long_videos_run_first_in_batches_of_one():
    sizes = [1] * 200 + [5000, 900]
    job = create_job(abs, get_size=abs)
    batches = split_into_batches(job, sizes, worker_count=2, concurrency=1)
    assert batches[:2] == [[5000], [900]]
    assert sorted(size for batch in batches for size in batch) == sorted(sizes)


def test_failed_video_keeps_its_error_code():
    def reject_video(path):
        raise VideoError(path, "has no frames", code="empty-video")

    [(_, error)] = DaskRunner(CPU).map(create_job(reject_video), ["a.mp4"])
    assert error.code == "empty-video"
