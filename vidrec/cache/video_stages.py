"""The cached stages that have entries for each video: frames, flow and features."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from data_manifest.schema import Subject
from vidrec.backbones.weights import BackboneSpec
from vidrec.cache import namespaces
from vidrec.cache.namespaces import WorkUnit
from vidrec.cache.stage_base import CachedStage, Entry, IndexFile, ScannedVideos, StageResult
from vidrec.features.precision import meets_precision
from vidrec.features.sampling import Sampler
from vidrec.runtime.jobs import Job, WorkloadType
from vidrec.storage.artifacts import DECODE_INDEX, FEATURE_INDEX, FLOW_INDEX
from vidrec.storage.cache_namespace import CacheNamespace
from vidrec.video.chunks import CHUNK_SECONDS, get_features_id

if TYPE_CHECKING:
    from vidrec.cache.cached_frames import VideoCache

# Measured on UCF-101 clips at 341×256.
REFERENCE_SHORT_SIDE = 256
FRAME_BYTES = 27_000
PAIR_BYTES = 14_000
ENTRY_OVERHEAD_BYTES = 4_000
DEFAULT_VECTOR_BYTES = 2 * 1024  # float16


def _get_relative_area(short_side: int | None) -> float:
    """Return the area of a frame relative to that at which the sizes above were measured."""
    return ((short_side or REFERENCE_SHORT_SIDE) / REFERENCE_SHORT_SIDE) ** 2


class DecodeStage(CachedStage):
    """The stage that decodes frames. An entry's summary is its number of frames."""

    name = namespaces.DECODE
    can_hang = True

    def __init__(self, videos: ScannedVideos) -> None:
        index_path = videos.workspace.artifacts_directory / DECODE_INDEX.name
        index_file = IndexFile(index_path, DECODE_INDEX, appends_depth_rows=True)
        namespace = namespaces.get_frames_namespace(videos.workspace)
        super().__init__(videos, self.name, namespace, index_file, {})

    def list_entries(self) -> dict[str, Entry]:
        units = self.videos.colour_units | self.videos.depth_units
        return {unit.id: Entry(unit.id, unit) for unit in units.values()}

    def create_job(self, cache: "VideoCache") -> Job:
        return Job(
            self.title,
            WorkloadType.FILES,
            cache.store_frames,
            self.videos.unit_name,
            get_cost=WorkUnit.get_file_size,
            required_paths=[self.workspace.state_directory, self.workspace.video_root],
        )

    def _get_max_stored_frames(self) -> float:
        requirements = namespaces.get_sparse_requirements(self.workspace)
        if requirements is None:
            return math.inf if self.workspace.settings.keep_frames else 0
        frame_count = 0.0
        for sampler in (*requirements.frames, *requirements.pairs):
            if isinstance(sampler, Sampler):
                frame_count += int(sampler.snippets) * (sampler.length + 1)
            else:
                frame_count += CHUNK_SECONDS / sampler.every * (sampler.length + 1)
        return frame_count

    def estimate_bytes(self, frame_count: float) -> float:
        stored_count = min(frame_count, self._get_max_stored_frames())
        area = _get_relative_area(self.workspace.settings.short_side)
        return ENTRY_OVERHEAD_BYTES + stored_count * FRAME_BYTES * area


class FlowPart(NamedTuple):
    unit: WorkUnit
    part_index: int
    pair_count: int


def _store_flow_part(cache: "VideoCache", part: FlowPart) -> int:
    return cache.store_flow(part.unit, part.part_index)


class FlowStage(CachedStage):
    """The stage that computes flow. An entry's summary is its number of pairs."""

    name = namespaces.EXTRACT_FLOW

    def __init__(self, videos: ScannedVideos, decode_result: StageResult) -> None:
        self._plan = namespaces.get_flow_plan(videos.workspace)
        self._decode_result = decode_result
        index_file = IndexFile(videos.workspace.artifacts_directory / FLOW_INDEX.name, FLOW_INDEX)
        failures = decode_result.select_failures(videos.colour_units)
        super().__init__(videos, self.name, self._plan.namespace, index_file, failures)

    def list_entries(self) -> dict[str, Entry]:
        count_pairs_by_part = functools.cache(self._plan.count_pairs_by_part)
        entries = {}
        for unit in self.videos.colour_units.values():
            if unit.id not in self._decode_result.usable_owners:
                continue
            frame_count = (
                self._decode_result.summaries.get(unit.id) or 1
            )  # unknown until it is decoded
            for part_index, pair_count in count_pairs_by_part(frame_count).items():
                entry_name = namespaces.format_part_name(unit.id, part_index)
                entries[entry_name] = Entry(unit.id, FlowPart(unit, part_index, pair_count))
        return entries

    def create_job(self, cache: "VideoCache") -> Job:
        return Job(
            self.title,
            WorkloadType.FLOW,
            functools.partial(_store_flow_part, cache),
            # A chunk's pairs depend on its timestamps, so its size is that of all its frames.
            "frames" if self._plan.depends_on_timestamps else "pairs",
            get_size=lambda part: part.pair_count,
            required_paths=self.workspace.worker_input_paths,
        )

    def estimate_bytes(self, frame_count: float) -> float:
        settings = self.workspace.settings
        area = _get_relative_area(settings.flow.short_side or settings.short_side)
        pair_count = len(self._plan.predict_pairs(round(frame_count)))
        return ENTRY_OVERHEAD_BYTES + pair_count * PAIR_BYTES * area


class SubjectUnit(NamedTuple):
    unit: WorkUnit
    subject: Subject | None  # None for the whole frame


def _store_unit_features(
    cache: "VideoCache", network: BackboneSpec, namespace: CacheNamespace, item: SubjectUnit
) -> int:
    return cache.store_features(network, namespace, *item)


class FeatureStage(CachedStage):
    """The features of one stream by one network. An entry's summary is its number of snippets."""

    name = namespaces.EXTRACT_FEATURES
    copy_count = 2

    def __init__(
        self,
        videos: ScannedVideos,
        stream_name: str,
        split_name: str | None,
        network: BackboneSpec | None,
        decode_result: StageResult,
        upstream: StageResult,
    ) -> None:
        """Create the stage. `split_name` is the split on which `network` was fine-tuned."""
        workspace = videos.workspace
        stream = workspace.settings.streams[stream_name]
        self._stream = stream
        self._network = network
        self._frame_counts = decode_result.summaries
        self._units = videos.get_units(depth=stream.is_depth)
        title = f"{self.name} {stream_name}"
        if split_name:
            title += f", split {split_name}"
        namespace = None
        if network:
            namespace = namespaces.get_features_namespace(workspace, stream, network.content_id)
        index_path = workspace.get_stream_files(stream_name).index_path
        index_file = IndexFile(index_path, FEATURE_INDEX, is_depth=stream.is_depth)
        failures = upstream.select_failures(self._units)
        super().__init__(videos, title, namespace, index_file, failures)

    def _has_snippets(self, unit: WorkUnit) -> bool:
        """Return whether `unit` has a snippet. A chunk shorter than a step may have none."""
        return not unit.chunk or bool(unit.chunk.get_steps(self._stream.sampling.every or 1))

    def list_entries(self) -> dict[str, Entry]:
        entries = {}
        for sample in self.videos.samples:
            unit = self._units.get(sample.get_id(depth=self._stream.is_depth))
            if not unit or unit.id in self.upstream_failures or not self._has_snippets(unit):
                continue
            subjects: Sequence[Subject | None] = self.videos.subjects_by_path.get(sample.path, [])
            for subject in subjects or [None]:
                entry_name = get_features_id(unit.id, subject)
                entries[entry_name] = Entry(unit.id, SubjectUnit(unit, subject))
        return entries

    def create_job(self, cache: "VideoCache") -> Job:
        assert self._network
        assert self.namespace
        return Job(
            self.title,
            WorkloadType.NETWORK,
            functools.partial(_store_unit_features, cache, self._network, self.namespace),
            self.videos.unit_name,
            get_cost=lambda item: self._frame_counts[item.unit.id],
            required_paths=self.workspace.worker_input_paths + self._network.files,
        )

    def estimate_bytes(self, frame_count: float) -> float:
        sampling = self._stream.sampling
        if sampling.every:
            snippet_count = CHUNK_SECONDS / sampling.every
        else:
            snippet_count = frame_count if sampling.snippets == "all" else sampling.snippets
        view_count = sampling.crops + sampling.augment
        cell_count = (self._stream.backbone.grid or 1) ** 2
        subject_count = max(map(len, self.videos.subjects_by_path.values()), default=1)
        vector_count = subject_count * snippet_count * view_count * cell_count
        return ENTRY_OVERHEAD_BYTES + vector_count * DEFAULT_VECTOR_BYTES

    def is_entry_current(self, entry_name: str, precision: str) -> bool:
        assert self.namespace
        return meets_precision(self.namespace.get_path_string(entry_name), precision)
