"""The features of recordings as a PyTorch Dataset."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from data_manifest.manifest import RecordingManifest
from data_manifest.schema import AnnotatedInterval
from vidrec.bouts.label_groups import LabelGroups, is_unlabelled_ignored
from vidrec.features.store import FeatureStore
from vidrec.settings.schema import Settings, Stream
from vidrec.step_grid import get_step_slice
from vidrec.tasks.dataset import Features
from vidrec.video.chunks import list_chunk_ids


class RecordingFeatures(Features):
    """One item for each annotated interval whose recording has all its features."""

    def __init__(
        self,
        store: FeatureStore,
        manifest: RecordingManifest,
        intervals: Sequence[AnnotatedInterval],
        settings: Settings,
        stream: Stream,
    ) -> None:
        assert stream.sampling.every
        self.classes = manifest.behaviours
        self._store = store
        self._recordings = manifest.recordings
        self._is_depth = stream.is_depth
        self._sample_seconds = stream.sampling.every
        self._ignores_unlabelled = is_unlabelled_ignored(settings)
        self._intervals = []
        for interval in intervals:
            if all(chunk_id in store for chunk_id in self._list_chunk_ids(interval)):
                self._intervals.append(interval)

    def _list_chunk_ids(self, interval: AnnotatedInterval) -> list[str]:
        return list_chunk_ids(interval, self._sample_seconds, depth=self._is_depth)

    def __len__(self) -> int:
        return len(self._intervals)

    def __getitem__(self, index: int) -> dict[str, Any]:
        interval = self._intervals[index]
        steps = get_step_slice(interval, self._sample_seconds)
        chunks = [self._store[chunk_id] for chunk_id in self._list_chunk_ids(interval)]
        label_groups = LabelGroups(names=[[name] for name in self.classes])
        targets = label_groups.encode_targets(
            self._recordings[interval.recording_key],
            self._sample_seconds,
            ignores_unlabelled=self._ignores_unlabelled,
        )
        step_indices = torch.arange(steps.start, steps.stop, dtype=torch.float64)
        return {
            "video": interval.name,
            "label": torch.from_numpy(targets[steps].astype(np.int8)),
            "seconds": (step_indices + 0.5) * self._sample_seconds,
            "features": torch.from_numpy(np.concatenate(chunks)[steps]).float().squeeze(1),
        }
