"""Large workspaces, with synthetic cache entries: real ones would take hours to compute."""

import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import baselines, inputs
from benchmarks.measure import print_row, run_command, time_call
from benchmarks.speed import DEVICE
from data_manifest.schema import TRAIN, ClipSample, VideoFile
from data_manifest.splits.appearance_groups import AppearanceDescriptors
from data_manifest.splits.group_inference import infer_clip_groups
from vidrec.cache import namespaces
from vidrec.settings.params_file import PARAMS_FILE_NAME, load_settings
from vidrec.storage import hdf5
from vidrec.storage.cache_namespace import CacheIndex, CacheNamespace
from vidrec.video.descriptors import COLOR_BIN_COUNT, MOTION_GRID_SIZE
from vidrec.workspace.workspace import Workspace

VIDEO_COUNTS = [inputs.scale_size(25_000, minimum=100), inputs.scale_size(250_000, minimum=200)]
DRIVER_COMMANDS = {  # in the order in which they run
    "scan": "vidrec scan",
    "first use of a full cache": "vidrec decode",
    "nothing to decode": "vidrec decode",
    "writing a stream's feature shards": "vidrec extract-features --stream rgb",
    "status": "vidrec status",
}


def _create_workspace(
    root: Path, video_count: int, class_count: int, *assignments: str
) -> tuple[Workspace, float]:
    """Return a scanned workspace whose videos are a few bytes each, and the scan's seconds."""
    for label in range(class_count):
        class_directory = root / f"videos/{label}"
        class_directory.mkdir(parents=True)
        for index in range(label, video_count, class_count):
            (class_directory / f"{index}.mp4").write_text(str(index))
    options = [f"--set={assignment}" for assignment in ("find_groups=false", *assignments)]
    run_command("vidrec", "init", "videos", "--recipe", "fast", *options, cwd=root)
    scan_seconds = run_command("vidrec", "scan", cwd=root).seconds
    os.environ.pop("VIDREC_CACHE", None)
    return Workspace(root, load_settings(root / PARAMS_FILE_NAME)), scan_seconds


def _populate_namespace(
    workspace: Workspace, namespace: CacheNamespace, entry_ids: list[str], features: np.ndarray
) -> None:
    """Write entries that any stage accepts, cycling through features [videos, snippets, D]."""
    cache_index = CacheIndex(namespace, workspace.state_directory)
    snippet_count = features.shape[1]
    for index, entry_id in enumerate(entry_ids):
        path = namespace.get_path(entry_id)
        if index < len(features):
            with hdf5.create_file(path, namespace.settings) as file:
                hdf5.write_dataset(file, "features", features[index, :, None])
                hdf5.write_dataset(file, "seconds", np.arange(snippet_count) / 25)
                hdf5.write_dataset(file, "offsets", np.zeros(snippet_count + 1, np.int64))
                hdf5.set_json(file, "summary", snippet_count)
        else:
            path.parent.mkdir(exist_ok=True)
            path.hardlink_to(namespace.get_path(entry_ids[index % len(features)]))
        cache_index.record_entry(entry_id, snippet_count)
    cache_index.save()


def _populate_cache(workspace: Workspace, features: np.ndarray) -> None:
    entry_ids = [sample.get_id() for sample in workspace.read_manifest().samples]
    placeholder = np.zeros((16, 2, 1), np.float16)
    frames_namespace = namespaces.get_frames_namespace(workspace)
    flow_namespace = namespaces.get_flow_plan(workspace).namespace
    for namespace in (frames_namespace, flow_namespace):
        _populate_namespace(workspace, namespace, entry_ids, placeholder)
    for name, stream in workspace.settings.streams.items():
        weights_id = workspace.fetch_weights(name).content
        namespace = namespaces.get_features_namespace(workspace, stream, weights_id)
        _populate_namespace(workspace, namespace, entry_ids, features)


def measure_head_training(source_directory: Path, work_directory: Path) -> None:
    """Time `vidrec train-head` on 10,000 videos × 25 snippets × 768 features of 101 classes."""
    total_count = inputs.scale_size(10_000, minimum=1010)
    workspace, _ = _create_workspace(work_directory, total_count, 101, "streams.flow=null")
    rng = np.random.default_rng(0)
    features = rng.standard_normal((total_count, 25, 768), np.float32).astype(np.float16)
    _populate_cache(workspace, features)
    run_command("vidrec", "extract-features", cwd=work_directory)
    seconds = run_command("vidrec", "train-head", cwd=work_directory).seconds

    train_count = len(workspace.read_manifest().get_subset("1", TRAIN))
    paths = [work_directory / f"{index}.npy" for index in range(train_count)]
    for index, path in enumerate(paths):
        np.save(path, features[index])
    labels = [index % 101 for index in range(train_count)]
    epoch_count = workspace.settings.streams["rgb"].head.epochs
    timed_epoch_count = epoch_count // 4
    baseline_seconds = 0.0
    # The same work as the command: one head without the held-out fifth, then one on all videos.
    for video_count in (train_count * 4 // 5, train_count):
        dataset = baselines.FeatureFileDataset(paths[:video_count], labels[:video_count])
        train_head = partial(baselines.train_catnet, dataset, timed_epoch_count, 256, DEVICE)
        baseline_seconds += time_call(train_head) * epoch_count / timed_epoch_count
    baseline_name = "a DataLoader, scaled from a quarter of the epochs"
    title = f"train-head, {total_count:,} × 25 × 768"
    print_row(title, seconds, baseline_seconds, "s", baseline_name)


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=1)[:, None]).astype(np.float16)


def measure_group_inference(source_directory: Path, work_directory: Path) -> None:
    """Compare group inference with linear growth, on random descriptors of 5 videos per source."""
    rng = np.random.default_rng(0)
    durations = []
    for video_count in VIDEO_COUNTS:
        source_ids = rng.permutation(video_count) // 5
        source_colors = rng.random((video_count // 5 + 1, COLOR_BIN_COUNT), np.float32)
        colors = source_colors[source_ids] ** 8
        colors += 0.1 * rng.random(colors.shape, np.float32)
        motion = rng.standard_normal((video_count, MOTION_GRID_SIZE**2), np.float32)
        descriptors = AppearanceDescriptors(_normalize_rows(colors), _normalize_rows(motion))
        samples = []
        for index, source_id in enumerate(source_ids):
            label = f"c{source_id % 10}"
            samples.append(ClipSample(video=VideoFile(f"{label}/{index}.mp4"), label=label))
        durations.append(time_call(partial(infer_clip_groups, samples, descriptors)))
        linear_seconds = durations[0] * video_count / VIDEO_COUNTS[0]
        title = f"finding groups, {video_count:,} videos"
        print_row(title, durations[-1], linear_seconds, "s", "in proportion")


def _print_usage(video_count: int, title: str, seconds: float, memory: str = "") -> None:
    print(f"| {video_count:,} videos: {title} | {seconds:.1f} s | {memory} |", flush=True)


def measure_driver_overhead(source_directory: Path, work_directory: Path) -> None:
    """Measure commands whose work is all cached, which leaves the driver's cost for each video."""
    assignments = [f"streams.{name}.head.epochs=1" for name in ("rgb", "flow")]
    features = np.random.default_rng(0).standard_normal((64, 2, 8)).astype(np.float16)
    for video_count in VIDEO_COUNTS:
        root = work_directory / str(video_count)
        workspace, scan_seconds = _create_workspace(
            root, video_count, 10, "flow.pairs=all", *assignments
        )
        _populate_cache(workspace, features)
        _print_usage(video_count, "first scan", scan_seconds)
        for title, command in DRIVER_COMMANDS.items():
            usage = run_command(*command.split(), cwd=root)
            _print_usage(video_count, title, usage.seconds, f"{usage.megabytes:.0f} MB")
        if video_count == VIDEO_COUNTS[0]:
            run_command("dvc", "repro", cwd=root)
            usage = run_command("dvc", "repro", cwd=root)
            _print_usage(video_count, "up-to-date dvc repro", usage.seconds)
        shutil.rmtree(root)
