"""model.json, which describes a saved model. Its field names are a stored format."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveFloat, ValidationError

from data_manifest.io.json_files import read_json
from vidrec.backbones.weights import compute_weights_id, fetch_hub_weights
from vidrec.bouts.decoder import BoutDecoder
from vidrec.errors import DataError
from vidrec.model.saved_subjects import SavedSubjects
from vidrec.settings.registry import get_user_module
from vidrec.settings.schema import FeatureSettings, Flow, Frames, Section
from vidrec.statistics.validation import BehaviourValidation
from vidrec.storage.cache_namespace import compute_digest
from vidrec.versions import FORMAT_VERSION

METADATA_FILE_NAME = "model.json"


class WeightsFile(Section):
    """A reference to weights: `name` in the model directory, or `repository` on the hub."""

    content: str  # the id from `compute_weights_id`
    name: str | None = None
    repository: str | None = None
    revision: str | None = None

    def resolve_path(self, model_directory: Path) -> Path:
        """Return the local path, after verifying that the file's content id is `content`."""
        if self.repository:
            path = fetch_hub_weights(self.repository, self.revision, [model_directory])
        else:
            path = model_directory / Path(self.name or "").name
            if not path.is_file():
                raise DataError(f"{path}: is missing from the model", code="missing-weights")
        if compute_weights_id(path) != self.content:
            raise DataError(
                f"{path}: not the weights that this model was trained with",
                code="weights-mismatch",
            )
        return path


class SavedStream(Section):
    features: FeatureSettings
    backbone: WeightsFile | None
    tuned: WeightsFile | None  # the fine-tuned backbone
    head_name: str
    head: WeightsFile
    familiar: WeightsFile | None = None  # the out-of-distribution regression
    weight: float  # in the fusion of streams


class ModelMetadata(Section):
    format_version: int
    classes: list[str]
    id: str | None = None  # `compute_id` when it was saved; absent in models of vidrec 0.2.0
    vidrec_version: str | None = None  # the version that trained the model
    input_version: int = 1  # the format version whose preprocessing it was trained with
    frames: Frames
    region_frame_size: tuple[PositiveFloat, PositiveFloat] | None = None  # for a pixel `region`
    subjects: SavedSubjects | None = None  # only a model that was trained with boxes has them
    flow: Flow
    streams: dict[str, SavedStream]
    usual_seconds: float  # the duration of a typical training clip
    likeness_floor: float = -1.0  # the minimum cosine similarity of a window to its class
    decoder: BoutDecoder | None = None  # only a model of recordings has one
    split: str  # the split that it was trained on
    trains_on_all: bool = False  # if so, `test` is from the models of the splits
    familiar_floors: list[float] | None = None  # out-of-distribution thresholds
    splits: int  # the number of splits
    how_split: str  # the split method
    test: dict[str, float]  # the test metrics, and the number of test videos
    # Keyed by behaviour, from held-out recordings; absent in models of clips and of vidrec 0.2.0.
    validation: dict[str, BehaviourValidation] | None = None

    @property
    def task(self) -> Literal["clips", "recordings"]:
        """The value of the setting `task`, which model.json does not store."""
        return "recordings" if self.decoder else "clips"

    def list_inputs(self) -> set[str]:
        """Return which of "rgb", "flow" and "depth" the streams read."""
        return {stream.features.input for stream in self.streams.values()}

    def compute_digest(self) -> str:
        """Hash the fields that determine predictions, except those that model.json lacks."""
        excluded_fields = {"id", "vidrec_version", "validation"}
        excluded_fields |= {
            name for name in ("region_frame_size", "subjects") if not getattr(self, name)
        }
        return compute_digest(
            self.model_dump(mode="json", exclude=excluded_fields, exclude_unset=True)
        )

    def compute_id(self) -> str:
        """Return the id by which results name this model. It changes if model.json is edited."""
        return f"model-{self.compute_digest()[:8]}"

    def describe_validation(self) -> str:
        """Return a phrase that states the test score, and the data that it was measured on."""
        description = _SCORE_DESCRIBERS[self.task](self)
        return f"{description}, split {self.how_split}"


def describe_test_recordings(count: int, split_method: str) -> str:
    """Return a phrase such as "4 held-out recordings"."""
    noun = "recording" if count == 1 else "recordings"
    if split_method.startswith("by time"):
        return f"held-out parts of {count:,} {noun}"
    return f"{count:,} held-out {noun}"


def _describe_recording_scores(metadata: ModelMetadata) -> str:
    scores = "time accuracy {time_accuracy:.1%}, bout F1 {bout_f1_50:.1%}"
    test_data = describe_test_recordings(int(metadata.test["videos"]), metadata.how_split)
    return f"{scores.format(**metadata.test)}, on {test_data}"


def _describe_clip_scores(metadata: ModelMetadata) -> str:
    score = "top-1 {top1:.1%} on {videos:,.0f}".format(**metadata.test)
    if metadata.trains_on_all:
        test_data = "videos in cross-validation" if metadata.splits > 1 else "held-out videos"
        return f"trained on all labelled videos; {score} {test_data}"
    if metadata.splits > 1:
        return f"that of split {metadata.split}, one of {metadata.splits}; {score} test videos"
    return f"{score} test videos"


_SCORE_DESCRIBERS = {"clips": _describe_clip_scores, "recordings": _describe_recording_scores}


def _check_imports(path: Path, stored_metadata: Any, allow_import: Collection[str]) -> None:
    """Reject a user module that is not allowed. Call it before validation, which may import."""
    for stream in stored_metadata["streams"].values():
        for name in (stream["head_name"], stream["features"]["backbone"]["name"]):
            if not isinstance(name, str):
                raise TypeError(name)
            if ":" not in name:
                continue
            module = get_user_module(name)
            if module not in allow_import:
                raise DataError(
                    f"{path}: this model runs the code of the module {module!r}. If you trust it, "
                    f"give --allow-import {module}, or allow_import=[{module!r}] in Python",
                    code="import-not-allowed",
                )


def _add_search_directory(metadata: ModelMetadata, model_directory: Path) -> ModelMetadata:
    """Return a copy whose backbones find the hub files that an exported model contains."""
    streams = {}
    for name, stream in metadata.streams.items():
        features = stream.features.with_search_directories([model_directory])
        streams[name] = stream.model_copy(update={"features": features})
    return metadata.model_copy(update={"streams": streams})


def read_metadata(model_directory: Path, allow_import: Collection[str] = ()) -> ModelMetadata:
    """Read and validate model.json. `allow_import` names the user modules that it may refer to."""
    path = model_directory / METADATA_FILE_NAME
    if not path.is_file():
        raise DataError(
            f"{model_directory}: holds no {METADATA_FILE_NAME}; `vidrec run` saves a model in "
            "artifacts/model",
            code="missing-model",
        )
    try:
        stored_metadata = read_json(path)
        if stored_metadata["format_version"] <= FORMAT_VERSION:
            _check_imports(path, stored_metadata, allow_import)
            return _add_search_directory(
                ModelMetadata.model_validate(stored_metadata), model_directory
            )
    except DataError:
        raise
    except (ValidationError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DataError(
            f"{path}: is corrupt, or is not a vidrec model", code="corrupt-file"
        ) from error
    raise DataError(
        f"{path}: written by a newer vidrec; upgrade to read it", code="unsupported-format-version"
    )
