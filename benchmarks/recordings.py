"""`run` and `predict` on recordings that are composed of clips and have arbitrary labels."""

import shutil
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import print_row, run_command

RUN_COMMAND = ("vidrec", "run", "recordings", "--labels", "bouts.csv")
MIN_SECONDS = 24  # of a recording that can be split by time


def measure_speed(source_directory: Path, work_directory: Path) -> None:
    """Compare the wall time of each command with the duration of its video."""
    root = work_directory / "workspace"
    duration = inputs.scale_size(600, minimum=MIN_SECONDS)
    inputs.write_labelled_recording(source_directory, root, duration)
    usage = run_command(*RUN_COMMAND, cwd=root)
    print_row(f"vidrec run, {duration} s at 320×240", usage.seconds, duration, "s", "playing it")
    for size, full_seconds in (("320:240", 300), ("1920:1080", 60)):
        seconds = inputs.scale_size(full_seconds)
        directory = work_directory / f"new{full_seconds}"
        inputs.write_recording(source_directory, directory, seconds, size)
        usage = run_command("vidrec", "predict", directory, "--out", directory.name, cwd=root)
        title = f"predict, {seconds} s at {size.replace(':', '×')}"
        print_row(title, usage.seconds, seconds, "s", "playing it")


def measure_memory(source_directory: Path, work_directory: Path) -> None:
    """Compare the peak memory of all processes on 2 hours and on 10 minutes of small frames."""
    options = ["--recipe=fast", "--set=short_side=48", "--set=flow.short_side=48"]
    options.append("--set=test_share=0.2")
    options += [f"--set=streams.{name}.backbone.size=32" for name in ("rgb", "flow")]
    commands = {
        "run": [*RUN_COMMAND, *options],
        "predict": ["vidrec", "predict", "recordings", "--out", "out"],
    }
    peaks = {}
    short_seconds = inputs.scale_size(600, minimum=MIN_SECONDS)
    long_seconds = inputs.scale_size(7200, minimum=2 * MIN_SECONDS)
    for seconds in (short_seconds, long_seconds):
        root = work_directory / str(seconds)
        inputs.write_labelled_recording(source_directory, root, seconds, "64:48")
        for name, command in commands.items():
            peaks[name, seconds] = run_command(*command, "--workers=2", cwd=root).tree_megabytes
        shutil.rmtree(root)
    for name in commands:
        title = f"{name}, peak memory on {long_seconds} s"
        baseline_name = f"on {short_seconds} s"
        print_row(title, peaks[name, long_seconds], peaks[name, short_seconds], "MB", baseline_name)
