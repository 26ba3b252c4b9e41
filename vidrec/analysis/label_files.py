"""Reading label files of any format without a workspace, with or without their videos."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field, ValidationError

from data_manifest.errors import ScanWarning, format_truncated_list, warn_about
from data_manifest.intervals import ALL_TIME
from data_manifest.io.tables import find_text_table
from data_manifest.labels.bouts import complete_annotations
from data_manifest.labels.coverage import infer_tier_ethograms
from data_manifest.labels.formats.base import LabelSource, ParseContext
from data_manifest.labels.formats.elan import label_presence_tiers
from data_manifest.labels.formats.table import TableFormat
from data_manifest.labels.loader import remove_listed_annotations, select_labels
from data_manifest.labels.prediction_import import Sources
from data_manifest.labels.prediction_marker import OutputStatus
from data_manifest.labels.reader import read_annotations
from data_manifest.labels.resolution import resolve_video_paths
from data_manifest.labels.spelling import check_spellings, check_subject_spellings
from data_manifest.labels.time_columns import has_frame_indices
from data_manifest.labels.timing import resolve_times
from data_manifest.schema import CODED_INTERVAL, Annotation, Authorship, Coding
from data_manifest.videos.collection import VideoCollection, discover_videos
from vidrec.analysis.video_names import match_names
from vidrec.errors import DataError
from vidrec.settings.annotations import Annotations
from vidrec.settings.fields import Positive, Section
from vidrec.statistics.timelines import Timeline, TimelineKey
from vidrec.workspace.labels import get_label_options

TIMELINE_TABLE_SUFFIX = ".timeline.csv"

type PathArgument = str | os.PathLike[str]


class LabelSettings(Section):
    """The keys of params.yaml that say how labels are read."""

    annotations: Annotations = Field(default_factory=lambda: Annotations())
    unlabelled: Literal["background", "ignore"] = "background"
    fps: Positive | None = 25.0  # the frame rate of image sequences


class LabelFiles(NamedTuple):
    paths: list[Path]
    sources: list[list[Annotation]]  # one entry per path; one recording has one name in all of them
    durations: dict[str, float]  # keyed by recording name
    ignores_unlabelled: bool
    encoding: str
    warnings: list[ScanWarning]


def _validate_settings(settings: Mapping[str, Any]) -> LabelSettings:
    try:
        return LabelSettings.model_validate(settings)
    except ValidationError as error:
        details = error.errors()[0]
        key = ".".join(map(str, details["loc"]))
        raise DataError(
            f"{key}: {details['msg']}; the settings that apply here are "
            + ", ".join(LabelSettings.model_fields),
            code="invalid-settings",
        ) from None


def _read_timeline_table(path: Path, name: str, context: ParseContext) -> Iterator[Annotation]:
    """Read a table that `predict` wrote for the recording `name`. It has no video column."""
    table = find_text_table(path, {"start", "end", "label"}.issubset, context.options.encoding)
    if not table:
        raise DataError(f"{path}: lacks the columns start, end and label", code="unknown-format")
    records = ((location, [name, *cells]) for location, cells in table.raw_records)
    table = replace(table, titles=["video", *table.titles], raw_records=records)
    is_modified = context.options.get_output_status(path) is OutputStatus.MODIFIED
    authorship = Authorship.CORRECTED_PREDICTION if is_modified else Authorship.UNCHANGED_PREDICTION
    coding = Coding(table.location, authorship=authorship, confirmed_interval=ALL_TIME)
    for annotation in TableFormat().read(LabelSource(path, table.header, table), context):
        yield replace(annotation, coding=coding)


def _read_source(path: Path, context: ParseContext) -> list[Annotation]:
    """Return the annotations of `path`; for a directory of `predict`, of its timeline tables."""
    root = path if path.is_dir() else path.parent
    tables = []
    if path.is_dir():
        tables = [
            table
            for table in sorted(path.rglob(f"*{TIMELINE_TABLE_SUFFIX}"))
            if not any(part.startswith(".") for part in table.relative_to(root).parts)
        ]
    elif path.name.endswith(TIMELINE_TABLE_SUFFIX):
        tables = [path]
    if not tables:
        return label_presence_tiers(read_annotations(path, context))
    annotations: list[Annotation] = []
    for table in tables:
        name = table.relative_to(root).as_posix().removesuffix(TIMELINE_TABLE_SUFFIX)
        annotations += _read_timeline_table(table, name, context)
    return annotations


def _bind_to_videos(
    source: Sequence[Annotation], videos: VideoCollection, context: ParseContext
) -> list[Annotation]:
    """Give the annotations their videos' paths, and times in seconds."""
    accepted_paths = context.options.accept_changed
    resolved_source = resolve_video_paths(source, videos, accepted_paths, None)
    for name in resolved_source.absent_names:
        context.add_warning(name, "videos listed but absent, and omitted", code="absent-videos")
    for warning in resolved_source.warnings:
        for item in warning.items:
            context.add_warning(item, warning.description, code=warning.code)
    annotations, failures = resolve_times(resolved_source.annotations, videos, accepted_paths)
    for path, reason in failures.items():
        raise DataError(f"{videos.root / path}: {reason}", code="unreadable-video")
    return annotations


def _check_times_are_seconds(annotations: Iterable[Annotation]) -> None:
    for annotation in annotations:
        if annotation.start is None and has_frame_indices(annotation.time_values):
            raise DataError(
                f"{annotation.location}: the times are frame numbers, which need the videos; "
                "give their directory with --videos",
                code="videos-required",
            )


def _unify_names(
    sources: Sequence[Sequence[Annotation]], context: ParseContext, *, ignores_directories: bool
) -> list[list[Annotation]]:
    """Give each recording the first name that it has in any file, by any coder."""
    known_names: dict[str, None] = {}
    unified_sources = []
    for source in sources:
        names_by_coder: dict[str, dict[str, None]] = {}
        for annotation in source:
            names_by_coder.setdefault(annotation.coder, {})[annotation.video.name] = None
        new_names = {}
        for coder, names in names_by_coder.items():
            for name, match in match_names(names, known_names).items():
                if match.has_other_directory:
                    interpretation = "one recording" if ignores_directories else "two recordings"
                    context.add_warning(
                        f"{name} and {match.name}",
                        f"names that differ only in directory, and count as {interpretation}",
                        code="similar-video-names",
                    )
                if name != match.name and (ignores_directories or not match.has_other_directory):
                    new_names[coder, name] = match.name
            known_names |= {new_names.get((coder, name), name): None for name in names}
        unified_sources.append([_rename_video(item, new_names) for item in source])
    return unified_sources


def _rename_video(annotation: Annotation, new_names: Mapping[tuple[str, str], str]) -> Annotation:
    if name := new_names.get((annotation.coder, annotation.video.name)):
        return replace(annotation, video=annotation.video._replace(name=name))
    return annotation


def _infer_durations(annotations: Iterable[Annotation]) -> dict[str, float]:
    """Return each recording's length as a file states it, or else the end of its last row."""
    stated_durations = {}
    last_times: dict[str, float] = {}
    for annotation in annotations:
        name = annotation.video.name
        if annotation.video.duration:
            stated_durations[name] = annotation.video.duration
        time = annotation.end or annotation.start or 0.0
        if time > last_times.get(name, 0.0):
            last_times[name] = time
    return last_times | stated_durations


def _check_has_bouts(path: Path, source: Sequence[Annotation], context: ParseContext) -> None:
    if not any(item.has_times or item.is_predicted for item in source):
        causes = map(str, context.list_warnings())
        message = "; ".join([f"{path}: has no bouts with a start and an end", *causes])
        raise DataError(message, code="no-labels")


def read_label_files(
    files: PathArgument | Iterable[PathArgument],
    videos: PathArgument | VideoCollection | None,
    settings: Mapping[str, Any] | None,
    *,
    ignores_directories: bool = False,
    checks_filter: bool = True,
) -> LabelFiles:
    """Return completed annotations, with times in seconds.

    With `ignores_directories` and no videos, a/x.mp4 in one file is b/x.mp4 in another. Without
    `checks_filter`, `settings` may name labels that the files lack.
    """
    if isinstance(files, str | os.PathLike):
        files = [files]
    paths = list({Path(file).resolve(): Path(file) for file in files}.values())
    label_settings = _validate_settings(settings or {})
    if not (videos is None or isinstance(videos, VideoCollection)):
        from vidrec.video.collections import FileProbe

        videos, _ = discover_videos(Path(videos), FileProbe(label_settings.fps))
    options = replace(get_label_options(label_settings.annotations), separates_subjects=True)
    context = ParseContext(options, videos)
    sources: Sources = [_read_source(path, context) for path in paths]
    sources = select_labels(sources, context, checks_filter=checks_filter)
    sources, warnings = remove_listed_annotations(sources)
    for path, source in zip(paths, sources, strict=True):
        _check_has_bouts(path, source, context)
    check_spellings(itertools.chain(*sources))
    check_subject_spellings(itertools.chain(*sources))

    if videos:
        first_name = sources[0][0].video.name
        sources = [_bind_to_videos(source, videos, context) for source in sources]
        if not any(sources):
            raise DataError(
                f"{format_truncated_list(map(str, paths))}: none of the labelled videos, such as "
                f"{first_name}, is among {format_truncated_list(videos.paths, 2)} in {videos.root}",
                code="no-labelled-videos",
            )
        names = {annotation.video.name for annotation in itertools.chain(*sources)}
        durations = {name: round(videos.read_duration(name), 6) for name in sorted(names)}
    else:
        _check_times_are_seconds(itertools.chain(*sources))
        sources = _unify_names(sources, context, ignores_directories=ignores_directories)
        durations = _infer_durations(itertools.chain(*sources))
    warnings += warn_about(
        (item.video.name for item in itertools.chain(*sources) if item.video.name not in durations),
        "recordings omitted, as their length is unknown without --videos",
        code="unknown-duration",
    )
    return LabelFiles(
        paths,
        [infer_tier_ethograms(list(complete_annotations(source))) for source in sources],
        durations,
        label_settings.unlabelled == "ignore",
        label_settings.annotations.encoding,
        context.list_warnings() + warnings,
    )


def list_timeline_warnings(items: Iterable[tuple[TimelineKey, Timeline]]) -> list[ScanWarning]:
    """Return what a reader of the figures should know about how the recordings were coded."""
    items = list(items)
    # One subject's bouts show that the time was coded for the others too.
    full_videos = {
        key.video for key, timeline in items if key.subject and not timeline.has_long_edge
    }
    long_edge_videos = (key.video for key, timeline in items if timeline.has_long_edge)
    warnings = warn_about(
        (video for video in long_edge_videos if video not in full_videos),
        f"recordings with a long start or end without a bout, which counts as coded (add "
        f"{CODED_INTERVAL} rows if it was not)",
        code="long-edges",
    )
    warnings += warn_about(
        (key.video for key, timeline in items if timeline.is_combined),
        "recordings with several codings, which add up or, where they code the same, vote (choose "
        "with annotations.coders or annotations.observations)",
        code="combined-codings",
    )
    warnings += warn_about(
        (key.video for key, timeline in items if timeline.is_scan_sampled),
        "recordings coded by scan sampling, of which only the samples are used",
        code="scan-sampling",
    )
    return warnings
