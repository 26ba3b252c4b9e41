"""The split that the scan makes if the labels give none, and when it is made again.

A sample's assignment is a subset, or the number of the fold that tests it in cross-validation.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from data_manifest.errors import DataError, ScanWarning
from data_manifest.labels.formats.base import DEFAULT_SPLIT
from data_manifest.schema import TEST, TRAIN, UNUSED, VAL, Sample
from data_manifest.splits.partition import (
    FOLD_COUNT,
    assign_stratified_parts,
    describe_leak,
    find_connected_groups,
)
from data_manifest.splits.split_file import SplitFile, SplitParameters, SplitRow, get_group_key

DEFAULT_TEST_FRACTION = 0.2
MAX_CROSS_VALIDATED_SAMPLES = 2000  # with more, one test subset is large enough
TEST_FRACTION_TOLERANCE = 0.1
INFERRED_GROUP = "(found)"  # stored for an inferred group, which new videos may change
RESET_ADVICE = "delete the file, or empty its split column, to split the videos again"

type _SavedRows = Sequence[tuple[Sample, SplitRow]]


class SplitAssignment[S: Sample](NamedTuple):
    samples: list[S]
    splits: list[str]
    uses_inferred_groups: bool
    warnings: list[ScanWarning]


def assign_automatically[S: Sample](
    samples: Sequence[S],
    file: SplitFile,
    test_fraction: float | None,
    seed: int,
    inferred_groups: Sequence[str] | None,
) -> SplitAssignment[S]:
    """Set each sample's subsets, keeping those in `file`, and record them there."""
    saved_rows = [
        (sample, row) for sample in samples for row in file.get_rows(sample) if row.assignment
    ]
    if saved_rows and test_fraction and not any(row.parameters for row in file.rows):
        _recover_parameters(saved_rows, file, test_fraction, seed)
    # A split that was made without groups is kept when groups are inferred later.
    is_ungrouped = bool(saved_rows) and not any(
        row.parameters and row.parameters.group for _, row in saved_rows
    )
    uses_inferred = inferred_groups is not None and not is_ungrouped
    changes = " and ".join(
        _list_changes(saved_rows, test_fraction, seed, uses_inferred=uses_inferred)
    )
    is_edited = any(row.assignment and not row.is_generated for row in file.rows)
    name = file.path.name
    warnings = []
    if changes and is_edited:
        description = f"{name} was edited, so the change of {changes} is not applied"
        warnings.append(ScanWarning(f"{description}: {RESET_ADVICE}", code="split-edited"))
    elif changes:
        description = f"{name} is made again, as {changes} changed"
        warnings.append(ScanWarning(description, code="split-regenerated"))
        file.clear_assignments()
        saved_rows = []
        uses_inferred = inferred_groups is not None
    elif saved_rows and not any(row.parameters for row in file.rows):
        description = f"{name} is used as it is; test_share and seed are not applied to its rows"
        warnings.append(ScanWarning(description, code="split-user-defined"))

    saved_assignments = {sample.name: row.assignment for sample, row in saved_rows}
    if uses_inferred:
        samples = _apply_inferred_groups(samples, inferred_groups or [], saved_assignments)
    assignments = _sample_split(samples, saved_assignments, file, test_fraction, seed)
    if saved_rows and test_fraction:
        warnings += _check_test_fraction(assignments, test_fraction, name)
    if inferred_groups:
        warnings += _check_inferred_groups(samples, inferred_groups, assignments, name)
    for sample in samples:
        group = INFERRED_GROUP if uses_inferred else get_group_key(sample)
        file.record_assignment(
            sample,
            assignments[sample.name],
            SplitParameters(test_fraction, seed, group),
            keeps_parameters=bool(changes and is_edited),
        )
    return SplitAssignment(*_convert_to_subsets(samples, assignments), uses_inferred, warnings)


def _check_test_fraction(
    assignments: Mapping[str, str], test_fraction: float, file_name: str
) -> list[ScanWarning]:
    actual = list(assignments.values()).count(TEST) / max(1, len(assignments))
    if abs(actual - test_fraction) <= TEST_FRACTION_TOLERANCE:
        return []
    description = (
        f"{file_name} tests on {actual:.0%} of the videos, and test_share is "
        f"{test_fraction:.0%}: {RESET_ADVICE}"
    )
    return [ScanWarning(description, code="test-share-mismatch")]


def _check_inferred_groups(
    samples: Sequence[Sample], groups: Sequence[str], assignments: Mapping[str, str], file_name: str
) -> list[ScanWarning]:
    """Return a warning if `assignments` put an inferred group in several subsets."""
    assignments_by_group = defaultdict(set)
    for sample, group in zip(samples, groups, strict=True):
        if group:
            assignments_by_group[group].add(assignments[sample.name])
    divided_count = sum(len(values) > 1 for values in assignments_by_group.values())
    if not divided_count:
        return []
    description = (
        f"{divided_count:,} inferred groups are in several subsets of {file_name}, which "
        f"inflates the score: {RESET_ADVICE}"
    )
    return [ScanWarning(description, code="inferred-group-leak")]


def _apply_inferred_groups[S: Sample](
    samples: Sequence[S], groups: Sequence[str], saved_assignments: Mapping[str, str]
) -> list[S]:
    """Set the inferred groups.

    If splits.csv puts a group in several subsets, divide it by subset, and add new samples to the
    largest part.
    """
    counts_by_group: dict[str, Counter[str]] = defaultdict(Counter)
    for sample, group in zip(samples, groups, strict=True):
        if saved_assignments.get(sample.name, UNUSED) != UNUSED:
            counts_by_group[group][saved_assignments[sample.name]] += 1
    grouped_samples = []
    for sample, group in zip(samples, groups, strict=True):
        counts = counts_by_group[group]
        if group and len(counts) > 1:
            group += f" ({saved_assignments.get(sample.name) or counts.most_common(1)[0][0]})"
        grouped_samples.append(replace(sample, group=group))
    return grouped_samples


def _choose_parts(
    sample_count: int,
    saved_assignments: Mapping[str, str],
    file: SplitFile,
    test_fraction: float | None,
) -> dict[str, float]:
    """Return the possible assignments, with the relative size of each."""
    folds = {assignment for assignment in saved_assignments.values() if assignment.isdecimal()}
    held_out = {TEST, VAL} & set(saved_assignments.values())
    if folds and held_out:
        raise DataError(
            f"{file.path}: has both fold numbers and {min(held_out)}; use one kind",
            code="invalid-subset",
        )
    if folds or not (held_out or test_fraction or sample_count > MAX_CROSS_VALIDATED_SAMPLES):
        default_folds = {str(number) for number in range(1, FOLD_COUNT + 1)}
        return dict.fromkeys(sorted(folds | default_folds), 1.0)
    test_fraction = test_fraction or DEFAULT_TEST_FRACTION
    return {TRAIN: 1 - test_fraction, TEST: test_fraction}


def _sample_split(
    samples: Sequence[Sample],
    saved_assignments: Mapping[str, str],
    file: SplitFile,
    test_fraction: float | None,
    seed: int,
) -> dict[str, str]:
    """Return each sample's assignment. A saved one is kept, and extends to the sample's group."""
    sizes = _choose_parts(len(samples), saved_assignments, file, test_fraction)
    parts = list(sizes)
    groups = find_connected_groups(
        [item for item in samples if saved_assignments.get(item.name) != UNUSED]
    )
    fixed_assignments = {}
    for index, group in enumerate(groups):
        members = [
            (sample, saved_assignments[sample.name])
            for sample in group
            if sample.name in saved_assignments
        ]
        if len({assignment for _, assignment in members}) > 1:
            raise DataError(
                f"{file.path}: {describe_leak(members)}. Put them in one subset, or delete the "
                "file to split the videos again",
                code="split-file-leak",
            )
        if members:
            fixed_assignments[index] = members[0][1]
    fixed_parts = {
        index: parts.index(assignment) if assignment in parts else 0
        for index, assignment in fixed_assignments.items()
    }
    assignments = dict(saved_assignments)
    for index, part in enumerate(
        assign_stratified_parts(groups, [*sizes.values()], seed, fixed_parts)
    ):
        for sample in groups[index]:
            assignments[sample.name] = fixed_assignments.get(index, parts[part])
    return assignments


def _convert_to_subsets[S: Sample](
    samples: Sequence[S], assignments: Mapping[str, str]
) -> tuple[list[S], list[str]]:
    """Return the samples with their subsets, and the names of the splits."""
    if not any(assignment.isdecimal() for assignment in assignments.values()):
        return [
            replace(sample, subsets={DEFAULT_SPLIT: assignments[sample.name]}) for sample in samples
        ], [DEFAULT_SPLIT]

    # A class whose samples are all in one fold is trained on in every split.
    assignments = dict(assignments)
    assigned_samples = [sample for sample in samples if assignments[sample.name] != UNUSED]
    pairs = {(sample.stratum, assignments[sample.name]) for sample in assigned_samples}
    fold_counts = Counter(stratum for stratum, _ in pairs)
    for group in find_connected_groups(assigned_samples):
        if rare_strata := {sample.stratum for sample in group if fold_counts[sample.stratum] == 1}:
            assignments |= {sample.name: TRAIN for sample in group}
            fold_counts.update(rare_strata)
    folds = sorted(filter(str.isdecimal, set(assignments.values())), key=int) or [DEFAULT_SPLIT]

    def get_subsets(assignment: str) -> dict[str, str]:
        default_subset = UNUSED if assignment == UNUSED else TRAIN
        return {fold: TEST if fold == assignment else default_subset for fold in folds}

    return [replace(item, subsets=get_subsets(assignments[item.name])) for item in samples], folds


def _recover_parameters(
    saved_rows: _SavedRows, file: SplitFile, test_fraction: float, seed: int
) -> None:
    """Mark a file without parameters as generated if the current parameters reproduce it."""
    samples = list({sample.name: sample for sample, _ in saved_rows}.values())
    assignments = _sample_split(samples, {}, file, test_fraction, seed)
    if all(
        row.assignment == assignments[sample.name] and row.id == sample.get_id()
        for sample, row in saved_rows
    ):
        for sample, row in saved_rows:
            row.parameters = SplitParameters(test_fraction, seed, get_group_key(sample))
            row.is_generated = True


def _list_changes(
    saved_rows: _SavedRows, test_fraction: float | None, seed: int, *, uses_inferred: bool
) -> list[str]:
    """Return the settings that differ from those in the file. Renaming a group is no change."""
    old_parameters = [row.parameters for _, row in saved_rows if row.parameters]
    group_pairs = set()
    for sample, row in saved_rows:
        # The row of a whole video may cover ranges in many groups.
        if row.parameters and (row.id or not sample.time_fragment):
            new_group = INFERRED_GROUP if uses_inferred else get_group_key(sample)
            group_pairs.add(
                (row.parameters.group or sample.content_id, new_group or sample.content_id)
            )
    changes = []
    if any(previous.test_fraction != test_fraction for previous in old_parameters):
        changes.append("test_share")
    if any(previous.seed != seed for previous in old_parameters):
        changes.append("seed")
    # The groups are unchanged if old and new names correspond one to one.
    if any(len(set(names)) < len(group_pairs) for names in zip(*group_pairs, strict=True)):
        changes.append("the groups")
    return changes
