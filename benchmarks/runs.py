"""python -m benchmarks.runs VIDEOS CHECKOUT [CASE...]: cold runs, against another checkout's."""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.inputs import (
    MIN_TRAINING_CLIPS,
    scale_size,
    write_looped_clips,
    write_phone_clips,
    write_short_clips,
)
from benchmarks.measure import print_row, run_command

PYTHON_COMMAND = (sys.executable, "-P", "-c")
CLI_SCRIPT = "from pipeline.cli import main; main()"
COMPILE_SCRIPT = "import cuda_flow, numpy; cuda_flow.tvl1(numpy.zeros((2, 9, 9), 'u1'))"
AVX2_ENVIRONMENT = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
}


def _scale_clip_count(count: int) -> int:
    return scale_size(count, minimum=MIN_TRAINING_CLIPS)


class BenchmarkCase(NamedTuple):
    recipe: str
    write_clips: Callable[[Path, Path], Path]  # takes the source and output directories
    environment: dict[str, str]


CASES = {
    "short": BenchmarkCase("default", partial(write_short_clips, count=_scale_clip_count(200)), {}),
    "few": BenchmarkCase("default", partial(write_short_clips, count=_scale_clip_count(20)), {}),
    "long": BenchmarkCase(
        "default",
        partial(
            write_looped_clips,
            count=_scale_clip_count(60),
            seconds=20,
            video_filter="scale=160:120",
        ),
        {},
    ),
    "phone": BenchmarkCase(
        "default", partial(write_phone_clips, count=_scale_clip_count(20), seconds=10), {}
    ),
    "accurate": BenchmarkCase(
        "accurate", partial(write_short_clips, count=_scale_clip_count(40)), {}
    ),
    "avx2": BenchmarkCase(
        "default", partial(write_short_clips, count=_scale_clip_count(60)), AVX2_ENVIRONMENT
    ),
}


def _measure_run(
    clip_directory: Path, recipe: str, root: Path, environment: dict[str, str]
) -> tuple[float, float]:
    """Return the seconds of `vidrec run` without kernel compilation, and its cache's megabytes."""
    run_command(*PYTHON_COMMAND, COMPILE_SCRIPT, cwd=root, env=environment)
    arguments = ["run", clip_directory, "--recipe", recipe]
    usage = run_command(*PYTHON_COMMAND, CLI_SCRIPT, *arguments, cwd=root, env=environment)
    cache_bytes = sum(path.stat().st_size for path in (root / "cache").rglob("*.h5"))
    return usage.seconds, cache_bytes / 1e6


def compare_checkouts(
    case_name: str, source_directory: Path, checkout: Path, work_directory: Path
) -> None:
    recipe, write_clips, environment = CASES[case_name]
    clip_directory = write_clips(source_directory, work_directory / "clips")
    seconds, megabytes = _measure_run(
        clip_directory, recipe, work_directory / "current", environment
    )
    baseline_environment = environment | {"PYTHONPATH": str(checkout)}
    baseline_seconds, baseline_megabytes = _measure_run(
        clip_directory, recipe, work_directory / "baseline", baseline_environment
    )
    clip_count = len(list(clip_directory.glob("*/*")))
    title = f"vidrec run, {recipe}, {clip_count} clips ({case_name})"
    print_row(title, seconds, baseline_seconds, "s", checkout.name)
    print_row(f"{title}, cache", megabytes, baseline_megabytes, "MB", checkout.name)


def main() -> None:
    source_directory = Path(sys.argv[1]).resolve()
    checkout = Path(sys.argv[2]).resolve()
    for case_name in sys.argv[3:] or CASES:
        with tempfile.TemporaryDirectory() as work_directory:
            compare_checkouts(case_name, source_directory, checkout, Path(work_directory))


if __name__ == "__main__":
    main()
