"""Group inference for a workspace's scan, with each video's descriptor cached by content id."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from data_manifest.io.json_files import read_json_cache
from data_manifest.schema import Sample
from data_manifest.splits.appearance_groups import AppearanceDescriptors
from data_manifest.splits.group_inference import (
    InferredGroups,
    infer_clip_groups,
    infer_recording_groups,
)
from vidrec.errors import VideoError
from vidrec.runtime.jobs import Job, Runner, WorkloadType
from vidrec.storage import hdf5
from vidrec.storage.cache_namespace import compute_digest
from vidrec.storage.files import write_json
from vidrec.video import descriptors
from vidrec.workspace.workspace import Workspace

INFERENCE_VERSION = 2  # increment it when the result for the same videos changes


class DescriptorType(NamedTuple):
    cache_name: str  # change it when the result of `compute` changes
    compute: Callable[[str], np.ndarray]
    unreadable_value: np.ndarray


CLIP_DESCRIPTOR = DescriptorType(
    "looks1.h5",
    descriptors.compute_clip_descriptor,
    np.zeros(descriptors.CLIP_DESCRIPTOR_SIZE, np.float16),
)
RECORDING_DESCRIPTOR = DescriptorType(
    "thumbnails1.h5",
    descriptors.compute_recording_descriptor,
    np.zeros(descriptors.RECORDING_DESCRIPTOR_SIZE, np.float32),
)


def _load_descriptors(
    workspace: Workspace, runner: Runner, samples: Sequence[Sample], descriptor_type: DescriptorType
) -> np.ndarray:
    """Return a row for each sample. Descriptors that the cache file lacks are computed."""
    cache_file = workspace.state_directory / descriptor_type.cache_name
    row_by_id: dict[str, np.ndarray] = {}
    with suppress(hdf5.CorruptFileError), hdf5.open_file(cache_file) as file:
        content_ids = [content_id.decode() for content_id in file["ids"][:]]
        row_by_id = dict(zip(content_ids, file["looks"][:], strict=True))
    missing = {
        sample.content_id: sample for sample in samples if sample.content_id not in row_by_id
    }
    id_by_path = {str(workspace.video_root / sample.path): key for key, sample in missing.items()}
    if id_by_path:
        job = Job(
            "scan (finding groups)",
            WorkloadType.FILES,
            descriptor_type.compute,
            required_paths=[workspace.video_root],
        )
        try:
            for path, result in runner.map(job, list(id_by_path)):
                is_unreadable = isinstance(result, VideoError)  # the decode stage reports why
                row_by_id[id_by_path[path]] = (
                    descriptor_type.unreadable_value if is_unreadable else result
                )
        finally:
            with hdf5.create_file(cache_file, {}) as file:
                hdf5.write_dataset(file, "ids", np.array(list(row_by_id), "S"))
                hdf5.write_dataset(file, "looks", np.array(list(row_by_id.values())))
    return np.array([row_by_id[sample.content_id] for sample in samples])


def _strip_video_directory(workspace: Workspace, sample: Sample) -> Sample:
    """Make the path relative to its entry of `videos`, as that entry identifies no person."""
    if len(workspace.video_directories) > 1:
        path = workspace.video_root / sample.path
        for directory in workspace.video_directories:
            if path.is_relative_to(directory):
                relative_path = path.relative_to(directory).as_posix()
                return replace(sample, video=sample.video._replace(path=relative_path))
    return sample


def _infer_for_clips(
    workspace: Workspace, runner: Runner, samples: Sequence[Sample]
) -> InferredGroups:
    rows = _load_descriptors(workspace, runner, samples, CLIP_DESCRIPTOR)
    appearance = AppearanceDescriptors(*np.split(rows, [descriptors.COLOR_BIN_COUNT], 1))
    relative_samples = [_strip_video_directory(workspace, sample) for sample in samples]
    return infer_clip_groups(relative_samples, appearance)


def _infer_for_recordings(
    workspace: Workspace, runner: Runner, samples: Sequence[Sample]
) -> InferredGroups:
    """Infer a group for each file, and return it for each of the file's samples."""
    files = list({sample.path: Sample(video=sample.video) for sample in samples}.values())
    rows = _load_descriptors(workspace, runner, files, RECORDING_DESCRIPTOR)
    relative_samples = [_strip_video_directory(workspace, file) for file in files]
    inference = infer_recording_groups(
        relative_samples, descriptors.unpack_recording_descriptors(rows)
    )
    group_by_path = dict(zip((file.path for file in files), inference.groups, strict=True))
    return inference._replace(groups=[group_by_path[sample.path] for sample in samples])


def infer_groups(workspace: Workspace, runner: Runner, samples: Sequence[Sample]) -> InferredGroups:
    """Return the groups of `samples`. Time ranges are grouped like their whole recordings."""
    identities = [(sample.name, sample.stratum, sample.content_id) for sample in samples]
    key = compute_digest([INFERENCE_VERSION, identities, [*map(str, workspace.video_directories)]])
    cache_file = workspace.state_directory / "groups.json"
    if cached_value := read_json_cache(cache_file).get(key):
        return InferredGroups(*cached_value)
    are_clips = all(sample.stratum and not sample.time_fragment for sample in samples)
    infer = _infer_for_clips if are_clips else _infer_for_recordings
    inference = infer(workspace, runner, samples)
    write_json(cache_file, {key: inference}, indent=None)
    return inference
