"""The host's side of a GPU run, measured with `stand_in_device`."""

import json
import sys
from pathlib import Path

from benchmarks import baselines, inputs, stand_in_device
from benchmarks.measure import limit_cores, print_row, run_command

COMMAND = (sys.executable, "-m", stand_in_device.__name__)


def _measure_command(name: str, clip_directory: Path, root: Path, core_count: int) -> list[float]:
    """Return the CPU seconds and the wall seconds of a cold command, without imports."""
    if name == "run":  # up to the heads, whose training is the device's work
        run_command("vidrec", "init", clip_directory, "--set=find_groups=false", cwd=root)
        run_command("vidrec", "scan", cwd=root)
        arguments = ["extract-features"]
    else:
        arguments = [name, str(clip_directory), "--out=flow"]
    with limit_cores(core_count) as environment:
        environment["PYTHONPATH"] = str(Path(__file__).parents[1])
        run_command(*COMMAND, *arguments, "--workers=1", cwd=root, env=environment)
    return list(json.loads((root / stand_in_device.USAGE_FILE_NAME).read_text()))


def measure_host(source_directory: Path, work_directory: Path) -> None:
    """Compare the host's CPU time with bare decoding, and its wall time on two cores with one."""
    short_count = inputs.scale_size(96, inputs.MIN_TRAINING_CLIPS)
    phone_count = inputs.scale_size(12, inputs.MIN_TRAINING_CLIPS)
    phone_seconds = inputs.scale_size(4)
    directories = {
        f"{short_count} short clips": inputs.write_short_clips(
            source_directory, work_directory / "short", short_count
        ),
        f"{phone_count} 1080p clips": inputs.write_phone_clips(
            source_directory, work_directory / "phone", phone_count, phone_seconds
        ),
    }
    for title, directory in directories.items():
        decoding_seconds = baselines.time_decoding(inputs.list_videos(directory))
        for name in ("run", "extract-flow"):
            prefix = f"{directory}-{name}"
            cpu_seconds, one_core_seconds = _measure_command(name, directory, Path(f"{prefix}1"), 1)
            _, two_core_seconds = _measure_command(name, directory, Path(f"{prefix}2"), 2)
            row_title = f"{name}, {title}, stand-in device"
            print_row(f"{row_title}, CPU", cpu_seconds, decoding_seconds, "s", "bare decoding")
            print_row(f"{row_title}, two cores", two_core_seconds, one_core_seconds, "s", "one")
