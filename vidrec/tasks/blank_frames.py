"""Detection of uniform frames, as in a fade or under a lens cap, which a network still labels."""

from collections.abc import Sequence

import numpy as np

from vidrec.video.chunks import sample_uniform_indices
from vidrec.video.frame_providers import FrameProvider
from vidrec.video.sparse_frames import BLANK_CHECK_FRAME_COUNT

MAX_BLANK_DEVIATION = 2  # standard deviation of a channel, on a scale of 0 to 255


def find_blank_frames(provider: FrameProvider, indices: Sequence[int]) -> np.ndarray:
    """Return bool [len(indices)]: whether each frame has a uniform colour."""
    deviations = [frame[::4, ::4].std((0, 1)).max() for frame in provider.read_frames(indices)]
    return np.array(deviations) < MAX_BLANK_DEVIATION


def is_mostly_blank(provider: FrameProvider) -> bool:
    """Return whether more than half of a uniform sample of the frames is blank."""
    indices = sample_uniform_indices(len(provider.seconds), BLANK_CHECK_FRAME_COUNT)
    return bool(find_blank_frames(provider, sorted(set(indices))).mean() > 0.5)
