"""python -m benchmarks VIDEOS [PART...]: prints a Markdown row for each measurement."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import gpu_host, recordings, scale, speed

# Each takes the directory of source videos and an empty temporary directory.
BENCHMARKS = {
    "kernel": speed.measure_kernel,
    "flow": speed.measure_flow_extraction,
    "features": speed.measure_feature_extraction,
    "heads": scale.measure_head_training,
    "whole": speed.measure_commands,
    "workers": speed.measure_worker_scaling,
    "gpu_host": gpu_host.measure_host,
    "memory": speed.measure_memory,
    "recordings": recordings.measure_speed,
    "recordings_memory": recordings.measure_memory,
    "groups": scale.measure_group_inference,
    "scale": scale.measure_driver_overhead,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, help="a directory of short clips, such as UCF-101's")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; default: all")
    arguments = parser.parse_args()
    benchmarks = [BENCHMARKS[name] for name in arguments.parts or BENCHMARKS]
    for run_benchmark in benchmarks:
        with tempfile.TemporaryDirectory() as work_directory:
            run_benchmark(arguments.videos.resolve(), Path(work_directory))


if __name__ == "__main__":
    main()
