import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from cuda_flow.batching import Batcher


def test_pending_requests_form_one_batch_per_frame_size():
    solver_started = threading.Event()
    solver_released = threading.Event()
    batch_sizes = []

    def select_second_frames(videos):
        solver_started.set()
        solver_released.wait()
        batch_sizes.append(len(videos))
        return [video[1:] for video in videos]

    batcher = Batcher(select_second_frames, get_key=lambda video: video.shape[1:])
    videos = [
        np.arange(3 * height).reshape(3, height, 1) + 100 * index
        for index, height in enumerate([4, 4, 4, 5, 4])
    ]
    with ThreadPoolExecutor(len(videos)) as pool:
        futures = [pool.submit(batcher, videos[0])]
        solver_started.wait()
        futures += [pool.submit(batcher, video) for video in videos[1:]]
        while len(batcher.pending_requests) < 4:
            time.sleep(0.01)
        solver_released.set()
    assert sorted(batch_sizes) == [1, 1, 3]
    for future, video in zip(futures, videos, strict=True):
        assert np.array_equal(future.result(), video[1:])
