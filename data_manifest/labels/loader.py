"""Loading of the `labels` setting: the selected annotations of the videos that are present."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from data_manifest.errors import DataError, ScanWarning, format_truncated_list, warn_about
from data_manifest.labels.formats.base import LabelOptions, ParseContext
from data_manifest.labels.formats.class_directories import read_class_directories
from data_manifest.labels.formats.elan import label_presence_tiers
from data_manifest.labels.label_filter import (
    apply_label_filter,
    are_all_predicted,
    check_label_filter,
)
from data_manifest.labels.prediction_import import (
    Sources,
    apply_corrections,
    is_predicted_clip,
    remove_superseded_predictions,
)
from data_manifest.labels.reader import read_annotations
from data_manifest.labels.resolution import ContentHistory, is_name_collision, resolve_video_paths
from data_manifest.labels.spelling import check_spellings, choose_spellings
from data_manifest.labels.timing import resolve_times
from data_manifest.schema import Annotation, AnnotationKind
from data_manifest.videos.collection import VideoCollection


@dataclass(frozen=True)
class LoadedAnnotations:
    annotations: list[Annotation]  # with resolved paths and times; none is LISTED
    source_name: str  # used in messages
    has_recording_format: bool
    merged_cells_error: DataError | None  # raised if the groups decide the split
    failures: dict[str, str]  # the reason for each unreadable video
    content_history: ContentHistory
    warnings: list[ScanWarning]


def load_annotations(
    videos: VideoCollection,
    label_paths: Sequence[Path],
    options: LabelOptions,
    history: ContentHistory | None = None,
) -> LoadedAnnotations:
    """Read, select and resolve the labels. Without `label_paths`, directories name the classes."""
    source_name = format_truncated_list(map(str, label_paths)) or str(videos.root)
    context = ParseContext(options, videos)
    sources = _read_sources(videos, label_paths, context)
    sources = select_labels(sources, context)
    warnings = context.list_warnings()

    sources, listing_warnings = remove_listed_annotations(sources)
    if label_paths and not any(sources):
        message = "; ".join([f"{source_name}: gives no video a label", *map(str, warnings)])
        raise DataError(message, code="no-labels")
    warnings += listing_warnings
    merged_cells_error = _find_merged_group_cells(list(itertools.chain(*sources)))

    new_history: ContentHistory = {}
    if label_paths:
        sources, new_history, resolution_warnings = _resolve_sources(
            sources, videos, source_name, options, history
        )
        warnings += resolution_warnings
    sources, prediction_warnings = remove_superseded_predictions(sources)
    annotations, correction_warnings = apply_corrections(sources)
    annotations, failures = resolve_times(annotations, videos, options.accept_changed)
    check_spellings(annotations)
    return LoadedAnnotations(
        annotations,
        source_name,
        context.has_recording_format,
        merged_cells_error,
        failures,
        new_history,
        warnings + prediction_warnings + correction_warnings,
    )


def _read_sources(
    videos: VideoCollection, label_paths: Sequence[Path], context: ParseContext
) -> Sources:
    """Return each label path's annotations, with those of class directories if they apply."""
    if not label_paths:
        return [list(read_class_directories(videos))]
    sources = [label_presence_tiers(read_annotations(path, context)) for path in label_paths]
    labelled_annotations = [
        annotation for source in sources for annotation in source if annotation.is_labelled
    ]
    if not labelled_annotations or not all(map(is_predicted_clip, labelled_annotations)):
        return sources
    # Predicted clips add to class directories, but directories may also be days or cameras.
    directory_annotations = list(read_class_directories(videos))
    directory_names = {annotation.label for annotation in directory_annotations}
    has_common_class = any(
        annotation.label in directory_names for annotation in labelled_annotations
    )
    are_all_external = not any(
        context.find_video(annotation.video, annotation.location.file)
        for annotation in labelled_annotations
    )
    if not directory_annotations or not (has_common_class or are_all_external):
        return sources
    context.add_warning(
        videos.root,
        "directories whose classes count too, as the labels are predictions",
        code="class-directories-added",
    )
    return [directory_annotations, *sources]


def select_labels(
    sources: Sources, context: ParseContext, *, checks_filter: bool = True
) -> Sources:
    """Unify the spellings of each label, and apply the label filter."""
    labels = (annotation.label for source in sources for annotation in source)
    if spellings := choose_spellings(labels):
        sources = [
            [replace(item, label=spellings.get(item.label, item.label)) for item in source]
            for source in sources
        ]
    annotations = list(itertools.chain(*sources))
    label_filter = context.options.label_filter
    if checks_filter:
        check_label_filter(label_filter, annotations, context.observations)
    filters_predicted_tiers = are_all_predicted(annotations)
    return [
        apply_label_filter(source, label_filter, filters_predicted_tiers=filters_predicted_tiers)
        for source in sources
    ]


def remove_listed_annotations(sources: Sources) -> tuple[Sources, list[ScanWarning]]:
    """Remove the `LISTED` annotations, and warn of videos that have no others."""
    listed_annotations = [
        item for source in sources for item in source if item.kind is AnnotationKind.LISTED
    ]
    if not listed_annotations:
        return sources, []
    sources = [
        [item for item in source if item.kind is not AnnotationKind.LISTED] for source in sources
    ]
    coded_names = {annotation.video.name for source in sources for annotation in source}
    names = (annotation.video.name for annotation in listed_annotations)
    warnings = warn_about(
        (name for name in names if name and name not in coded_names),
        "listed videos with no label",
        code="listed-without-label",
    )
    warnings += warn_about(
        (
            str(annotation.location)
            for annotation in listed_annotations
            if not annotation.video.name
        ),
        "rows with a label and no video",
        code="rows-without-video",
    )
    return sources, warnings


def _resolve_sources(
    sources: Sources,
    videos: VideoCollection,
    source_name: str,
    options: LabelOptions,
    history: ContentHistory | None,
) -> tuple[Sources, ContentHistory, list[ScanWarning]]:
    """Resolve each source separately, as each may come from another machine."""
    if unknown_paths := [path for path in options.accept_changed if path not in videos.matcher]:
        raise DataError(
            f"annotations.accept_changed: {videos.root} contains no {unknown_paths[0]}",
            code="unknown-selection",
        )
    results = [
        resolve_video_paths(source, videos, options.accept_changed, history) for source in sources
    ]
    labelled_paths = {
        annotation.video.name
        for result in results
        for annotation in result.annotations
        if not annotation.is_predicted
    }
    absent_names = [name for result in results for name in result.absent_names]
    resolved_sources: list[list[Annotation]] = []
    for result in results:
        resolved_sources.append([])
        for annotation in result.annotations:
            if is_name_collision(annotation, labelled_paths):
                absent_names.append(annotation.video.links[0])
            else:
                resolved_sources[-1].append(annotation)
    if not any(resolved_sources):
        raise DataError(
            f"{source_name}: none of its labelled videos "
            f"({format_truncated_list(dict.fromkeys(absent_names), 2)}) is in {videos.root}, "
            f"which contains {format_truncated_list(videos.paths, 2)}",
            code="no-labelled-videos",
        )
    warnings = warn_about(absent_names, "videos listed but absent", code="absent-videos")
    warnings += [warning for result in results for warning in result.warnings]
    new_history = dict(history or {})
    for result in results:
        new_history |= result.content_history
    return resolved_sources, new_history, warnings


def _find_merged_group_cells(annotations: Sequence[Annotation]) -> DataError | None:
    """Return an error if the groups look like merged cells that were saved as CSV.

    Such a column has blanks below its values, and never one value in two consecutive rows.
    """
    pairs = [pair for pair in itertools.pairwise(annotations) if pair[0].group]
    if any(previous.group == current.group for previous, current in pairs):
        return None
    for previous, current in pairs:
        if not current.group and current.location.file == previous.location.file:
            return DataError(
                f"{current.location}: {current.video.name} has no group, and the row above has "
                f"{previous.group!r}, as when merged cells are saved as CSV. Fill in every row "
                "(give an independent video a group of its own), or give the .xlsx file",
                code="merged-group-cells",
            )
    return None
