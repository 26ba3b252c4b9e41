"""The JSON of ActivityNet, in which THUMOS14 is distributed too."""

from collections.abc import Iterator
from dataclasses import replace

from data_manifest.intervals import ALL_TIME
from data_manifest.labels.formats.base import (
    DEFAULT_SPLIT,
    LabelSource,
    ParseContext,
    create_bout_annotation,
    parse_subset,
)
from data_manifest.schema import (
    TEST,
    TRAIN,
    VAL,
    Annotation,
    AnnotationKind,
    Coding,
    SourceLocation,
    VideoReference,
)

AMBIGUOUS_LABEL = "ambiguous"  # THUMOS14 excludes these segments from its evaluation


def _read_subsets(source: LabelSource, context: ParseContext) -> dict[str, str]:
    """Return each video's subset. THUMOS14 has no training subset, and trains on `validation`."""
    subsets = {
        video_id: parse_subset(entry["subset"], SourceLocation(source.path, video_id))
        for video_id, entry in source.document["database"].items()
        if "subset" in entry
    }
    if set(subsets.values()) != {VAL, TEST}:
        return subsets
    context.add_warning(
        source.path.name,
        "lists with no training subset, whose validation subset is trained on",
        code="validation-as-training",
    )
    return {video_id: TRAIN if subset == VAL else subset for video_id, subset in subsets.items()}


class ActivityNetFormat:
    name = "ActivityNet"
    codes_recordings = True

    def matches(self, source: LabelSource) -> bool:
        return isinstance(source.document, dict) and "database" in source.document

    def read(self, source: LabelSource, context: ParseContext) -> Iterator[Annotation]:
        subset_by_id = _read_subsets(source, context)
        coding = Coding(SourceLocation(source.path), confirmed_interval=ALL_TIME)
        for video_id, entry in source.document["database"].items():
            location = SourceLocation(source.path, video_id)
            candidates = (VideoReference(video_id), VideoReference(f"v_{video_id}"))
            existing_videos = (
                video for video in candidates if context.find_video(video, source.path)
            )
            video = next(existing_videos, candidates[0])
            subsets = {DEFAULT_SPLIT: subset_by_id[video_id]} if video_id in subset_by_id else {}
            if not entry.get("annotations"):
                yield Annotation(video, coding, location, kind=AnnotationKind.LISTED)
            for segment in entry.get("annotations") or ():
                annotation = create_bout_annotation(
                    video, coding, location, segment["label"], segment["segment"]
                )
                if annotation.label.casefold() == AMBIGUOUS_LABEL:
                    annotation = replace(annotation, label="", kind=AnnotationKind.UNCODED)
                yield replace(annotation, subsets=subsets)
