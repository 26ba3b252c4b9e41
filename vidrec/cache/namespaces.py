"""The cache namespaces and the work units that a workspace's settings and videos require."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_manifest.manifest import Manifest
from data_manifest.schema import AnnotatedInterval, ClipSample, Sample, Viewport
from vidrec.features.sampling import FrameRequirements, Sampler, TimedSampler, create_sampler
from vidrec.settings import cache_keys
from vidrec.settings.schema import Stream
from vidrec.storage.cache_namespace import CacheNamespace
from vidrec.video.chunks import Chunk, ChunkSample, list_chunk_samples
from vidrec.workspace.workspace import Workspace

if TYPE_CHECKING:
    import numpy as np

# The cached stages, in order. Each has a directory of its name in the cache.
DECODE = "decode"
EXTRACT_FLOW = "extract-flow"
FINETUNE = "finetune"
EXTRACT_FEATURES = "extract-features"
CACHED_STAGE_NAMES = (DECODE, EXTRACT_FLOW, FINETUNE, EXTRACT_FEATURES)

PAIRS_PER_PART = 1500  # a long video's flow is several entries, which workers compute in parallel


@dataclass(frozen=True, slots=True)
class WorkUnit:
    """A clip, or a chunk of a recording, as it is sent to a worker."""

    id: str
    file: str
    content_id: str
    start: float | None
    end: float | None
    chunk: Chunk | None = None
    viewport: Viewport | None = None

    @property
    def path(self) -> Path:
        return Path(self.file)

    def get_file_size(self) -> int:
        """Return the video's size in bytes, or 0 if it is inaccessible."""
        try:
            return self.path.stat().st_size
        except OSError:
            return 0


def list_clips(manifest: Manifest[Any]) -> list[ClipSample]:
    """Return the samples that are processed whole, and have a label."""
    return [sample for sample in manifest.samples if isinstance(sample, ClipSample)]


def list_cached_samples(manifest: Manifest[Any]) -> list[Sample]:
    """Return what the cache has entries for: each clip, and each chunk of an annotated video."""
    samples: list[Sample] = list(list_clips(manifest))
    interval_by_path = {
        sample.path: sample for sample in manifest.samples if isinstance(sample, AnnotatedInterval)
    }
    for interval in interval_by_path.values():
        samples += list_chunk_samples(interval)
    return samples


def create_work_unit(workspace: Workspace, sample: Sample, *, depth: bool = False) -> WorkUnit:
    relative_path = sample.video.depth_path if depth else sample.path
    return WorkUnit(
        sample.get_id(depth=depth),
        os.path.join(workspace.video_root, relative_path),  # noqa: PTH118 (faster than Path)
        sample.video.get_content_id(depth=depth),
        sample.start,
        sample.end,
        sample.chunk if isinstance(sample, ChunkSample) else None,
        sample.viewport if isinstance(sample, ChunkSample) else None,
    )


def create_work_units(
    workspace: Workspace, samples: Iterable[Sample], *, depth: bool = False
) -> dict[str, WorkUnit]:
    """Return the units by id, so that identical videos are processed once."""
    units = [
        create_work_unit(workspace, sample, depth=depth)
        for sample in samples
        if not depth or sample.video.depth_content_id
    ]
    return {unit.id: unit for unit in units}


def get_sparse_requirements(workspace: Workspace) -> FrameRequirements | None:
    """Return which frames the cache stores, or None if it stores all frames or none."""
    settings = workspace.settings
    if settings.is_tuned:  # fine-tuning samples at random
        return None
    requirements = FrameRequirements.from_streams(settings.streams.values())
    return requirements if requirements.is_sparse(settings, settings.flow) else None


def get_frames_namespace(workspace: Workspace) -> CacheNamespace:
    key = cache_keys.build_frames_key(workspace.settings.frames)
    # The selection changes no frame, so it is not in the keys of later stages.
    if requirements := get_sparse_requirements(workspace):
        key = key | {"snippets": requirements}
    return CacheNamespace(workspace.cache_directory, DECODE, key)


def get_finetune_namespace(workspace: Workspace, stream: Stream, weights_id: str) -> CacheNamespace:
    key = cache_keys.build_finetune_key(workspace.settings, stream, weights_id)
    return CacheNamespace(workspace.cache_directory, FINETUNE, key)


def get_features_namespace(workspace: Workspace, stream: Stream, weights_id: str) -> CacheNamespace:
    settings = workspace.settings
    key = cache_keys.build_features_key(settings, settings.frames, stream, weights_id)
    return CacheNamespace(workspace.cache_directory, EXTRACT_FEATURES, key)


def format_part_name(video_id: str, part_index: int) -> str:
    """Return the name of the entry that holds one part of a video's flow."""
    return f"{video_id}.{part_index}" if part_index else video_id


@dataclass(frozen=True)
class FlowPlan:
    """The pairs whose flow is cached, and their division into parts."""

    namespace: CacheNamespace
    samplers: Sequence[Sampler | TimedSampler] | None  # None selects all pairs

    @property
    def depends_on_timestamps(self) -> bool:
        return any(isinstance(sampler, TimedSampler) for sampler in self.samplers or ())

    def predict_pairs(self, frame_count: int) -> Sequence[int]:
        """Return the pair indices of a clip of `frame_count` frames; for a chunk, a superset."""
        if self.samplers is None or self.depends_on_timestamps:
            return range(frame_count - 1)
        indices: set[int] = set()
        for sampler in self.samplers:
            assert isinstance(sampler, Sampler)
            indices.update(*sampler.sample_uniform(frame_count - 1))
        return sorted(indices)

    def count_pairs_by_part(self, frame_count: int) -> dict[int, int]:
        """Return the pair count by part index. A video without pairs has one empty part."""
        counts = Counter(index // PAIRS_PER_PART for index in self.predict_pairs(frame_count))
        return counts or {0: 0}

    def list_part_pairs(
        self, seconds: "np.ndarray", chunk: Chunk | None, part_index: int
    ) -> list[int]:
        """Return the pair indices of one part, given the frames' timestamps."""
        indices: Sequence[int] = range(len(seconds) - 1)
        if self.samplers:
            requirements = FrameRequirements((), tuple(self.samplers))
            _, indices = requirements.list_required_indices(seconds, chunk)
        return [index for index in indices if index // PAIRS_PER_PART == part_index]


def get_flow_plan(workspace: Workspace) -> FlowPlan:
    settings = workspace.settings
    streams = [stream for stream in settings.streams.values() if stream.input == "flow"]
    samplers = None
    # Fine-tuning samples at random, so it needs every pair.
    if settings.flow.pairs == "used" and not any(stream.finetune for stream in streams):
        samplers = sorted({create_sampler(stream) for stream in streams}, key=str)
    key = cache_keys.build_flow_key(settings, settings.frames) | {"snippets": samplers}
    return FlowPlan(CacheNamespace(workspace.cache_directory, EXTRACT_FLOW, key), samplers)


def uses_flow(workspace: Workspace) -> bool:
    return any(stream.input == "flow" for stream in workspace.settings.streams.values())
