"""Decoding a video in one pass, and retaining only the frames that its streams read."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vidrec.video import duplicate_frames, motion_roi
from vidrec.video.chunks import Chunk, sample_uniform_indices
from vidrec.video.decode_options import DecodeOptions
from vidrec.video.duplicate_frames import FramePair
from vidrec.video.frame_providers import FlowMemoizingProvider, FrameProvider
from vidrec.video.jpeg import decode_jpeg, encode_jpeg
from vidrec.video.source import VideoSource, run_with_frame_times

# Maps the frames' timestamps to the indices of the required frames and of the required pairs.
type IndexSelector = Callable[[np.ndarray, Chunk | None], tuple[list[int], list[int]]]

BLANK_CHECK_FRAME_COUNT = 3  # evenly spaced frames that decide whether a clip is blank
BUFFER_FRAME_COUNT = 2 * duplicate_frames.CONTEXT_RADIUS + 4  # no pair refers to an older frame
PAIR_TABLE_WIDTH = 6


class SparseFrames(NamedTuple):
    seconds: np.ndarray  # the timestamp of every frame
    frames: dict[int, np.ndarray]  # the retained frames by index; JPEG bytes with `keep_frames`
    # float64 [pairs, 6]: indices of the pair and its two frames, then FramePair's other fields
    pair_table: np.ndarray


class StreamingFrameProvider(FrameProvider):
    """Reads forwards only. A frame is dropped unless it is recent or in `retained_indices`."""

    def __init__(
        self,
        options: DecodeOptions,
        source: VideoSource,
        seconds: np.ndarray,
        frame_indices: Sequence[int],
        pair_indices: Sequence[int],
    ) -> None:
        super().__init__(options, seconds, source.chunk)
        self.retained_indices = {
            0,
            *frame_indices,
            *sample_uniform_indices(len(seconds), motion_roi.SAMPLE_FRAME_COUNT),
            *sample_uniform_indices(len(seconds), BLANK_CHECK_FRAME_COUNT),
        }
        decoded_indices = self.retained_indices.union(*self.list_context_ranges(pair_indices))
        self._scan = source.scan_frames(options.frames, seconds, decoded_indices)
        self.decoded_seconds: list[float] = []
        self._buffer: dict[int, np.ndarray] = {}
        self.retained_frames: dict[int, np.ndarray] = {}  # as `SparseFrames.frames`

    def _buffer_frame(self, seconds: float, frame: np.ndarray) -> None:
        index = len(self.decoded_seconds)
        self.decoded_seconds.append(seconds)
        if frame.size:
            self._buffer[index] = frame
        self._evict_frame(index - BUFFER_FRAME_COUNT)

    def _evict_frame(self, index: int) -> None:
        frame = self._buffer.pop(index, None)
        if frame is not None and index in self.retained_indices:
            is_compressed = self.options.frames.keep_frames
            self.retained_frames[index] = encode_jpeg(frame) if is_compressed else frame

    def read_frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        for index in indices:
            while len(self.decoded_seconds) <= index:
                self._buffer_frame(*next(self._scan))
            yield self._buffer[index]

    def read_to_end(self) -> None:
        for seconds, frame in self._scan:
            self._buffer_frame(seconds, frame)
        for index in list(self._buffer):
            self._evict_frame(index)


def read_sparse_frames(
    source: VideoSource, options: DecodeOptions, select_indices: IndexSelector
) -> SparseFrames:
    """Decode `source` once, or twice if its packets imply wrong timestamps."""

    def decode_video(seconds: np.ndarray) -> SparseFrames:
        frame_indices, pair_indices = select_indices(seconds, source.chunk)
        provider = StreamingFrameProvider(options, source, seconds, frame_indices, pair_indices)
        rows = []
        for index, pair in zip(pair_indices, provider.read_pairs(pair_indices), strict=False):
            used_indices = seconds.searchsorted([pair.first.seconds, pair.second.seconds]).tolist()
            if pair.first is pair.second:  # any frame gives zero flow, and 0 is always retained
                used_indices = [0, 0]
            provider.retained_indices.update(used_indices)
            rows.append([index, *used_indices, *pair[2:]])
        provider.read_to_end()
        return SparseFrames(
            np.array(provider.decoded_seconds),
            provider.retained_frames,
            np.array(rows, np.float64).reshape(-1, PAIR_TABLE_WIDTH),
        )

    return run_with_frame_times(source, options.frames, decode_video)


def read_pairs_from_table(
    provider: FrameProvider, pair_table: np.ndarray, pair_indices: Sequence[int]
) -> Iterator[FramePair]:
    """Yield pairs as `SparseFrames.pair_table` records them. It must have all `pair_indices`."""
    rows = pair_table[pair_table[:, 0].searchsorted(pair_indices)]
    frame_indices = np.unique(rows[:, 1:3]).astype(int).tolist()
    frames = dict(zip(frame_indices, provider.read_gray_frames(frame_indices), strict=True))
    for _, first, second, elapsed_seconds, frame_interval, has_duplicates in rows.tolist():
        yield FramePair(
            frames[int(first)],
            frames[int(second)],
            elapsed_seconds,
            frame_interval,
            has_duplicate_frames=bool(has_duplicates),
        )


class SparseFrameProvider(FlowMemoizingProvider):
    """Provides only the frames and pairs that `read_sparse_frames` was asked for."""

    def __init__(self, options: DecodeOptions, sparse: SparseFrames, chunk: Chunk | None) -> None:
        super().__init__(options, sparse.seconds, chunk)
        self._pair_table = sparse.pair_table
        self._frames = sparse.frames

    def list_available_indices(self) -> np.ndarray:
        return np.array(list(self._frames))

    def read_frames(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        frames = (self._frames[index] for index in indices)
        return map(decode_jpeg, frames) if self.options.frames.keep_frames else frames

    def read_pairs(self, pair_indices: Sequence[int]) -> Iterator[FramePair]:
        return read_pairs_from_table(self, self._pair_table, pair_indices)
