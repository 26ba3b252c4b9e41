"""Reading the frames and timestamps of a video file, or of a time range of it."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vidrec.errors import VideoError
from vidrec.settings.schema import Frames
from vidrec.video.chunks import Chunk
from vidrec.video.decoding.protocol import DecodeRequest
from vidrec.video.reader import decode_frames, read_frame_times, send_request

ESTIMATE_TOLERANCE_SECONDS = 2e-6
SEEK_TOLERANCE_SECONDS = 1e-4

type TimedFrame = tuple[float, np.ndarray]  # seconds, and uint8 RGB [H, W, 3]


class FrameTimesError(VideoError):
    """A video's frames do not have the expected timestamps."""

    actual_seconds: list[float]


@dataclass(frozen=True)
class VideoSource:
    """A video file, or a time range of it in seconds."""

    path: Path
    start: float | None = None
    end: float | None = None
    use_gain: bool = True  # brighten video that leaves its high bits unused
    chunk: Chunk | None = None  # replaces `start` and `end`

    def _build_request(self, settings: Frames, **fields: Any) -> DecodeRequest:
        time_range = self.chunk or self
        return DecodeRequest(
            str(self.path.absolute()),
            settings.fps,
            settings.short_side,
            time_range.start,
            time_range.end,
            use_gain=self.use_gain,
            from_start=bool(self.chunk),
            is_quick=settings.scaling == "quick",
            allow_upscale=settings.scaling == "exact",
            region=settings.region,
            **fields,
        )

    def read_frames(self, settings: Frames) -> Iterator[TimedFrame]:
        return decode_frames(self._build_request(settings))

    def read_frame_times(self, settings: Frames) -> np.ndarray:
        """Decode the video, and return the timestamp of each frame in seconds."""
        request = self._build_request(settings, requested_indices=[])
        return np.array([seconds for seconds, _ in decode_frames(request)])

    def estimate_frame_times(self, settings: Frames) -> np.ndarray:
        """Return the timestamps that the packets imply. There are under 2 if that is unknown."""
        return np.array(send_request(self._build_request(settings, query="estimated_times")))

    def scan_frames(
        self, settings: Frames, expected_seconds: np.ndarray, indices: Iterable[int]
    ) -> Iterator[TimedFrame]:
        """Yield every frame's timestamp, with an empty array unless it is among `indices`.

        Raise `FrameTimesError` if the timestamps are not `expected_seconds`.
        """
        request = self._build_request(
            settings, requested_indices=sorted(indices), include_all_times=True
        )
        frames = decode_frames(request)
        actual_seconds = []
        for expected, actual in itertools.zip_longest(expected_seconds.tolist(), frames):
            if actual is None:
                break
            actual_seconds.append(actual[0])
            if expected is None or abs(actual[0] - expected) > ESTIMATE_TOLERANCE_SECONDS:
                break
            yield actual
        else:
            return
        actual_seconds += [seconds for seconds, _ in frames]
        error = FrameTimesError(
            self.path,
            f"non-deterministic decode: the timestamps of {len(actual_seconds):,} frames "
            f"differ from the {len(expected_seconds):,} expected ones",
            code="non-deterministic-decode",
        )
        error.actual_seconds = actual_seconds
        raise error

    def seek_frames(
        self, settings: Frames, seconds: np.ndarray, indices: Sequence[int]
    ) -> Iterator[np.ndarray]:
        """Yield the frames at `indices`, given the timestamps `seconds` of all frames."""
        requested_indices = [int(index) for index in indices]
        if not requested_indices:
            return
        request = self._build_request(
            settings,
            requested_indices=requested_indices,
            seek_seconds=seconds[requested_indices[0]],
        )
        frames = decode_frames(request)
        for index in requested_indices:
            actual_seconds, frame = next(frames, (0.0, None))
            if frame is None or abs(actual_seconds - seconds[index]) > SEEK_TOLERANCE_SECONDS:
                raise VideoError(
                    self.path,
                    f"non-deterministic decode: frame {index} is no longer "
                    f"at {seconds[index]:.4f} s",
                    code="non-deterministic-decode",
                )
            yield frame


def run_with_frame_times[T](
    source: VideoSource, settings: Frames, process: Callable[[np.ndarray], T]
) -> T:
    """Return `process(seconds)` for the timestamps of `source`, normally without an extra pass.

    The timestamps are estimated from the packets, and `process` must verify them by calling
    `source.scan_frames`. If they are wrong, `process` is called again with the actual ones.
    """
    estimated_seconds = source.estimate_frame_times(settings)
    if len(estimated_seconds) < 2:
        return process(source.read_frame_times(settings))
    try:
        return process(estimated_seconds)
    except FrameTimesError as error:
        if error.path != source.path:
            raise
        actual_seconds = np.array(error.actual_seconds)
    return process(actual_seconds)


def read_duration(path: Path, fps: float | None) -> float:
    """Return the duration in seconds. `fps` is the rate of a source that has none."""
    return float(read_frame_times(path, fps)[-1])
