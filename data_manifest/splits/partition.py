"""Partitioning samples so that no group, and no content, is in two subsets."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from data_manifest.errors import DataError, ScanWarning, format_truncated_list, warn_about
from data_manifest.manifest import Manifest
from data_manifest.schema import SESSION_COLUMN, TEST, TRAIN, VAL, Sample

FOLD_COUNT = 5


def find_connected_groups[S: Sample](
    samples: Sequence[S], *, uses_groups: bool = True
) -> list[list[S]]:
    """Return the sets of samples that must be in one subset.

    Samples are linked by shared frames and, with `uses_groups`, by a group or a session. Ranges of
    one video that have no group count as one group, as they show one scene.
    """
    from scipy.cluster.hierarchy import DisjointSet

    components = DisjointSet(range(len(samples)))
    first_index_by_key: dict[tuple[str, str], int] = {}
    latest_end_by_content: dict[str, tuple[float, int]] = {}  # with the index of that sample
    for index in sorted(range(len(samples)), key=lambda index: samples[index].start or 0):
        sample = samples[index]
        if uses_groups:
            group = sample.group.casefold()
            keys = [("group", group) if group else ("content", sample.content_id)]
            if session := sample.metadata.get(SESSION_COLUMN):
                keys.append(("session", session))
            for key in keys:
                components.merge(index, first_index_by_key.setdefault(key, index))
        latest_end, latest_index = latest_end_by_content.get(sample.content_id, (0, index))
        if (sample.start or 0) < latest_end:
            components.merge(index, latest_index)
        latest_end_by_content[sample.content_id] = max(
            (latest_end, latest_index), (sample.end or math.inf, index)
        )
    groups = defaultdict(list)
    for index, sample in enumerate(samples):
        groups[components[index]].append(sample)
    return list(groups.values())


def assign_stratified_parts(
    groups: Sequence[Sequence[Sample]],
    fractions: Sequence[float],
    seed: int,
    fixed_parts: Mapping[int, int],
) -> list[int]:
    """Return a part index for each group, so that each part gets its fraction of each stratum.

    `fixed_parts` has the part of each group that is already assigned. A stratum that part 0 lacks
    goes there first. The order depends only on content, so renaming a file changes nothing.
    """
    group_counts = [Counter(sample.stratum for sample in group) for group in groups]
    totals = Counter(sample.stratum for group in groups for sample in group)
    part_counts: list[Counter[str]] = [Counter() for _ in fractions]
    for index, part in fixed_parts.items():
        part_counts[part].update(group_counts[index])

    def get_shuffle_key(index: int) -> bytes:
        min_id = min(sample.get_id() for sample in groups[index])
        return hashlib.sha256(f"{seed} {min_id}".encode()).digest()

    def compute_fill_ratio(part: int, counts: Counter[str]) -> float:
        """Return how much of its fraction `part` would have after taking half of the group."""
        part_size = sum(
            count * (part_counts[part][stratum] + count / 2) / totals[stratum]
            for stratum, count in counts.items()
        )
        return part_size / fractions[part]

    parts = dict(fixed_parts)
    unassigned_counts = totals - sum(part_counts, Counter())
    for index in sorted(set(range(len(groups))) - set(fixed_parts), key=get_shuffle_key):
        counts = group_counts[index]
        unassigned_counts.subtract(counts)
        lacking_parts = [
            part
            for part, assigned_counts in enumerate(part_counts)
            if any(not assigned_counts[stratum] for stratum in counts)
        ]
        is_last_group_of_strata = not any(unassigned_counts[stratum] for stratum in counts)
        if 0 in lacking_parts or (lacking_parts and is_last_group_of_strata):
            # With few groups, having each stratum in each part matters more than the fractions.
            parts[index] = lacking_parts[0]
        else:
            parts[index] = min(
                range(len(fractions)), key=lambda part: compute_fill_ratio(part, counts)
            )
        part_counts[parts[index]].update(counts)
    return [parts[index] for index in range(len(groups))]


def list_held_out_folds[S: Sample](manifest: Manifest[S], split: str, seed: int) -> list[list[S]]:
    """Return sets of samples on which to score models without using the test subset.

    That is the validation subset if there is one, and otherwise folds of the training subset: by
    group if that leaves each class a sample outside each fold, else by video.
    """
    if validation_samples := manifest.get_subset(split, VAL):
        return [validation_samples]
    samples = manifest.get_subset(split, TRAIN)
    return create_folds(samples, seed) or create_folds(samples, seed, uses_groups=False)


def create_folds[S: Sample](
    samples: Sequence[S], seed: int, *, uses_groups: bool = True
) -> list[list[S]]:
    """Return up to FOLD_COUNT stratified folds, omitting any that contains a whole stratum."""
    groups = find_connected_groups(samples, uses_groups=uses_groups)
    parts = assign_stratified_parts(groups, [1] * FOLD_COUNT, seed, {})
    folds: list[list[S]] = [[] for _ in range(FOLD_COUNT)]
    for group, part in zip(groups, parts, strict=True):
        folds[part] += group
    totals = Counter(sample.stratum for sample in samples)

    def is_usable(fold: list[S]) -> bool:
        counts = Counter(sample.stratum for sample in fold)
        return bool(fold) and all(count < totals[stratum] for stratum, count in counts.items())

    return list(filter(is_usable, folds))


def find_leaks(samples: Sequence[Sample], splits: Sequence[str]) -> list[ScanWarning]:
    """Return a warning for each split in which two subsets share a group or frames."""
    warnings = []
    for split in splits:
        assigned_samples = [
            sample for sample in samples if sample.subsets.get(split) in (TRAIN, VAL, TEST)
        ]
        leaks = [
            describe_leak([(sample, sample.subsets[split]) for sample in group])
            for group in find_connected_groups(assigned_samples)
            if len({sample.subsets[split] for sample in group}) > 1
        ]
        warnings += warn_about(leaks, f"leaks in split {split}", code="split-leak")
    return warnings


def describe_leak(members: Iterable[tuple[Sample, str]]) -> str:
    """Describe what links the samples of a connected group, each paired with its subset."""
    first_by_content: dict[str, tuple[Sample, str]] = {}
    subset_by_group: dict[str, str] = {}
    for sample, subset in members:
        group_subset = subset_by_group.setdefault(sample.group.casefold(), subset)
        if sample.group and group_subset != subset:
            return f"group {sample.group} is in both {group_subset} and {subset}"
        first, first_subset = first_by_content.setdefault(sample.content_id, (sample, subset))
        if first_subset != subset:
            relation = "one recording" if sample.time_fragment else "identical"
            return f"{first.name} ({first_subset}) and {sample.name} ({subset}) are {relation}"
    groups = format_truncated_list(subset_by_group)
    return f"identical files link the groups {groups}, which are in different subsets"


def check_trainable_splits(
    samples: Sequence[Sample], splits: Sequence[str], classes: Sequence[str]
) -> None:
    """Raise unless each split trains on all `classes`, and has a test sample."""
    for split in splits:
        trained_strata = {
            sample.stratum for sample in samples if sample.subsets.get(split) == TRAIN
        }
        if missing_classes := [name for name in classes if name not in trained_strata]:
            raise DataError(
                f"split {split} has no video to train on for class "
                + format_truncated_list(missing_classes),
                code="no-training-data",
            )
        if not any(sample.subsets.get(split) == TEST for sample in samples):
            raise DataError(
                f"split {split} has no video to test on: a class needs two groups, recordings "
                "or videos, so that one can be held out",
                code="no-test-data",
            )
