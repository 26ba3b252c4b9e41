"""Conversion of annotations to clips: one labelled sample for each video or time range."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from data_manifest.errors import DataError, ScanWarning, warn_about
from data_manifest.labels.spelling import find_reserved_label, get_spelling_key
from data_manifest.schema import CODED_INTERVAL, Annotation, Authorship, ClipSample, VideoFile


def build_clips(annotations: Sequence[Annotation]) -> tuple[list[ClipSample], list[ScanWarning]]:
    """Return the clips in order of path and time, without content ids."""
    annotations_by_name = defaultdict(list)
    for annotation in annotations:
        if annotation.is_labelled:
            _check_annotation(annotation)
            annotations_by_name[annotation.name].append(annotation)
    samples = []
    disputed_names = []
    for name, clip_annotations in annotations_by_name.items():
        if label := _choose_label(clip_annotations):
            samples.append(_create_sample(clip_annotations, label))
        else:
            disputed_names.append(name)
    samples.sort(key=lambda sample: (sample.path, sample.start or 0, sample.end or 0))
    return samples, warn_about(
        disputed_names, "videos omitted, as no label has a majority of coders", code="no-majority"
    )


def _check_annotation(annotation: Annotation) -> None:
    if annotation.end == (annotation.start or 0):
        raise DataError(
            f"{annotation.location}: the end, {annotation.end:g} s, is not after the start",
            code="invalid-interval",
        )
    if find_reserved_label(annotation.label) == CODED_INTERVAL:
        raise DataError(
            f"{annotation.location}: {CODED_INTERVAL} needs `task: recordings`",
            code="invalid-label",
        )


def _create_conflict_error(
    attribute: str, first: tuple[Annotation, str], second: tuple[Annotation, str]
) -> DataError:
    return DataError(
        f"{first[0].name} has two {attribute}: {first[1]!r} ({first[0].location}) and "
        f"{second[1]!r} ({second[0].location})",
        code="conflicting-rows",
    )


def _choose_label(annotations: Sequence[Annotation]) -> str | None:
    """Return the label of a majority of coders. Only named coders may disagree."""
    if len(annotations) == 1:
        return annotations[0].label
    are_all_named = all(annotation.coder for annotation in annotations)
    votes: dict[str, Annotation] = {}
    for annotation in annotations:
        coder = get_spelling_key(annotation.coder) if are_all_named else ""
        first = votes.setdefault(coder, annotation)
        if first.label != annotation.label:
            raise _create_conflict_error(
                "labels", (first, first.label), (annotation, annotation.label)
            )
    label, count = Counter(vote.label for vote in votes.values()).most_common(1)[0]
    return label if 2 * count > len(votes) else None


def _create_sample(annotations: Sequence[Annotation], label: str) -> ClipSample:
    """Merge one clip's annotations. Raise `DataError` if their groups or subsets conflict."""
    first = annotations[0]
    subsets: dict[str, tuple[Annotation, str]] = {}
    for annotation in annotations:
        if annotation.group != first.group:
            raise _create_conflict_error(
                "groups", (first, first.group), (annotation, annotation.group)
            )
        for split, subset in annotation.subsets.items():
            if subsets.setdefault(split, (annotation, subset))[1] != subset:
                raise _create_conflict_error("subsets", subsets[split], (annotation, subset))
    return ClipSample(
        video=VideoFile(first.video.name, depth_path=first.depth_path),
        label=label,
        start=first.start,
        end=first.end,
        group=first.group,
        subsets={split: subset for split, (_, subset) in subsets.items()},
        metadata=dict(first.columns),
        is_training_only=first.coding.authorship is Authorship.UNCHANGED_PREDICTION,
    )
