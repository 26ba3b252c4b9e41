import numpy as np

from vidrec.heads.inference import pad_batch


def test_long_video_is_subsampled_uniformly():
    features, mask = pad_batch([np.arange(2000, dtype=np.float16).reshape(-1, 1, 1)], [0])
    assert features.shape == (1, 512, 1)
    assert mask.all()
    assert set(features.flatten().diff().tolist()) == {3, 4}
    assert features.max() > 1990
