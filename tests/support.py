"""Shared test helpers: drawn videos, subprocesses, and the location of the public test data."""

import csv
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from pipeline import cli
from vidrec.compute import ComputeOptions
from vidrec.runtime.worker import run_batch

ROOT = Path(__file__).parent.parent
DATA_DIRECTORY = Path(os.environ.get("VIDREC_TEST_DATA", ROOT.parent / "shared" / "data"))
BIN_DIRECTORY = Path(sys.executable).parent
SPEED = 0.2  # short sides per second, to the right
RED = (200, 30, 30)
VJEPA = "facebook/vjepa2-vitl-fpc64-256"

# The recipe `fast`, small enough to run in seconds.
SMALL_CLIP_SETTINGS = [
    "short_side=64",
    "flow.short_side=64",
    r"group_pattern=actor\d+",
    "columns.view=_([a-z]+)_",
    "test_share=0.25",
] + [
    f"streams.{name}.{setting}"
    for name in ("rgb", "flow")
    for setting in ("backbone.size=64", "sampling.snippets=4", "head.epochs=10", "head.folds=2")
]
SMALL_RECORDING_SETTINGS = [
    "short_side=64",
    "test_share=0.25",
    "flow.short_side=64",
    "streams.flow.sampling.length=3",
] + [
    f"streams.{name}.{setting}"
    for name in ("rgb", "flow")
    for setting in ("backbone.size=64", "head.epochs=12", "head.folds=2")
]


def build_set_options(*assignments):
    return [argument for assignment in assignments for argument in ("--set", assignment)]


# For a run whose metrics are not checked.
ONE_EPOCH_OPTIONS = build_set_options("streams.rgb.head.epochs=1", "streams.flow.head.epochs=1")


def run_command(*arguments, cwd, status=0, env=None, timeout_seconds=400):
    """Run a program, check its exit status, and return its stdout and stderr."""
    process = subprocess.run(
        [str(argument) for argument in arguments],
        cwd=cwd,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=timeout_seconds,
    )
    assert process.returncode == status, process.stdout
    return process.stdout


def run_in_session(arguments, cwd):
    """Make this process a session leader, and run the command line in it."""
    os.setsid()
    os.chdir(cwd)
    sys.argv = ["vidrec", *arguments]
    cli.main()


def append_text(path, text):
    """Append `text` to a file, as a user's edit, and return the file's bytes."""
    with path.open("a", newline="") as file:
        file.write(text)
    return path.read_bytes()


def assert_refused(output, file_name, code):
    """Check that a command's last line is an error that has this code and names this file."""
    last_line = output.strip().splitlines()[-1]
    assert last_line.endswith(f"[{code}]"), output
    assert file_name in last_line


def read_csv_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def list_failed_videos(workspace):
    """Return the videos that any stage's index records as failed."""
    patterns = "artifacts/decode.csv", "artifacts/flow.csv", "artifacts/features/*/index.csv"
    paths = [path for pattern in patterns for path in workspace.glob(pattern)]
    return [row["video"] for path in paths for row in read_csv_rows(path) if row["reason"]]


def read_metrics(workspace):
    return json.loads((workspace / "artifacts/metrics.json").read_text())


def get_modification_times(directory, pattern="**/*.h5"):
    """Return the modification time in nanoseconds of each path that matches `pattern`."""
    return {path: path.stat().st_mtime_ns for path in directory.glob(pattern)}


def flip_bytes(path, offset_fraction=0.5, *, keep_mtime=False):
    """Invert 8 bytes, starting at `offset_fraction` of the file's length."""
    status = path.stat()
    file_bytes = bytearray(path.read_bytes())
    start = int(len(file_bytes) * offset_fraction)
    file_bytes[start : start + 8] = bytes(255 - byte for byte in file_bytes[start : start + 8])
    path.write_bytes(file_bytes)
    if keep_mtime:
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def create_texture(width, height, shift_x=0.0, shift_y=0.0):
    """Return a uint8 [height, width] sum of plane waves, shifted by fractional pixels."""
    rng = np.random.default_rng(0)
    magnitudes = 2 * np.pi * rng.uniform(2, 10, 60)
    directions = np.exp(2j * np.pi * rng.random(60))
    wave_vectors = magnitudes * directions / min(width, height)
    phases = rng.uniform(0, 7, 60)
    horizontal = np.exp(1j * np.outer(wave_vectors.real, np.arange(width) + 0.5 - shift_x))
    vertical = np.exp(
        1j * (np.outer(np.arange(height) + 0.5 - shift_y, wave_vectors.imag) + phases)
    )
    return (128 + 6.5 * (vertical @ horizontal).real).clip(0, 255).round().astype(np.uint8)


def create_scene(size=(160, 120), fps=25, seconds=1.0, start=0.0):
    """Return RGB frames of a texture that moves right, with a static red square at the top left."""
    short_side = min(size)
    times = start + np.arange(round(seconds * fps)) / fps
    gray_frames = np.stack([create_texture(*size, SPEED * short_side * time) for time in times])
    frames = gray_frames[..., None].repeat(3, -1)
    frames[:, : short_side // 5, : short_side // 5] = RED
    return frames


def find_ffmpeg():
    import imageio_ffmpeg

    return shutil.which("ffmpeg") or imageio_ffmpeg.get_ffmpeg_exe()


def run_ffmpeg(*arguments, input_bytes=None):
    subprocess.run(
        [find_ffmpeg(), "-v", "error", "-y", *map(os.fsencode, arguments)],
        input=input_bytes,
        check=True,
    )


def encode_video(path, frames=None, options="-c:v libx264 -crf 16 -pix_fmt yuv420p", fps=25):
    frames = create_scene(fps=fps) if frames is None else frames
    pixel_format = "rgb48le" if frames.dtype == np.uint16 else "rgb24"
    height, width = frames.shape[1:3]
    source = f"-f rawvideo -pix_fmt {pixel_format} -s {width}x{height} -r {fps} -i -"
    path.parent.mkdir(parents=True, exist_ok=True)
    run_ffmpeg(
        *source.split(), *options.split(), "-threads", "1", path, input_bytes=frames.tobytes()
    )
    return path


def read_reference_frames(path):
    """Return the RGB values of all frames as the ffmpeg program decodes them, flattened."""
    import ffmpeg as reference

    output = reference.input(str(path)).output(
        "pipe:", format="rawvideo", pix_fmt="rgb24", fps_mode="passthrough"
    )
    return np.frombuffer(output.run(cmd=find_ffmpeg(), quiet=True)[0], np.uint8)


class InProcessRunner:
    """A runner that runs one item at a time in the test's process."""

    compute = ComputeOptions("cpu")
    shard = None

    def is_sequential(self, job, item_count):
        return True

    def map(self, job, items):
        return (
            (item, run_batch(job.function, job.workload, self.compute, [item])[0]) for item in items
        )


class EmulatedGpu(ComputeOptions):
    """Selects `cpu:0`, which is the CPU to PyTorch, but takes vidrec's code path for a GPU."""

    def resolve_torch_device(self):
        return "cpu:0"
