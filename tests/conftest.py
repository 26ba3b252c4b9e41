import contextlib
import io
import logging
import os
import shutil
import sys

import pytest
from filelock import FileLock

from cuda_flow.devices import get_gpu_count
from pipeline import cli, console, demo
from tests.support import (
    BIN_DIRECTORY,
    DATA_DIRECTORY,
    SMALL_CLIP_SETTINGS,
    SMALL_RECORDING_SETTINGS,
    VJEPA,
    build_set_options,
)
from vidrec.hub import MAX_TIMEOUT_SECONDS
from vidrec.runtime.process import configure_process

collect_ignore = ["platforms"]  # run by `make test-windows` and `make test-slurm`

# Training downloads backbones from the model hub.
TRAINED_FIXTURES = {"trained_clip_workspace", "trained_recording_workspace"}
SLOW_FIXTURES = TRAINED_FIXTURES | {"synthetic_videos", "random_weights"}

for name in ("CACHE", "WORKERS", "SCHEDULER", "DEVICE", "BACKEND", "PRECISION"):
    os.environ.pop(f"VIDREC_{name}", None)
# Tests call the command line in this process, so give it the same allocator and garbage collector.
configure_process()
os.environ["PATH"] = f"{BIN_DIRECTORY}{os.pathsep}{os.environ['PATH']}"
# Tests run in parallel. With one thread, PyTorch also rounds as it does on a Dask worker.
os.environ["OMP_NUM_THREADS"] = "1"
# Some tests call the hub without going through vidrec.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(MAX_TIMEOUT_SECONDS)
# Otherwise every subprocess compiles the source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["DVC_NO_ANALYTICS"] = "1"


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames) or item.get_closest_marker("realdata"):
            item.add_marker(pytest.mark.slow)
        if TRAINED_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.network)


def skip_unless_required(variable_name, reason):
    """Skip the test, or fail it if the environment variable `variable_name` is set."""
    if os.environ.get(variable_name):
        pytest.fail(reason)
    pytest.skip(reason)


def pytest_runtest_setup(item):
    if item.get_closest_marker("realdata") and not DATA_DIRECTORY.is_dir():
        reason = f"the public test data is not in {DATA_DIRECTORY}; set VIDREC_TEST_DATA"
        skip_unless_required("VIDREC_REQUIRE_DATA", reason)
    if item.get_closest_marker("gpu") and not get_gpu_count():
        skip_unless_required("VIDREC_REQUIRE_GPU", "no NVIDIA GPU")


@contextlib.contextmanager
def log_to_console():
    """Print log records as the command line does, and restore the loggers on exit."""
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, console.LOGGER_NAMES):
            stack.callback(setattr, logger, "handlers", logger.handlers[:])
            stack.callback(setattr, logger, "propagate", logger.propagate)
            stack.callback(logger.setLevel, logger.level)
        console.configure_logging()
        yield


@pytest.fixture(scope="session")
def run_cli():
    """A function that runs a command in this process and returns its stdout and stderr.

    It saves the start-up time of PyTorch.
    """

    def run_in_process(*arguments, cwd, status=0, workers=1):
        output = io.StringIO()
        with (
            pytest.MonkeyPatch.context() as patch,
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(output),
            log_to_console(),
            pytest.raises(SystemExit) as exit_info,
        ):
            patch.chdir(cwd)
            patch.setenv("VIDREC_WORKERS", str(workers))
            patch.setattr(sys, "argv", ["vidrec", *map(str, arguments)])
            patch.setattr(sys, "excepthook", sys.excepthook)  # Typer replaces it
            cli.run_app()
        assert (exit_info.value.code or 0) == status, output.getvalue()
        return output.getvalue()

    return run_in_process


@pytest.fixture(scope="session")
def build_shared_directory(tmp_path_factory):
    """A function `(name, build)` that calls `build(directory)` once per pytest run.

    It returns the directory, which all xdist workers share: tests must not modify it.
    """
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def get_or_build(name, build):
        directory = root / name
        completion_marker = root / f"{name}.complete"
        with FileLock(root / f"{name}.lock"):
            if not completion_marker.exists():
                shutil.rmtree(directory, ignore_errors=True)  # left by a failed build
                directory.mkdir()
                build(directory)
                completion_marker.touch()
        return directory

    return get_or_build


@pytest.fixture(scope="session")
def synthetic_videos(build_shared_directory):
    """A directory of 36 drawn clips: sit-down, stand-up and wave, by 4 actors, from 3 views."""

    def write_clips(directory):
        demo.write_clips(directory / "videos", actors=4)
        for action in ("kick", "raise-arms", "lower-arms"):
            shutil.rmtree(directory / "videos" / action)

    return build_shared_directory("synthetic-clips", write_clips) / "videos"


@pytest.fixture(scope="session")
def trained_clip_workspace(build_shared_directory, synthetic_videos, run_cli):
    """A read-only workspace trained on `synthetic_videos`."""

    def train_workspace(directory):
        shutil.copytree(synthetic_videos, directory / "videos")
        options = build_set_options(*SMALL_CLIP_SETTINGS)
        run_cli("run", "videos", "--recipe", "fast", *options, cwd=directory)

    return build_shared_directory("trained-clips", train_workspace)


@pytest.fixture(scope="session")
def trained_recording_workspace(build_shared_directory, run_cli):
    """A read-only workspace trained on four drawn recordings.

    `new.mp4` is a fifth recording without labels, and `printed.txt` is the output of the run.
    """

    def train_workspace(directory):
        demo.write_recordings(directory / "recordings", actors=4, seconds=47)
        poses, _ = demo.generate_session(9, 20)
        frames = demo.render_frames(lambda _: poses, "new", 9, "angled", "near")
        demo.write_video(directory / "new.mp4", frames)
        options = ["--recipe", "fast", *build_set_options(*SMALL_RECORDING_SETTINGS)]
        output = run_cli("run", "recordings", "--labels", "bouts.csv", *options, cwd=directory)
        (directory / "printed.txt").write_text(output)

    return build_shared_directory("trained-recordings", train_workspace)


@pytest.fixture
def recording_workspace(trained_recording_workspace, tmp_path):
    """A writable copy of `trained_recording_workspace`."""
    return shutil.copytree(trained_recording_workspace, tmp_path / "lab")


@pytest.fixture
def workspace(trained_clip_workspace, tmp_path):
    """A writable copy of `trained_clip_workspace`."""
    return shutil.copytree(trained_clip_workspace, tmp_path / "workspace")


@pytest.fixture
def unprocessed_workspace(trained_clip_workspace, tmp_path):
    """A writable copy of `trained_clip_workspace` without its cache and artifacts."""
    return shutil.copytree(
        trained_clip_workspace,
        tmp_path / "fresh",
        ignore=shutil.ignore_patterns("cache", "artifacts"),
    )


@pytest.fixture(scope="session")
def random_weights(tmp_path_factory):
    """Paths of random weights, by backbone name: BN-Inception, I3D and a tiny V-JEPA 2."""
    import pretrainedmodels
    import torch
    from transformers import VJEPA2Config, VJEPA2Model

    from vidrec.backbones.base import Pretrained
    from vidrec.backbones.i3d import I3D

    class UninitializedI3D(I3D):
        def load_state_dict(self, state):
            pass

    torch.manual_seed(0)
    networks = {
        "bninception": pretrainedmodels.bninception(pretrained=None),
        "i3d": UninitializedI3D(
            Pretrained("i3d", {"Conv3d_1a_7x7.conv3d.weight": torch.empty(1, 3)}, None)
        ),
    }
    directory = tmp_path_factory.mktemp("weights")
    for name, network in networks.items():
        for key, tensor in network.state_dict().items():
            if tensor.ndim > 2:
                torch.nn.init.kaiming_normal_(tensor)
            elif key.endswith(("running_mean", "bias")):
                tensor.normal_(0, 0.05)
        torch.save(network.state_dict(), directory / f"{name}.pt")
    tiny_config = {"hidden_size": 128, "num_attention_heads": 2, "num_hidden_layers": 6}
    config = VJEPA2Config(**tiny_config, pred_num_hidden_layers=1, initializer_range=0.1)
    VJEPA2Model(config).save_pretrained(directory)
    paths = {name: directory / f"{name}.pt" for name in networks}
    paths[VJEPA] = directory / "model.safetensors"
    return paths
