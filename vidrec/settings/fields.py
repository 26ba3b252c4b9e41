"""The base class and the constrained types that the sections of params.yaml share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=1, strict=True)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
StepSeconds = Annotated[float, Field(ge=0.001, le=3600)]


class Section(BaseModel):
    """An immutable mapping of settings that rejects unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )
