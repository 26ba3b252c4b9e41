"""The base class of both tasks' predictors: weight loading, input checks and the timeline steps."""

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import torch

from data_manifest.io.content_hash import get_stat_signature
from vidrec.backbones.runtime import Encoder
from vidrec.backbones.weights import BackboneSpec
from vidrec.compute import ComputeOptions
from vidrec.errors import DataError, VideoError
from vidrec.migrations.format1_preprocessing import get_preprocessing_profile
from vidrec.model.model_metadata import ModelMetadata, SavedStream, WeightsFile
from vidrec.settings.schema import Frames
from vidrec.storage.array_spool import ArraySpool
from vidrec.storage.tensors import read_tensors
from vidrec.tasks.timeline import (
    ChunkArrays,
    Timeline,
    TimelineOptions,
    TimelinePlan,
    TimelineRequest,
)
from vidrec.video.chunks import Chunk
from vidrec.video.decode_options import DecodeOptions
from vidrec.video.reader import probe_video
from vidrec.video.region import convert_to_fractions, format_size, has_same_aspect, is_in_pixels
from vidrec.video.source import VideoSource

logger = logging.getLogger(__name__)

type ProgressCallback = Callable[[float], None]  # receives the seconds of video just processed


@dataclass(frozen=True)
class Prediction:
    label: str
    score: float
    scores: dict[str, float]  # the calibrated probability of each class, in descending order
    reason: str = ""  # why `label` is "uncertain"


def _scale_region(metadata: ModelMetadata, model_directory: Path) -> Frames:
    """Return the frame settings with `region` as fractions, which are valid at any resolution."""
    region = metadata.frames.region
    if region is None or not is_in_pixels(region):
        return metadata.frames
    if metadata.region_frame_size is None:
        logger.warning(
            "%s has a region in pixels and no frame size, so it is valid only at the resolution "
            "of its training videos; `vidrec run` saves the size",
            model_directory,
        )
        return metadata.frames
    fractions = convert_to_fractions(region, metadata.region_frame_size)
    return metadata.frames.model_copy(update={"region": tuple(min(edge, 1) for edge in fractions)})


def _normalize_label(label: str) -> list[str]:
    return label.casefold().split()


class Predictor[Stream](ABC):
    """Applies a saved model to new videos, with the preprocessing of its training.

    A timeline takes three steps: `plan_timeline`, `compute_chunks` and `assemble_timeline`. Only
    the second loads the backbones, and it may run on other machines. `Stream` is the type of one
    stream's loaded networks.
    """

    def __init__(
        self, model_directory: Path, metadata: ModelMetadata, compute: ComputeOptions
    ) -> None:
        self.metadata = metadata
        self.model_directory = model_directory.absolute()
        self.decode_options = DecodeOptions(
            _scale_region(metadata, model_directory),
            metadata.flow,
            compute,
            profile=get_preprocessing_profile(metadata.input_version),
        )
        self._streams: dict[str, Stream] | None = None
        self._load_lock = threading.Lock()

    @abstractmethod
    def classify_video(
        self,
        video_path: Path,
        depth_path: Path | None = None,
        start: float | None = None,
        end: float | None = None,
    ) -> Prediction:
        """Return one label for the video, or for its range from `start` to `end` seconds."""

    @abstractmethod
    def plan_timeline(self, request: TimelineRequest) -> TimelinePlan:
        """Validate `request`, and divide its recording into chunks."""

    @abstractmethod
    def compute_chunks(
        self, request: TimelineRequest, chunks: Sequence[Chunk], report_progress: ProgressCallback
    ) -> Iterator[ChunkArrays]:
        """Yield the arrays of each chunk. They do not depend on the other `chunks`."""

    @abstractmethod
    def assemble_timeline(self, plan: TimelinePlan, results: Iterable[ChunkArrays]) -> Timeline:
        """Return the timeline, given the arrays of all `plan.chunks` in order."""

    @abstractmethod
    def _build_streams(self) -> dict[str, Stream]:
        """Load the networks of each stream that prediction uses."""

    def load_streams(self) -> dict[str, Stream]:
        """Return the networks by stream name. The first call verifies and loads their weights."""
        with self._load_lock:
            if self._streams is None:
                with torch.random.fork_rng(devices=[]):  # constructors draw initial weights
                    self._streams = self._build_streams()
            return self._streams

    def predict_timeline(
        self, request: TimelineRequest, report_progress: ProgressCallback
    ) -> Timeline:
        """Run all three steps in this process."""
        plan = self.plan_timeline(request)
        if plan.cached_timeline:
            return plan.cached_timeline
        results = self.compute_chunks(request, plan.chunks, report_progress)
        with closing(ArraySpool()) as spool:
            return self.assemble_timeline(plan, map(spool.add_arrays, results))

    def _load_encoder(self, stream: SavedStream) -> Encoder:
        weights_path = None
        tuned_path = None
        if stream.backbone:
            weights_path = stream.backbone.resolve_path(self.model_directory)
        if stream.tuned:
            tuned_path = stream.tuned.resolve_path(self.model_directory)
        spec = BackboneSpec(stream.features, "", weights_path, tuned_path, is_saved_model=True)
        return Encoder.load(spec, self.decode_options.compute)

    def _read_weights(self, file: WeightsFile) -> dict[str, torch.Tensor]:
        return read_tensors(file.resolve_path(self.model_directory))

    def _create_source(
        self, path: Path, start: float | None = None, end: float | None = None
    ) -> VideoSource:
        """Return the `VideoSource` of `path` from `start` to `end`, in seconds.

        Raises `VideoError` if the model's pixel region does not fit the aspect ratio.
        """
        if expected_size := self.metadata.region_frame_size:
            properties = probe_video(path)
            actual_size = (properties.width, properties.height)
            if not has_same_aspect(actual_size, expected_size):
                raise VideoError(
                    path,
                    f"the model's region is in pixels of {format_size(expected_size)} frames, and "
                    f"this video has another aspect ratio: {format_size(actual_size)}",
                    code="region-size-mismatch",
                )
        return VideoSource(path, start, end, use_gain=self.decode_options.profile.use_gain)

    def _check_depth_path(self, video_path: Path, depth_path: Path | None) -> None:
        """Raise an error if the model needs `depth_path` and lacks it, or cannot use it.

        A model whose only input is depth reads it from `video_path`.
        """
        inputs = self.metadata.list_inputs()
        if depth_path is not None and "depth" not in inputs:
            raise DataError(
                f"{depth_path}: this model has no depth stream", code="inapplicable-option"
            )
        if depth_path is None and inputs > {"depth"}:
            raise VideoError(
                video_path, "this model also needs its depth video (--depth)", code="missing-depth"
            )

    def _check_options(self, options: TimelineOptions) -> None:
        """Raise `DataError` for a threshold outside 0 to 1, or a misspelt class as background."""
        background = options.background_label
        if background and background not in self.metadata.classes:
            for name in self.metadata.classes:
                if _normalize_label(name) == _normalize_label(background):
                    raise DataError(
                        f"background {background!r} is spelt {name!r} in this model",
                        code="invalid-option",
                    )
        if not 0 <= options.get_threshold() <= 1:
            raise DataError(
                f"threshold must be from 0 to 1, got {options.threshold}", code="invalid-option"
            )

    def _compute_signatures(self, request: TimelineRequest) -> list[str]:
        """Return strings that change with the model, the precision or an input file."""
        signatures = [self.metadata.compute_digest()]
        if self.decode_options.compute.precision == "float32":
            signatures.append("float32")
        for path in filter(None, (request.video_path, request.depth_path)):
            try:
                signatures.append(get_stat_signature(str(path.absolute())))
            except OSError as error:
                raise VideoError(path, f"cannot be read: {error.strerror}") from error
        return signatures
