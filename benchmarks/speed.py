"""The speed and memory of each public interface, against a conventional implementation."""

import os
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks import baselines, inputs
from benchmarks.measure import limit_cores, print_row, run_command, time_call
from cuda_flow import tvl1
from cuda_flow.devices import get_cpu_thread_count, resolve_device
from vidrec import Recognizer, read_frames
from vidrec.backbones.runtime import create_autocast, get_default_dtype

DEVICE = resolve_device("auto")
# Pairs a second of OpenCV 4.14's CUDA TV-L1 on an H100, by (width, height). No wheel includes it,
# so it is not measured here.
OPENCV_H100_RATES = {(160, 120): 170, (340, 256): 161, (455, 256): 156, (1280, 720): 111}


def _resize_to_grey(frames: list[np.ndarray], size: tuple[int, int]) -> np.ndarray:
    return np.stack([cv2.resize(frame, size) for frame in baselines.convert_to_grey(frames)])


def _measure_cpu_kernel(clips: Sequence[list[np.ndarray]], size: tuple[int, int]) -> None:
    """Measure TV-L1 on the middle frame pair of each clip."""
    pairs = [_resize_to_grey(clip[len(clip) // 2 :][:2], size) for clip in clips]
    rate = len(pairs) / time_call(lambda: [tvl1(pair, "cpu") for pair in pairs], 3)
    baseline_rate = len(pairs) / time_call(lambda: list(map(baselines.compute_flow, pairs)))
    print_row(f"TV-L1, {size[0]}×{size[1]}, one core", rate, baseline_rate, "pairs/s", "OpenCV")


def _measure_gpu_kernel(
    clips: Sequence[list[np.ndarray]], size: tuple[int, int], pair_count: int
) -> None:
    grey_clips = [_resize_to_grey(clip, size) for clip in clips]
    frames = torch.from_numpy(np.concatenate(grey_clips)).cuda()
    offsets = np.cumsum([0, *map(len, clips)])
    first_indices = np.concatenate([np.arange(start, end - 1) for start, end in pairwise(offsets)])
    pairs = np.resize(first_indices, pair_count)[:, None] + np.arange(2)
    torch.cuda.reset_peak_memory_stats()
    rate = pair_count / time_call(lambda: tvl1(frames, pairs=pairs)[-1].sum().item(), 3)
    gigabytes = torch.cuda.max_memory_allocated() / 1e9
    title = f"TV-L1, {size[0]}×{size[1]}, {pair_count} pairs, {gigabytes:.1f} GB"
    print_row(title, rate, OPENCV_H100_RATES[size], "pairs/s", "OpenCV CUDA, recorded")


def measure_kernel(source_directory: Path, work_directory: Path) -> None:
    """Measure TV-L1 alone: on one core, and on the GPU if there is one."""
    paths = inputs.sample_videos(source_directory, inputs.scale_size(8))
    clips = list(map(baselines.read_video, paths))
    thread_count = get_cpu_thread_count()
    os.environ["OMP_NUM_THREADS"] = "1"
    cv2.setNumThreads(1)
    _measure_cpu_kernel(clips, (160, 120))
    _measure_cpu_kernel(clips, (340, 256))
    _measure_cpu_kernel(clips[:3], (1280, 720))
    os.environ["OMP_NUM_THREADS"] = str(thread_count)
    if DEVICE == "cuda":
        for size in OPENCV_H100_RATES:
            _measure_gpu_kernel(clips, size, 1040)
        for pair_count in (26, 1):
            _measure_gpu_kernel(clips, (340, 256), pair_count)


def _write_input_sets(
    source_directory: Path, work_directory: Path, short_clip_count: int
) -> dict[str, Path]:
    """Return the directory of each input set, by its title."""
    short_directory = work_directory / "short"
    phone_directory = work_directory / "phone"
    recording_directory = work_directory / "long"
    short_clip_count = inputs.scale_size(short_clip_count)
    phone_clip_count = inputs.scale_size(16)
    seconds = inputs.scale_size(120)
    inputs.write_short_clips(source_directory, short_directory, short_clip_count)
    inputs.write_phone_clips(source_directory, phone_directory, phone_clip_count)
    inputs.write_recording(source_directory, recording_directory, seconds)
    return {
        f"{short_clip_count} short clips": short_directory,
        f"{phone_clip_count} 1080p clips": phone_directory,
        f"a recording of {seconds} s": recording_directory,
    }


def _read_all_frames(paths: Sequence[Path]) -> None:
    for path in paths:
        for _ in read_frames(path):
            pass


def _read_all_frames_with_opencv(paths: Sequence[Path]) -> None:
    for path in paths:
        baselines.read_video(path)


def _solve_all_pairs(grey_clips: Sequence[np.ndarray]) -> None:
    for clip in grey_clips:
        for start in range(0, len(clip), 128):
            tvl1(clip[start : start + 129])


def measure_flow_extraction(source_directory: Path, work_directory: Path) -> None:
    """Measure `read_frames`, and the whole `extract-flow` command, on all cores."""
    cv2.setNumThreads(get_cpu_thread_count())
    input_sets = _write_input_sets(source_directory, work_directory, 48 if DEVICE == "cpu" else 700)
    for name, directory in input_sets.items():
        paths = inputs.list_videos(directory)
        seconds = time_call(partial(_read_all_frames, paths), 2)
        baseline_seconds = time_call(partial(_read_all_frames_with_opencv, paths), 2)
        print_row(f"read_frames, {name}", seconds, baseline_seconds, "s", "cv2.VideoCapture")

        grey_clips = []
        for path in paths:
            grey_clips.append(baselines.convert_to_grey([frame for _, frame in read_frames(path)]))
        pair_count = sum(len(clip) - 1 for clip in grey_clips)
        tvl1(grey_clips[0][:2])  # compiles the kernel
        minimum_seconds = time_call(partial(_solve_all_pairs, grey_clips))
        minimum_seconds += baselines.time_decoding(paths) / get_cpu_thread_count()
        command = ["vidrec", "extract-flow", directory, "--out", f"flow-{directory.name}"]
        rate = pair_count / run_command(*command, cwd=work_directory).seconds
        maximum_rate = pair_count / minimum_seconds
        print_row(f"extract-flow, {name}", rate, maximum_rate, "pairs/s", "kernel and decoding")


def _measure_backbone_rate(model: torch.nn.Module, batch_size: int) -> float:
    """Return the frames a second of `model` alone, with vidrec's default autocast type."""
    images = torch.randn(batch_size, 3, 224, 224, device=DEVICE)
    images = images.contiguous(memory_format=torch.channels_last)
    with torch.inference_mode(), create_autocast(torch.device(DEVICE), get_default_dtype(DEVICE)):
        return batch_size / time_call(lambda: model(images).cpu(), 4)


def _measure_baseline_extraction(
    model: torch.nn.Module, paths: Sequence[Path]
) -> tuple[int, float]:
    """Return the frame count of `paths`, and the seconds that a plain loop takes to encode them."""
    frame_counts = []

    def encode_videos() -> None:
        for frames in map(baselines.read_video, paths):
            frame_counts.append(len(frames))
            for start in range(0, len(frames), 64):
                batch = frames[start : start + 64]
                baselines.extract_features(model, batch, len(batch), DEVICE)

    seconds = time_call(encode_videos)
    return sum(frame_counts), seconds


def measure_feature_extraction(source_directory: Path, work_directory: Path) -> None:
    """Measure the whole `extract-features` command with ResNet-18, on all cores."""
    optimized_model = baselines.load_resnet(DEVICE)
    optimized_model.to(memory_format=torch.channels_last)
    backbone_rate = max(_measure_backbone_rate(optimized_model, size) for size in (8, 16, 32, 64))
    plain_model = baselines.load_resnet(DEVICE)
    command = ["vidrec", "extract-features", "--recipe", "fast", "--snippets", "all"]
    for name, directory in _write_input_sets(source_directory, work_directory, 64).items():
        paths = inputs.list_videos(directory)
        frame_count, baseline_seconds = _measure_baseline_extraction(plain_model, paths)
        output_option = f"--out=features-{directory.name}"
        usage = run_command(*command, directory, output_option, cwd=work_directory)
        rate = frame_count / usage.seconds
        title = f"extract-features, {name}"
        print_row(title, rate, frame_count / baseline_seconds, "frames/s", "a plain loop")
        minimum_seconds = frame_count / backbone_rate
        minimum_seconds += baselines.time_decoding(paths) / get_cpu_thread_count()
        print_row(title, rate, frame_count / minimum_seconds, "frames/s", "backbone and decoding")


def _estimate_baseline_run(clip_directory: Path, sample_count: int) -> float:
    """Return the seconds of conventional flow and features, extrapolated from a few clips."""
    cv2.setNumThreads(get_cpu_thread_count())
    model = baselines.load_resnet("cpu")
    frame_counts = []

    def process_samples() -> None:
        for path in inputs.sample_videos(clip_directory, sample_count):
            frames = baselines.read_video(path)
            flows = baselines.compute_flow(baselines.convert_to_grey(frames))
            flow_images = [np.dstack([flow, flow[..., 0]]).astype(np.uint8) for flow in flows]
            baselines.extract_features(model, frames, 8, "cpu")
            baselines.extract_features(model, flow_images, 16, "cpu")
            frame_counts.append(len(frames))

    seconds_per_frame = time_call(process_samples) / sum(frame_counts)
    paths = inputs.list_videos(clip_directory)
    return seconds_per_frame * sum(len(baselines.read_video(path)) for path in paths)


def _measure_prediction(source_directory: Path, work_directory: Path) -> None:
    root = work_directory / "default"
    clip_directory = inputs.write_short_clips(source_directory, work_directory / "few", 10)
    run_command("vidrec", "run", clip_directory, "--set", "fusion=fixed", cwd=root)
    directories = {
        "320×240": inputs.write_recording(source_directory, work_directory / "five", 5),
        "1080p": inputs.write_phone_clips(source_directory, work_directory / "phone", 1),
    }
    recognizer = Recognizer.load(root / "artifacts/model", "cpu")
    for resolution, directory in directories.items():
        seconds = time_call(partial(recognizer.predict, inputs.list_videos(directory)[0]), 3)
        print_row(f"predict, default, 5 s at {resolution}", seconds, 5, "s", "playing it")


def measure_commands(source_directory: Path, work_directory: Path) -> None:
    """Measure `vidrec run`, prediction, and the latency of `--help` and `status`."""
    clip_count = inputs.scale_size(40, inputs.MIN_TRAINING_CLIPS)
    sample_count = inputs.scale_size(2)
    root = work_directory / "workspace"
    directory = inputs.write_short_clips(source_directory, work_directory / "clips", clip_count)
    usage = run_command("vidrec", "run", directory, "--recipe=fast", "--device=cpu", cwd=root)
    print_row(
        f"vidrec run, fast, {clip_count} clips",
        usage.seconds,
        _estimate_baseline_run(directory, sample_count),
        "s",
        f"conventional code, scaled from {sample_count} clips",
    )
    _measure_prediction(source_directory, work_directory)
    for argument in ("--help", "status"):
        seconds = min(run_command("vidrec", argument, cwd=root).seconds for _ in range(3))
        print_row(f"vidrec {argument}", seconds, 0.5, "s", "the limit")


def measure_worker_scaling(source_directory: Path, work_directory: Path) -> None:
    """Compare two workers of one core each with one."""
    clip_count = inputs.scale_size(96, minimum=2)
    directory = inputs.write_short_clips(source_directory, work_directory / "clips", clip_count)
    command = ["vidrec", "extract-flow", directory, "--device", "cpu"]
    seconds = {}
    for worker_count in (1, 2):
        options = ["--workers", worker_count, "--out", worker_count]
        with limit_cores(worker_count) as environment:
            usage = run_command(*command, *options, cwd=work_directory, env=environment)
        seconds[worker_count] = usage.seconds
    title = f"extract-flow, {clip_count} short clips, two one-core workers"
    print_row(title, seconds[2], seconds[1], "s", "one")


def measure_memory(source_directory: Path, work_directory: Path) -> None:
    """Compare the peak memory of all processes on 20 and on 2 minutes of small frames."""
    size_option = "--set=short_side=96"
    options = ["--recipe=fast", size_option, "--set=streams.flow.sampling.snippets=2"]
    options += [f"--set=streams.{name}.backbone.size=32" for name in ("rgb", "flow")]
    clip_directory = inputs.write_short_clips(source_directory, work_directory / "few", 10)
    run_command("vidrec", "run", clip_directory, *options, cwd=work_directory)
    durations = [inputs.scale_size(120), inputs.scale_size(1200)]
    directories = [work_directory / name for name in ("short", "long")]
    for seconds, directory in zip(durations, directories, strict=True):
        inputs.write_recording(source_directory, directory, seconds, "128:96")
    for name, option in (("extract-flow", size_option), ("predict", "--timeline")):
        peaks = []
        for directory in directories:
            command = ["vidrec", name, option, directory, "--out", f"{directory}.out"]
            peaks.append(run_command(*command, cwd=work_directory).tree_megabytes)
        title = f"{name}, peak memory on {durations[1]} s"
        print_row(title, peaks[1], peaks[0], "MB", f"on {durations[0]} s")
