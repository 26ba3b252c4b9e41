"""The preprocessing steps that differ between format versions."""

from typing import NamedTuple


class PreprocessingProfile(NamedTuple):
    """The preprocessing that a model was trained with. The defaults are the current behaviour."""

    use_gain: bool = True  # brighten video that leaves its high bits unused
    bridges_duplicate_frames: bool = True  # also rescales the flow of slow cameras
    clips_fast_flow: bool = False  # instead of widening the quantization range


CURRENT_PROFILE = PreprocessingProfile()
