"""Selecting and renaming labels, according to the `annotations` settings."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from data_manifest.errors import DataError, format_truncated_list
from data_manifest.labels.spelling import find_reserved_label, get_spelling_key
from data_manifest.schema import NO_SUBJECT, Annotation, AnnotationKind, Coding


@dataclass(frozen=True)
class LabelFilter:
    """A field that is None selects everything."""

    observations: Sequence[str] | None = None
    coders: Sequence[str] | None = None
    subjects: Sequence[str] | None = None
    tiers: Sequence[str] | None = None
    behaviours: Sequence[str] | None = None
    rename: Mapping[str, str | None] = field(default_factory=dict)

    def map_label(self, label: str) -> str | None:
        """Return the new name of `label`, or None if it is not selected."""
        if find_reserved_label(label):
            return label
        name = self.rename.get(label, label)
        if self.behaviours is None:
            return name or None
        for behaviour in self.behaviours:
            # A model's output has the new names already.
            if behaviour in (label, name) or self.rename.get(behaviour) == label:
                return name or None
        return None

    def selects_subject(self, subject: str | None) -> bool:
        return self.subjects is None or subject is None or subject in self.subjects

    def selects_tier(self, tier: str | None) -> bool:
        return self.tiers is None or tier is None or tier in self.tiers

    def selects_coder(self, coder: str) -> bool:
        """Return whether `coder` passes the filter. An empty `coder` always does."""
        if self.coders is None or not coder:
            return True
        return get_spelling_key(coder) in map(get_spelling_key, self.coders)


def _check_selection(
    key: str, selected_names: Iterable[str] | None, available_names: Collection[str]
) -> None:
    unknown_names = sorted(name for name in selected_names or () if name not in available_names)
    if unknown_names:
        names = format_truncated_list(sorted(available_names), 20)
        raise DataError(
            f"annotations.{key}: the labels have no {unknown_names[0]!r}, "
            + (f"only {names}" if available_names else "nor any other"),
            code="unknown-selection",
        )


def check_label_filter(
    label_filter: LabelFilter, annotations: Sequence[Annotation], observations: Collection[str]
) -> None:
    """Raise if the filter names something that the label files do not contain."""
    labels = {annotation.label for annotation in annotations} - {""}
    if are_all_predicted(annotations):  # the names were changed before the model was trained
        labels |= {*label_filter.rename, *(label_filter.behaviours or ())}
    new_labels = set(filter(None, label_filter.rename.values()))
    coders = {get_spelling_key(annotation.coder) for annotation in annotations} - {""}
    subjects = {annotation.subject for annotation in annotations if annotation.subject}
    tiers = {annotation.tier for annotation in annotations if annotation.tier}
    _check_selection("observations", label_filter.observations, observations)
    _check_selection("coders", map(get_spelling_key, label_filter.coders or ()), coders)
    _check_selection("rename", label_filter.rename, labels)
    _check_selection("behaviours", label_filter.behaviours, labels | new_labels)
    _check_selection("subjects", label_filter.subjects, subjects)
    _check_selection("tiers", label_filter.tiers, tiers)


def are_all_predicted(annotations: Iterable[Annotation]) -> bool:
    return all(annotation.is_predicted for annotation in annotations)


def apply_label_filter(
    annotations: Sequence[Annotation], label_filter: LabelFilter, *, filters_predicted_tiers: bool
) -> list[Annotation]:
    """Rename the selected labels. An unselected one becomes REVIEWED, as its time was coded.

    Work by other coders, and documents without a selected tier, are removed. A model's tiers are
    its behaviours, so `tiers` applies to them only with `filters_predicted_tiers`.
    """
    if label_filter == LabelFilter():
        return list(annotations)

    @functools.cache
    def rename_ethogram(coding: Coding) -> Coding:
        if coding.ethogram is None:
            return coding
        names = map(label_filter.map_label, coding.ethogram)
        return coding._replace(ethogram=frozenset(filter(None, names)))

    filtered_annotations = []
    for annotation in annotations:
        coding = annotation.coding
        applies_tiers = filters_predicted_tiers or not annotation.is_predicted
        lacks_tier = coding.tiers and not any(map(label_filter.selects_tier, coding.tiers))
        if not label_filter.selects_coder(coding.coder) or (applies_tiers and lacks_tier):
            continue
        annotation = replace(annotation, coding=rename_ethogram(coding))
        if annotation.is_labelled:
            annotation = _filter_annotation(annotation, label_filter, applies_tiers=applies_tiers)
        filtered_annotations.append(annotation)
    return filtered_annotations


def _filter_annotation(
    annotation: Annotation, label_filter: LabelFilter, *, applies_tiers: bool
) -> Annotation:
    """Return `annotation` with its mapped label, or without a label if it is filtered out."""
    is_reserved = bool(find_reserved_label(annotation.label))
    is_generic = is_reserved or annotation.is_predicted  # then no subject means every subject
    rejected_columns = []
    is_for_every_subject = is_generic and annotation.subject in ("", NO_SUBJECT)
    if not (is_for_every_subject or label_filter.selects_subject(annotation.subject)):
        rejected_columns.append("subject")
    is_for_every_tier = is_reserved and (annotation.is_predicted or not annotation.tier)
    if applies_tiers and not (is_for_every_tier or label_filter.selects_tier(annotation.tier)):
        rejected_columns.append("tier")
    label = label_filter.map_label(annotation.label)
    if label and not rejected_columns:
        return replace(annotation, label=label)
    if is_reserved:  # a statement about another subject or tier does not apply to these
        return replace(annotation, label="", kind=AnnotationKind.LISTED)
    metadata = {
        name: cell for name, cell in annotation.metadata.items() if name not in rejected_columns
    }
    return replace(annotation, label="", kind=AnnotationKind.REVIEWED, metadata=metadata)
