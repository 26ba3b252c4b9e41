"""Precedence between a model's output and a person's labels for the same video."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from data_manifest.errors import ScanWarning, warn_about
from data_manifest.labels.spelling import find_reserved_label
from data_manifest.schema import (
    UNCERTAIN,
    Annotation,
    AnnotationKind,
    Authorship,
)

type Sources = Sequence[Sequence[Annotation]]  # in the order of the `labels` setting


def is_predicted_clip(annotation: Annotation) -> bool:
    return annotation.is_predicted and annotation.is_labelled and not annotation.has_times


def _is_unchanged(annotation: Annotation) -> bool:
    return annotation.coding.authorship is Authorship.UNCHANGED_PREDICTION


def _is_coding_evidence(annotation: Annotation) -> bool:
    """Return whether `annotation` shows that its file codes the video, not just excludes time."""
    if annotation.kind is AnnotationKind.REVIEWED:
        return annotation.is_predicted or annotation.has_times
    return annotation.is_labelled and find_reserved_label(annotation.label) != UNCERTAIN


def remove_superseded_predictions(sources: Sources) -> tuple[Sources, list[ScanWarning]]:
    """Keep an unchanged prediction only for a video that no person has labelled.

    Of several unchanged predictions, that of the last source counts, and within it the newest file.
    """
    annotations = [annotation for source in sources for annotation in source]
    files = {annotation.location.file for annotation in annotations if _is_unchanged(annotation)}
    if not files:
        return sources, []
    modification_times = {file: file.stat().st_mtime_ns for file in files}
    coded_paths = set()
    best_ranks: dict[str, tuple[int, int, Path]] = {}

    def get_rank(source_index: int, annotation: Annotation) -> tuple[int, int, Path]:
        file = annotation.location.file
        return source_index, modification_times[file], file

    for source_index, source in enumerate(sources):
        for annotation in source:
            path = annotation.video.name
            if _is_unchanged(annotation):
                rank = get_rank(source_index, annotation)
                best_ranks[path] = max(rank, best_ranks.get(path, rank))
            elif _is_coding_evidence(annotation):
                coded_paths.add(path)
    remaining_sources: list[list[Annotation]] = [[] for _ in sources]
    superseded_paths = []
    for source_index, source in enumerate(sources):
        for annotation in source:
            path = annotation.video.name
            if _is_unchanged(annotation) and (
                path in coded_paths or get_rank(source_index, annotation) < best_ranks[path]
            ):
                superseded_paths.append(path)
            else:
                remaining_sources[source_index].append(annotation)
    return remaining_sources, warn_about(
        superseded_paths,
        "videos whose unchanged predictions are not used, as another file labels them",
        code="superseded-predictions",
    )


def apply_corrections(sources: Sources) -> tuple[list[Annotation], list[ScanWarning]]:
    """Replace earlier sources' annotations of a video with its corrected prediction.

    It inherits their group, subsets, depth video and metadata, which its own file cannot state.
    """
    last_correction_index = {
        annotation.video.name: source_index
        for source_index, source in enumerate(sources)
        for annotation in source
        if annotation.coding.authorship is Authorship.CORRECTED_PREDICTION
    }
    replaced_annotations: dict[str, Annotation] = {}
    annotations = []
    for source_index, source in enumerate(sources):
        for annotation in source:
            path = annotation.video.name
            is_earlier = source_index < last_correction_index.get(path, 0)
            # A person's exclusion of some time still applies to the corrected labels.
            is_exclusion = (
                annotation.has_times
                and not annotation.is_predicted
                and find_reserved_label(annotation.label) == UNCERTAIN
            )
            if is_earlier and not is_exclusion:
                replaced_annotations[path] = annotation
            elif annotation.is_predicted and path in replaced_annotations:
                annotations.append(_inherit_attributes(annotation, replaced_annotations[path]))
            else:
                annotations.append(annotation)
    return annotations, warn_about(
        replaced_annotations,
        "videos whose earlier labels are replaced by corrected predictions",
        code="replaced-labels",
    )


def _inherit_attributes(annotation: Annotation, original: Annotation) -> Annotation:
    return replace(
        annotation,
        coding=annotation.coding._replace(
            session=annotation.coding.session or original.coding.session
        ),
        group=annotation.group or original.group,
        subsets=annotation.subsets or original.subsets,
        depth_path=original.depth_path,
        metadata={**original.metadata, **annotation.metadata},
    )
