"""A stream's cached features as a PyTorch Dataset, for users' own models."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, Literal

from torch.utils.data import Dataset

from data_manifest.schema import TEST, TRAIN, VAL
from vidrec.cache import provenance
from vidrec.errors import DataError
from vidrec.features.store import FeatureStore
from vidrec.settings import params_file
from vidrec.tasks.registry import get_task
from vidrec.workspace.workspace import Workspace


class Features(Dataset[dict[str, Any]], ABC):
    """A PyTorch dataset of one stream's features.

    Each item has `video`, `label` (an index into `classes`), `seconds` and `features`.

    For a recording, `label` is int8 [steps, classes]: 1, 0, or -1 where the time is not coded.
    """

    classes: list[str]

    @staticmethod
    def open(
        workspace: str | os.PathLike[str],
        stream: str,
        side: Literal["train", "val", "test"] | None = None,
        split: str | None = None,
    ) -> "Features":
        """Return all samples, or the subset `side` of `split`, which defaults to the first."""
        root = Path(workspace).absolute()
        source = Workspace(root, params_file.load_settings(root / "params.yaml"))
        stream_settings = source.select_streams(stream)[stream]
        manifest = source.read_manifest()
        provenance.read_features_record(source, stream)  # raises if the features are stale
        split = manifest.splits[0] if split is None else str(split)
        if split not in manifest.splits:
            raise DataError(
                f"split must be one of {', '.join(manifest.splits)}, got {split!r}",
                code="unknown-split",
            )
        if side not in (None, TRAIN, VAL, TEST):
            raise DataError(
                f"side must be train, val, test or None, got {side!r}", code="unknown-subset"
            )
        files = source.get_stream_files(stream)
        store = FeatureStore(files.get_features_directory(manifest.splits.index(split)))
        samples = manifest.get_subset(split, side) if side else manifest.samples
        task = get_task(source.settings.task)
        return task.open_dataset(store, manifest, samples, source.settings, stream_settings)

    @abstractmethod
    def __len__(self) -> int: ...
