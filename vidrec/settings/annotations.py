"""The section `annotations` of params.yaml: how label files are read and filtered."""

from typing import Annotated, Any

import webencodings
from pydantic import AfterValidator, BeforeValidator, Field

from vidrec.settings.fields import Section


def _wrap_scalar_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


def _check_encoding(name: str) -> str:
    if not webencodings.lookup(name):
        raise ValueError("unknown encoding; examples are utf-8, windows-1252, gbk and shift_jis")
    return name


Names = Annotated[list[str] | None, BeforeValidator(_wrap_scalar_in_list)]
FrameRate = Annotated[float, Field(gt=0, le=10_000)]
TaskField = Annotated[str, Field(pattern=r"^\$\w+$")]  # a Label Studio task's field, such as $fps


class Annotations(Section):
    observations: Names = None
    coders: Names = None
    subjects: Names = None
    tiers: Names = None
    behaviours: Names = None
    rename: dict[str, str | None] = Field(default_factory=dict)
    frame_rate: FrameRate | TaskField | None = None
    encoding: Annotated[str, AfterValidator(_check_encoding)] = "utf-8"
    accept_changed: Names = None
