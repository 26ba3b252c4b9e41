"""The preprocessing on which models of format 1 were trained."""

from vidrec.video.preprocessing import CURRENT_PROFILE, PreprocessingProfile

FORMAT1_PROFILE = PreprocessingProfile(
    use_gain=False, bridges_duplicate_frames=False, clips_fast_flow=True
)


def get_preprocessing_profile(input_version: int) -> PreprocessingProfile:
    """Return the profile for the `input_version` of a model.json."""
    return FORMAT1_PROFILE if input_version == 1 else CURRENT_PROFILE
