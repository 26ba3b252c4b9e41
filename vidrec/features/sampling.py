"""Selecting the frames, or pairs of frames, of a video's snippets.

A "position" is a frame for a colour or depth stream, and a pair for a flow stream. The tuples
below enter cache ids as JSON lists, and are ordered by `str`: keep their names and field order.
"""

import math
import random
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

from vidrec.settings.schema import FeatureSettings, Flow, Frames
from vidrec.video.chunks import Chunk, sample_uniform_indices

if TYPE_CHECKING:
    import numpy as np

Snippet = tuple[int, ...]  # position indices
MAX_IN_MEMORY_POSITIONS = 600


class Sampler(NamedTuple):
    """Samples a fixed number of snippets. A video that is too short repeats positions."""

    snippets: int | str  # or "all"
    length: int
    spread: bool = False  # spread a snippet over its segment, instead of consecutive positions

    @classmethod
    def from_stream(cls, stream: FeatureSettings) -> Self:
        return cls(stream.sampling.snippets, stream.length, stream.sampling.spread)

    def _get_span(self, position_count: int) -> int:
        """Return the number of consecutive positions that one snippet covers."""
        span = self.length
        if self.spread and isinstance(self.snippets, int):
            span = max(span, position_count // self.snippets)
        return min(position_count, span)

    def sample_uniform(self, position_count: int) -> list[Snippet]:
        """Return evenly spaced snippets, or one at every position."""
        span = self._get_span(position_count)
        start_count = position_count - span + 1
        starts: Iterable[int]
        if isinstance(self.snippets, str):
            starts = range(start_count)
        elif span > self.length:
            starts = [index * position_count // self.snippets for index in range(self.snippets)]
        else:
            starts = sample_uniform_indices(start_count, self.snippets)
        return _build_snippets(starts, span, self.length)

    def sample_random(self, position_count: int, rng: random.Random) -> list[Snippet]:
        """Return one random snippet from each of `snippets` equal segments."""
        span = self._get_span(position_count)
        start_count = position_count - span + 1
        segment_count = int(self.snippets)
        starts = [
            int((index + rng.random()) * start_count / segment_count)
            for index in range(segment_count)
        ]
        return _build_snippets(starts, span, self.length)


class TimedSampler(NamedTuple):
    """Samples a snippet centred on each step of a recording."""

    every: float  # seconds
    length: int
    spread: bool  # spread a snippet over its step, where that is longer

    def sample_steps(
        self, seconds: Sequence[float], chunk: Chunk, position_count: int
    ) -> list[Snippet]:
        """Return a snippet for each step of `chunk`, whose frames have the timestamps `seconds`."""
        span = self.length
        if self.spread:
            duration = max(seconds[-1] - seconds[0], 1e-9)
            span = max(span, round(self.every * (len(seconds) - 1) / duration))
        span = min(position_count, span)
        starts = []
        for step in chunk.get_steps(self.every):
            centre = _get_fractional_index(seconds, (step + 0.5) * self.every - chunk.start + 1e-6)
            start = math.floor(centre - span / 2 + 0.5)
            starts.append(min(max(0, start), position_count - span))
        return _build_snippets(starts, span, self.length)


def _build_snippets(starts: Iterable[int], span: int, length: int) -> list[Snippet]:
    """Return, for each start, `length` evenly spaced positions among the next `span`."""
    offsets = sample_uniform_indices(span, length)
    return [tuple(start + offset for offset in offsets) for start in starts]


def _get_fractional_index(seconds: Sequence[float], time: float) -> float:
    """Return `time` in frames. Each frame lasts until the next one's timestamp."""
    index = max(0, bisect_right(seconds, time) - 1)
    interval = seconds[index + 1] - seconds[index] if index + 1 < len(seconds) else math.inf
    return index + max(0, time - seconds[index]) / interval


def create_sampler(stream: FeatureSettings) -> Sampler | TimedSampler:
    if step_seconds := stream.sampling.every:
        return TimedSampler(step_seconds, stream.length, stream.sampling.spread)
    return Sampler.from_stream(stream)


def sample_snippets(
    sampler: Sampler | TimedSampler, seconds: "np.ndarray", chunk: Chunk | None, position_count: int
) -> list[Snippet]:
    """Return the deterministic snippets of a video whose frames have the timestamps `seconds`."""
    if isinstance(sampler, Sampler):
        return sampler.sample_uniform(position_count)
    assert chunk
    return sampler.sample_steps(seconds.tolist(), chunk, position_count)


def _list_positions(
    samplers: Iterable[Sampler | TimedSampler],
    seconds: "np.ndarray",
    chunk: Chunk | None,
    position_count: int,
) -> list[int]:
    positions: set[int] = set()
    for sampler in samplers:
        positions.update(*sample_snippets(sampler, seconds, chunk, position_count))
    return sorted(positions)


class FrameRequirements(NamedTuple):
    """The samplers with which a set of streams reads frames and pairs."""

    frames: tuple[Sampler | TimedSampler, ...]
    pairs: tuple[Sampler | TimedSampler, ...]

    @classmethod
    def from_streams(cls, streams: Iterable[FeatureSettings]) -> Self:
        frame_samplers = set()
        pair_samplers = set()
        for stream in streams:
            if stream.input == "flow":
                pair_samplers.add(create_sampler(stream))
            else:
                frame_samplers.add(create_sampler(stream))
        return cls(tuple(sorted(frame_samplers, key=str)), tuple(sorted(pair_samplers, key=str)))

    def fits_in_memory(self) -> bool:
        """Return whether the required frames of a clip or chunk of any length fit in memory."""
        position_count = 0
        for sampler in (*self.frames, *self.pairs):
            if isinstance(sampler, Sampler):
                if isinstance(sampler.snippets, str):
                    return False
                position_count += sampler.length * sampler.snippets
        return position_count <= MAX_IN_MEMORY_POSITIONS

    def is_sparse(self, frames: Frames, flow: Flow) -> bool:
        """Return whether these settings keep only the required frames in the cache."""
        needs_all_pairs = self.pairs and flow.pairs == "all"
        return frames.keep_frames == "used" and self.fits_in_memory() and not needs_all_pairs

    def list_required_indices(
        self, seconds: "np.ndarray", chunk: Chunk | None
    ) -> tuple[list[int], list[int]]:
        """Return the indices of the frames and of the pairs, given the frames' timestamps."""
        frame_indices = _list_positions(self.frames, seconds, chunk, len(seconds))
        pair_indices = _list_positions(self.pairs, seconds, chunk, len(seconds) - 1)
        return frame_indices, pair_indices
