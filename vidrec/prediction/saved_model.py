"""A saved model whose metadata has been read, and whose weights have not."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from vidrec.compute import ComputeOptions
from vidrec.model.archive import resolve_model_directory
from vidrec.model.model_metadata import ModelMetadata, read_metadata
from vidrec.tasks.registry import get_task

if TYPE_CHECKING:
    from vidrec.tasks.predictor import Predictor


@dataclass(frozen=True)
class SavedModel:
    directory: Path
    metadata: ModelMetadata
    allow_import: tuple[str, ...]

    @classmethod
    def open(cls, path: Path, allow_import: Sequence[str] = ()) -> Self:
        """Open the model directory `path`, or the archived model whose id is `path`."""
        directory = resolve_model_directory(path)
        return cls(directory, read_metadata(directory, allow_import), tuple(allow_import))

    def load_predictor(self, compute: ComputeOptions) -> "Predictor[Any]":
        task = get_task(self.metadata.task)
        predictor: Predictor[Any] = task.load_predictor(self.directory, self.metadata, compute)
        return predictor
