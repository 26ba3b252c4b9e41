"""Dividing a long recording into chunks, which bound memory and can be processed in parallel."""

import hashlib
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from data_manifest.schema import AnnotatedInterval, Sample, Subject, Viewport
from vidrec.step_grid import count_steps, count_steps_before

CHUNK_SECONDS = 40
MIN_CHUNK_SECONDS = 5  # a shorter remainder is appended to the previous chunk
MARGIN_SECONDS = 2  # decoded on both sides, for the snippets at a chunk's edges


class Chunk(NamedTuple):
    """The steps from `first` to `last` seconds. It is decoded from `start` to `end`."""

    first: float
    last: float
    is_final: bool

    @property
    def start(self) -> float:
        return max(0, self.first - MARGIN_SECONDS)

    @property
    def end(self) -> float | None:
        return None if self.is_final else self.last + MARGIN_SECONDS

    def get_steps(self, step_seconds: float) -> range:
        """Return the indices, within the recording, of this chunk's steps."""
        count = count_steps if self.is_final else count_steps_before
        return range(count_steps_before(self.first, step_seconds), count(self.last, step_seconds))

    def list_step_times(self, step_seconds: float) -> list[float]:
        """Return the centre of each of this chunk's steps, in seconds of the recording."""
        return [(step + 0.5) * step_seconds for step in self.get_steps(step_seconds)]


def sample_uniform_indices(length: int, sample_count: int) -> list[int]:
    """Return the centres of `sample_count` equal parts of `range(length)`."""
    if not length:
        return []
    return [int((index + 0.5) * length / sample_count) for index in range(sample_count)]


def divide_into_chunks(duration_seconds: float) -> list[Chunk]:
    chunk_count = max(1, math.ceil((duration_seconds - MIN_CHUNK_SECONDS) / CHUNK_SECONDS))
    starts = [index * CHUNK_SECONDS for index in range(chunk_count)]
    return [
        Chunk(first, last, is_final=last == duration_seconds)
        for first, last in itertools.pairwise([*starts, duration_seconds])
    ]


@dataclass(frozen=True, slots=True, kw_only=True)
class ChunkSample(Sample):
    """The frames and flow of one chunk, which all subjects of the recording share."""

    chunk: Chunk
    viewport: Viewport | None = None

    def get_id(self, depth: bool = False) -> str:  # noqa: FBT001, FBT002 (overrides Sample's)
        content_id = self.video.get_content_id(depth=depth)
        key = f"{content_id} piece {self.start} {self.end}"  # cache ids depend on this text
        if self.viewport:
            key += f" viewport {self.viewport.region} {self.viewport.zoom}"
        return hashlib.sha256(key.encode()).hexdigest()[:32]


def get_features_id(chunk_id: str, subject: Subject | None) -> str:
    """Return the id of the features of one subject, or of the whole frame, in a chunk."""
    if subject is None:
        return chunk_id
    return hashlib.sha256(f"{chunk_id} track {subject.track_id}".encode()).hexdigest()[:32]


def list_chunk_samples(interval: AnnotatedInterval) -> list[ChunkSample]:
    """Return the chunks of the whole recording of `interval`. They do not depend on its labels."""
    viewport = interval.subject.viewport if interval.subject else None
    return [
        ChunkSample(
            video=interval.video, start=chunk.start, end=chunk.end, chunk=chunk, viewport=viewport
        )
        for chunk in divide_into_chunks(interval.recording_seconds)
    ]


def list_chunk_ids(
    interval: AnnotatedInterval,
    step_seconds: float,
    *,
    depth: bool,
) -> list[str]:
    """Return the ids of the recording's features: one for each chunk that contains a step."""
    return [
        get_features_id(sample.get_id(depth=depth), interval.subject)
        for sample in list_chunk_samples(interval)
        if sample.chunk.get_steps(step_seconds)
    ]
