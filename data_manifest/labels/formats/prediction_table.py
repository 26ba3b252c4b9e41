"""The tables that `vidrec predict --csv` writes, read back as labels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from data_manifest.intervals import ALL_TIME
from data_manifest.labels.formats.base import LabelSource, ParseContext
from data_manifest.labels.prediction_marker import (
    MODEL_MARKER,
    OutputStatus,
    format_marker,
    parse_marker,
)
from data_manifest.schema import UNCERTAIN, Annotation, AnnotationKind, Bout

BOUT_COLUMNS = ("video", "label", "start", "end", "duration", "score")
CLIP_COLUMNS = ("video", "label", "score", "reason", "label_next")
MARKER_COLUMN = "labelled_by"  # follows either; format 2 did not write it
MODEL_COLUMNS = ("score", "reason", "label_next", MARKER_COLUMN)


def format_clip_marker(label: str, generator: str = "") -> str:
    return format_marker([Bout(0, 0, label)], generator=generator)


def _list_bouts(annotations: Iterable[Annotation]) -> Iterator[Bout]:
    for annotation in annotations:
        yield Bout(
            annotation.start or 0, annotation.end or 0, annotation.label, annotation.subject_name
        )


def mark_predictions(
    annotations: list[Annotation], source: LabelSource, context: ParseContext
) -> list[Annotation]:
    """Set the authorship of each video's annotations if the table is a model's output."""
    header = set(source.header)
    is_clip_table = header.issuperset(CLIP_COLUMNS)
    is_bout_table = header.issuperset(BOUT_COLUMNS)
    has_markers = MARKER_COLUMN in header and any(
        MODEL_MARKER in annotation.metadata.get(MARKER_COLUMN, "") for annotation in annotations
    )
    if not (is_clip_table or is_bout_table or has_markers):
        return annotations
    status = context.options.get_output_status(source.path)
    has_marker_column = MARKER_COLUMN in header
    if not (is_clip_table or has_marker_column) and status is OutputStatus.UNRECORDED:
        return annotations  # a person's table may have the columns `duration` and `score` too

    annotations_by_video = defaultdict(list)
    for annotation in annotations:
        annotations_by_video[annotation.video.name].append(annotation)
    return [
        annotation
        for video_annotations in annotations_by_video.values()
        for annotation in _mark_video(video_annotations, status)
    ]


def _mark_video(annotations: Sequence[Annotation], status: OutputStatus) -> Iterator[Annotation]:
    """Yield one video's annotations with the authorship and content id from its marker."""
    cells = [annotation.metadata.get(MARKER_COLUMN, "") for annotation in annotations]
    marker = next((cell for cell in cells if MODEL_MARKER in cell), MODEL_MARKER)
    provenance = parse_marker(marker, _list_bouts(annotations), status)
    name = annotations[0].video.name
    # `predict` writes paths as they were given, so they may be relative to the working directory.
    links = (name, str(Path.cwd() / name)) if name else ()
    for annotation in annotations:
        metadata = annotation.metadata
        if annotation.label == UNCERTAIN and metadata.get("reason"):  # the model gave no class
            annotation = replace(annotation, label="", kind=AnnotationKind.LISTED)
        yield replace(
            annotation,
            video=annotation.video._replace(
                links=links, content_id=provenance.content_id, allows_external_path=True
            ),
            coding=annotation.coding._replace(
                authorship=provenance.authorship, confirmed_interval=ALL_TIME
            ),
            metadata={key: cell for key, cell in metadata.items() if key not in MODEL_COLUMNS},
        )
