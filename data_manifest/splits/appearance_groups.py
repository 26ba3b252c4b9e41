"""Grouping of clips by appearance: clips of one source have similar color histograms."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from data_manifest.schema import Sample

NEIGHBOR_COUNT = 6
BLOCK_SIZE = 4096  # a clip is compared only with those in its block
BLOCK_PASS_COUNT = 3
MAX_SAMPLED_PAIRS = 2000
# Color distances, as fractions of the median distance between two clips.
SAME_SOURCE_DISTANCE = 0.45
SIMILAR_DISTANCE = 0.7
SINGLE_SCENE_DISTANCE = 0.4  # a smaller median distance means that one camera filmed all clips
COPY_MAX_DISTANCE = 0.25
COPY_MIN_MOTION_COSINE = 0.9


class AppearanceDescriptors(NamedTuple):
    """A row of unit length for each clip. The rows of an unreadable clip are zero."""

    colors: np.ndarray
    motion: np.ndarray


def _sample_pairs(keys: Sequence[Hashable], rng: np.random.Generator) -> np.ndarray:
    """Return random index pairs, [2, count], of items that have equal keys."""
    last_index_by_key: dict[Hashable, int] = {}
    pairs: list[tuple[int, int]] = []
    for index in rng.permutation(len(keys)).tolist():
        key = keys[index]
        if key in last_index_by_key and len(pairs) < MAX_SAMPLED_PAIRS:
            pairs.append((last_index_by_key[key], index))
        last_index_by_key[key] = index
    return np.array(pairs, int).reshape(-1, 2).T


def _compute_distances(rows: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    differences = rows[pairs[0]].astype(np.float32) - rows[pairs[1]]
    return np.asarray(np.linalg.norm(differences, axis=1))


def compute_median_distance(colors: np.ndarray) -> float | None:
    """Return the median color distance between readable clips; None for fewer than three."""
    readable_indices = np.flatnonzero(colors.any(1))
    if len(readable_indices) < 3:
        return None
    pairs = readable_indices[_sample_pairs([""] * len(readable_indices), np.random.default_rng(0))]
    return float(np.median(_compute_distances(colors, pairs)))


def predicts_appearance(values: Sequence[str], labels: Sequence[str], colors: np.ndarray) -> bool:
    """Return whether clips with equal `values` are closer than others, per class or overall."""
    rng = np.random.default_rng(0)
    keys = [value or index for index, value in enumerate(values)]
    for strata in (labels, [""] * len(labels)):
        within_pairs = _sample_pairs(list(zip(keys, strata, strict=True)), rng)
        within_distances = _compute_distances(colors, within_pairs)
        all_distances = np.sort(_compute_distances(colors, _sample_pairs(strata, rng)))
        if not len(within_distances):
            continue
        ranks = np.searchsorted(all_distances, within_distances, "right")
        closer_fraction = 1 - ranks.mean() / len(all_distances)
        if closer_fraction > max(0.6, 0.5 + 0.8 / len(within_distances) ** 0.5):
            return True
    return False


def _partition_into_blocks(
    rows: np.ndarray, indices: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Bisect `indices` recursively along the direction between two random rows."""
    if len(indices) <= BLOCK_SIZE:
        yield indices
        return
    first, second = rows[rng.choice(indices, 2, replace=False)].astype(np.float32)
    order = np.argsort(rows[indices] @ (first - second))
    for half in np.array_split(indices[order], 2):
        yield from _partition_into_blocks(rows, half, rng)


def _list_neighbor_edges(colors: np.ndarray, indices: np.ndarray) -> list[tuple[float, int, int]]:
    """Return (distance, index, neighbor) for each clip's nearest neighbors, by distance."""
    rng = np.random.default_rng(0)
    edges: list[tuple[float, int, int]] = []
    pass_count = 1 if len(indices) <= BLOCK_SIZE else BLOCK_PASS_COUNT
    for _ in range(pass_count):
        for block in _partition_into_blocks(colors, indices, rng):
            rows = colors[block].astype(np.float32)
            squared_distances = 2 - 2 * rows @ rows.T
            np.fill_diagonal(squared_distances, np.inf)
            count = min(NEIGHBOR_COUNT, len(block) - 1)
            nearest_indices = np.argpartition(squared_distances, count, 1)[:, :count]
            distances = np.take_along_axis(squared_distances, nearest_indices, 1).clip(0) ** 0.5
            edges += zip(
                distances.ravel().tolist(),
                block.repeat(count).tolist(),
                block[nearest_indices].ravel().tolist(),
                strict=True,
            )
    return sorted(edges)


def name_linked_groups(
    disjoint_set: DisjointSet, keys: Sequence[str], names: Sequence[str]
) -> list[str]:
    """Return the group of each key: one of `names` in its set, else `like KEY`; "" if alone."""
    known_names = set(names)
    group_by_key: dict[str, str] = {}
    for subset in disjoint_set.subsets():
        default_name = f"like {min(subset)}" if len(subset) > 1 else ""
        group_by_key |= dict.fromkeys(subset, min(subset & known_names, default=default_name))
    return [group_by_key[key] for key in keys]


def group_by_appearance(
    samples: Sequence[Sample],
    descriptors: AppearanceDescriptors,
    name_groups: Sequence[str],
    median_distance: float,
) -> list[str]:
    """Return each clip's group, after merging similar clips within each class.

    A clip with an entry in `name_groups` is merged only with its copies. No merge creates a group
    of more than half of a class.
    """
    keys = [name or sample.path for name, sample in zip(name_groups, samples, strict=True)]
    disjoint_set = DisjointSet(keys)
    indices_by_class = defaultdict(list)
    for index in np.flatnonzero(descriptors.colors.any(1)).tolist():
        indices_by_class[samples[index].stratum].append(index)
    has_several_scenes = median_distance > SINGLE_SCENE_DISTANCE
    for indices in indices_by_class.values():
        if len(indices) < 3:
            continue
        sizes = Counter(disjoint_set[keys[index]] for index in indices)
        for distance, first, second in _list_neighbor_edges(descriptors.colors, np.array(indices)):
            first_root = disjoint_set[keys[first]]
            second_root = disjoint_set[keys[second]]
            if first_root == second_root:
                continue
            cosine = descriptors.motion[first].astype(np.float32) @ descriptors.motion[second]
            is_copy = distance < COPY_MAX_DISTANCE and cosine > COPY_MIN_MOTION_COSINE
            is_named = name_groups[first] or name_groups[second]
            if not is_copy and (is_named or distance > SIMILAR_DISTANCE * median_distance):
                continue
            is_close = has_several_scenes and distance < SAME_SOURCE_DISTANCE * median_distance
            max_size = len(indices) / (2 if is_copy or is_close else 5)
            merged_size = sizes[first_root] + sizes[second_root]
            if merged_size <= max(2, max_size):
                disjoint_set.merge(first_root, second_root)
                sizes[disjoint_set[first_root]] = merged_size
    return name_linked_groups(disjoint_set, keys, name_groups)
