"""The settings of one stream: its backbone, sampling, fine-tuning and head.

`FeatureSettings` is also stored in model.json, where a field's default is the meaning of a missing
key and cannot change.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from vidrec.settings.fields import Count, NonNegative, Positive, Section, StepSeconds
from vidrec.settings.registry import HEADS, get_backbone_kind, get_user_module

DEFAULT_FLOW_LENGTH = 5  # frame pairs in a snippet
TEMPORAL = "temporal"
LINEAR = "linear"
PATCH_ATTENTION = "patch-attention"  # the temporal head, on maps that are pooled by attention
RECORDING_HEADS = (TEMPORAL, LINEAR, PATCH_ATTENTION)
LINEAR_HEAD_KEYS = ("name", "weight_decay", "epochs", "folds", "novelty")


def _check_head_name(name: str) -> str:
    if name not in (*HEADS, *RECORDING_HEADS) and not get_user_module(name):
        raise ValueError(f"must be one of {', '.join(HEADS)}, or module:Class")
    return name


HeadName = Annotated[str, AfterValidator(_check_head_name)]


class BackboneSettings(Section):
    name: str
    weights: str | None = None
    revision: str | None = None
    size: Annotated[int, Field(ge=32, le=2048)] | None = None
    flow: Literal["picture", "motion", "stack"] = "picture"
    grid: Count | None = None
    layers: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Field(min_length=1)] | None = None
    # Cache ids and model ids depend on both of these keys. Other code reads `precision_policy`.
    bfloat16: bool = False
    precision: Literal["auto"] | None = None
    _search_directories: tuple[Path, ...] = ()

    @property
    def precision_policy(self) -> Literal["bfloat16", "auto", "default"]:
        """Always bfloat16; bfloat16 or int16 where that is faster; or float32 on every CPU."""
        if self.bfloat16:
            return "bfloat16"
        return self.precision or "default"

    def with_search_directories(self, directories: Sequence[Path]) -> Self:
        """Return a copy that also looks for its config.json in these exported models."""
        backbone = self.model_copy()
        backbone._search_directories = tuple(path.absolute() for path in directories)  # noqa: SLF001
        return backbone

    def get_clip_length(self) -> int | None:
        """Return the default frame count of a video network's input; None for an image network.

        The first call imports a user's class, or fetches the config.json of a transformers model.
        """
        backbone_kind = get_backbone_kind(self.name)
        return backbone_kind.get_clip_length(self.name, self.revision, self._search_directories)


class Sampling(Section):
    snippets: Annotated[Count, Field(le=10_000)] | Literal["all"] = 16
    length: Annotated[Count, Field(le=256)] | None = None
    spread: bool = False
    crops: Literal[1, 2, 5, 10] = 1
    whole_frame: bool = False
    near: bool = False  # also encode a crop around the motion
    augment: Annotated[int, Field(ge=0, le=100)] = 0
    # Mirror the augmented views. Omitted from dumps when true, to keep the ids of saved models.
    flip: bool = Field(default=True, exclude_if=bool)
    every: StepSeconds | None = None  # seconds between snippets; replaces `snippets`


class Training(Section):
    """The hyperparameters that head training and fine-tuning share."""

    optimizer: Literal["adamw", "sgd"] = "adamw"
    schedule: Literal["cosine", "steps"] = "cosine"
    rate: Positive = 1e-4
    weight_decay: NonNegative = 0.01
    epochs: Annotated[int, Field(ge=0)] = 20
    batch: Annotated[int, Field(ge=2)] | None = None
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5
    pair_loss: NonNegative = 0.0
    partner_differs_in: str | None = None


class HeadSettings(Training):
    name: HeadName = "catnet"
    rate: Positive = 3e-3
    folds: Annotated[int, Field(ge=1, le=5)] = 5
    novelty: Annotated[float, Field(gt=0, le=2)] | None = None  # a cosine distance

    @model_validator(mode="after")
    def _check_linear_head(self) -> Self:
        if self.name == LINEAR:
            for key, value in self:
                if key not in LINEAR_HEAD_KEYS and value != type(self).model_fields[key].default:
                    raise ValueError(f"the {LINEAR} head does not use {key}; remove it")
        return self


class Finetune(Training):
    head: HeadName = "average"
    batch: Annotated[int, Field(ge=2)] | None = 32
    segments: Count = 3
    partial_bn: bool = True
    scale_jitter: bool = True
    flip: bool = True


class FeatureSettings(Section):
    """The part of a stream that determines its features."""

    input: Literal["rgb", "flow", "depth"] = "rgb"
    backbone: BackboneSettings
    sampling: Sampling = Field(default_factory=lambda: Sampling())

    @property
    def is_depth(self) -> bool:
        return self.input == "depth"

    @property
    def is_clip(self) -> bool:
        """Whether the backbone's input has a time axis."""
        return self.backbone.get_clip_length() is not None

    @property
    def length(self) -> int:
        """The number of frames, or of frame pairs, in a snippet."""
        default_length = DEFAULT_FLOW_LENGTH if self.input == "flow" else 1
        return self.sampling.length or self.backbone.get_clip_length() or default_length

    @property
    def form(self) -> Literal["colour", "picture", "motion", "stack"]:
        """How frames or flow are encoded as the backbone's input."""
        return self.backbone.flow if self.input == "flow" else "colour"

    @property
    def channels(self) -> int:
        """The channel count of the backbone's input."""
        if self.form != "stack":
            return 3
        return 2 if self.is_clip else 2 * self.length

    def with_search_directories(self, directories: Sequence[Path]) -> Self:
        """Return a copy whose backbone also looks for hub files in these exported models."""
        backbone = self.backbone.with_search_directories(directories)
        return self.model_copy(update={"backbone": backbone})


class Stream(FeatureSettings):
    finetune: Finetune | None = None
    head: HeadSettings = Field(default_factory=lambda: HeadSettings())
    weight: Positive = 1.0

    @property
    def features(self) -> FeatureSettings:
        return FeatureSettings(input=self.input, backbone=self.backbone, sampling=self.sampling)

    @property
    def starts_from_tuned_head(self) -> bool:
        return self.finetune is not None and self.finetune.head == self.head.name

    @model_validator(mode="after")
    def _check_head_is_trained(self) -> Self:
        if self.head.epochs == 0 and not self.starts_from_tuned_head:
            raise ValueError("head.epochs can be 0 only where finetune trains the same head")
        return self
