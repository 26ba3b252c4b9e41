"""A stream's features in up to 16 shard files, which DVC tracks and heads train from.

A video's shard is named by the first digit of its id, so a new video rewrites only one. The
dataset `features` [all snippets, views, …] is contiguous, and is read through a memory map.
"""

import mmap
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import h5py
import numpy as np

from vidrec.features.precision import FLOAT32, PRECISION_ATTRIBUTE, meets_precision
from vidrec.migrations.format1_files import is_format1_file
from vidrec.storage import hdf5
from vidrec.storage.cache_namespace import CacheNamespace, compute_digest
from vidrec.storage.hdf5 import CorruptFileError

BLOCK_BYTES = 16 << 20
RESIDENT_BYTES = 64 << 20  # mapped pages are released after this much is read


def write_features(file: h5py.File, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> int:
    """Write one video's `seconds` and `features`, and return its number of snippets."""
    seconds = []
    for batch_seconds, features in batches:
        hdf5.append_rows(file, "features", features)
        seconds += batch_seconds.tolist()
    hdf5.write_dataset(file, "seconds", np.array(seconds))
    return len(seconds)


class FeatureShard(NamedTuple):
    features: np.ndarray  # a view of `memory_map`
    video_ids: list[str]
    offsets: list[int]  # each video's first row, then the row count
    crc32: int
    memory_map: mmap.mmap

    def release_pages(self) -> None:
        """Unload the mapped pages. They count as process memory, for which Dask kills a worker."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self.memory_map.madvise(mmap.MADV_DONTNEED)

    def verify_checksum(self) -> bool:
        feature_bytes = self.features.reshape(-1).view(np.uint8)
        crc32 = 0
        for start in range(0, len(feature_bytes), BLOCK_BYTES):
            crc32 = zlib.crc32(feature_bytes[start : start + BLOCK_BYTES].data, crc32)
            self.release_pages()
        return crc32 == self.crc32


def _open_shard(path: Path) -> FeatureShard:
    with hdf5.open_file(path) as file, path.open("rb") as raw_file:
        dataset = file["features"]
        memory_map = mmap.mmap(raw_file.fileno(), 0, access=mmap.ACCESS_READ)
        values = np.frombuffer(memory_map, dataset.dtype, dataset.size, dataset.id.get_offset())
        return FeatureShard(
            values.reshape(dataset.shape),
            [video_id.decode() for video_id in file["ids"][:]],
            file["offsets"][:].tolist(),
            int(file.attrs["crc32"]),
            memory_map,
        )


def _is_shard_current(path: Path, digest: str) -> bool:
    try:
        with hdf5.open_file(path) as file:
            # The entries behind a shard of format 1 may have been recomputed since.
            if is_format1_file(file) or hdf5.get_json(file, "summary") != digest:
                return False
        return _open_shard(path).verify_checksum()
    except CorruptFileError:
        return False


def assign_feature_shards(
    directory: Path, snippet_counts: Mapping[str, int]
) -> dict[Path, dict[str, int]]:
    """Group the snippet counts, which are keyed by video id, by the path of their shard."""
    counts_by_path: dict[Path, dict[str, int]] = defaultdict(dict)
    for video_id in sorted(snippet_counts):
        counts_by_path[directory / f"{video_id[0]}.h5"][video_id] = snippet_counts[video_id]
    return counts_by_path


def write_feature_shard(
    path: Path,
    namespace: CacheNamespace,
    snippet_counts: Mapping[str, int],
    precision: str = "auto",
) -> None:
    """Concatenate cache entries into a shard, unless it already holds them at `precision`."""
    video_ids = list(snippet_counts)
    digest = compute_digest([namespace.id, video_ids])
    if _is_shard_current(path, digest) and meets_precision(path, precision):
        return
    offsets = np.cumsum([0, *snippet_counts.values()])
    row_count = offsets[-1]
    crc32 = 0
    seconds = []
    dataset = None
    pending_arrays: list[np.ndarray] = []
    start = 0
    with hdf5.create_file(path, namespace.settings) as shard_file:
        for video_id, end in zip(video_ids, offsets[1:], strict=True):
            with hdf5.open_file(namespace.get_path(video_id)) as entry_file:
                pending_arrays.append(entry_file["features"][:])
                seconds.append(entry_file["seconds"][:])
            if (end - start) * pending_arrays[0][0].nbytes >= BLOCK_BYTES or end == row_count:
                block = np.concatenate(pending_arrays)
                if dataset is None:
                    shape = (row_count, *block.shape[1:])
                    dataset = shard_file.create_dataset("features", shape, block.dtype)
                dataset[start:end] = block
                crc32 = zlib.crc32(block.data, crc32)
                pending_arrays.clear()
                start = end
        hdf5.write_dataset(shard_file, "ids", np.array(video_ids, "S"))
        hdf5.write_dataset(shard_file, "offsets", offsets)
        hdf5.write_dataset(shard_file, "seconds", np.concatenate(seconds))
        shard_file.attrs["crc32"] = crc32
        if precision == FLOAT32:  # the stage has recomputed all entries of another precision
            hdf5.set_json(shard_file, PRECISION_ATTRIBUTE, FLOAT32)
        hdf5.set_json(shard_file, "summary", digest)


class FeatureStore:
    """Maps a video id to float16 [snippets, views, …]. The shards may be larger than memory."""

    def __init__(self, directory: Path, *, verify: bool = False) -> None:
        self._directory = directory
        self._shards: dict[Path, FeatureShard] = {}
        self._locations: dict[str, tuple[Path, slice]] = {}
        self._seconds_by_path: dict[Path, np.ndarray] = {}
        self._bytes_since_release = 0
        for path in sorted(directory.glob("*.h5")):
            shard = _open_shard(path)
            if verify and not shard.verify_checksum():
                raise CorruptFileError(path)
            self._shards[path] = shard
            for index, video_id in enumerate(shard.video_ids):
                rows = slice(shard.offsets[index], shard.offsets[index + 1])
                self._locations[video_id] = (path, rows)

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        """Pickle only the directory, so that another process maps the shards itself."""
        return type(self), (self._directory,)

    def __contains__(self, video_id: object) -> bool:
        return video_id in self._locations

    def __getitem__(self, video_id: str) -> np.ndarray:
        path, rows = self._locations[video_id]
        features = self._shards[path].features[rows]
        self._bytes_since_release += features.nbytes
        if self._bytes_since_release > RESIDENT_BYTES:
            self._bytes_since_release = 0
            for shard in self._shards.values():
                shard.release_pages()
        return features

    def get_lazy_sequence(self, video_ids: Sequence[str]) -> Sequence[np.ndarray]:
        """Return the videos' features, looked up on access so that pages get released."""
        return _LazyFeatures(self, video_ids)

    def get_snippet_times(self, video_id: str) -> np.ndarray:
        """Return the start of each snippet, or the centre of its step, in seconds."""
        path, rows = self._locations[video_id]
        if path not in self._seconds_by_path:
            with hdf5.open_file(path) as file:
                self._seconds_by_path[path] = file["seconds"][:]
        return self._seconds_by_path[path][rows]


class _LazyFeatures(Sequence[np.ndarray]):
    def __init__(self, store: FeatureStore, video_ids: Sequence[str]) -> None:
        self._store = store
        self._video_ids = video_ids

    def __len__(self) -> int:
        return len(self._video_ids)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._store[video_id] for video_id in self._video_ids[index]]
        return self._store[self._video_ids[index]]
