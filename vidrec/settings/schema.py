"""The schema of params.yaml, version 2. docs/settings.md explains each key.

`params_file.validate_settings` turns a document into usable `Settings`. The section classes can
also be imported from this module.
"""

import os
import re
import sys
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from data_manifest.manifest import RESERVED_COLUMNS, SPLIT_PREFIX, ClipManifest, RecordingManifest
from vidrec.settings.annotations import Annotations, Names
from vidrec.settings.documents import fill_defaults
from vidrec.settings.fields import Section, StepSeconds
from vidrec.settings.preprocessing import Flow, Frames
from vidrec.settings.streams import (
    LINEAR,
    RECORDING_HEADS,
    TEMPORAL,
    BackboneSettings,
    FeatureSettings,
    Finetune,
    HeadSettings,
    Sampling,
    Stream,
    Training,
)

__all__ = [
    "DEFAULTS_BY_TASK",
    "DEFAULT_STEP_SECONDS",
    "DEFAULT_TASK",
    "LINEAR",
    "RECORDING_HEADS",
    "TEMPORAL",
    "Annotations",
    "BackboneSettings",
    "FeatureSettings",
    "Finetune",
    "Flow",
    "Frames",
    "HeadSettings",
    "Sampling",
    "Section",
    "Settings",
    "Stream",
    "Training",
]

DEFAULT_TASK: Literal["clips"] = "clips"
DEFAULT_STEP_SECONDS = 0.25
# The defaults of params.yaml for the sections that model.json also stores, by dotted key.
DEFAULTS_BY_TASK: Mapping[str, Mapping[str, Any]] = {
    "clips": {
        "fps": 25,
        "short_side": 256,
        "keep_frames": "used",
        "scaling": "quick",
        "flow.pairs": "used",
        "flow.short_side": 128,
    },
    "recordings": {
        "fps": 30,
        "short_side": 128,
        "keep_frames": True,
        "scaling": "exact",
        "flow.pairs": "used",
        "flow.short_side": None,
    },
}
STREAM_DEFAULTS = {"streams.*.backbone.precision": "auto"}


def _check_pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error


Pattern = Annotated[str, AfterValidator(_check_pattern)]
Paths = str | Annotated[list[str], Field(min_length=1)]


class Settings(Frames):
    version: Literal[2] = 2
    recipe: str | None = None
    streams_from: str | None = None
    task: Literal["clips", "recordings"] = DEFAULT_TASK
    unlabelled: Literal["background", "ignore"] = "background"
    step: StepSeconds | None = None
    videos: Paths = "videos"
    labels: Paths | None = None
    boxes: Paths | None = None
    pool_subjects: bool = False
    annotations: Annotations = Field(default_factory=lambda: Annotations())
    group_pattern: Pattern | None = None
    columns: dict[str, Pattern] = Field(default_factory=dict)
    test_share: Annotated[float, Field(gt=0, lt=1)] | None = None
    find_groups: bool = True
    test_column: str | None = None
    test_values: Names = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    max_failed: Annotated[float, Field(ge=0, le=1)] = 0.1
    flip: bool = False  # the default of each stream's `sampling.flip` and `finetune.flip`
    discard_frames: bool = False  # once their features are cached
    flow: Flow = Field(default_factory=lambda: Flow())
    streams: dict[str, Stream] = Field(min_length=1)
    fusion: Literal["fitted", "fixed"] = "fitted"

    @property
    def frames(self) -> Frames:
        return Frames(**{name: getattr(self, name) for name in Frames.model_fields})

    @property
    def manifest_type(self) -> type[ClipManifest] | type[RecordingManifest]:
        return RecordingManifest if self.task == "recordings" else ClipManifest

    @property
    def step_seconds(self) -> float:
        return self.step or DEFAULT_STEP_SECONDS

    @property
    def is_tuned(self) -> bool:
        return any(stream.finetune for stream in self.streams.values())

    def get_sampling_interval(self, stream: Stream) -> float | None:
        """Return the seconds between a stream's snippets, at least one step; None for clips."""
        if self.task == "clips":
            return None
        return max(stream.sampling.every or 0, self.step_seconds)

    def get_target_settings(self, stream: Stream) -> dict[str, Any]:
        """Return the settings that affect a head's training targets but not its features."""
        if self.task == "clips":
            return {}
        target_settings: dict[str, Any] = {"unlabelled": self.unlabelled}
        if stream.sampling.every != self.step_seconds:
            target_settings["step"] = self.step_seconds
        return target_settings

    def list_unused_keys(self) -> list[str]:
        """Return the dotted keys that are set, but have no effect on this task."""
        if self.task == "clips":
            return []
        keys = []
        for name, stream in self.streams.items():
            if "snippets" in stream.sampling.model_fields_set:
                keys.append(f"streams.{name}.sampling.snippets")
            if "name" in stream.head.model_fields_set and stream.head.name not in RECORDING_HEADS:
                keys.append(f"streams.{name}.head.name")
            if stream.head.pair_loss:
                keys.append(f"streams.{name}.head.pair_loss")
        return keys

    @model_validator(mode="before")
    @classmethod
    def _add_task_defaults(cls, document: Any) -> Any:
        if not isinstance(document, dict):
            return document
        task = str(document.get("task", DEFAULT_TASK))
        return fill_defaults(document, {**DEFAULTS_BY_TASK.get(task, {}), **STREAM_DEFAULTS})

    @field_validator("columns")
    @classmethod
    def _check_column_names(cls, columns: dict[str, str]) -> dict[str, str]:
        for name in columns:
            if name in RESERVED_COLUMNS or name.startswith(SPLIT_PREFIX):
                raise ValueError(f"{name} is a reserved manifest column; choose another name")
        return columns

    @field_validator("streams")
    @classmethod
    def _check_stream_names(cls, streams: dict[str, Stream]) -> dict[str, Stream]:
        """Accept only names that are safe in paths and in the commands of dvc.yaml."""
        for name in streams:
            if not re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", name) or name == "fused":
                raise ValueError(
                    f"invalid stream name {name!r}: use a-z, then a-z, 0-9, - and _; "
                    "`fused` is reserved"
                )
            if sys.platform == "win32" and os.path.isreserved(name):
                raise ValueError(f"invalid stream name {name!r}: Windows reserves it for a device")
        return streams

    @model_validator(mode="after")
    def _check_recipe(self) -> Self:
        if self.recipe and self.streams_from and self.recipe != self.streams_from:
            raise ValueError(
                f"recipe is {self.recipe}, but the streams are from {self.streams_from}: "
                f"`vidrec run --recipe {self.recipe}` replaces them; to keep them, change "
                "streams_from too"
            )
        return self

    @model_validator(mode="after")
    def _check_task(self) -> Self:
        """Raise `ValueError` for a setting that belongs to the other task."""
        if self.task == "recordings":
            for name, stream in self.streams.items():
                if stream.finetune:
                    raise ValueError(
                        f"recordings need frozen backbones: set streams.{name}.finetune to null"
                    )
            return self
        if self.still_tolerance or self.discard_frames:
            raise ValueError("still_tolerance and discard_frames need `task: recordings`")
        has_recording_stream = any(
            stream.head.name in RECORDING_HEADS or stream.head.novelty or stream.sampling.every
            for stream in self.streams.values()
        )
        if self.step or self.unlabelled == "ignore" or has_recording_stream:
            raise ValueError(
                "step, unlabelled, sampling.every, head.novelty and the heads "
                f"{', '.join(RECORDING_HEADS)} need `task: recordings`"
            )
        return self

    @model_validator(mode="after")
    def _check_boxes(self) -> Self:
        if not self.boxes:
            return self
        if self.task != "recordings":
            raise ValueError("boxes need `task: recordings`")
        conflicts = {"pool_subjects": self.pool_subjects, "region": self.region}
        for name, stream in self.streams.items():
            conflicts[f"streams.{name}.sampling.near"] = stream.sampling.near
        for key, value in conflicts.items():
            if value:
                raise ValueError(f"boxes and {key} exclude each other; remove one of them")
        return self

    @model_validator(mode="after")
    def _check_test_values(self) -> Self:
        if self.test_values and not self.test_column:
            raise ValueError("test_values needs a test_column")
        return self
