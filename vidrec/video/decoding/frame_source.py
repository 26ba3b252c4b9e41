"""The interface that video files, TIFF stacks and image directories implement."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from data_manifest.io.content_hash import get_stat_signature
from vidrec.video.decoding.containers import HeartbeatCallback
from vidrec.video.decoding.protocol import DEFAULT_FPS, DecodeRequest

type TimedFrame = tuple[float, av.VideoFrame]  # seconds, frame

SAMPLE_FRAME_COUNT = 16
MAX_CACHED_SOURCES = 64


@functools.lru_cache(MAX_CACHED_SOURCES)
def _get_source_cache(path: Path, stat_signature: str) -> dict[Hashable, Any]:
    """Return the dictionary of cached values for this version of the source at `path`."""
    return {}


class FrameSource(ABC):
    """An open source of frames. All times are seconds from the start of the source."""

    pixel_aspect = Fraction(1)  # a pixel's width divided by its height
    # See `VideoProperties` for these three.
    delay = 0.0
    has_frame_rate = False
    is_playable = False

    def __init__(self, request: DecodeRequest, send_heartbeat: HeartbeatCallback) -> None:
        self.path = Path(request.path)
        # A source without a frame rate is read at the requested one, so no frame is dropped.
        self._fallback_fps = request.fps or DEFAULT_FPS
        self.frame_interval = 1 / self._fallback_fps
        self._send_heartbeat = send_heartbeat
        self._exit_stack = ExitStack()

    def close(self) -> None:
        self._exit_stack.close()

    def get_cached[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return `compute()`, cached under `key` across requests until the source is modified."""
        cache = _get_source_cache(self.path, get_stat_signature(str(self.path)))
        if key not in cache:
            cache[key] = compute()
        return cache[key]

    @abstractmethod
    def read_frames(self, start: float) -> Iterator[TimedFrame]:
        """Yield frames in display order, beginning at or before `start`."""

    @abstractmethod
    def read_times(self) -> list[float]:
        """Return the time of every frame."""

    def estimate_times(self) -> list[float]:
        """Return the time of every frame, as far as it can be determined without decoding."""
        return self.read_times()

    @abstractmethod
    def sample_frames(self) -> Iterator[av.VideoFrame]:
        """Yield a deterministic sample of frames that spans the whole source."""
