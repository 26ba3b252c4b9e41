"""The public Python interface to a saved model."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from vidrec.bouts.segments import Segment
from vidrec.compute import ComputeOptions
from vidrec.errors import VideoError
from vidrec.model.model_metadata import read_metadata
from vidrec.prediction.subject_boxes import load_subject_boxes
from vidrec.runtime.fork import limit_threads_if_forked
from vidrec.tasks.predictor import Prediction, Predictor
from vidrec.tasks.registry import get_task
from vidrec.tasks.timeline import TimelineOptions, TimelineRequest

type PathLike = str | os.PathLike[str]


def _convert_optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


class Recognizer:
    """A loaded model of either task. Create one with `Recognizer.load`."""

    def __init__(
        self, model_directory: Path, compute: ComputeOptions, allow_import: Sequence[str] = ()
    ) -> None:
        limit_threads_if_forked()
        self.metadata = read_metadata(model_directory, allow_import)
        self.classes = self.metadata.classes
        self._init_arguments = (model_directory.absolute(), compute, allow_import)
        self._predictor: Predictor[Any] = get_task(self.metadata.task).load_predictor(
            model_directory, self.metadata, compute
        )
        self._predictor.load_streams()

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        """Pickle the path and not the weights: unpickling loads the model directory again."""
        return type(self), self._init_arguments

    @classmethod
    def load(
        cls,
        folder: PathLike,
        device: str = "auto",
        backend: str = "auto",
        *,
        precision: Literal["auto", "float32"] = "auto",
        allow_import: Sequence[str] = (),
    ) -> Self:
        """Load the model in `folder`, which is a workspace's artifacts/model or a copy of it.

        `allow_import` must name the module of each user-defined head or backbone of the model.
        """
        modules = [allow_import] if isinstance(allow_import, str) else list(allow_import)
        return cls(Path(folder), ComputeOptions(device, backend, precision), modules)

    def predict(
        self,
        path: PathLike,
        *,
        depth: PathLike | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> Prediction:
        """Classify a video, or its range from `start` to `end` seconds, with a model of clips."""
        limit_threads_if_forked()
        return self._predictor.classify_video(Path(path), _convert_optional_path(depth), start, end)

    def timeline(
        self,
        path: PathLike,
        *,
        window: float | None = None,
        threshold: float | None = None,
        background: str | None = None,
        depth: PathLike | None = None,
        scores: PathLike | None = None,
        boxes: PathLike | None = None,
        progress: Callable[[float], None] = lambda seconds: None,
    ) -> list[Segment]:
        """Divide a recording into labelled segments.

        A model of clips classifies windows of `window` seconds. Time in which no class reaches
        `threshold` is labelled `background`, by default "uncertain".

        A model of recordings returns bouts, which may overlap. It caches its step scores in the
        file `scores`, so that another `threshold` needs no decoding. If it was trained with boxes,
        each segment has a `subject`, and the file `boxes` replaces its saved boxes.

        `progress` is called repeatedly with the seconds of video processed since its last call.
        """
        limit_threads_if_forked()
        subjects = None
        if boxes is not None:
            subjects = load_subject_boxes(self.metadata, [Path(boxes)], [Path(path)])[Path(path)]
        if isinstance(subjects, VideoError):
            raise subjects
        request = TimelineRequest(
            Path(path),
            TimelineOptions(window, threshold, background),
            _convert_optional_path(depth),
            _convert_optional_path(scores),
            subjects,
        )
        return self._predictor.predict_timeline(request, progress).segments
