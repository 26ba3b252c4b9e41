"""Input videos for the benchmarks, derived from a directory of source clips.

Each `write_` function returns its output path. Clips alternate between two arbitrary classes.
"""

import os
import shutil
import subprocess
from pathlib import Path

import imageio_ffmpeg

from data_manifest.videos.discovery import find_videos

CLASS_NAMES = ("a", "b")
CLIPS_PER_RECORDING = 8
MIN_TRAINING_CLIPS = 10
# Multiplies the counts and durations of inputs. A small value checks that a benchmark runs.
SIZE_FACTOR = float(os.environ.get("VIDREC_BENCHMARK_FACTOR", "1"))
STILL_PERIOD_SECONDS = 50
MOVING_SECONDS = 10  # at the start of each period
SENSOR_NOISE = 4  # the strength of FFmpeg's noise filter


def scale_size(size: int, minimum: int = 1) -> int:
    """Return a count or a duration times `SIZE_FACTOR`."""
    return max(minimum, round(size * SIZE_FACTOR))


def _run_ffmpeg(*arguments: object) -> None:
    program = shutil.which("ffmpeg") or imageio_ffmpeg.get_ffmpeg_exe()
    subprocess.run([program, "-v", "error", "-y", *map(str, arguments)], check=True)


def _create_class_directory(output_directory: Path, clip_index: int) -> Path:
    directory = output_directory / CLASS_NAMES[clip_index % len(CLASS_NAMES)]
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def list_videos(directory: Path) -> list[Path]:
    return [directory / name for name in find_videos(directory)]


def sample_videos(directory: Path, count: int) -> list[Path]:
    """Return `count` paths at equal intervals in the list of videos, repeating some if needed."""
    paths = list_videos(directory)
    return [paths[index * len(paths) // count] for index in range(count)]


def write_short_clips(source_directory: Path, output_directory: Path, count: int) -> Path:
    """Copy `count` source clips unchanged."""
    for index, path in enumerate(sample_videos(source_directory, count)):
        directory = _create_class_directory(output_directory, index)
        shutil.copyfile(path, directory / f"{index}{path.suffix}")
    return output_directory


def write_looped_clips(
    source_directory: Path,
    output_directory: Path,
    count: int,
    seconds: int,
    video_filter: str,
    encoder_options: tuple[str, ...] = (),
) -> Path:
    """Loop `count` source clips to a length of `seconds`, and apply an FFmpeg filter."""
    filters = f"loop=19:250,setpts=N/25/TB,{video_filter}"
    for index, path in enumerate(sample_videos(source_directory, count)):
        target = _create_class_directory(output_directory, index) / f"{index}.mp4"
        _run_ffmpeg("-i", path, "-t", seconds, "-vf", filters, *encoder_options, target)
    return output_directory


def write_phone_clips(
    source_directory: Path, output_directory: Path, count: int, seconds: int = 5
) -> Path:
    """Write 1080p clips at 30 frames a second, with noise to reach a phone's bit rate."""
    video_filter = "scale=1920:1080,fps=30,noise=alls=6:allf=t"
    options = ("-preset", "superfast", "-b:v", "16M")
    return write_looped_clips(
        source_directory, output_directory, count, seconds, video_filter, options
    )


def write_recording(
    source_directory: Path, output_directory: Path, seconds: int, size: str = "320:240"
) -> Path:
    """Write long.mp4, in which several source clips are concatenated and repeated."""
    output_directory.mkdir(exist_ok=True)
    input_arguments: list[object] = []
    scale_filters = ""
    stream_labels = ""
    for index, path in enumerate(sample_videos(source_directory, CLIPS_PER_RECORDING)):
        input_arguments += ["-i", path]
        scale_filters += f"[{index}]scale={size},setsar=1,fps=25[v{index}];"
        stream_labels += f"[v{index}]"
    filter_graph = f"{scale_filters}{stream_labels}concat={CLIPS_PER_RECORDING}"
    cycle_path = output_directory / ".cycle.mp4"
    target = output_directory / "long.mp4"
    _run_ffmpeg(*input_arguments, "-filter_complex", filter_graph, "-an", cycle_path)
    _run_ffmpeg("-stream_loop", -1, "-i", cycle_path, "-t", seconds, "-c", "copy", target)
    return output_directory


def write_labelled_recording(
    source_directory: Path, root: Path, seconds: int, size: str = "320:240"
) -> Path:
    """Write recordings/long.mp4, and bouts.csv with a bout every six seconds."""
    root.mkdir()
    write_recording(source_directory, root / "recordings", seconds, size)
    lines = ["video,label,start,end\n"]
    for index, start in enumerate(range(0, seconds - 3, 6)):
        lines.append(f"long.mp4,{CLASS_NAMES[index % 2]},{start},{start + 3}\n")
    (root / "bouts.csv").write_text("".join(lines))
    return root


def write_still_recording(source_path: Path, target: Path, seconds: int) -> Path:
    """Write a video that alternates between `source_path` and a held frame, with added noise."""
    # The frame before each gap in the timestamps is repeated.
    gap_seconds = STILL_PERIOD_SECONDS - MOVING_SECONDS
    timestamps = f"(N/25+floor(N/25/{MOVING_SECONDS})*{gap_seconds})/TB"
    filters = f"fps=25,setpts={timestamps},fps=25,noise=alls={SENSOR_NOISE}:allf=t"
    input_arguments = ["-stream_loop", -1, "-i", source_path]
    _run_ffmpeg(*input_arguments, "-vf", filters, "-t", seconds, "-preset", "veryfast", target)
    return target
