"""Access to a video's frames and flow in the cache. Missing entries are computed on demand."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import h5py
import numpy as np

from data_manifest.io.content_hash import compute_content_id, get_stat_signature
from data_manifest.schema import Subject
from vidrec.backbones.weights import BackboneSpec
from vidrec.cache import flow_entries, namespaces
from vidrec.cache.namespaces import FlowPlan, WorkUnit
from vidrec.compute import ComputeOptions
from vidrec.errors import VideoError
from vidrec.features.extractor import SnippetEncoder, TimedFeatures, extract_batches
from vidrec.features.precision import PRECISION_ATTRIBUTE
from vidrec.features.sampling import FrameRequirements
from vidrec.features.store import write_features
from vidrec.features.subject_features import extract_subject_features
from vidrec.settings.schema import FeatureSettings
from vidrec.storage import hdf5
from vidrec.storage.cache_namespace import CacheNamespace
from vidrec.video.chunks import get_features_id
from vidrec.video.decode_options import DecodeOptions
from vidrec.video.duplicate_frames import FramePair
from vidrec.video.frame_providers import FrameProvider
from vidrec.video.jpeg import decode_jpeg, encode_jpeg
from vidrec.video.source import VideoSource
from vidrec.video.sparse_frames import read_pairs_from_table, read_sparse_frames
from vidrec.workspace.tracks import require_track
from vidrec.workspace.workspace import Workspace

IO_BATCH_SIZE = 64  # frames or pairs; no file stays open while a generator is suspended


@functools.lru_cache(maxsize=256)
def _get_cached_content_id(path: Path, _stat_signature: str) -> str:
    return compute_content_id(path)


def _open_source(unit: WorkUnit) -> VideoSource:
    """Return the video source of `unit`.

    Raise `VideoError` if the file has changed, as `unit.id` would then name other frames.
    """
    try:
        content_id = _get_cached_content_id(unit.path, get_stat_signature(unit.file))
    except OSError as error:
        reason = f"cannot be read: {error.strerror}"
        raise VideoError(unit.path, reason, code="unreadable-file") from error
    if content_id != unit.content_id:
        raise VideoError(unit.path, "has changed since the scan", code="video-changed")
    return VideoSource(unit.path, unit.start, unit.end, chunk=unit.chunk)


def _write_jpeg_frames(file: h5py.File, jpegs: Iterable[np.ndarray]) -> None:
    """Write the datasets `jpeg` and `offsets`. An omitted frame is an empty array."""
    sizes = [0]
    for batch in itertools.batched(jpegs, IO_BATCH_SIZE):
        sizes += map(len, batch)
        jpeg_bytes = np.concatenate(batch)
        if len(jpeg_bytes):
            hdf5.append_rows(file, "jpeg", jpeg_bytes)
    hdf5.write_dataset(file, "offsets", np.cumsum(sizes))


class CachedFrameProvider(FrameProvider):
    """Reads timestamps and flow from the cache, and frames from the video."""

    def __init__(self, cache: "VideoCache", unit: WorkUnit, frames_file: h5py.File) -> None:
        options = cache.options.apply_viewport(unit.viewport)
        super().__init__(options, frames_file["seconds"][:], unit.chunk)
        self._cache = cache
        self._unit = unit
        self.cached_indices = np.arange(len(self.seconds))  # the frames that are not omitted

    def read_frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        frames = _open_source(self._unit).seek_frames(self.options.frames, self.seconds, indices)
        yield from map(self.options.apply_cache_compression, frames)

    def store_flow(self, part_index: int) -> int:
        """Write the entry of one part, and return its number of pairs."""
        plan = self._cache.flow_plan
        entry_name = namespaces.format_part_name(self._unit.id, part_index)
        pair_indices = plan.list_part_pairs(self.seconds, self.chunk, part_index)
        reusable_flows = flow_entries.read_reusable_flow(plan.namespace, entry_name, pair_indices)
        solved_flows = self.solve_flow(
            [index for index in pair_indices if index not in reusable_flows]
        )
        flows = (reusable_flows.get(index) or next(solved_flows) for index in pair_indices)
        flow_entries.write_flow_entry(plan.namespace, entry_name, pair_indices, flows)
        return len(pair_indices)

    def read_flow(self, pair_indices: Sequence[int]) -> Iterator[np.ndarray]:
        parts = itertools.groupby(pair_indices, lambda index: index // namespaces.PAIRS_PER_PART)
        for part_index, part_pairs in parts:
            entry_name = namespaces.format_part_name(self._unit.id, part_index)
            path = self._cache.flow_plan.namespace.get_path(entry_name)
            if not path.exists():
                self.store_flow(part_index)
            for batch in itertools.batched(part_pairs, IO_BATCH_SIZE):
                with hdf5.open_file(path) as file:
                    stored_flows = flow_entries.read_stored_flow(file, batch)
                for index in batch:
                    # A pair outside the streams' snippets is not stored.
                    flow = stored_flows.get(index) or next(self.solve_flow([index]))
                    yield flow.apply_scale()


class JpegFrameProvider(CachedFrameProvider):
    """Reads the frames from the cache too."""

    def read_frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        for batch in itertools.batched(indices, IO_BATCH_SIZE):
            first = batch[0]
            with hdf5.open_file(self._cache.ensure_frames_entry(self._unit)) as file:
                jpeg_bytes = file["jpeg"]
                offsets = file["offsets"][first : batch[-1] + 2]
                jpegs = [jpeg_bytes[offsets[i - first] : offsets[i - first + 1]] for i in batch]
            yield from map(decode_jpeg, jpegs)


class SparseJpegFrameProvider(JpegFrameProvider):
    """Reads the frames that the streams use from the cache, and any others from the video."""

    def __init__(self, cache: "VideoCache", unit: WorkUnit, frames_file: h5py.File) -> None:
        super().__init__(cache, unit, frames_file)
        self.cached_indices = np.flatnonzero(np.diff(frames_file["offsets"]))

    def read_frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        if np.isin(indices, self.cached_indices).all():
            return super().read_frames(indices)
        return CachedFrameProvider.read_frames(self, indices)

    def read_pairs(self, pair_indices: Sequence[int]) -> Iterator[FramePair]:
        with hdf5.open_file(self._cache.ensure_frames_entry(self._unit)) as file:
            pair_table = file["moves"][:]
        if set(pair_indices) <= set(pair_table[:, 0]):
            return read_pairs_from_table(self, pair_table, pair_indices)
        return super().read_pairs(pair_indices)


@dataclass(frozen=True)
class VideoCache:
    """Reads and writes the entries of videos. It is small enough to send with every work unit."""

    options: DecodeOptions
    frames_namespace: CacheNamespace
    flow_plan: FlowPlan
    sparse_requirements: FrameRequirements | None  # None stores all frames, or none
    state_directory: Path  # has the subjects' tracks

    @classmethod
    def from_workspace(cls, workspace: Workspace, compute: ComputeOptions) -> Self:
        return cls(
            DecodeOptions(workspace.settings.frames, workspace.settings.flow, compute),
            namespaces.get_frames_namespace(workspace),
            namespaces.get_flow_plan(workspace),
            namespaces.get_sparse_requirements(workspace),
            workspace.state_directory,
        )

    def ensure_frames_entry(self, unit: WorkUnit) -> Path:
        """Return the path of the unit's frames, after decoding them if they are missing."""
        path = self.frames_namespace.get_path(unit.id)
        if not path.exists():
            self.store_frames(unit)
        return path

    def open(self, unit: WorkUnit) -> CachedFrameProvider:
        """Return a provider for `unit`, after decoding its video if that is not cached."""
        provider_type = CachedFrameProvider
        if self.sparse_requirements:
            provider_type = SparseJpegFrameProvider
        elif self.options.frames.keep_frames:
            provider_type = JpegFrameProvider
        with hdf5.open_file(self.ensure_frames_entry(unit)) as file:
            return provider_type(self, unit, file)

    def _write_frames(
        self, file: h5py.File, source: VideoSource, options: DecodeOptions
    ) -> np.ndarray:
        """Write the frames that `keep_frames` selects, and return the timestamps of all."""
        if self.sparse_requirements:
            select_indices = self.sparse_requirements.list_required_indices
            sparse = read_sparse_frames(source, options, select_indices)
            empty_array = np.empty(0, np.uint8)
            indices = range(len(sparse.seconds))
            _write_jpeg_frames(file, (sparse.frames.get(index, empty_array) for index in indices))
            hdf5.write_dataset(file, "moves", sparse.pair_table)
            return sparse.seconds
        if not options.frames.keep_frames:
            return source.read_frame_times(options.frames)
        timestamps = []

        def read_frames() -> Iterator[np.ndarray]:
            for seconds, frame in source.read_frames(options.frames):
                timestamps.append(seconds)
                yield frame

        _write_jpeg_frames(file, map(encode_jpeg, read_frames()))
        return np.array(timestamps)

    def store_frames(self, unit: WorkUnit) -> int:
        """Write the unit's entry of frames, and return its number of frames."""
        source = _open_source(unit)
        namespace = self.frames_namespace
        with hdf5.create_file(namespace.get_path(unit.id), namespace.settings) as file:
            seconds = self._write_frames(file, source, self.options.apply_viewport(unit.viewport))
            hdf5.write_dataset(file, "seconds", seconds)
            hdf5.set_json(file, "summary", len(seconds))
        return len(seconds)

    def store_flow(self, unit: WorkUnit, part_index: int) -> int:
        """Write one of the unit's entries of flow, and return its number of pairs."""
        return hdf5.retry_on_corruption(lambda: self.open(unit).store_flow(part_index))

    def _extract_batches(
        self,
        stream: FeatureSettings,
        encoder: SnippetEncoder,
        unit: WorkUnit,
        subject: Subject | None,
    ) -> Iterable[TimedFeatures]:
        seed = get_features_id(unit.id, subject)
        if subject is None:
            return extract_batches(self.open(unit), stream, encoder, seed)
        assert unit.chunk
        assert stream.sampling.every
        track = require_track(self.state_directory, subject.track_id)
        [features] = extract_subject_features(self.open(unit), stream, encoder, [track], seed)
        return [
            TimedFeatures(np.array(unit.chunk.list_step_times(stream.sampling.every)), features)
        ]

    def store_features(
        self,
        network: BackboneSpec,
        namespace: CacheNamespace,
        unit: WorkUnit,
        subject: Subject | None = None,
    ) -> int:
        """Write an entry of features, and return its number of snippets."""
        from vidrec.backbones.runtime import get_precision_name, get_shared_encoder

        encoder = get_shared_encoder(network, self.options.compute)
        precision = get_precision_name(network.stream, self.options.compute)

        def write_entry() -> int:
            batches = self._extract_batches(network.stream, encoder, unit, subject)
            path = namespace.get_path(get_features_id(unit.id, subject))
            with hdf5.create_file(path, namespace.settings) as file:
                snippet_count = write_features(file, batches)
                hdf5.set_json(file, "summary", snippet_count)
                hdf5.set_json(file, PRECISION_ATTRIBUTE, precision)
            return snippet_count

        return hdf5.retry_on_corruption(write_entry)
