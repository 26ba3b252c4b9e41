"""Inference of which videos share a person or source, for labels that give no groups."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from data_manifest.schema import Sample
from data_manifest.splits import appearance_groups, recording_links
from data_manifest.splits.appearance_groups import AppearanceDescriptors, name_linked_groups
from data_manifest.splits.name_groups import list_name_fields
from data_manifest.splits.recording_links import Link, RecordingDescriptors

MIN_NAMED_FRACTION = 0.6  # a path field must occur in this fraction of videos to define groups
MAX_DISTINCT_FRACTION = 0.7  # more distinct values per video indicate a counter
OVERRIDE_HINT = "To override this, set group_pattern, or find_groups: false"


class InferredGroups(NamedTuple):
    groups: list[str]  # one entry per video; "" if it is in none
    method: str  # "names", "look" (appearance), or "" if there is no group; part of `how_split`
    description: str  # for the scan to print; may be empty
    original_by_id: Mapping[str, str] | None = None  # the first content id of each set of copies


def _infer_from_names(samples: Sequence[Sample], colors: np.ndarray | None) -> list[str]:
    """Return the values of the first field of the paths that can define groups, or all ""."""
    labels = [sample.stratum for sample in samples]
    for values, is_explicit in list_name_fields(samples):
        value_label_pairs = [
            (value, label) for value, label in zip(values, labels, strict=True) if value
        ]
        group_counts = Counter(label for _, label in set(value_label_pairs))
        testable_count = sum(count > 1 for count in group_counts.values())
        is_common = len(value_label_pairs) >= MIN_NAMED_FRACTION * len(samples)
        distinct_count = len({value for value, _ in value_label_pairs})
        is_repeated = distinct_count <= MAX_DISTINCT_FRACTION * len(value_label_pairs)
        if not (is_common and is_repeated and 2 * testable_count > len(group_counts)):
            continue
        if is_explicit:
            return values
        if colors is not None and appearance_groups.predicts_appearance(values, labels, colors):
            return values
    return [""] * len(samples)


def _describe_groups(
    samples: Sequence[Sample], groups: Sequence[str], *, is_by_names: bool
) -> tuple[str, str]:
    """Return the method and a sentence with an example; both are "" if no group has two videos."""
    paths_by_group = defaultdict(list)
    for sample, group in zip(samples, groups, strict=True):
        if group:
            paths_by_group[group].append(sample.path)
    sources = {group: paths for group, paths in paths_by_group.items() if len(paths) > 1}
    if not sources:
        return "", ""
    group, paths = min(sources.items())
    example = f"{paths[0]} and {paths[-1]}"
    if is_by_names:
        example += f" ({group})"
    sentence = (
        f"inferred {len(sources):,} groups from the {'names' if is_by_names else 'content'} of "
        f"{sum(map(len, sources.values())):,} videos, such as {example}; each group stays in one "
        "subset"
    )
    return "names" if is_by_names else "look", sentence


def infer_clip_groups(
    samples: Sequence[Sample], descriptors: AppearanceDescriptors
) -> InferredGroups:
    """Group clips by a field of their paths, and by appearance."""
    groups = _infer_from_names(samples, descriptors.colors)
    is_by_names = any(groups)
    distance = appearance_groups.compute_median_distance(descriptors.colors)
    if distance is not None:
        groups = appearance_groups.group_by_appearance(samples, descriptors, groups, distance)
    method, sentence = _describe_groups(samples, groups, is_by_names=is_by_names)
    sentences = [sentence or "no two videos seem to share a person or source"]
    is_single_scene = distance is not None and distance < appearance_groups.SINGLE_SCENE_DISTANCE
    if is_single_scene and not is_by_names:
        sentences.append(
            "All look alike, as from one fixed camera, so a person may be in both the training "
            "and the test set: the score is for more of this scene and these people"
        )
    return InferredGroups(groups, method, ". ".join([*sentences, OVERRIDE_HINT]))


def _merge_links(keys: Sequence[str], links: Iterable[Link]) -> DisjointSet:
    disjoint_set = DisjointSet(keys)
    for first, second in links:
        disjoint_set.merge(keys[first], keys[second])
    return disjoint_set


def _find_originals(samples: Sequence[Sample], descriptors: RecordingDescriptors) -> list[int]:
    """Return, for each recording, the index of the first one that has the same content."""
    content_ids = [sample.content_id for sample in samples]
    disjoint_set = _merge_links(content_ids, recording_links.find_copies(descriptors))
    first_indices: dict[str, int] = {}
    return [
        first_indices.setdefault(disjoint_set[key], index) for index, key in enumerate(content_ids)
    ]


def infer_recording_groups(
    samples: Sequence[Sample], descriptors: RecordingDescriptors
) -> InferredGroups:
    """Group recordings by names that state a person, and join each one's copies and chapters.

    `samples` has one entry for each file.
    """
    paths = [sample.path for sample in samples]
    names = _infer_from_names(samples, None)
    originals = _find_originals(samples, descriptors)
    # A byte-identical copy needs no group: splits keep equal content ids together.
    copy_links = [
        (index, original)
        for index, original in enumerate(originals)
        if samples[index].content_id != samples[original].content_id or any(names)
    ]
    named_chapters = list(recording_links.find_named_chapters(paths))
    continuations = [
        (first, second)
        for first, second in recording_links.find_continuations(descriptors, sorted(set(originals)))
        if not (names[first] and names[second])  # the camera may run on while the person changes
    ]
    links = [*copy_links, *named_chapters, *continuations]
    keys = [name or path for name, path in zip(names, paths, strict=True)]
    disjoint_set = _merge_links(keys, links)
    if disjoint_set.n_subsets == 1:
        # Copies that connect all named groups are stray files: each joins its original's group.
        names = [names[original] for original in originals]
        keys = [name or path for name, path in zip(names, paths, strict=True)]
        disjoint_set = _merge_links(keys, links)
    groups = name_linked_groups(disjoint_set, keys, names)
    is_by_names = any(names) or bool(named_chapters)
    method, sentence = _describe_groups(samples, groups, is_by_names=is_by_names)
    description = f"{sentence}. {OVERRIDE_HINT}" if sentence else ""
    original_by_id = {samples[a].content_id: samples[b].content_id for a, b in copy_links}
    return InferredGroups(groups, method, description, original_by_id)
