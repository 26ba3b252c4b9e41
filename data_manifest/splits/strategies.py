"""Choosing how samples are split: by a column, as the labels list them, or automatically."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from data_manifest.errors import DataError, ScanWarning, format_truncated_list, warn_about
from data_manifest.manifest import list_metadata_columns, sort_labels
from data_manifest.schema import TEST, TRAIN, UNUSED, VAL, Sample
from data_manifest.splits.automatic import assign_automatically
from data_manifest.splits.partition import check_trainable_splits, find_connected_groups, find_leaks
from data_manifest.splits.split_file import SplitFile
from data_manifest.videos.path_matching import PathMatcher

if TYPE_CHECKING:  # it imports NumPy
    from data_manifest.splits.group_inference import InferredGroups


@dataclass(frozen=True)
class SplitOptions:
    split_file: Path
    test_fraction: float | None = None
    seed: int = 0
    test_column: str | None = None
    test_values: Sequence[str] | None = None
    infer_groups: Callable[[Sequence[Sample]], "InferredGroups"] | None = None
    saves_split_file: bool = True


@dataclass(frozen=True)
class SplitResult[S: Sample]:
    samples: list[S]
    splits: list[str]
    method: str  # stored as `how_split`
    is_automatic: bool = False
    warnings: list[ScanWarning] = field(default_factory=list)


def assign_splits[S: Sample](
    samples: Sequence[S],
    options: SplitOptions,
    matcher: PathMatcher,
    merged_cells_error: DataError | None = None,
) -> SplitResult[S]:
    """Return the samples that some split uses, with their subsets."""
    listed_subsets = {subset for sample in samples for subset in sample.subsets.values()}
    listed_splits = {split for sample in samples for split in sample.subsets}
    samples = [sample for sample in samples if set(sample.subsets.values()) != {UNUSED}]
    check_testable(samples)
    is_listed = TRAIN in listed_subsets and not listed_subsets.isdisjoint({VAL, TEST})
    column = options.test_column
    groups_decide = column == "group" or not (column or is_listed)
    warnings = _check_missing_groups(samples, merged_cells_error if groups_decide else None)

    split_file = None
    if column:
        result = _split_by_column(samples, column, options.test_values, matcher)
    elif is_listed:
        result = _split_as_listed(
            samples, sorted(listed_splits, key=lambda name: (len(name), name))
        )
    else:
        if listed_subsets:
            description = "the labels do not list both training and test videos, so the scan splits"
            warnings.append(ScanWarning(description, code="incomplete-listed-split"))
        testable_samples = [sample for sample in samples if not sample.is_training_only]
        split_file = SplitFile(options.split_file, testable_samples, matcher)
        result = _split_automatically(samples, split_file, options)
    warnings += result.warnings
    if not split_file and options.split_file.exists():
        description = f"{options.split_file.name} is not used, as the split is {result.method}"
        warnings.append(ScanWarning(description, code="split-file-unused"))

    warnings += warn_of_unchanged_predictions(samples)
    samples = _assign_training_only_samples(result.samples, result.splits)
    samples = [sample for sample in samples if set(sample.subsets.values()) - {UNUSED}]
    classes = sort_labels(sample.stratum for sample in samples if sample.stratum)
    check_trainable_splits(samples, result.splits, classes)
    if split_file and options.saves_split_file:  # only now, or a mistyped pattern would persist
        split_file.save()
    warnings += find_leaks(samples, result.splits)
    untested_samples = [sample for sample in samples if TEST not in sample.subsets.values()]
    tested_classes = {sample.stratum for sample in samples if TEST in sample.subsets.values()}
    warnings += warn_about(
        (name for name in classes if name not in tested_classes),
        "classes with no test video",
        code="untested-classes",
    )
    if split_file and len(result.splits) > 1:
        warnings += warn_about(
            (sample.name for sample in untested_samples if not sample.is_training_only),
            "videos never tested, as their class has no other source",
            code="untested-videos",
        )
    return replace(result, samples=samples, warnings=warnings)


def check_testable(samples: Sequence[Sample]) -> None:
    if samples and all(sample.is_training_only for sample in samples):
        raise DataError(
            "all labels are a model's unchanged predictions, which cannot serve as test truth; "
            "correct them, or add labels that a person made",
            code="only-predictions",
        )


def warn_of_unchanged_predictions(samples: Sequence[Sample]) -> list[ScanWarning]:
    return warn_about(
        (sample.name for sample in samples if sample.is_training_only),
        "videos never tested, as their labels are a model's unchanged predictions",
        code="unchanged-predictions",
    )


def _assign_training_only_samples[S: Sample](
    samples: Sequence[S], splits: Sequence[str]
) -> list[S]:
    """Train on unchanged predictions in each split, unless they or their group are held out."""
    if not any(sample.is_training_only for sample in samples):
        return list(samples)
    subsets_by_name: dict[str, dict[str, str]] = {}
    for group in find_connected_groups(samples):
        subsets = {
            split: UNUSED
            if any(item.subsets.get(split) in (VAL, TEST) for item in group)
            else TRAIN
            for split in splits
        }
        subsets_by_name |= {sample.name: subsets for sample in group}
    return [
        replace(sample, subsets=subsets_by_name[sample.name]) if sample.is_training_only else sample
        for sample in samples
    ]


def _check_missing_groups(samples: Sequence[Sample], error: DataError | None) -> list[ScanWarning]:
    ungrouped_names = [sample.name for sample in samples if not sample.group]
    if len(ungrouped_names) in (0, len(samples)):
        return []
    if error:
        raise error
    description = "videos with no group, whose person or scene may be in several subsets"
    return warn_about(ungrouped_names, description, code="missing-groups")


def _split_as_listed[S: Sample](samples: Sequence[S], splits: list[str]) -> SplitResult[S]:
    """Use the subsets that the labels give. In a split without test samples, val is tested."""
    warnings = warn_about(
        (sample.name for sample in samples if not (sample.subsets or sample.is_training_only)),
        "videos omitted, as their labels give no subset while others do",
        code="missing-subsets",
    )
    for split in splits:
        if not any(sample.subsets.get(split) == TEST for sample in samples):
            description = f"split {split} has no labelled test list, so val serves as test"
            warnings.append(ScanWarning(description, code="validation-as-test"))
            samples = [
                replace(sample, subsets={**sample.subsets, split: TEST})
                if sample.subsets.get(split) == VAL
                else sample
                for sample in samples
            ]
    return SplitResult(list(samples), splits, "as listed", warnings=warnings)


def _split_automatically[S: Sample](
    samples: Sequence[S], file: SplitFile, options: SplitOptions
) -> SplitResult[S]:
    """Assign subsets by given or inferred group, and keep the rows that `file` has."""
    warnings = warn_about(
        file.unmatched_names,
        f"rows of {file.path.name} that match no labelled video",
        code="unmatched-split-rows",
    )
    inference = None
    group_by_name = {}
    if options.infer_groups and not any(sample.group for sample in samples):
        inference = options.infer_groups(samples)
        names = (sample.name for sample in samples)
        group_by_name = dict(zip(names, inference.groups, strict=True))
    testable_samples = [sample for sample in samples if not sample.is_training_only]
    groups = [group_by_name[sample.name] for sample in testable_samples] if inference else None
    assignment = assign_automatically(
        testable_samples, file, options.test_fraction, options.seed, groups
    )

    grouped_count = sum(bool(sample.group or sample.time_fragment) for sample in testable_samples)
    method = "by video where no group is given"
    if grouped_count in (0, len(testable_samples)):
        method = "by group" if grouped_count else "by video"
    if inference and assignment.uses_inferred_groups:
        if inference.method:
            method = f"by source, as found by {inference.method}"
        if inference.description:
            warnings.append(ScanWarning(inference.description, code="inferred-groups"))
    assigned_by_name = {sample.name: sample for sample in assignment.samples}
    samples = [
        assigned_by_name.get(sample.name)
        or replace(sample, group=group_by_name.get(sample.name, sample.group), subsets={})
        for sample in samples
    ]
    warnings += assignment.warnings
    return SplitResult(samples, assignment.splits, method, is_automatic=True, warnings=warnings)


def _split_by_column[S: Sample](
    samples: Sequence[S], column: str, test_values: Sequence[str] | None, matcher: PathMatcher
) -> SplitResult[S]:
    """Return one split that tests on `test_values` or, without them, one for each value."""

    def get_value(sample: Sample) -> str:
        if column == "video" or (column == "group" and sample.time_fragment and not sample.group):
            return sample.path
        return sample.get_value(column)

    if column == "video" and test_values:
        paths = matcher.match_names(dict.fromkeys(test_values, "test_values")).path_by_name
        test_values = [paths.get(name, name) for name in test_values]
    values = sorted({get_value(sample) for sample in samples if not sample.is_training_only} - {""})
    if not values:
        columns = format_truncated_list(["video", "group", *list_metadata_columns(samples)], 20)
        raise DataError(
            f"test_column: no video has a value for {column}; the columns are {columns}",
            code="unknown-test-column",
        )
    if unknown_values := sorted(set(test_values or []) - set(values)):
        raise DataError(
            f"test_values: no video's {column} is {unknown_values[0]}; "
            f"the values are {format_truncated_list(values)}",
            code="unknown-test-value",
        )
    values_by_split = {value: {value} for value in values}
    if test_values:
        values_by_split = {"+".join(test_values): set(test_values)}

    subsets_by_name: dict[str, dict[str, str]] = {sample.name: {} for sample in samples}
    for copies in find_connected_groups(samples, uses_groups=False):
        copy_values = [*map(get_value, copies)]
        for split, split_values in values_by_split.items():
            # A copy of a test video must not be trained on, whatever its column's value.
            other_subset = TRAIN if split_values.isdisjoint(copy_values) else UNUSED
            for sample, value in zip(copies, copy_values, strict=True):
                subsets_by_name[sample.name][split] = (
                    TEST if value in split_values else other_subset
                )
    warnings = warn_about(
        (sample.name for sample in samples if not get_value(sample)),
        f"videos with no {column}, never tested",
        code="untested-videos",
    )
    samples = [replace(sample, subsets=subsets_by_name[sample.name]) for sample in samples]
    return SplitResult(samples, list(values_by_split), f"by {column}", warnings=warnings)
