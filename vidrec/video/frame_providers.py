"""Access by index to a video's frames and flow, from memory or from its file."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from vidrec.video import duplicate_frames, flow, motion_roi
from vidrec.video.chunks import Chunk, sample_uniform_indices
from vidrec.video.decode_options import MIN_BOX_RESOLUTION, DecodeOptions
from vidrec.video.duplicate_frames import FramePair
from vidrec.video.source import TimedFrame, VideoSource

IN_MEMORY_BYTES = 96 << 20
CHUNK_MEMORY_FACTOR = 3  # a chunk of a recording may take this many times IN_MEMORY_BYTES


class FrameProvider(ABC):
    """The frames and flow of one video. Pair i is the motion from frame i to frame i + 1.

    Indices must be strictly increasing. Results are yielded one by one, in constant memory.
    """

    def __init__(self, options: DecodeOptions, seconds: np.ndarray, chunk: Chunk | None) -> None:
        self.options = options
        self.seconds = seconds  # the timestamp of each frame
        self.chunk = chunk
        self._motion_box: motion_roi.BoundingBox | None = None
        self._has_searched_motion = False

    @abstractmethod
    def read_frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield uint8 RGB [H, W, 3]."""

    def list_available_indices(self) -> np.ndarray:
        """Return the sorted indices that `read_frames` accepts."""
        return np.arange(len(self.seconds))

    def read_gray_frames(self, indices: list[int]) -> Iterator[duplicate_frames.GrayFrame]:
        seconds = self.seconds[indices].tolist()
        return map(duplicate_frames.convert_to_gray, seconds, self.read_frames(indices))

    def find_motion_box(self) -> motion_roi.BoundingBox | None:
        """Return the box around the video's motion, if there is one. The result is memoized."""
        if not self._has_searched_motion:
            indices = sample_uniform_indices(len(self.seconds), motion_roi.SAMPLE_FRAME_COUNT)
            self._motion_box = motion_roi.find_motion_box(self.read_frames(sorted(set(indices))))
            self._has_searched_motion = True
        return self._motion_box

    def list_context_ranges(self, pair_indices: Sequence[int]) -> list[range]:
        """Return the disjoint ranges of frames that `read_pairs` needs for these pairs."""
        radius = 0
        if self.options.profile.bridges_duplicate_frames:
            radius = duplicate_frames.CONTEXT_RADIUS
        frame_ranges: list[range] = []
        for index in pair_indices:
            start = max(0, index - radius)
            stop = min(index + 2 + radius, len(self.seconds))
            if frame_ranges and start < frame_ranges[-1].stop:
                start = frame_ranges.pop().start
            frame_ranges.append(range(start, stop))
        return frame_ranges

    def read_pairs(self, pair_indices: Sequence[int]) -> Iterator[FramePair]:
        """Yield the frames from which the flow of each pair is solved."""
        requested_indices = set(pair_indices)
        frame_ranges = self.list_context_ranges(pair_indices)
        frames = self.read_gray_frames(list(itertools.chain.from_iterable(frame_ranges)))
        for frame_range in frame_ranges:
            range_frames = itertools.islice(frames, len(frame_range))
            is_requested = [index in requested_indices for index in frame_range]
            if self.options.profile.bridges_duplicate_frames:
                yield from duplicate_frames.pair_distinct_frames(
                    range_frames, is_requested, self.options.frames.still_tolerance
                )
            else:
                pairs = duplicate_frames.pair_adjacent_frames(range_frames)
                yield from itertools.compress(pairs, is_requested)

    def solve_flow(self, pair_indices: Sequence[int]) -> Iterator[flow.QuantizedFlow]:
        """Return each pair's flow in pixels of a frame of `short_side`, at any solver size."""
        min_solver_side = self.options.solver.short_side
        # The box is found first, as that reads frames too.
        is_adaptive = self.options.solver.adaptive_size and not self.options.viewport
        box = self.find_motion_box() if min_solver_side and is_adaptive else None
        pairs = self.read_pairs(pair_indices)
        first_pair = next(pairs, None)
        if first_pair is None:
            return iter(())
        pairs = itertools.chain([first_pair], pairs)
        frame_side = min(first_pair.first.pixels.shape)
        solver_side = frame_side
        if self.options.viewport:
            solver_side = self.options.get_viewport_solver_side(frame_side)
            pairs = duplicate_frames.resize_pairs(pairs, solver_side / frame_side)
        elif min_solver_side:
            side_for_box = round(MIN_BOX_RESOLUTION * min_solver_side / box.side) if box else 0
            solver_side = max(min_solver_side, min(frame_side, side_for_box))
            pairs = duplicate_frames.resize_pairs(pairs, solver_side / frame_side)
        nominal_side = self.options.frames.short_side or frame_side
        return self.options.compute_flow(pairs, nominal_side / solver_side)

    def read_flow(self, pair_indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield [H, W, 2] for each pair: int8, or int16 where the motion is fast."""
        return (quantized_flow.apply_scale() for quantized_flow in self.solve_flow(pair_indices))


class FlowMemoizingProvider(FrameProvider):
    """Keeps each solved pair's flow in `flows`, by index, for other streams to reuse."""

    def __init__(self, options: DecodeOptions, seconds: np.ndarray, chunk: Chunk | None) -> None:
        super().__init__(options, seconds, chunk)
        self.flows: dict[int, np.ndarray] = {}

    def read_flow(self, pair_indices: Sequence[int]) -> Iterator[np.ndarray]:
        missing_indices = [index for index in pair_indices if index not in self.flows]
        self.flows.update(zip(missing_indices, super().read_flow(missing_indices), strict=True))
        return (self.flows[index] for index in pair_indices)


class MemoryFrameProvider(FlowMemoizingProvider):
    """Holds all frames in memory."""

    def __init__(
        self, options: DecodeOptions, frames: Iterable[TimedFrame], chunk: Chunk | None = None
    ) -> None:
        seconds, self._frames = zip(*frames, strict=True)
        super().__init__(options, np.array(seconds), chunk)

    def read_frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        return (self.options.apply_cache_compression(self._frames[index]) for index in indices)


class FileFrameProvider(FrameProvider):
    """Decodes the video for each request. The first one verifies `seconds`; later ones seek."""

    def __init__(self, options: DecodeOptions, source: VideoSource, seconds: np.ndarray) -> None:
        super().__init__(options, seconds, source.chunk)
        self._source = source
        self._is_verified = False

    def _scan_frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield the requested frames from a sequential decode.

        The last is yielded only after all timestamps are verified, as callers stop there.
        """
        pending_frame = None
        for _, frame in self._source.scan_frames(self.options.frames, self.seconds, indices):
            if frame.size:
                if pending_frame is not None:
                    yield pending_frame
                pending_frame = frame
        self._is_verified = True
        if pending_frame is not None:
            yield pending_frame

    def read_frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        if self._is_verified:
            frames = self._source.seek_frames(self.options.frames, self.seconds, indices)
        else:
            frames = self._scan_frames(indices)
        return map(self.options.apply_cache_compression, frames)


def load_into_memory(source: VideoSource, options: DecodeOptions) -> MemoryFrameProvider | None:
    """Decode all frames. Return None as soon as they exceed the memory limit."""
    max_bytes = IN_MEMORY_BYTES * CHUNK_MEMORY_FACTOR if source.chunk else IN_MEMORY_BYTES
    frames = []
    for seconds, frame in source.read_frames(options.frames):
        frames.append((seconds, frame))
        if len(frames) * frame.nbytes > max_bytes:
            return None
    return MemoryFrameProvider(options, frames, source.chunk)


def open_frame_provider(source: VideoSource, options: DecodeOptions) -> FrameProvider:
    """Open a video for any reads, without the cache. A short one is decoded once."""
    if provider := load_into_memory(source, options):
        return provider
    return FileFrameProvider(options, source, source.read_frame_times(options.frames))
