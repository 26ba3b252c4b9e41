"""Detection of files that show one recording: its copies, re-encodings and chapters."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

type Link = tuple[int, int]  # the indices of two recordings

QUERY_BATCH_SIZE = 512
COPY_CANDIDATE_COUNT = 4
COPY_MIN_CORRELATION = 0.8
COPY_DURATION_TOLERANCE_SECONDS = 1.0
# The root mean square difference, in gray levels, that a key frame causes between two thumbnails.
CODEC_NOISE = 1.0
# The difference across a chapter boundary is at most this multiple of that between adjacent frames.
MAX_BOUNDARY_CHANGE = 2.0
MIN_RUNNER_UP_RATIO = 1.3  # the difference to any other file, over that across the boundary

# The first group of each pattern is the same for all chapters of a recording.
CAMERA_CHAPTER_PATTERNS = (
    re.compile(r"g(?:[hxlsp]\d\d|opr)(\d{4})(?!\d)"),  # GoPro
    re.compile(r"(dji_\d{4})_\d{3}(?!\d)"),
)
NUMBERED_CHAPTER_PATTERN = re.compile(
    r"(.*?)[\W_]*(?<![^\W\d_])(?:part|pt|chapter|chunk|segment)[\W_]?\d+\W*$"
)


class RecordingDescriptors(NamedTuple):
    """Gray thumbnails of each recording, with the pixels of one thumbnail on the last axis."""

    durations: np.ndarray  # [recordings], in seconds; NaN if the file is unreadable
    first_frames: np.ndarray  # [recordings, 2, pixels]
    last_frames: np.ndarray  # [recordings, 2, pixels]
    inner_frames: np.ndarray  # [recordings, samples, pixels], at fixed fractions of the duration


def _find_nearest_targets(
    queries: np.ndarray, targets: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and distances, [queries, count], of the nearest targets in order."""
    target_norms = np.square(targets).sum(1)
    indices = []
    distances = []
    for start in range(0, len(queries), QUERY_BATCH_SIZE):
        batch = queries[start : start + QUERY_BATCH_SIZE]
        squared_distances = (
            np.square(batch).sum(1, keepdims=True) + target_norms - 2 * batch @ targets.T
        )
        nearest_indices = squared_distances.argsort(1)[:, :count]
        indices.append(nearest_indices)
        distances.append(np.sqrt(np.take_along_axis(squared_distances, nearest_indices, 1).clip(0)))
    return np.concatenate(indices), np.concatenate(distances)


def find_copies(descriptors: RecordingDescriptors) -> Iterator[Link]:
    """Yield the pairs of recordings that have the same duration and the same changes over time.

    The static scene is subtracted, as all recordings of a fixed camera share it. So is each
    frame's brightness, which a lighting schedule changes alike in all of them.
    """
    frame_arrays = descriptors.first_frames[:, :1], descriptors.inner_frames
    frames = np.concatenate(frame_arrays, 1, dtype=np.float32)
    frames -= frames.mean(2, keepdims=True)
    frames /= frames.std(2, keepdims=True) + CODEC_NOISE
    changes = (frames - frames.mean(1, keepdims=True)).reshape(len(frames), -1)
    changes /= np.linalg.norm(changes, axis=1, keepdims=True).clip(1e-3)
    candidates, _ = _find_nearest_targets(changes, changes, COPY_CANDIDATE_COUNT)
    for index, neighbors in enumerate(candidates.tolist()):
        for neighbor in neighbors:
            duration_gap = abs(descriptors.durations[index] - descriptors.durations[neighbor])
            is_correlated = changes[index] @ changes[neighbor] >= COPY_MIN_CORRELATION
            if is_correlated and duration_gap <= COPY_DURATION_TOLERANCE_SECONDS:
                yield index, neighbor


def find_continuations(descriptors: RecordingDescriptors, indices: Sequence[int]) -> Iterator[Link]:
    """Yield the pairs among `indices` in which the second file starts where the first one ends.

    The match must be unique in both directions, so that an empty scene links nothing.
    """
    readable_indices = [index for index in indices if np.isfinite(descriptors.durations[index])]
    if len(readable_indices) < 2:
        return
    scale = descriptors.first_frames.shape[2] ** -0.5  # makes each distance a root mean square
    starts = descriptors.first_frames[readable_indices] * scale
    ends = descriptors.last_frames[readable_indices] * scale
    start_changes = np.linalg.norm(starts[:, 1] - starts[:, 0], axis=1)
    end_changes = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1)
    successors, forward_distances = _find_nearest_targets(ends[:, 1], starts[:, 0], 2)
    predecessors, backward_distances = _find_nearest_targets(starts[:, 0], ends[:, 1], 2)
    for first, second in enumerate(successors[:, 0].tolist()):
        distance = forward_distances[first, 0]
        frame_change = max(end_changes[first], start_changes[second])
        runner_up = min(forward_distances[first, 1], backward_distances[second, 1])
        is_mutual = first != second and predecessors[second, 0] == first
        is_adjacent = distance <= MAX_BOUNDARY_CHANGE * frame_change + CODEC_NOISE
        is_unique = MIN_RUNNER_UP_RATIO * distance + CODEC_NOISE < runner_up
        if is_mutual and is_adjacent and is_unique:
            yield readable_indices[first], readable_indices[second]


def _group_by_pattern(paths: Sequence[str], pattern: re.Pattern[str]) -> list[list[int]]:
    indices_by_key = defaultdict(list)
    for index, path in enumerate(paths):
        directory, name = posixpath.split(path.casefold())
        if match := pattern.match(posixpath.splitext(name)[0]):
            indices_by_key[directory, match[1]].append(index)
    return list(indices_by_key.values())


def find_named_chapters(paths: Sequence[str]) -> Iterator[Link]:
    """Yield pairs of files in one directory whose names are those of one recording's chapters."""
    groups = []
    for pattern in CAMERA_CHAPTER_PATTERNS:
        groups += _group_by_pattern(paths, pattern)
    # If all files are numbered parts of one name, the number may identify a participant.
    numbered_groups = _group_by_pattern(paths, NUMBERED_CHAPTER_PATTERN)
    groups += [group for group in numbered_groups if len(group) < len(paths)]
    for group in groups:
        yield from pairwise(group)
