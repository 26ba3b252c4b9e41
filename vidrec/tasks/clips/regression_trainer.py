"""Fitting and application of kernel regressions on a workspace's cached features."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from data_manifest.manifest import ClipManifest
from data_manifest.schema import ClipSample
from vidrec.features.store import FeatureStore
from vidrec.storage.artifacts import FIRST_SPLIT
from vidrec.tasks.clips.out_of_distribution import KernelRegression, RegressionOutput, pool_features
from vidrec.workspace.workspace import Workspace

MAX_EXAMPLE_COUNT = 4096  # per regression
BATCH_SIZE = 2048  # videos


def exclude_videos(
    videos: Iterable[ClipSample], excluded_videos: Iterable[ClipSample]
) -> list[ClipSample]:
    excluded_names = {video.name for video in excluded_videos}
    return [video for video in videos if video.name not in excluded_names]


def _sample_balanced_videos(videos: Iterable[ClipSample]) -> list[ClipSample]:
    """Return up to MAX_EXAMPLE_COUNT videos, taken from the classes in round-robin order."""
    class_counts: Counter[str] = Counter()
    ranked_videos = []
    for video in sorted(videos, key=ClipSample.get_id):
        class_counts[video.label] += 1
        ranked_videos.append((class_counts[video.label], video))
    ranked_videos.sort(key=lambda pair: pair[0])
    return [video for _, video in ranked_videos[:MAX_EXAMPLE_COUNT]]


class RegressionTrainer:
    """Fits and applies a regression for each of `stream_names`, reading features in batches."""

    def __init__(
        self, workspace: Workspace, manifest: ClipManifest, stream_names: Iterable[str]
    ) -> None:
        self._manifest = manifest
        self._streams = {name: workspace.settings.streams[name] for name in stream_names}
        self._stores = {
            name: FeatureStore(workspace.get_stream_files(name).get_features_directory(FIRST_SPLIT))
            for name in self._streams
        }
        cache_size = len(self._streams) * MAX_EXAMPLE_COUNT
        self._read_vector = functools.lru_cache(cache_size)(
            lambda name, video_id: pool_features(self._stores[name][video_id])
        )

    def has_features(self, video: ClipSample) -> bool:
        """Return whether every stream has features of `video`."""
        return all(
            video.get_id(stream.is_depth) in self._stores[name]
            for name, stream in self._streams.items()
        )

    def _read_vectors(self, name: str, videos: Sequence[ClipSample]) -> np.ndarray:
        is_depth = self._streams[name].is_depth
        return np.array([self._read_vector(name, video.get_id(is_depth)) for video in videos])

    def fit(self, videos: Iterable[ClipSample]) -> dict[str, KernelRegression]:
        """Return each stream's regression, fitted on a class-balanced sample of `videos`."""
        examples = _sample_balanced_videos(filter(self.has_features, videos))
        labels = self._manifest.get_class_indices(examples)
        class_count = len(self._manifest.classes)
        return {
            name: KernelRegression.fit(self._read_vectors(name, examples), labels, class_count)
            for name in self._streams
        }

    def score_batches(
        self, regressions: Mapping[str, KernelRegression], videos: Sequence[ClipSample]
    ) -> Iterator[tuple[Sequence[ClipSample], list[RegressionOutput]]]:
        """Yield each batch of `videos`, with the output of each stream's regression."""
        for batch in itertools.batched(videos, BATCH_SIZE):
            outputs = [
                regression(self._read_vectors(name, batch))
                for name, regression in regressions.items()
            ]
            yield batch, outputs
