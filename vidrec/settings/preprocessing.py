"""The settings of frame decoding and optical flow.

These sections are also stored in model.json, where a field's default is the meaning of a missing
key and cannot change. `schema.DEFAULTS_BY_TASK` holds the defaults of params.yaml.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from cuda_flow import Parameters
from vidrec.settings.fields import NonNegative, Positive, Section

ShortSide = Annotated[int, Field(ge=16, le=8192)]  # pixels


class Frames(Section):
    """The frame rate, size and region at which videos are decoded, and which frames are cached."""

    fps: Positive | None = 25.0
    short_side: ShortSide | None = 256
    keep_frames: bool | Literal["used"] = True
    scaling: Literal["exact", "quick"] = "exact"
    region: tuple[NonNegative, NonNegative, NonNegative, NonNegative] | None = None
    # In levels of 255. Omitted from dumps when null, to keep the ids of saved models.
    still_tolerance: Annotated[int, Field(ge=1, le=64)] | None = Field(
        default=None, exclude_if=lambda tolerance: tolerance is None
    )

    @field_validator("region")
    @classmethod
    def _check_region_area(cls, region: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if region:
            left, top, right, bottom = region
            if left >= right or top >= bottom:
                raise ValueError("must be [left, top, right, bottom], in pixels or from 0 to 1")
        return region


class Flow(Section):
    """The frame pairs and resolution for which flow is computed, and the TV-L1 parameters."""

    pairs: Literal["all", "used"] = "all"
    short_side: ShortSide | None = None
    # Raise `short_side` for a video or chunk whose motion lies in a small region. Omitted from
    # dumps when true, to keep the ids of saved models.
    adaptive_size: bool = Field(default=True, exclude_if=bool)
    tau: float = Parameters.tau
    lambda_: float = Field(Parameters.lambda_, alias="lambda")
    theta: float = Parameters.theta
    scales: int = Parameters.scales
    warps: int = Parameters.warps
    epsilon: float = Parameters.epsilon
    iterations: int = Parameters.iterations
    scale_step: float = Parameters.scale_step

    @property
    def parameters(self) -> Parameters:
        """The fields that the TV-L1 solver takes."""
        return Parameters(**self.model_dump(exclude={"pairs", "short_side", "adaptive_size"}))

    @model_validator(mode="after")
    def _check_solver_parameters(self) -> Self:
        _ = self.parameters  # the constructor raises ValueError for a value out of range
        return self
