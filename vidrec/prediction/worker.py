"""The functions that a runner calls, in the driver or on a worker. They write no file."""

import functools
import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from vidrec.compute import ComputeOptions
from vidrec.errors import DataError
from vidrec.prediction.saved_model import SavedModel
from vidrec.tasks.predictor import Prediction, Predictor
from vidrec.tasks.timeline import ChunkArrays, TimelineRequest
from vidrec.video.chunks import Chunk

logger = logging.getLogger(__name__)

PROGRESS_LOG_SECONDS = 60

_predictor_lock = threading.Lock()  # a GPU worker runs several jobs in threads


@dataclass(frozen=True)
class ModelReference:
    """The location and options of a model, sent with each job in place of the weights."""

    directory: Path  # absolute
    allow_import: tuple[str, ...]
    digest: str  # identifies the metadata that the driver read
    compute: ComputeOptions


class ClipItem(NamedTuple):
    position: int  # the index in the batch's input
    video_path: Path
    depth_path: Path | None


class ChunkItem(NamedTuple):
    name: str  # the recording's name
    request: TimelineRequest
    chunks: Sequence[Chunk]

    def sum_seconds(self) -> float:
        """Return the total duration of `chunks`."""
        return sum(chunk.last - chunk.first for chunk in self.chunks)


@functools.lru_cache(maxsize=1)
def _load_predictor(reference: ModelReference) -> Predictor[Any]:
    model = SavedModel.open(reference.directory, reference.allow_import)
    if model.metadata.compute_digest() != reference.digest:
        raise DataError(
            f"{reference.directory}: the model was replaced during prediction; run the command "
            "again",
            code="model-changed",
        )
    return model.load_predictor(reference.compute)


def get_cached_predictor(reference: ModelReference) -> Predictor[Any]:
    """Return this process's predictor, loading it only if the last call had another `reference`."""
    with _predictor_lock:
        return _load_predictor(reference)


def clear_predictor_cache() -> None:
    _load_predictor.cache_clear()


class _ProgressLogger:
    """Logs progress within a slow item, as a runner reports only finished items."""

    def __init__(self, item: ChunkItem) -> None:
        self._name = item.name
        self._position_seconds = item.chunks[0].first
        self._last_log_time = time.monotonic()

    def advance_position(self, seconds: float) -> None:
        self._position_seconds += seconds
        if time.monotonic() - self._last_log_time > PROGRESS_LOG_SECONDS:
            logger.info("%s: scored up to %.0f s", self._name, self._position_seconds)
            self._last_log_time = time.monotonic()


def classify_clip(reference: ModelReference, item: ClipItem) -> Prediction:
    return get_cached_predictor(reference).classify_video(item.video_path, item.depth_path)


def compute_chunks(reference: ModelReference, item: ChunkItem) -> list[ChunkArrays]:
    """Return the arrays of each of `item.chunks`."""
    predictor = get_cached_predictor(reference)
    progress = _ProgressLogger(item)
    return list(predictor.compute_chunks(item.request, item.chunks, progress.advance_position))
