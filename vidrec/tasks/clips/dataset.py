"""The features of clips as a PyTorch Dataset."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from data_manifest.manifest import ClipManifest
from data_manifest.schema import ClipSample
from vidrec.features.store import FeatureStore
from vidrec.settings.schema import Stream
from vidrec.tasks.dataset import Features


class ClipFeatures(Features):
    """One item for each video that has features."""

    def __init__(
        self,
        store: FeatureStore,
        manifest: ClipManifest,
        videos: Sequence[ClipSample],
        stream: Stream,
    ) -> None:
        self.classes = manifest.classes
        self._store = store
        self._is_depth = stream.is_depth
        self._videos = [video for video in videos if video.get_id(stream.is_depth) in store]
        self._labels = manifest.get_class_indices(self._videos)

    def __len__(self) -> int:
        return len(self._videos)

    def __getitem__(self, index: int) -> dict[str, Any]:
        video = self._videos[index]
        video_id = video.get_id(self._is_depth)
        features = torch.from_numpy(self._store[video_id].astype(np.float32))
        return {
            "video": video.name,
            "label": self._labels[index],
            "seconds": torch.tensor(self._store.get_snippet_times(video_id)),
            "features": features.squeeze(1),  # the axis of views, if there is only one
        }
