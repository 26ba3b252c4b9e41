"""python -m benchmarks.recording_runs VIDEOS CHECKOUT [CASE...]: recordings, in two checkouts.

Recordings are composed of the clips in VIDEOS, and have arbitrary labels. Times are CPU times with
one thread, including start-up, except in the case `workers`.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import inputs
from benchmarks.measure import ResourceUsage, limit_cores, print_row, run_command
from benchmarks.runs import CLI_SCRIPT, COMPILE_SCRIPT, PYTHON_COMMAND
from vidrec.settings.documents import read_document
from vidrec.video.source import read_duration

CURRENT_CHECKOUT = Path(__file__).parents[1]
TRAINING_SECONDS = 24  # of video, for a model whose scores do not matter
BOXES = "video,subject,time,left,top,right,bottom\n" + "".join(
    f",s{index},,{20 + 100 * index},60,{100 + 100 * index},180\n" for index in range(3)
)


class CaseInputs(NamedTuple):
    source_directory: Path
    checkout: Path  # the baseline
    recording: Path | None  # replaces the composed recording that `predict` is timed on
    seconds: int | None  # replaces the case's duration of a composed recording
    work_directory: Path

    def write_recording(self, default_seconds: int) -> Path:
        if self.recording:
            return self.recording
        seconds = self.seconds or default_seconds
        directory = self.work_directory / "new"
        return inputs.write_recording(self.source_directory, directory, seconds) / "long.mp4"


class CheckoutWorkspace:
    """A workspace with one labelled recording, in which the commands of one checkout run."""

    def __init__(self, case: CaseInputs, checkout: Path, name: str, seconds: int) -> None:
        self.root = case.work_directory / name
        self._environment = {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
        inputs.write_labelled_recording(case.source_directory, self.root, seconds)
        run_command(*PYTHON_COMMAND, COMPILE_SCRIPT, cwd=self.root, env=self._environment)

    def run_vidrec(self, *arguments: object, env: dict[str, str] | None = None) -> ResourceUsage:
        environment = self._environment | (env or {})
        return run_command(*PYTHON_COMMAND, CLI_SCRIPT, *arguments, cwd=self.root, env=environment)

    def initialize(self, *options: str) -> None:
        self.run_vidrec("init", "recordings", "--labels=bouts.csv", "--set=step=0.25", *options)

    def train_quickly(self, *options: str) -> None:
        """Train a model with the recipe's networks, in one split and for one epoch."""
        self.initialize(*options)
        streams = read_document(self.root / "params.yaml")["streams"]
        epoch_options = [f"--set=streams.{name}.head.epochs=1" for name in streams]
        self.run_vidrec("run", "--set=test_share=0.25", *epoch_options)


def _list_checkouts(case: CaseInputs) -> dict[str, Path]:
    return {"current": CURRENT_CHECKOUT, "baseline": case.checkout}


def _compare_prediction(case: CaseInputs, recipe: str, path: Path, title: str) -> None:
    seconds = []
    for name, checkout in _list_checkouts(case).items():
        workspace = CheckoutWorkspace(case, checkout, name, TRAINING_SECONDS)
        workspace.train_quickly(f"--recipe={recipe}")
        seconds.append(workspace.run_vidrec("predict", path, "--out=out").cpu_seconds)
    title = f"predict, {recipe}, {read_duration(path, None):.0f} s{title}, CPU"
    print_row(title, seconds[0], seconds[1], "s", case.checkout.name)


def measure_prediction(recipe: str, case: CaseInputs) -> None:
    _compare_prediction(case, recipe, case.write_recording(120), "")


def measure_still_prediction(case: CaseInputs) -> None:
    path = case.work_directory / "still.mp4"
    inputs.write_still_recording(case.write_recording(60), path, case.seconds or 250)
    _compare_prediction(case, "default", path, ", still for 80%")


def measure_subjects(case: CaseInputs) -> None:
    """Compare prediction for three boxes with prediction for the whole frame."""
    path = case.write_recording(60)
    seconds = []
    for name, options in (("boxes", ["--boxes=boxes.csv"]), ("frame", [])):
        workspace = CheckoutWorkspace(case, CURRENT_CHECKOUT, name, TRAINING_SECONDS)
        if options:
            (workspace.root / "boxes.csv").write_text(BOXES)
            header, *rows = (workspace.root / "bouts.csv").read_text().splitlines()
            lines = [f"{row},s{index}" for row in rows for index in range(3)]
            (workspace.root / "bouts.csv").write_text("\n".join([f"{header},subject", *lines]))
        workspace.train_quickly(*options)
        seconds.append(workspace.run_vidrec("predict", path, "--out=out").cpu_seconds)
    print_row("predict, default, three subjects, CPU", seconds[0], seconds[1], "s", "whole frame")


def measure_workers(case: CaseInputs) -> None:
    """Compare the wall time of two one-core workers with that of one, on 16 recordings."""
    workspace = CheckoutWorkspace(case, CURRENT_CHECKOUT, "current", TRAINING_SECONDS)
    workspace.train_quickly()
    path = case.write_recording(15)
    directory = case.work_directory / "sixteen"
    directory.mkdir()
    for index in range(16):
        shutil.copyfile(path, directory / f"{index}{path.suffix}")
    seconds = []
    for count in (2, 1):
        with limit_cores(count) as environment:
            options = [f"--workers={count}", f"--out=out{count}"]
            usage = workspace.run_vidrec("predict", directory, *options, env=environment)
        seconds.append(usage.seconds)
    title = f"predict, 16 recordings of {read_duration(path, None):.0f} s, two one-core workers"
    print_row(title, seconds[0], seconds[1], "s", "one")


def measure_correction(case: CaseInputs) -> None:
    """Compare `run` after the end of one bout has moved, and the size of the cache."""
    duration = case.seconds or 60
    seconds = []
    gigabytes_per_hour = []
    for name, checkout in _list_checkouts(case).items():
        workspace = CheckoutWorkspace(case, checkout, name, duration)
        workspace.initialize()
        workspace.run_vidrec("run")
        cache_bytes = sum(path.stat().st_size for path in workspace.root.glob("cache/**/*.h5"))
        gigabytes_per_hour.append(cache_bytes / 1e9 * 3600 / duration)
        labels_path = workspace.root / "bouts.csv"
        labels_path.write_text(labels_path.read_text().replace(",0,3\n", ",0,4\n"))
        seconds.append(workspace.run_vidrec("run").cpu_seconds)
    title = f"run after one corrected label, {duration} s, CPU"
    print_row(title, seconds[0], seconds[1], "s", case.checkout.name)
    size, baseline_size = gigabytes_per_hour
    print_row("cache for an hour of recordings", size, baseline_size, "GB", case.checkout.name)


CASES: dict[str, Callable[[CaseInputs], None]] = {
    "default": partial(measure_prediction, "default"),
    "fast": partial(measure_prediction, "fast"),
    "still": measure_still_prediction,
    "subjects": measure_subjects,
    "workers": measure_workers,
    "correction": measure_correction,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="a directory of short clips")
    parser.add_argument("checkout", type=Path, help="the checkout to compare with")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; default: all")
    parser.add_argument("--recording", type=Path, help="predict this video, not a composed one")
    parser.add_argument("--seconds", type=int, help="the duration of a composed recording")
    arguments = parser.parse_args()
    for measure_case in [CASES[name] for name in arguments.cases or CASES]:
        with tempfile.TemporaryDirectory() as work_directory:
            case = CaseInputs(
                arguments.videos.resolve(),
                arguments.checkout.resolve(),
                arguments.recording and arguments.recording.resolve(),
                arguments.seconds,
                Path(work_directory),
            )
            measure_case(case)


if __name__ == "__main__":
    main()
